"""The report, whose templates the service's pages use too."""

import base64
import shlex
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from vlaprof import __version__
from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message
from vlaprof.control_loop.result import LoopResult
from vlaprof.profiler.compare.comparability import group_key
from vlaprof.profiler.compare.environment import names_that_differ
from vlaprof.profiler.compare.labels import checkpoint_of, heading_notes, labels
from vlaprof.profiler.compare.traits import Traits
from vlaprof.profiler.drivers.optimize.result import Optimization
from vlaprof.profiler.record.figures import HEADLINES, number
from vlaprof.profiler.record.files import write_atomically
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.signatures import Signers, check_record
from vlaprof.profiler.report import (
    breakdown_words,
    cadence_words,
    comparison_words,
    figure_words,
    loop_timeline,
    loop_words,
    optimization_words,
    signature_words,
    words,
    workload_words,
)
from vlaprof.profiler.report.lineage import Lineage
from vlaprof.protocols.protocol import describe_cameras

MOST_RECORDS_WITH_CHARTS = 24
"""Drawing is nearly all of a report's time and size."""


def template_environment(*folders: Path) -> Environment:
    # Matplotlib is slow to import, and `run` loads this module without drawing anything.
    from vlaprof.profiler.report import charts, record_charts

    environment = Environment(
        loader=FileSystemLoader([*folders, Path(__file__).with_name("templates")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        cadence_words=cadence_words,
        charts=charts,
        record_charts=record_charts,
        loop_timeline=loop_timeline,
        loop_words=loop_words,
        words=words,
        signature_words=signature_words,
        # A page that has read its records from their files replaces this, and then says who signed each.
        signature_of=None,
        has_charts=True,
        figure_words=figure_words,
        breakdown_words=breakdown_words,
        workload_words=workload_words,
        comparison_words=comparison_words,
        checkpoint_of=checkpoint_of,
        lineage_of=Lineage.of,
        names_that_differ=names_that_differ,
        headlines=HEADLINES,
        version=__version__,
    )
    environment.filters.update(
        number=number,
        base64=lambda content: base64.b64encode(content).decode(),
        shell=shlex.join,
        assignments=_assignments,
        cameras=describe_cameras,
        labelled=_as_flags,
        utc=_utc,
        path_end=_path_end,
    )
    return environment


def _as_flags(text: str | Message) -> str:
    """The service replaces this filter with one that spells each setting as its form's label."""
    return str(text)


def _assignments(variables: dict[str, str]) -> str:
    """As a shell takes them before a command."""
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())


def _utc(moment: datetime) -> str:
    return f"{moment.astimezone(timezone.utc):%Y-%m-%d %H:%M}"


def _path_end(path: str | None) -> str:
    parts = (path or "").split("/")
    if len(parts) > 4:
        parts = ["…", *parts[-3:]]
    return "/".join(parts)


def render_report(records: Sequence[Record], loops: Sequence[LoopResult] = (), signers: Signers | None = None) -> str:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(group_key(record), []).append(record)
    firsts = [group[0] for group in groups.values()]
    headings = [f"{first.device.model} {words.workload(first)}" for first in firsts]
    template = template_environment().get_template("report.html")
    return template.render(
        records=records,
        loops=loops,
        groups=groups.values(),
        labels={record.id: label for record, label in zip(records, labels(records), strict=True)},
        heading_notes=heading_notes(headings, [Traits.of(first) for first in firsts]),
        signature_of=partial(check_record, signers=signers),
        has_signers=signers is not None,
        has_charts=len(records) <= MOST_RECORDS_WITH_CHARTS,
    )


def render_optimization(result: Optimization, records: Sequence[Record]) -> str:
    """The records are the original's and, if anything won, the winner's."""
    template = template_environment().get_template("optimization.html")
    return template.render(result=result, records=records, said=optimization_words)


def write_page(file: Path, render: Callable[[], str], suffixes: tuple[str, ...] = (".html", ".htm")) -> None:
    # The suffix is checked so that a mistyped command cannot overwrite a record.
    if file.suffix.lower() not in suffixes:
        raise InputError(f"The page would be written to {file}. Name an {suffixes[0]} file.")
    try:
        write_atomically(file, render().encode(errors="xmlcharrefreplace"))
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from error
