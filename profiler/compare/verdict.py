"""Whether NEW's latency or memory is shown to be worse than OLD's."""

import math
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from vlaprof.profiler.compare.comparability import took_turns
from vlaprof.profiler.compare.ratio import Ratio, paired_ratio, unpaired_ratio
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.statistics import LEAST_FOR_UPPER_END, percentile
from vlaprof.profiler.spec.rules import Rules

Verdict = Literal["regression", "no_regression", "cannot_tell"]


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    ratios: dict[str, Ratio]
    """NEW's figure over OLD's, for `p95`, `p50` and, where it is judged, `memory`."""
    limits: dict[str, float]
    """The most that each ratio may be."""
    worse: list[str]
    unsettled: list[str]
    """Those that must be shown to be within their limits, and have not been."""
    paired: bool


def judge_figures(old: Record, new: Record, rules: Rules) -> Judgement:
    """Both must have an L95."""
    limits = dict.fromkeys(("p95", "p50"), 1 + rules.tolerance / 100)
    if old.id == new.id:
        ratios = dict.fromkeys(limits, Ratio(1, (1, 1)))
        return Judgement("cannot_tell", ratios, limits, worse=[], unsettled=[rules.stat], paired=False)
    paired = took_turns(old, new)
    if paired:
        ratios = _paired_latency_ratios(old.samples, new.samples)
    else:
        ratios = _unpaired_latency_ratios(old.samples, new.samples)
    if (paired or rules.memory_tolerance) and _have_comparable_memory(old, new):
        old_peaks_bytes, new_peaks_bytes = _peaks_bytes(old.samples), _peaks_bytes(new.samples)
        ratios["memory"] = _memory_ratio(old_peaks_bytes, new_peaks_bytes, paired)
        limits["memory"] = 1 + rules.memory_allowance_bytes(max(old_peaks_bytes)) / max(old_peaks_bytes)

    # Runs that took turns are sure enough for any of their figures to show a regression.
    judged = [key for key in ratios if paired or key in (rules.stat, "memory")]
    worse = [key for key in judged if (ratios[key].interval[0] or 0) > limits[key]]
    # A figure that looks worse must not slip through because another was settled first.
    looks_worse = [key for key in judged if key not in ("p95", rules.stat) and ratios[key].value > limits[key]]
    unsettled = [key for key in (rules.stat, *looks_worse) if (ratios[key].interval[1] or math.inf) > limits[key]]
    verdict: Verdict = "no_regression"
    if worse:
        verdict = "regression"
    elif unsettled:
        verdict = "cannot_tell"
    return Judgement(verdict, ratios, limits, worse, unsettled, paired)


def _unpaired_latency_ratios(old: Samples, new: Samples) -> dict[str, Ratio]:
    before, after = old.by_launch(old.request_ms), new.by_launch(new.request_ms)
    return {"p95": unpaired_ratio(before, after, 95), "p50": unpaired_ratio(before, after, 50)}


def _paired_latency_ratios(old: Samples, new: Samples) -> dict[str, Ratio]:
    p95_ratios, median_ratios = [], []
    for before, after in zip(old.by_launch(old.request_ms), new.by_launch(new.request_ms), strict=True):
        p95_ratios.append(percentile(after, 95) / percentile(before, 95))
        # Requests for the same observation were neighbours in time, so their own ratio cancels more of the host.
        median_ratios.append(median(new_ms / old_ms for old_ms, new_ms in zip(before, after, strict=False)))
    of_the_records = percentile(new.request_ms, 95) / percentile(old.request_ms, 95)
    p95 = paired_ratio(p95_ratios).stated_as(of_the_records)
    if len(new.request_ms) < LEAST_FOR_UPPER_END:
        # So few requests may all have missed NEW's tail, however well the pairs agree.
        p95 = replace(p95, interval=(p95.interval[0], None))
    return {"p95": p95, "p50": paired_ratio(median_ratios)}


def _have_comparable_memory(old: Record, new: Record) -> bool:
    """The readings behind an M that a record withholds are wrong, and so would their ratio be."""
    if not old.summary.peak_memory_gib or not new.summary.peak_memory_gib:
        return False
    launches = [*old.samples.launches, *new.samples.launches]
    return len({launch.memory_basis for launch in launches}) == 1


def _peaks_bytes(samples: Samples) -> list[int]:
    peaks_bytes = []
    for launch in samples.launches:
        assert launch.memory
        peaks_bytes.append(launch.memory.peak_bytes() or 1)
    return peaks_bytes


def _memory_ratio(old_bytes: list[int], new_bytes: list[int], paired: bool) -> Ratio:
    of_the_records = max(new_bytes) / max(old_bytes)
    if not paired:
        return Ratio(of_the_records, (min(new_bytes) / max(old_bytes), max(new_bytes) / min(old_bytes)))
    of_the_pairs = [after / before for before, after in zip(old_bytes, new_bytes, strict=True)]
    return paired_ratio(of_the_pairs).stated_as(of_the_records)
