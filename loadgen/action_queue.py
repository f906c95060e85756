"""Finds out whether a policy runs its model once for many requests, and answers the rest from a queue.

A plain p95 would then time the queue's pop. A busy host can make any request slow, but it cannot make a refill
fast, or a reply follow the image that it was sent. Only evidence of those two kinds is used.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vlaprof.loadgen import refills
from vlaprof.loadgen.reply_dependence import Probe, replies_follow, replies_follow_without_noise, send_probes
from vlaprof.loadgen.sender import Sample, Sender

SLOWEST_POP_MS = 250.0
_LEAST_PROBES = 3
_MOST_PROBES = 1000
_PROBE_BUDGET_MS = 3000.0
_RESET_TRIALS = 4


@dataclass(frozen=True)
class ActionQueue:
    period: int | None = None
    """Requests from one run of the model to the next, where that was seen."""
    refill_ms: float | None = None
    """The fastest of the requests that ran it."""
    reset_empties_it: bool = False


@dataclass(frozen=True)
class QueueSearch:
    queue: ActionQueue | None = None
    replies_follow: bool = False
    """Each reply was shown to depend on its own observation."""


@dataclass(frozen=True)
class ReplySize:
    actions: int
    """The number of actions in one reply."""
    predicted: int | None
    """The number of actions that one run of the model predicts, where that is known."""

    def may_be_queued(self) -> bool:
        return self.could_supply(period=2)

    def could_supply(self, period: int) -> bool:
        """Whether one run of the model could give this many replies."""
        if self.actions == 1:
            return True
        return self.predicted is not None and period * self.actions <= self.predicted


def find_action_queue(sender: Sender, size: ReplySize, can_reset: bool, between: Callable[[], None]) -> QueueSearch:
    """Sends untimed requests until they show a queue or rule one out. `between` is called after each probe."""
    most_probes = _most_probes(size)
    probes: list[Probe] = []
    samples: list[Sample] = []
    fastest_ms = math.inf
    queue = None
    for probe in send_probes(sender, lambda side: sender.inputs.contrast(len(sender.untimed), side)):
        probes.append(probe)
        samples.append(probe.sample)
        between()
        count = len(samples)
        fastest_ms = min(fastest_ms, probe.sample.request_ms)
        if count >= _LEAST_PROBES and fastest_ms >= SLOWEST_POP_MS:
            return QueueSearch()
        # Each request is charged at the fastest one's time, so that a slow model's refills do not use up the budget.
        is_out_of_time = count >= _LEAST_PROBES and count * fastest_ms > _PROBE_BUDGET_MS
        is_last = is_out_of_time or count >= most_probes
        if not is_last and not _is_time_to_analyse(count):
            continue
        if replies_follow(probes):
            return QueueSearch(replies_follow=True)
        queue = queue_in(samples, size, is_last_look=is_last)
        if queue or is_last:
            break
    return _confirm(sender, queue, refills.typical_pop_ms(samples), size, can_reset)


def _most_probes(size: ReplySize) -> int:
    """Where the longest possible period is known, enough probes to see the refills that a verdict needs."""
    if size.predicted is None or size.actions == 1 or not size.may_be_queued():
        return _MOST_PROBES
    return min(_MOST_PROBES, (refills.OUTLIER_LEAST_COUNT + 1) * size.predicted // size.actions)


def _is_time_to_analyse(probe_count: int) -> bool:
    """The analysis costs more as the probes grow, so it is run less and less often."""
    interval = max(8, probe_count // 64 * 8)
    return probe_count % interval == 0


def _confirm(sender: Sender, queue: ActionQueue | None, pop_ms: float, size: ReplySize, can_reset: bool) -> QueueSearch:
    """Tries resets and noiseless observations on a queue that the probes showed, or that they were too few to show."""
    may_have_a_long_queue = pop_ms < refills.LEAST_MODEL_MS and size.actions == 1
    if can_reset and (queue or may_have_a_long_queue) and _reset_causes_refill(sender, queue, pop_ms):
        queue = replace(queue or ActionQueue(), reset_empties_it=True)
    # A pop to which the state is added follows the state too, so the state is varied only for replies that take work.
    if queue and replies_follow_without_noise(sender, vary_state=pop_ms >= refills.INSTANT_MS):
        return QueueSearch(replies_follow=True)
    return QueueSearch(queue)


def _reset_causes_refill(sender: Sender, queue: ActionQueue | None, pop_ms: float) -> bool:
    least_ms = refills.least_refill_ms(pop_ms)
    if queue and queue.refill_ms:
        least_ms = max(least_ms, queue.refill_ms / 2)
    for _ in range(_RESET_TRIALS):
        sender.reset()
        if sender.send_untimed().work_ms < least_ms:
            return False
    return True


def hints_at_a_queue(samples: Sequence[Sample]) -> bool:
    """Whether to search a policy that answers with chunks: only its first request took work, yet its replies change."""
    pop_ms = refills.typical_pop_ms(samples)
    replies_change = any(sample.reply_move for sample in samples)
    return replies_change and pop_ms < refills.INSTANT_MS and _is_far_slower(samples[0].work_ms, pop_ms)


def is_cached(untimed: Sequence[Sample], timed: Sequence[Sample], frames: int) -> bool:
    """Whether the user's frames each took work only the first time."""
    # With very few frames, the slow first requests may have been compiling.
    if frames <= refills.LEAST_REFILLS or frames >= len(untimed):
        return False
    first_time_ms = min(sample.work_ms for sample in untimed[:frames])
    repeats = [*untimed[frames:], *timed]
    repeat_ms = float(np.percentile([sample.work_ms for sample in repeats], 90))
    return _is_far_slower(first_time_ms, repeat_ms)


def _is_far_slower(work_ms: float, usual_ms: float) -> bool:
    return work_ms >= max(refills.OUTLIER_LEAST_MS, refills.FACTOR_OVER_SLOW_POP * usual_ms)


def queue_in(samples: Sequence[Sample], size: ReplySize, is_last_look: bool = True) -> ActionQueue | None:
    """The queue that these requests show, if they show one.

    Refills at uneven intervals are the weakest evidence, so they count only when no more requests are to come.
    """
    if len(samples) < 2 * refills.LEAST_REFILLS:
        return None
    work_ms = np.array([sample.work_ms for sample in samples])
    least_ms = refills.least_refill_ms(refills.typical_pop_ms(samples))
    if np.count_nonzero(work_ms >= least_ms) < refills.LEAST_REFILLS:
        return None

    moves = np.array([sample.reply_move for sample in samples])
    candidates = list(refills.jump_candidates(moves))
    if size.may_be_queued():
        candidates.extend(refills.periodic_candidates(work_ms))
    found = refills.slow_beyond_chance(candidates, work_ms, least_ms)
    if found is None and size.may_be_queued() and is_last_look:
        found = refills.slow_outliers(work_ms)
    if found is None:
        return None

    period = int(np.median(np.diff(found)))
    if period < 2:
        return None
    if size.may_be_queued() and not size.could_supply(period):
        return None
    return ActionQueue(period, refill_ms=float(work_ms[found].min()))
