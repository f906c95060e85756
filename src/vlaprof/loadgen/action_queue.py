"""Finds out whether a policy that answers with one action serves it from a queue.

Such a policy runs its model once for many requests, so a plain p95 would time a queue's pop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from vlaprof.loadgen.sender import Sender

_MOST_PROBES = 1000
_PROBE_BUDGET_MS = 3000.0
_LEAST_REFILLS = 4
_SLOWER_FACTOR = 3.0
# Below this, a difference is the scheduler's and no model has run.
_LEAST_MODEL_MS = 1.0
_RESET_TRIALS = 3


@dataclass(frozen=True)
class ActionQueue:
    period: int | None
    """Requests from one run of the model to the next, where that was seen."""
    reset_empties_it: bool


def find_action_queue(sender: Sender, can_reset: bool, between: Callable[[], None]) -> ActionQueue | None:
    work_ms = _probe(sender, between)
    period, pop_ms = refill_period(work_ms), float(np.percentile(work_ms, 25))
    if period is None and pop_ms >= _LEAST_MODEL_MS:
        return None
    model_follows_reset = can_reset and all(
        _work_after_reset_ms(sender) >= _refill_floor_ms(pop_ms) for _ in range(_RESET_TRIALS)
    )
    # With no refill in sight, instant replies that slow down after a reset still mean a long queue.
    return ActionQueue(period, model_follows_reset) if period or model_follows_reset else None


def refill_period(work_ms: Sequence[float]) -> int | None:
    """The spacing of slow requests, if they are evenly spaced and the rest are several times faster."""
    work = np.asarray(work_ms)
    if work.size < 2 * _LEAST_REFILLS:
        return None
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


def _refill_floor_ms(pop_ms: float) -> float:
    return max(_SLOWER_FACTOR * pop_ms, pop_ms + _LEAST_MODEL_MS)


def _probe(sender: Sender, between: Callable[[], None]) -> list[float]:
    """Only the fast requests count against the budget, so a slow model behind a queue is seen too."""
    work_ms: list[float] = []
    round_trips_ms: list[float] = []
    while len(work_ms) < _MOST_PROBES:
        sample = sender.send_untimed()
        work_ms.append(sample.work_ms)
        round_trips_ms.append(sample.request_ms)
        between()
        if len(work_ms) % 8 == 0 and (
            len(work_ms) * median(round_trips_ms) > _PROBE_BUDGET_MS or refill_period(work_ms)
        ):
            break
    return work_ms


def _work_after_reset_ms(sender: Sender) -> float:
    sender.reset()
    return sender.send_untimed().work_ms
