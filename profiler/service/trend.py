"""L95 and M along the training step, or else along the time of measuring."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from markupsafe import Markup

from vlaprof.profiler.record.figures import L95, Headline, M
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.report import charts
from vlaprof.profiler.report.digest import Digest

_NUMBER = r"(\d{1,12})([kKmM]?)(?![A-Za-z0-9]|\.\d)"
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}
# `steps=4` does not match, because that is the number of denoising steps.
_NAMED_STEP = re.compile(rf"(?<![A-Za-z])(?:steps[-_ ]?|(?:step|iter|ckpt|checkpoints?|epoch)[-_=/ ]?){_NUMBER}", re.I)
_LAST_NUMBER = re.compile(rf"(?<=[-_ /]){_NUMBER}$")
_JUMP_RATIO = 1.11


@dataclass(frozen=True, order=True)
class TrainingStep:
    run: str
    """What the checkpoints of one training run have in common, with * where they differ."""
    number: int


@dataclass(frozen=True)
class Trend:
    digests: list[Digest]
    """In the order of the charts."""
    charts: list[Markup]
    names: dict[str, str]
    jumps: dict[str, str]
    """By the id of the record at which each happens."""


@dataclass(frozen=True)
class _Entry:
    digest: Digest
    line: str
    """The name of the chart's line that it is on."""
    step: int | None

    @property
    def name(self) -> str:
        if self.step is None or re.search(r"\d", self.digest.name):
            return self.digest.name
        return f"{self.digest.name}, step {self.step:,}"


def training_step(digest: Digest) -> TrainingStep | None:
    return (
        _step_in_name(digest.name, _NAMED_STEP)
        or _step_in_path(digest.checkpoint or "", digest.name)
        or _step_in_name(digest.name, _LAST_NUMBER)
    )


def _step_in_name(name: str, pattern: re.Pattern[str]) -> TrainingStep | None:
    matches = list(pattern.finditer(name))
    if not matches:
        return None
    match = matches[-1]
    return TrainingStep(run=f"{name[: match.start(1)]}*{name[match.end() :]}", number=_number_in(match))


def _step_in_path(path: str, name: str) -> TrainingStep | None:
    matches = list(_NAMED_STEP.finditer(path))
    if not matches:
        return None
    match = matches[-1]
    folders = [part for part in path[: match.start()].split("/") if part not in ("", "checkpoints")]
    run_folder = folders[-1] if folders else ""
    name_without_numbers = re.sub(r"[0-9]+", "*", name)
    return TrainingStep(run=f"{run_folder} {name_without_numbers}".strip(), number=_number_in(match))


def _number_in(match: re.Match[str]) -> int:
    digits, suffix = match.groups()
    return int(digits) * _MULTIPLIERS[suffix.lower()]


def trends_of(digests: Sequence[Digest]) -> list[Trend]:
    """Takes comparable records, oldest first. Those with a training step share one trend, and the rest another."""
    steps = {}
    for digest in digests:
        step = training_step(digest)
        if step:
            steps[digest.id] = step
    if len(set(steps.values())) < 2:
        steps = {}
    with_a_step = sorted((digest for digest in digests if digest.id in steps), key=lambda digest: steps[digest.id])
    by_step = [_Entry(digest, steps[digest.id].run, steps[digest.id].number) for digest in with_a_step]
    by_time = [_Entry(digest, digest.name, step=None) for digest in digests if digest.id not in steps]
    return [_trend(entries) for entries in (by_step, by_time) if entries]


def _trend(entries: list[_Entry]) -> Trend:
    lines = defaultdict(list)
    for entry in entries:
        lines[entry.line].append(entry)
    jump_sentences = defaultdict(list)
    drawn = []
    for headline in (L95, M):
        points = {}
        for name, line in lines.items():
            measured = [entry for entry in line if headline.value(entry.digest.summary)]
            jumps = _jumps(headline, measured)
            for record_id, sentence in jumps.items():
                jump_sentences[record_id].append(sentence)
            points[name] = [_point(headline, entry, is_jump=entry.digest.id in jumps) for entry in measured]
        if any(points.values()):
            drawn.append(charts.trend(points, headline.heading))
    return Trend(
        digests=[entry.digest for entry in entries],
        charts=drawn,
        names={entry.digest.id: entry.name for entry in entries},
        jumps={record_id: " ".join(sentences) for record_id, sentences in jump_sentences.items()},
    )


def _jumps(headline: Headline, line: list[_Entry]) -> dict[str, str]:
    """A sentence for each record whose figure is clearly above the one before it, by the record's id."""
    jumps = {}
    for before, after in pairwise(entry.digest for entry in line):
        old = _value(headline, before)
        _, old_high = _interval(headline, before)
        new_low, _ = _interval(headline, after)
        if new_low is not None and new_low > max(_JUMP_RATIO * old, old_high or old):
            jumps[after.id] = f"{headline.symbol} jumps by {_value(headline, after) / old - 1:.0%}."
    return jumps


def _value(headline: Headline, digest: Digest) -> float:
    value = headline.value(digest.summary)
    assert value is not None
    return value


def _interval(headline: Headline, digest: Digest) -> tuple[float | None, float | None]:
    if headline is L95:
        return digest.summary.latency_p95_interval_ms
    value = _value(headline, digest)
    return value, value


def _point(headline: Headline, entry: _Entry, *, is_jump: bool) -> charts.TrendPoint:
    digest = entry.digest
    value = _value(headline, digest)
    interval = _interval(headline, digest)
    return charts.TrendPoint(
        place=digest.created if entry.step is None else entry.step,
        value=value,
        interval=interval,
        is_weak=headline is L95 and (digest.summary.timed_requests < LEAST_SCORED_REQUESTS or None in interval),
        is_jump=is_jump,
        title=f"{entry.name}: {headline.text(value)}",
        url=f"/records/{digest.id}",
    )
