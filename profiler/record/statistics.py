"""Percentiles, and an interval for p95 that allows for latencies that resemble their neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import bdtrik, ndtri, stdtrit

from vlaprof.profiler.record.schema import Interval

_TAIL = 0.025
# The least number of independent samples whose maximum bounds p95 from above.
LEAST_FOR_UPPER_END = math.log(_TAIL) / math.log(0.95)
# Both are fitted to runs on shared virtual machines, which compute more slowly in some minutes than in others.
# docs/benchmarks.md has how well they hold.
_HOST_RANGE = math.log(1.3)
_HOST_RANGE_IN_JITTERS = 8
_SHARE_OF_THE_RANGE_BELOW = 0.25
"""The slow minutes set a p95, so a run is seldom far above it."""


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, in whole numbers: in floating point, 0.95 × 60 is above 57."""
    rank = max(1, (percent * len(values) + 99) // 100)
    return sorted(values)[rank - 1]


def p95_interval(launches: Sequence[Sequence[float]], cpu_share: float = 0.0) -> Interval:
    """A 95% interval for the p95 of the pooled launches. The server computed on the CPU for `cpu_share` of the time."""
    pooled = [value for launch in launches for value in launch]
    if len(launches) == 1:
        return _rank_interval(pooled, correlation_time(pooled))
    # The launches' spread shows the correlation inside them as well as their differences.
    low, high = _rank_interval(pooled, 1)
    margin_below, margin_above = Spread.of(launches, cpu_share).margins(len(launches))
    p95 = percentile(pooled, 95)
    if low is not None:
        low = max(min(low, p95 / math.exp(margin_below)), min(pooled))
    if high is not None:
        high = max(high, p95 * math.exp(margin_above))
    return low, high


@dataclass(frozen=True)
class Spread:
    """Why launches differ. All of it is in logarithms."""

    scatter: float
    """The variance of one launch's p95, from having only so many requests."""
    tails: float
    """The variance of the launches' p95s, beyond that."""
    levels: float
    """The variance of the launches' medians."""
    range_seen: float
    """From the fastest of those medians to the slowest."""
    host_range: float
    """From the host's fast minutes to its slow ones, whether or not the run met both."""

    @classmethod
    def of(cls, launches: Sequence[Sequence[float]], cpu_share: float) -> "Spread":
        p95s, medians = _logs_of_each(launches, 95), _logs_of_each(launches, 50)
        seen = float(p95s.var(ddof=1))
        scatter = min(seen, _deviation_by_chance(launches) ** 2)
        return cls(
            scatter=scatter,
            tails=seen - scatter,
            levels=float(medians.var(ddof=1)),
            range_seen=float(np.ptp(medians)),
            host_range=min(cpu_share * _HOST_RANGE, _HOST_RANGE_IN_JITTERS * _jitter(launches)),
        )

    def margins(self, launches: int) -> tuple[float, float]:
        """Below and above the logarithm of L95, with so many launches."""
        # Hundreds of requests show the scatter, but only a few launches show the rest, which needs Student's factor.
        normal, student = float(ndtri(1 - _TAIL)), float(stdtrit(launches - 1, 1 - _TAIL))
        of_their_mean = math.sqrt((normal**2 * self.scatter + student**2 * self.tails) / launches)
        # All the launches met the host in the same minute, which no number of them averages out. By the next minute
        # the host can have moved as far as their medians did. The slow minutes set a p95, so they count for more.
        of_a_faster_host = normal * math.sqrt(self.levels)
        of_a_slower_host = student * math.sqrt(self.levels)
        # Where launches differ by more than requests do, the true p95 lies about 2 deviations out among them, beyond
        # what a few have shown. So above, the uncertainty of that deviation counts too.
        of_slower_launches = student * math.sqrt(2 * self.tails / (launches - 1))
        below = math.hypot(of_their_mean, of_a_faster_host)
        above = math.hypot(of_their_mean, of_a_slower_host, of_slower_launches)
        # Launches that agree may all have fallen into one calm spell.
        return max(below, _SHARE_OF_THE_RANGE_BELOW * self.host_range), max(above, self.host_range - self.range_seen)


def _logs_of_each(launches: Sequence[Sequence[float]], percent: int) -> np.ndarray:
    return np.log([percentile(launch, percent) for launch in launches])


def _jitter(launches: Sequence[Sequence[float]]) -> float:
    """How much the same request differs from one launch to the next, as an interquartile range of logarithms.

    It leaves out what the observations cost, and what slows a whole launch. On a steady host it is almost 0.
    """
    ranges = []
    for earlier, later in pairwise(launches):
        count = min(len(earlier), len(later))
        low, high = np.percentile(np.log(later[:count]) - np.log(earlier[:count]), [25, 75])
        ranges.append(high - low)
    return float(np.median(ranges))


def _deviation_by_chance(launches: Sequence[Sequence[float]]) -> float:
    """Of the logarithm of one launch's p95, if the launches were alike.

    It is half the distance between the values whose ranks lie one binomial deviation to either side.
    """
    about_their_medians = np.concatenate([np.log(launch) - math.log(percentile(launch, 50)) for launch in launches])
    requests_in_each = len(about_their_medians) / len(launches)
    reach = math.sqrt(0.95 * 0.05 / requests_in_each)
    low, high = np.quantile(about_their_medians, [0.95 - reach, min(1, 0.95 + reach)])
    return float(high - low) / 2


def _rank_interval(values: Sequence[float], stride: float) -> Interval:
    """The order-statistic interval of a sample in which `stride` values are worth one independent value."""
    ordered, count = sorted(values), len(values)
    independent = count / stride
    low_rank = math.floor((bdtrik(_TAIL, independent, 0.95) + 1) * stride) if independent >= 2 else 0
    low = ordered[low_rank - 1] if low_rank >= 1 else None
    if independent < LEAST_FOR_UPPER_END:
        return low, None
    high_rank = math.ceil((bdtrik(1 - _TAIL, independent, 0.95) + 1) * stride)
    return low, ordered[min(high_rank, count) - 1]


def requests_for_upper_end(values: Sequence[float]) -> int:
    """A round number with some margin, as the correlation time is itself an estimate."""
    return math.ceil(1.5 * LEAST_FOR_UPPER_END * correlation_time(values) / 100) * 100


def correlation_time(values: Sequence[float]) -> float:
    """How many samples are worth one independent one, for the question of which exceed p95.

    A run that missed its slow spells shows little correlation at p95, so p80 is asked too.
    """
    array = np.asarray(values)
    return max(_integrated_autocorrelation(array > percentile(values, percent)) for percent in (95, 80))


def _integrated_autocorrelation(series: np.ndarray) -> float:
    """Geyer's initial monotone sequence estimator (Statistical Science 7(4), 1992)."""
    centred = series - series.mean()
    if not centred.any():
        return 1.0
    spectrum = np.abs(np.fft.rfft(centred, 2 * centred.size)) ** 2
    covariance = np.fft.irfft(spectrum)[: centred.size // 2 * 2]
    # Rounded, so that another machine's FFT gives `verify` the same ranks.
    pairs = (covariance / covariance[0]).round(9).reshape(-1, 2).sum(axis=1)
    falling_pairs = np.minimum.accumulate(pairs).clip(min=0)
    return max(1.0, round(2 * float(falling_pairs.sum()) - 1, 6))
