"""Statistics that show an action queue, for a policy that cannot be seeded or reset.

Such a policy runs its model once for many requests, so a plain p95 would time the queue's pop. A busy host can make
any request slow, but it cannot make a refill fast, or a reply follow the image that it was sent. Only evidence of
those two kinds is used.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

import numpy as np

from vlaprof.loadgen.probes import refills
from vlaprof.loadgen.probes.reply_dependence import SentView, replies_follow, send_probes
from vlaprof.loadgen.sender import Sample, Sender

_MOST_PROBES = 1000
_PROBE_BUDGET_MS = 3000.0
_LONGEST_USUAL_QUEUE = 150
"""A search that has a reason for doubt goes on until this many requests in a row have shown no refill."""
_STANDS_OUT_MS = 20.0
_NEGLIGIBLE_SHARE = 0.02
_LEAST_REFILL_FACTOR = 1.2
_CACHE_FACTOR = 10


@dataclass(frozen=True)
class ActionQueue:
    period: int | None = None
    """Requests from one run of the model to the next, where that was seen."""
    refill_ms: float | None = None
    """The fastest of the requests that ran it."""
    pop_ms: float | None = None

    @property
    def pops_are_negligible(self) -> bool:
        """If not, they may be the runs of a smaller model."""
        if self.pop_ms is None or self.refill_ms is None:
            return False
        return self.pop_ms < max(refills.INSTANT_MS, _NEGLIGIBLE_SHARE * self.refill_ms)


@dataclass(frozen=True)
class QueueSearch:
    outcome: Literal["follows", "queue", "nothing"]
    queue: ActionQueue | None = None
    replies_were_constant: bool = False


@dataclass(frozen=True)
class ReplySize:
    actions: int
    """The number of actions in one reply."""
    predicted: int | None
    """The number of actions that one run of the model predicts, where that is known."""
    may_be_a_part: bool = False
    """Nobody stated a horizon, and the replies change by themselves, so they may be parts of a longer chunk."""

    def may_be_queued(self) -> bool:
        return self.could_supply(period=2)

    def could_supply(self, period: int) -> bool:
        """Whether one run of the model could give this many replies."""
        if self.actions == 1 or self.may_be_a_part:
            return True
        return self.predicted is not None and period * self.actions <= self.predicted


def search_for_a_queue(sender: Sender, size: ReplySize, between: Callable[[], None], is_constant: bool) -> QueueSearch:
    """Sends one of two views at random, until the replies follow them, refills show, or there is no more doubt.

    `is_constant` says that the replies so far have all been the same.
    """
    # An empty queue is filled by the first request, and one that loading filled shows in replies that change.
    is_in_doubt = not is_constant or any_stood_out(sender.untimed)
    probes: list[SentView] = []
    samples: list[Sample] = []
    fastest_ms = math.inf
    since_a_slow_one = 0
    patience = _LONGEST_USUAL_QUEUE
    queue = None
    for probe in send_probes(sender, lambda side: sender.inputs.contrast(len(sender.untimed), side)):
        probes.append(probe)
        samples.append(probe.sample)
        between()
        count = len(samples)
        since_a_slow_one += 1
        if count >= 3 and _stands_out(samples[-2], [samples[-3], samples[-1]]):
            is_in_doubt = True
            patience = max(_LONGEST_USUAL_QUEUE, 2 * since_a_slow_one)
            since_a_slow_one = 0
        # Each request is charged at the fastest one's time, so that a slow model's refills do not use up the budget.
        fastest_ms = min(fastest_ms, probe.sample.request_ms)
        is_out_of_time = count * fastest_ms > _PROBE_BUDGET_MS
        may_stop = not is_in_doubt or since_a_slow_one >= patience
        is_last = (is_out_of_time and may_stop) or count >= _most_probes(size)
        if not is_last and not _is_time_to_analyse(count):
            continue
        if count >= 3 and replies_follow(probes):
            return QueueSearch("follows")
        queue = queue_in(samples, size, is_last_look=is_last)
        if queue or is_last:
            break
    were_constant = is_constant and not any(sample.reply_move for sample in samples)
    return QueueSearch("queue" if queue else "nothing", queue, were_constant)


def any_stood_out(samples: Sequence[Sample]) -> bool:
    return _stands_out(max(samples, key=lambda sample: sample.work_ms), samples)


def _stands_out(sample: Sample, others: Sequence[Sample]) -> bool:
    usual_ms = median(other.work_ms for other in others)
    return sample.work_ms >= max(refills.least_refill_ms(usual_ms), usual_ms + _STANDS_OUT_MS)


def _most_probes(size: ReplySize) -> int:
    """Where the longest possible period is known, enough probes to see the refills that a verdict needs."""
    if size.predicted is None or size.actions == 1 or not size.may_be_queued():
        return _MOST_PROBES
    return min(_MOST_PROBES, (refills.OUTLIER_LEAST_COUNT + 1) * size.predicted // size.actions)


def _is_time_to_analyse(probe_count: int) -> bool:
    """The analysis costs more as the probes grow, so it is run less and less often."""
    interval = max(8, probe_count // 64 * 8)
    return probe_count % interval == 0


def time_resets(sender: Sender, between: Callable[[], None], trials: int) -> ActionQueue | None:
    """The queue that a reset empties, if the first request after one is always slower than the second."""
    firsts_ms: list[float] = []
    seconds_ms: list[float] = []
    for trial in range(trials):
        sender.reset()
        for times_ms in (firsts_ms, seconds_ms):
            times_ms.append(sender.send_untimed(observation=sender.inputs.warmup(len(sender.untimed))).work_ms)
            between()
        pop_ms = min(seconds_ms)
        is_slower = min(firsts_ms) >= max(_LEAST_REFILL_FACTOR * pop_ms, pop_ms + refills.LEAST_MODEL_MS)
        # One second request alone may have been disturbed.
        if trial > 0 and not is_slower:
            return None
    return ActionQueue(refill_ms=min(firsts_ms), pop_ms=pop_ms)


def is_cached(untimed: Sequence[Sample], timed: Sequence[Sample], frames: int) -> bool:
    """Whether about as many requests took work as the user has frames, and the timed ones took none."""
    # With very few frames, the slow first requests may have been compiling.
    if frames <= refills.LEAST_REFILLS or frames >= len(untimed):
        return False
    repeat_ms = float(np.percentile([sample.work_ms for sample in timed], 90))
    least_ms = max(refills.OUTLIER_LEAST_MS, _CACHE_FACTOR * repeat_ms)
    return len([sample for sample in untimed if sample.work_ms >= least_ms]) >= frames


def queue_in(samples: Sequence[Sample], size: ReplySize, is_last_look: bool = True) -> ActionQueue | None:
    """The queue that these requests show, if they show one.

    Refills at uneven intervals are the weakest evidence, so they count only when no more requests are to come.
    """
    if len(samples) < 2 * refills.LEAST_REFILLS:
        return None
    work_ms = np.array([sample.work_ms for sample in samples])
    pop_ms = refills.typical_pop_ms(samples)
    least_ms = refills.least_refill_ms(pop_ms)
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
    return ActionQueue(period, refill_ms=float(work_ms[found].min()), pop_ms=pop_ms)
