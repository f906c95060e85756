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
# `ab` looks again after every pair. With this tail at each look, all the looks together raise a false alarm about as
# often as one at 2.5%. The upper end has the usual tail: looking again can pass only a change that is near the limit.
_LOWER_TAIL = 0.004
_UPPER_TAIL = 0.025
# Neighbouring requests resemble each other, so the bootstrap draws blocks of them.
_BLOCKS = 20
_RESAMPLES = 2000
_LEAST_FOR_MEDIAN = 10
_WIDEST_MARGIN = 100.0
_MOST_LAUNCHES_FORESEEN = 60

Margins = tuple[float, float]
"""Below and above a logarithm."""


@dataclass(frozen=True)
class Ratio:
    value: float
    interval: Interval
    margins_with: Callable[[int], Margins] = lambda _: (0.0, 0.0)
    """What the margins would be with so many launches on each side."""
    host_margin: float = 0.0
    """The part of each that allows for the host's having been different at the two times."""

    def stated_as(self, value: float) -> "Ratio":
        """The ratio of the two figures that are shown beside it. The interval grows to include it, if it must."""
        low, high = self.interval
        if low is None or high is None:
            return replace(self, value=value)
        return replace(self, value=value, interval=(min(low, value), max(high, value)))

    def launches_to_settle(self, limit: float, launches: int) -> int | None:
        """How many in all would show on which side of the limit it lies, if it stayed as it is."""
        gap = math.log(self.value / limit)
        for count in range(max(LEAST_PAIRS, launches + 1), _MOST_LAUNCHES_FORESEEN):
            below, above = self.margins_with(count)
            if gap > below or gap < -above:
                return count
        return None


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

    def margins_with(pairs: int) -> Margins:
        standard_error = float(logs.std(ddof=1)) / math.sqrt(pairs)
        below, above = (float(stdtrit(pairs - 1, 1 - tail)) * standard_error for tail in (_LOWER_TAIL, _UPPER_TAIL))
        return min(below, _WIDEST_MARGIN), min(above, _WIDEST_MARGIN)

    below, above = margins_with(len(logs))
    return Ratio(value, (value / math.exp(below), value * math.exp(above)), margins_with)


def unpaired_ratio(old: list[list[float]], new: list[list[float]], percent: int = 95) -> Ratio:
    """Of runs made at different times. Each argument holds the round trips of each launch."""
    before, after = _resampled(old, percent), _resampled(new, percent)
    value = after.level_ms / before.level_ms
    sampling_below = math.hypot(after.margin_below, before.margin_above)
    sampling_above = math.hypot(after.margin_above, before.margin_below)
    launch_margin, freedom = _launch_margin(percent, old, new)
    host_margin = math.hypot(_unsteadiness(old), _unsteadiness(new))
    launches = min(len(old), len(new))

    def margins_with(more: int) -> Margins:
        more_freedom = freedom * (more - 1) / max(1, launches - 1)
        of_launches = launch_margin * float(stdtrit(more_freedom, 0.975) / stdtrit(freedom, 0.975))
        shrinking_margin = math.hypot(max(sampling_below, sampling_above), of_launches)
        margin = math.hypot(shrinking_margin * math.sqrt(launches / more), host_margin)
        return margin, margin

    # Resampling cannot reach past the slowest request, so it needs enough of them to have met the tail.
    least_requests = LEAST_FOR_UPPER_END if percent == 95 else _LEAST_FOR_MEDIAN
    low = high = None
    if sum(map(len, old)) >= least_requests:
        low = value * math.exp(-math.hypot(sampling_below, launch_margin, host_margin))
    if sum(map(len, new)) >= least_requests:
        high = value * math.exp(math.hypot(sampling_above, launch_margin, host_margin))
    return Ratio(value, (low, high), margins_with, host_margin)


def _unsteadiness(launches: list[list[float]]) -> float:
    """How far the level moved from one stretch of a run to another. It can move as far again by the next run.

    The level is a mean without the rarest requests. A policy's own scatter moves that far less than it moves a median.
    """
    logs = np.log(np.concatenate(launches))
    without_the_rarest = logs.clip(*np.percentile(logs, [2, 98]))
    stretches = np.array_split(without_the_rarest, max(1, min(_BLOCKS, len(logs) // _LEAST_FOR_MEDIAN)))
    low, high = np.percentile([stretch.mean() for stretch in stretches], [10, 90])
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
