"""The command that measures well-known policies with random weights, and its table."""

import json
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vlaprof.common.folders import expand_home
from vlaprof.common.messages import as_flag
from vlaprof.profiler.cli import options
from vlaprof.profiler.cli.setting_flags import with_settings
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.report import terminal
from vlaprof.profiler.spec.labels import ALL_SETTINGS
from vlaprof.profiler.spec.run import read_spec
from vlaprof.protocols.reference import REFERENCE_POLICIES

if TYPE_CHECKING:
    from vlaprof.profiler.drivers.reference import Outcome

_SETTINGS = ("device", "python", "shared_gpu", "timeout", "precision", "warmup", "out", "sign_key")


@with_settings("run", without=tuple(key for key in ALL_SETTINGS if key not in _SETTINGS))
def reference(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME...]", help=f"Any of {', '.join(REFERENCE_POLICIES)} (all by default)."),
    ] = None,
    requests: Annotated[
        str | None, typer.Option(metavar="N", help="Timed requests in each launch (200 by default, which D needs).")
    ] = None,
    launches: Annotated[
        str | None, typer.Option(metavar="N", help="Fresh server processes for each policy (1 by default).")
    ] = None,
    build: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only build the checkpoints, and keep them in this folder.")
    ] = None,
    small: Annotated[bool, typer.Option("--small", help="Shrink the policies, to try the command quickly.")] = False,
    as_json: options.Json = False,
    **settings: Any,
) -> None:
    """Measure well-known policies with random weights, to see what is normal on this device. Needs LeRobot 0.7.1."""
    from vlaprof.profiler.drivers.reference import build_each, choose, measure_each
    from vlaprof.profiler.measure.order import Order

    chosen = choose(names or [])
    given = {key: value for key, value in (settings | {"requests": requests, "launches": launches}).items() if value}
    # An empty one is refused, since the records would silently go unsigned.
    given["sign_key"] = settings["sign_key"]
    # Each checkpoint's folder takes this policy's place.
    spec = read_spec({"policy": "reference", "out": "records", **given})
    with closing(terminal.ProgressLine()) as line:
        if build:
            outcomes = list(build_each(chosen, spec.python, expand_home(build), small, Progress(line)))
        else:
            order = Order(spec=spec, command=["vlaprof", *sys.argv[1:]])
            outcomes = list(measure_each(chosen, order, small, Progress(line)))
    if as_json:
        print(json.dumps({"policies": [outcome.model_dump(mode="json") for outcome in outcomes]}, indent=1))
    else:
        _show_table(outcomes, small)
        for outcome in outcomes:
            _show_details(outcome)
    raise typer.Exit(max(outcome.exit_code for outcome in outcomes))


def _show_table(outcomes: Sequence["Outcome"], small: bool) -> None:
    from vlaprof.profiler.record.figures import HEADLINES
    from vlaprof.profiler.report import words

    records = [outcome.record for outcome in outcomes if outcome.record]
    if not records:
        return
    subject = "Shrunk policies" if small else "Full-size policies"
    terminal.say(f"{subject} with random weights, on {words.device(records[0])}", "bold")
    rows = [["", "parameters", "precision", *(headline.heading for headline in HEADLINES.values())]]
    for outcome in outcomes:
        cells = ["–"] * (2 + len(HEADLINES))
        if outcome.record:
            figures = [headline.digits(headline.value(outcome.record.summary)) for headline in HEADLINES.values()]
            cells = [f"{outcome.parameters:,}", outcome.record.protocol.precision or "–", *figures]
        rows.append([outcome.name, *cells])
    terminal.show_rows(rows)
    terminal.say("")


def _show_details(outcome: "Outcome") -> None:
    from vlaprof.profiler.record.figures import HEADLINES

    if outcome.folder:
        terminal.say(f"{outcome.name} has {outcome.parameters:,} random parameters, and is in {outcome.folder}")
    if outcome.record_path:
        terminal.say(f"{outcome.name}: the record is {outcome.record_path}")
    if outcome.problem:
        terminal.say(f"{outcome.name} failed. {outcome.problem}", "red")
        if outcome.log_path:
            terminal.say(f"  Its log is {outcome.log_path}")
    elif outcome.record:
        for headline in HEADLINES.values():
            if headline.key in outcome.record.summary.missing:
                reason = outcome.record.summary.why_missing(headline.key).spelled(as_flag)
                terminal.say(f"  {headline.symbol} is absent. {reason}")
        if not outcome.record.passed:
            terminal.say("  A check failed. `vlaprof show` with the record says which.", "red")
