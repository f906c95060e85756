"""Where a policy's replies come from: its model, an action queue, a cache, or work in the background."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from vlaprof.loadgen.probes.action_queue import ActionQueue, ReplySize, is_cached, queue_in
from vlaprof.loadgen.sender import Sample, Sender
from vlaprof.profiler.record.replies import Origin, Probe, Replies


@dataclass(frozen=True)
class Origins:
    """What the untimed probes showed. It is the same for every launch of a policy, so only the first probes."""

    size: ReplySize
    origin: Origin
    queue: ActionQueue | None = None
    """Present where one is known or suspected."""
    probes: tuple[Probe, ...] = ()

    @property
    def reset_empties_the_queue(self) -> bool:
        return self.origin == "emptied_queue"


def judge_replies(origins: Origins, sender: Sender, timed: Sequence[Sample], were_in_order: bool) -> Replies:
    """The timed requests can still show what the probes were too few for."""
    origin, queue = origins.origin, origins.queue
    if queue and origins.reset_empties_the_queue and _ran_no_model(timed, queue):
        origin = "queue"
    if origin == "unknown" and were_in_order:
        queue = _queue_in_the_timed_requests(origins, sender, timed)
        if queue:
            origin = "queue" if queue.pops_are_negligible else "maybe_queue"
    if is_cached(sender.untimed, timed, sender.inputs.own_frames):
        origin = "cache"
    repeated = [sample for sample in timed if not sample.reply_move]
    return Replies(
        origin=origin, queue_period=queue.period if queue else None, repeats=len(repeated), probes=list(origins.probes)
    )


def _ran_no_model(timed: Sequence[Sample], queue: ActionQueue) -> bool:
    return median(sample.work_ms for sample in timed) < (queue.refill_ms or 0) / 2


def _queue_in_the_timed_requests(origins: Origins, sender: Sender, timed: Sequence[Sample]) -> ActionQueue | None:
    """A slow start of each episode is no refill."""
    queue = queue_in(timed, origins.size)
    episodes_start_differently = sender.reset_mode != "never" or len(sender.inputs.instructions) > 1
    if queue and episodes_start_differently and queue.period == sender.inputs.episode_requests:
        return None
    return queue
