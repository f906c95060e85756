"""The ratio of NEW's figure to OLD's, with a 95% interval. All the arithmetic is on logarithms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from vlaprof.profiler.record.schema import Interval
from vlaprof.profiler.record.statistics import LEAST_FOR_UPPER_END, percentile

LAUNCH_ALLOWANCE = 0.06
"""How far two single launches of one policy may differ, which neither can show on its own."""
LEAST_PAIRS = 3
# `ab` looks again after every pair. With this tail at each look, all the looks together err about as one at 2.5%.
_PAIRED_TAIL = 0.004
_BLOCKS = 20
_RESAMPLES = 2000
_LEAST_FOR_MEDIAN = 10


@dataclass(frozen=True)
class Ratio:
    value: float
    interval: Interval
    margin_with: Callable[[int], float] = lambda _: 0.0
    """What the margin would be with so many launches on each side."""
    host_margin: float = 0.0
    """The part of it that allows for the host's having been different at the two times."""

    def stated_as(self, value: float) -> "Ratio":
        """The ratio of the two figures that are shown beside it. The interval grows to include it, if it must."""
        low, high = self.interval
        if low is None or high is None:
            return replace(self, value=value)
        return replace(self, value=value, interval=(min(low, value), max(high, value)))


@dataclass(frozen=True)
class _Resampled:
    level_ms: float
    margin_below: float
    margin_above: float


def paired_ratio(ratios: Sequence[float]) -> Ratio:
    """Of launches that took turns, so that the host did the same to both. There is one ratio for each pair."""
    logs = np.log(ratios)
    value = math.exp(logs.mean())
    if len(logs) < 2:
        return Ratio(value, (None, None))

    def margin_with(pairs: int) -> float:
        return float(stdtrit(pairs - 1, 1 - _PAIRED_TAIL) * logs.std(ddof=1)) / math.sqrt(pairs)

    factor = math.exp(min(margin_with(len(logs)), 100))
    return Ratio(value, (value / factor, value * factor), margin_with)


def unpaired_ratio(old: list[list[float]], new: list[list[float]], percent: int = 95) -> Ratio:
    """Of runs made at different times. Each argument holds the round trips of each launch."""
    before, after = _resampled(old, percent), _resampled(new, percent)
    value = after.level_ms / before.level_ms
    sampling_below = math.hypot(after.margin_below, before.margin_above)
    sampling_above = math.hypot(after.margin_above, before.margin_below)
    launch_margin, freedom = _launch_margin(percent, old, new)
    host_margin = math.hypot(_unsteadiness(old), _unsteadiness(new))
    launches = min(len(old), len(new))

    def margin_with(more: int) -> float:
        more_freedom = freedom * (more - 1) / max(1, launches - 1)
        of_launches = launch_margin * float(stdtrit(more_freedom, 0.975) / stdtrit(freedom, 0.975))
        shrinking_margin = math.hypot(max(sampling_below, sampling_above), of_launches)
        return math.hypot(shrinking_margin * math.sqrt(launches / more), host_margin)

    # Resampling cannot reach past the slowest request, so it needs enough of them to have met the tail.
    least_requests = LEAST_FOR_UPPER_END if percent == 95 else _LEAST_FOR_MEDIAN
    low = high = None
    if sum(map(len, old)) >= least_requests:
        low = value * math.exp(-math.hypot(sampling_below, launch_margin, host_margin))
    if sum(map(len, new)) >= least_requests:
        high = value * math.exp(math.hypot(sampling_above, launch_margin, host_margin))
    return Ratio(value, (low, high), margin_with, host_margin)


def _unsteadiness(launches: list[list[float]]) -> float:
    """How far the median moved from one stretch of a run to another. It can move as far again by the next run.

    A policy's own tail leaves the medians alone, so this is the host's doing.
    """
    values = np.concatenate(launches)
    stretches = np.array_split(values, max(1, min(_BLOCKS, len(values) // _LEAST_FOR_MEDIAN)))
    low, high = np.percentile([math.log(np.median(stretch)) for stretch in stretches], [10, 90])
    return float(high - low)


def _resampled(launches: list[list[float]], percent: int) -> _Resampled:
    """The percentile, and the margins below and above it, by a bootstrap of blocks of neighbouring requests.

    A record's own interval has no upper end under even a tiny drift, since it goes by ranks. This goes by
    values, so tiny drift gives a tiny margin. Drift slower than a block is the other margins' to cover.
    """
    values = np.concatenate(launches)
    random = np.random.default_rng(0)
    blocks, draws = [], []
    for number, launch in enumerate(launches):
        count = min(_BLOCKS, len(launch))
        blocks.append(number * _BLOCKS + np.arange(len(launch)) * count // len(launch))
        draws.append(random.multinomial(count, [1 / count] * count + [0] * (_BLOCKS - count), _RESAMPLES))
    order = np.argsort(values)
    ordered, block_of = values[order], np.concatenate(blocks)[order]
    resampled = []
    for times_drawn in np.hstack(draws):
        ranks = np.cumsum(times_drawn[block_of])
        resampled.append(ordered[np.searchsorted(ranks, (percent * ranks[-1] + 99) // 100)])
    level = percentile(ordered.tolist(), percent)
    low, high = np.quantile(resampled, [0.025, 0.975])
    return _Resampled(level, max(0.0, math.log(level / low)), max(0.0, math.log(high / level)))


def _launch_margin(percent: int, *records: list[list[float]]) -> tuple[float, float]:
    """Welch's interval over the launches' own percentiles. A single launch brings its half of the allowance."""
    variances = []
    for launches in records:
        if len(launches) > 1:
            levels = [math.log(percentile(launch, percent)) for launch in launches]
            variances.append((float(np.var(levels, ddof=1)) / len(launches), len(launches)))
    allowance = math.log1p(LAUNCH_ALLOWANCE) * math.sqrt((len(records) - len(variances)) / 2)
    total = sum(variance for variance, _ in variances)
    if total < 1e-18:
        return allowance, math.inf
    freedom = total**2 / sum(variance**2 / (count - 1) for variance, count in variances)
    return math.hypot(allowance, float(stdtrit(freedom, 0.975)) * math.sqrt(total)), freedom
