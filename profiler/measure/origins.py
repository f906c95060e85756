"""Finds out where a policy's replies come from: its model, an action queue, a cache, or work in the background."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from vlaprof.loadgen.action_queue import (
    SLOWEST_POP_MS,
    ActionQueue,
    QueueSearch,
    ReplySize,
    find_action_queue,
    hints_at_a_queue,
    is_cached,
    queue_in,
)
from vlaprof.loadgen.client import Greeting
from vlaprof.loadgen.late_replies import Timeliness, examine_timeliness
from vlaprof.loadgen.sender import Sample, Sender
from vlaprof.profiler.measure.processes.tree import process_tree
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Server
from vlaprof.profiler.record.readings import Origin, Replies

_ORIGINS: dict[Timeliness, Origin] = {"prompt": "model", "late": "background", "unknown": "unknown"}


@dataclass(frozen=True)
class Origins:
    """What the untimed probes showed. It is the same for every launch of a policy, so only the first probes."""

    size: ReplySize
    search: QueueSearch
    denies_a_queue: bool
    """The policy itself says that it has none."""
    timeliness: Timeliness = "unknown"

    @property
    def queue(self) -> ActionQueue | None:
        return self.search.queue


def probe_before_warmup(sender: Sender, greeting: Greeting, size: ReplySize, progress: Progress) -> Origins:
    declared = greeting.description.action_queue
    search = QueueSearch()
    if declared or (greeting.buffers_single_actions and size.actions == 1):
        search = QueueSearch(ActionQueue(reset_empties_it=greeting.can_reset))
    elif declared is None and size.may_be_queued():
        search = _search_for_a_queue(sender, greeting, size, progress)
    return Origins(size, search, denies_a_queue=declared is False)


def probe_again_if_hinted(origins: Origins, sender: Sender, greeting: Greeting, progress: Progress) -> Origins:
    """For a policy that answers with whole chunks, and so was not searched before its warm-up."""
    if origins.queue or origins.denies_a_queue or origins.size.may_be_queued() or not hints_at_a_queue(sender.untimed):
        return origins
    return replace(origins, search=_search_for_a_queue(sender, greeting, origins.size, progress))


def probe_for_background_work(origins: Origins, sender: Sender, server: Server, progress: Progress) -> Origins:
    if origins.search.replies_follow:
        return replace(origins, timeliness="prompt")
    if origins.queue or min(sample.request_ms for sample in sender.untimed) >= SLOWEST_POP_MS:
        return origins
    has_child_processes = server.pid is not None and len(process_tree(server.pid)) > 1
    has_helpers = server.runtime().has_helpers or has_child_processes
    if not has_helpers and not any(sample.reply_move for sample in sender.untimed):
        return origins
    progress.phase("Checking that each reply is computed from its own observation")
    sender.pace(None)
    return replace(origins, timeliness=examine_timeliness(sender, has_helpers, progress.advance))


def judge_replies(origins: Origins, sender: Sender, timed: Sequence[Sample], were_in_order: bool) -> Replies:
    queue = origins.queue
    if queue and queue.reset_empties_it and _ran_no_model(timed, queue):
        queue = ActionQueue(queue.period)
    if were_in_order and origins.timeliness == "unknown" and not origins.denies_a_queue:
        queue = _queue_in_the_timed_requests(origins, sender, timed) or queue
    if is_cached(sender.untimed, timed, sender.inputs.own_frames):
        origin: Origin = "cache"
    elif queue is None:
        origin = _ORIGINS[origins.timeliness]
    elif queue.reset_empties_it:
        origin = "emptied_queue"
    else:
        origin = "queue"
    repeated = [sample for sample in timed if not sample.reply_move]
    return Replies(origin=origin, queue_period=queue.period if queue else None, repeats=len(repeated))


def _search_for_a_queue(sender: Sender, greeting: Greeting, size: ReplySize, progress: Progress) -> QueueSearch:
    progress.phase("Looking for an action queue")
    return find_action_queue(sender, size, greeting.can_reset, progress.advance)


def _ran_no_model(timed: Sequence[Sample], queue: ActionQueue) -> bool:
    return median(sample.work_ms for sample in timed) < (queue.refill_ms or 0) / 2


def _queue_in_the_timed_requests(origins: Origins, sender: Sender, timed: Sequence[Sample]) -> ActionQueue | None:
    """They may show refills that the search was too short for. A slow start of each episode is no refill."""
    queue = queue_in(timed, origins.size)
    episodes_start_differently = sender.reset_mode != "never" or len(sender.inputs.instructions) > 1
    if queue and episodes_start_differently and queue.period == sender.inputs.episode_requests:
        return None
    return queue
