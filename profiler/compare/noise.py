"""What is left of a difference in actions once each side's random draws are allowed for.

Two draws from one policy differ by its resampling RMSE, however faithful a variant is. So where the two sides do not
draw the same noise, their distributions are compared: the mean for each observation, and the amount of noise.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from vlaprof.common.model import Model

LEAST_OBSERVATIONS = 8
"""Fewer say too little of the noise for an interval."""
_LEAST_SHARED_CORRELATION = 0.5
# Three tests can each show a difference, and together they should seldom show one that is not there.
_LOWER_TAIL = 0.003
_UPPER_TAIL = 0.025


class Draws(NamedTuple):
    """One side's actions under two seeds, by observation, action and dimension."""

    seeded: np.ndarray
    reseeded: np.ndarray

    @property
    def moves(self) -> np.ndarray:
        moves: np.ndarray = self.reseeded - self.seeded
        return moves


class BeyondNoise(Model):
    """The RMSE that would be left if both sides drew the same noise, with the ends of its interval."""

    rmse: float
    low: float
    high: float


class _Estimate(NamedTuple):
    value: float
    low: float
    high: float


def share_their_noise(old: Draws, new: Draws) -> bool:
    """Whether another seed moves both the same way."""
    scale = np.linalg.norm(old.moves) * np.linalg.norm(new.moves)
    return bool(np.sum(old.moves * new.moves) >= _LEAST_SHARED_CORRELATION * scale)


def beyond_noise(old: Draws, new: Draws) -> BeyondNoise:
    # The two errors have independent noise, so their product is on average the square of what they share.
    error, other_error = new.seeded - old.seeded, new.reseeded - old.reseeded
    products = np.mean(error * other_error, axis=1)
    old_variances, new_variances = (np.mean(side.moves**2, axis=1) / 2 for side in (old, new))

    def whole_square(product: np.ndarray, old_variance: np.ndarray, new_variance: np.ndarray) -> float:
        return float(np.mean(product + (np.sqrt(new_variance) - np.sqrt(old_variance)) ** 2))

    def change_of_noise(old_variance: np.ndarray, new_variance: np.ndarray) -> float:
        return abs(math.sqrt(new_variance.mean()) - math.sqrt(old_variance.mean()))

    whole = _jackknife(whole_square, products, old_variances, new_variances)
    # Each of these is a part of the whole, and shows through much more noise.
    noise = _jackknife(change_of_noise, old_variances, new_variances)
    least_shift = _least_shift(np.mean(error + other_error, axis=1) / 2)

    low = max(_root(whole.low), noise.low, least_shift)
    rmse = max(low, _root(whole.value))
    # An estimate that fell below zero by chance must not narrow the interval.
    return BeyondNoise(rmse=rmse, low=low, high=_root(rmse**2 + whole.high - whole.value))


def _least_shift(errors: np.ndarray) -> float:
    """Of the part of the error that is the same for every observation. `errors` is by observation and dimension."""
    observations, dimensions = errors.shape
    standard_errors = errors.std(axis=0, ddof=1) / math.sqrt(observations)
    margins = stdtrit(observations - 1, 1 - _LOWER_TAIL / 2 / dimensions) * standard_errors
    shifts = np.maximum(0, np.abs(errors.mean(axis=0)) - margins)
    return math.sqrt(np.mean(shifts**2))


def _jackknife(statistic: Callable[..., float], *series: np.ndarray) -> _Estimate:
    """`statistic` takes each series' mean over the observations, which alone are independent of each other."""
    count = len(series[0])
    value = statistic(*(each.mean(axis=0) for each in series))
    means_without_one = [
        np.array([np.delete(each, one, axis=0).mean(axis=0) for one in range(count)]) for each in series
    ]
    without_one = [statistic(*means) for means in zip(*means_without_one, strict=True)]
    standard_error = float(np.std(without_one)) * math.sqrt(count - 1)
    below, above = (float(stdtrit(count - 1, 1 - tail)) * standard_error for tail in (_LOWER_TAIL, _UPPER_TAIL))
    return _Estimate(value, value - below, value + above)


def _root(square: float) -> float:
    return math.sqrt(max(0, square))
