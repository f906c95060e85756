"""Finds out whether a policy that answers with less than it predicts serves the rest from a queue.

Such a policy runs its model once for many requests, so a plain p95 would time a queue's pop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vlaprof.loadgen.sender import Sender

_MOST_PROBES = 1000
_PROBE_BUDGET_MS = 3000.0
_LEAST_REFILLS = 4
_SLOWER_FACTOR = 3.0
# Below this, a difference is the scheduler's and no model has run.
_LEAST_MODEL_MS = 1.0
_RESET_TRIALS = 3
# Refills that keep no rhythm must stand out much further than those that do.
_UNEVEN_FACTOR, _UNEVEN_LEAST_MS, _UNEVEN_SHARE_OF_WORK, _UNEVEN_LEAST_REFILLS = 20.0, 10.0, 0.6, 6


@dataclass(frozen=True)
class ActionQueue:
    period: int | None
    """Requests from one run of the model to the next, where that was seen."""
    reset_empties_it: bool


@dataclass(frozen=True)
class ReplySize:
    actions: int
    predicted: int | None

    def may_be_queued(self) -> bool:
        return self.actions == 1 or 2 * self.actions <= (self.predicted or 0)

    def refill_period(self, work_ms: Sequence[float]) -> int | None:
        """A chunk's stalls are its real tail, unless the rest do no work and one prediction could supply them."""
        work = np.asarray(work_ms)
        if not self.may_be_queued() or work.size < 2 * _LEAST_REFILLS:
            return None
        if self.actions == 1:
            return _even_period(work) or _uneven_period(work)
        period = _uneven_period(work)
        return period if period and period * self.actions <= (self.predicted or 0) else None


def find_action_queue(
    sender: Sender, size: ReplySize, can_reset: bool, between: Callable[[], None]
) -> ActionQueue | None:
    work_ms = _probe(sender, size, between)
    period, pop_ms = size.refill_period(work_ms), float(np.percentile(work_ms, 25))
    if period is None and (pop_ms >= _LEAST_MODEL_MS or size.actions > 1):
        return None
    model_follows_reset = can_reset and all(
        _work_after_reset_ms(sender) >= _refill_floor_ms(pop_ms) for _ in range(_RESET_TRIALS)
    )
    # With no refill in sight, instant replies that slow down after a reset still mean a long queue.
    return ActionQueue(period, model_follows_reset) if period or model_follows_reset else None


def _even_period(work: np.ndarray) -> int | None:
    # The first of the slowest may have been slowed further, by a compile, so the level comes from the last.
    level_ms = np.sort(work)[-_LEAST_REFILLS]
    floor_ms = _refill_floor_ms(float(np.percentile(work, 25)))
    slow = np.flatnonzero(work >= max(level_ms / 2, floor_ms))
    if slow.size < _LEAST_REFILLS:
        return None
    period = int(np.bincount(np.diff(slow)).argmax())
    phase = int(np.bincount(slow % period).argmax())
    refills = work[phase::period]
    regular = period > 1 and refills.size >= max(_LEAST_REFILLS, slow.size * 2 / 3)
    return period if regular and refills.min() >= floor_ms else None


def _uneven_period(work: np.ndarray) -> int | None:
    slow = np.flatnonzero(work >= max(_UNEVEN_FACTOR * float(np.percentile(work, 25)), _UNEVEN_LEAST_MS))
    if slow.size < _UNEVEN_LEAST_REFILLS or work[slow].sum() < _UNEVEN_SHARE_OF_WORK * work.sum():
        return None
    period = int(np.median(np.diff(slow)))
    # They recur from start to end, which the compiles of a warm-up do not.
    return period if period > 1 and np.diff([-1, *slow, work.size]).max() <= 3 * period else None


def _refill_floor_ms(pop_ms: float) -> float:
    return max(_SLOWER_FACTOR * pop_ms, pop_ms + _LEAST_MODEL_MS)


def _probe(sender: Sender, size: ReplySize, between: Callable[[], None]) -> list[float]:
    """Each request is charged at the fastest one's time, so a slow model behind a queue is seen too."""
    most = _MOST_PROBES if size.actions == 1 else (_UNEVEN_LEAST_REFILLS + 1) * (size.predicted or 0) // size.actions
    work_ms: list[float] = []
    fastest_ms = float("inf")
    for count in range(1, min(most, _MOST_PROBES) + 1):
        sample = sender.send_untimed()
        work_ms.append(sample.work_ms)
        fastest_ms = min(fastest_ms, sample.request_ms)
        between()
        if (count > 1 and count * fastest_ms > _PROBE_BUDGET_MS) or (count % 8 == 0 and size.refill_period(work_ms)):
            break
    return work_ms


def _work_after_reset_ms(sender: Sender) -> float:
    sender.reset()
    return sender.send_untimed().work_ms
