"""Percentiles, and an interval for p95 that allows for latencies that resemble their neighbours."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrik

from vlaprof.profiler.record.schema import Interval

_TAIL = 0.025
# The least number of independent samples whose maximum bounds p95 from above.
_LEAST_INDEPENDENT = math.log(_TAIL) / math.log(0.95)


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, in whole numbers: in floating point, 0.95 × 60 is above 57."""
    return sorted(values)[max(1, -(-percent * len(values) // 100)) - 1]


def p95_interval(values: Sequence[float]) -> Interval:
    """The order-statistic interval of a sample with as many independent values as this one is worth."""
    ordered, count = sorted(values), len(values)
    stride = correlation_time(values)
    independent = count / stride
    low_rank = math.floor((bdtrik(_TAIL, independent, 0.95) + 1) * stride) if independent >= 2 else 0
    low = ordered[low_rank - 1] if low_rank >= 1 else None
    if independent < _LEAST_INDEPENDENT:
        return low, None
    high_rank = math.ceil((bdtrik(1 - _TAIL, independent, 0.95) + 1) * stride)
    return low, ordered[min(high_rank, count) - 1]


def requests_for_upper_end(values: Sequence[float]) -> int:
    """A round number with some margin, as the correlation time is itself an estimate."""
    return math.ceil(1.5 * _LEAST_INDEPENDENT * correlation_time(values) / 100) * 100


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
    return max(1.0, round(2 * float(np.minimum.accumulate(pairs).clip(min=0).sum()) - 1, 6))
