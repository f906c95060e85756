"""Picks out the requests in which a policy with an action queue ran its model.

Such a request is a refill, and one that only takes an action from the queue is a pop. A set of requests is an
array of their indices.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vlaprof.loadgen.sender import Sample

LEAST_REFILLS = 4
LEAST_MODEL_MS = 1.0
"""A refill takes at least this much longer than a pop."""
INSTANT_MS = 4.0
"""A request that is faster than this has run no real model."""
_REFILL_FACTOR = 1.5
"""A refill takes at least this many times as long as a pop."""

_LONGEST_PERIOD = 500
_MOST_CHANCE = 1e-3
# A reply jumps when it moves this many times as far as the others do.
_JUMP_FACTOR = 3
_JUMP_SETS_TRIED = 10

# Refills with no fixed period and no trace in the replies must stand out much further.
OUTLIER_LEAST_MS = 10.0
OUTLIER_LEAST_COUNT = 6
_OUTLIER_FACTOR = 20.0
_OUTLIER_SHARE_OF_WORK = 0.6
_OUTLIER_GAP_RATIO = 3


@dataclass(frozen=True)
class Candidate:
    """A set of requests that may be the refills."""

    requests: np.ndarray
    sets_tried: int
    """How many sets it was chosen from. The more there were, the likelier it is that one fits by chance."""


def typical_pop_ms(samples: Sequence[Sample]) -> float:
    return float(np.percentile([sample.work_ms for sample in samples], 25))


def least_refill_ms(pop_ms: float) -> float:
    return max(_REFILL_FACTOR * pop_ms, pop_ms + LEAST_MODEL_MS)


def slow_beyond_chance(candidates: Sequence[Candidate], work_ms: np.ndarray, least_ms: float) -> np.ndarray | None:
    """Of the sets whose requests all took `least_ms`, the one that chance explains least, if chance is ruled out."""
    best = None
    best_log_chance = math.inf
    for candidate in candidates:
        fastest_ms = work_ms[candidate.requests].min()
        if fastest_ms < least_ms:
            continue
        share_as_slow = np.mean(work_ms >= fastest_ms)
        log_chance = candidate.requests.size * math.log(share_as_slow) + math.log(candidate.sets_tried)
        if log_chance < best_log_chance:
            best = candidate.requests
            best_log_chance = log_chance
    if best_log_chance > math.log(_MOST_CHANCE):
        return None
    return best


def periodic_candidates(work_ms: np.ndarray) -> Iterator[Candidate]:
    """For each period, the evenly spaced requests whose fastest one is the slowest."""
    longest_period = min(_LONGEST_PERIOD, work_ms.size // LEAST_REFILLS)
    for period in range(2, longest_period + 1):
        padding = -work_ms.size % period
        rounds_ms = np.pad(work_ms, (0, padding), constant_values=np.inf).reshape(-1, period)
        first = int(rounds_ms.min(axis=0).argmax())
        yield Candidate(np.arange(first, work_ms.size, period), sets_tried=period**2)


def jump_candidates(moves: np.ndarray) -> Iterator[Candidate]:
    """The only requests at which the reply moved, or else those at which it moved far more than at the rest."""
    half = moves.size // 2
    moved = np.flatnonzero(moves)
    if LEAST_REFILLS <= moved.size <= half:
        yield Candidate(moved, sets_tried=1)
        return
    largest = np.sort(moves)[::-1][:half]
    for last_jump in np.flatnonzero(largest[:-1] > _JUMP_FACTOR * largest[1:]):
        if last_jump + 1 >= LEAST_REFILLS:
            yield Candidate(np.flatnonzero(moves >= largest[last_jump]), sets_tried=_JUMP_SETS_TRIED)


def slow_outliers(work_ms: np.ndarray) -> np.ndarray | None:
    """Requests that do most of the work and recur from start to end, which the compiles of a warm-up do not."""
    least_ms = max(_OUTLIER_FACTOR * float(np.percentile(work_ms, 25)), OUTLIER_LEAST_MS)
    slow = np.flatnonzero(work_ms >= least_ms)
    if slow.size < OUTLIER_LEAST_COUNT or work_ms[slow].sum() < _OUTLIER_SHARE_OF_WORK * work_ms.sum():
        return None
    # Stalls that come at random have gaps of every length, down to the shortest.
    shortest_gap = np.diff(slow).min()
    longest_gap = np.diff([-1, *slow, work_ms.size]).max()
    if shortest_gap == 1 or longest_gap > _OUTLIER_GAP_RATIO * shortest_gap:
        return None
    return slow
