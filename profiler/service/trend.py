"""Charts of L95 and M along the training step, or else along the time of measuring."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from markupsafe import Markup

from vlaprof.profiler.record.figures import L95, Headline, M
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.report import charts
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.report.lineage import TrainingStep
from vlaprof.profiler.report.step_names import Unit
from vlaprof.profiler.service.trend_lines import Jump, Line, differing_keys, interval_of, value_of

_AXES: dict[Unit | None, str] = {
    "step": "training step",
    "epoch": "epoch",
    "checkpoint": "checkpoint's number",
    None: "measured, UTC",
}


@dataclass(frozen=True)
class NamedLine:
    line: Line
    label: str
    """For a chart's legend. It begins with the line's number."""
    differences: list[str]
    """What sets it apart from the other lines of the same run or name."""

    @property
    def step_sources(self) -> list[str]:
        steps = [digest.lineage.step for digest in self.line.digests]
        return list(dict.fromkeys(step_source(step) for step in steps if step))


@dataclass(frozen=True)
class Trend:
    """The lines that share an axis."""

    axis: str
    lines: list[NamedLine]
    charts: list[Markup]


def training_step(digest: Digest) -> TrainingStep | None:
    """None also where only an epoch or a checkpoint's number is known, which cannot be held against a step."""
    step = digest.lineage.step
    return step if step and step.unit == "step" else None


def step_source(step: TrainingStep) -> str:
    if step.source == "stated":
        return "stated"
    if step.metadata:
        return f"from {step.metadata}"
    return f"from the {step.source}"


def point_name(digest: Digest) -> str:
    """The record's name, with its step unless that is in the name already."""
    step = digest.lineage.step
    if step is None or re.search(rf"(?<!\d)0*{step.number}(?!\d)", digest.name):
        return digest.name
    return f"{digest.name}, {step.unit} {step.number:,}"


def differences_of(line: Line, lines: Sequence[Line]) -> list[str]:
    namesakes = [other for other in lines if (other.subject, other.unit) == (line.subject, line.unit)]
    keys = differing_keys([other.traits for other in namesakes])
    return [f"{key}: {line.traits.get(key, 'none')}" for key in keys]


def trends_of(lines: Sequence[Line], jumps: Sequence[Jump], shown_ids: Collection[str]) -> list[Trend]:
    """Takes the lines of comparable records."""
    by_unit = defaultdict(list)
    for line in lines:
        shown = [digest for digest in line.digests if digest.id in shown_ids]
        if shown:
            by_unit[line.unit].append(replace(line, digests=shown))
    return [_trend(_named(by_unit[unit]), axis, jumps) for unit, axis in _AXES.items() if unit in by_unit]


def _named(lines: list[Line]) -> list[NamedLine]:
    short_subjects = _short_names([line.subject for line in lines])
    named = []
    for number, line in enumerate(lines, start=1):
        differences = differences_of(line, lines)
        own_words = [short_subjects[line.subject], *(each.partition(": ")[2] for each in differences)]
        named.append(NamedLine(line, f"{number}. {' '.join(own_words)}", differences))
    return named


def _short_names(subjects: list[str]) -> dict[str, str]:
    """The last part of each path that no other has, or else its last folder with a name of its own."""
    paths = {}
    for subject in subjects:
        parts = [part for part in subject.split("/") if part not in ("", "checkpoints", "ckpts")]
        # What comes after the step is the same in most runs, so it is the last choice.
        before_the_step = list(takewhile(lambda part: not part.startswith("*"), parts))
        paths[subject] = [*reversed(before_the_step), *parts[len(before_the_step) :]] or [subject]
    counts = Counter(part for path in paths.values() for part in set(path))
    return {subject: min(path, key=counts.__getitem__) for subject, path in paths.items()}


def _trend(lines: list[NamedLine], axis: str, jumps: Sequence[Jump]) -> Trend:
    drawn = []
    for headline in (L95, M):
        jump_ids = {jump.after.id for jump in jumps if jump.headline is headline}
        points = {}
        for named in lines:
            measured = [digest for digest in named.line.digests if headline.value(digest.summary)]
            points[named.label] = [_point(headline, named.line, digest, jump_ids) for digest in measured]
        if any(points.values()):
            drawn.append(charts.trend(points, axis, headline.heading))
    return Trend(axis, lines, drawn)


def _point(headline: Headline, line: Line, digest: Digest, jump_ids: Collection[str]) -> charts.TrendPoint:
    value = value_of(headline, digest)
    interval = interval_of(headline, digest)
    return charts.TrendPoint(
        place=line.place(digest),
        value=value,
        interval=interval,
        is_weak=headline is L95 and (digest.summary.timed_requests < LEAST_SCORED_REQUESTS or None in interval),
        is_jump=digest.id in jump_ids,
        title=f"{point_name(digest)}: {headline.text(value)}",
        url=f"/records/{digest.id}",
    )
