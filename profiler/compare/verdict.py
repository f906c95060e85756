"""Whether NEW's latency or memory is shown to be worse than OLD's."""

import math
from dataclasses import dataclass
from statistics import median
from typing import Literal

from vlaprof.profiler.compare.ratio import Ratio, paired_ratio, unpaired_ratio
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.spec.rules import Rules

Verdict = Literal["regression", "no_regression", "cannot_tell"]


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    ratios: dict[str, Ratio]
    """NEW's figure over OLD's, for `p95`, `p50` and, where it is judged, `memory`."""
    worse: list[str]
    paired: bool


def judge_figures(old: Record, new: Record, rules: Rules) -> Judgement:
    """Both must have an L95."""
    if old.id == new.id:
        same = Ratio(1, (1, 1))
        return Judgement("cannot_tell", {"p95": same, "p50": same}, worse=[], paired=False)
    limit = 1 + rules.tolerance / 100
    paired = _took_turns(old, new)
    if paired:
        ratios = _paired_latency_ratios(old.samples, new.samples)
        if _have_comparable_memory(old, new):
            ratios["memory"] = _memory_ratio(old.samples, new.samples)
        # Runs that took turns are sure enough for any of their figures to show a regression.
        judged = list(ratios)
        # A figure that looks worse must not slip through because another was settled first.
        must_be_within = [rules.stat, *(key for key in ratios if key != "p95" and ratios[key].value > limit)]
    else:
        ratios = _unpaired_latency_ratios(old.samples, new.samples)
        judged = must_be_within = [rules.stat]

    worse = [key for key in judged if (ratios[key].interval[0] or 0) > limit]
    if worse:
        return Judgement("regression", ratios, worse, paired)
    if all((ratios[key].interval[1] or math.inf) <= limit for key in must_be_within):
        return Judgement("no_regression", ratios, worse, paired)
    return Judgement("cannot_tell", ratios, worse, paired)


def _took_turns(old: Record, new: Record) -> bool:
    has_as_many_launches = len(old.samples.launches) == len(new.samples.launches)
    return old.pairing is not None and old.pairing == new.pairing and has_as_many_launches


def _unpaired_latency_ratios(old: Samples, new: Samples) -> dict[str, Ratio]:
    before, after = old.by_launch(old.request_ms), new.by_launch(new.request_ms)
    return {"p95": unpaired_ratio(before, after, 95), "p50": unpaired_ratio(before, after, 50)}


def _paired_latency_ratios(old: Samples, new: Samples) -> dict[str, Ratio]:
    p95_ratios, median_ratios = [], []
    for before, after in zip(old.by_launch(old.request_ms), new.by_launch(new.request_ms), strict=True):
        p95_ratios.append(percentile(after, 95) / percentile(before, 95))
        # Requests for the same observation were neighbours in time, so their own ratio cancels more of the host.
        median_ratios.append(median(new_ms / old_ms for old_ms, new_ms in zip(before, after, strict=False)))
    return {"p95": paired_ratio(p95_ratios), "p50": paired_ratio(median_ratios)}


def _have_comparable_memory(old: Record, new: Record) -> bool:
    """The readings behind an M that a record withholds are wrong, and so would their ratio be."""
    if not old.summary.peak_memory_gib or not new.summary.peak_memory_gib:
        return False
    launches = [*old.samples.launches, *new.samples.launches]
    return len({launch.memory_basis for launch in launches}) == 1


def _memory_ratio(old: Samples, new: Samples) -> Ratio:
    ratios = []
    for before, after in zip(old.launches, new.launches, strict=True):
        assert before.memory and after.memory
        ratios.append((after.memory.peak_bytes() or 1) / (before.memory.peak_bytes() or 1))
    return paired_ratio(ratios)
