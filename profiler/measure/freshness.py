"""Finds out whether each reply is computed for its own observation. The exact tests come first.

A reply that is shown to follow its view is fresh. Where that is not shown, and something suggests a queue or work in
the background, the origin is a "maybe" until the user declares. A declaration settles only that doubt.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from vlaprof.loadgen.client import Greeting
from vlaprof.loadgen.probes import exact
from vlaprof.loadgen.probes.action_queue import ActionQueue, ReplySize, any_stood_out, search_for_a_queue, time_resets
from vlaprof.loadgen.probes.late_replies import LONG_PAUSES_S, SHORT_PAUSE_S, USUAL_PAUSES_S, examine_timeliness
from vlaprof.loadgen.probes.refills import INSTANT_MS
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.measure.origins import Origins
from vlaprof.profiler.measure.processes.activity import cores_used_at_rest
from vlaprof.profiler.measure.processes.tree import process_tree
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Server
from vlaprof.profiler.record.replies import Origin, Probe, ProbeName
from vlaprof.profiler.spec.run import Spec

# A busy host could slow a few first requests by chance. That matters less where other evidence agrees.
_RESETS_TO_CONFIRM = 2
_RESETS_TO_PROVE = 5
_BUSY_CORES = 0.05
_SLOWEST_BACKGROUND_REPLY_MS = 250.0
"""A server of which we cannot see the threads is not searched for background work if every reply takes this long."""

Result = TypeVar("Result", bound=str)


@dataclass(frozen=True)
class _Found:
    origin: Origin
    queue: ActionQueue | None = None


@dataclass(frozen=True)
class _Declared:
    has_a_queue: bool
    has_no_queue: bool
    is_fresh: bool

    @classmethod
    def by(cls, spec: Spec, greeting: Greeting, size: ReplySize) -> "_Declared":
        description = greeting.description
        is_buffered = greeting.buffers_single_actions and size.actions == 1
        is_fresh = spec.fresh_replies or description.fresh_replies is True
        return cls(
            has_a_queue=spec.action_queue or description.action_queue is True or is_buffered,
            has_no_queue=is_fresh or description.action_queue is False,
            is_fresh=is_fresh,
        )


def find_the_origins(
    spec: Spec, server: Server, sender: Sender, greeting: Greeting, size: ReplySize, progress: Progress
) -> Origins:
    """Call it after the first request."""
    if greeting.verifies_its_resets:
        return Origins(size, "emptied_queue", ActionQueue())
    progress.phase("Checking that each reply is computed from its own observation", is_a_milestone=False)
    inquiry = _Inquiry(server, sender, size, greeting.can_reset, progress.advance)
    found = inquiry.run(_Declared.by(spec, greeting, size))
    return Origins(inquiry.size, found.origin, found.queue, tuple(inquiry.probes))


class _Inquiry:
    def __init__(self, server: Server, sender: Sender, size: ReplySize, can_reset: bool, between: Callable[[], None]):
        self.probes: list[Probe] = []
        self._server = server
        self._sender = sender
        self.size = size
        self._can_reset = can_reset
        self._between = between
        self._prober = exact.Prober(sender, server.seed, between)

    def run(self, declared: _Declared) -> _Found:
        if declared.has_a_queue:
            return self._confirm_the_queue(declared)
        # This is how the LeRobot policies, whose requests can take seconds, are spared every probe.
        if declared.has_no_queue and not declared.is_fresh and not self._may_work_in_the_background():
            return _Found("declared")
        return self._inquire(declared)

    def _confirm_the_queue(self, declared: _Declared) -> _Found:
        if not self._can_reset:
            return _Found("queue", ActionQueue())
        queue = self._time_resets(_RESETS_TO_CONFIRM)
        if queue:
            return _Found("emptied_queue", queue)
        # Either the queue holds one action, or the reset does not empty it.
        found = self._inquire(declared)
        if found.origin in ("model", "unknown"):
            return _Found("emptied_queue", ActionQueue())
        if found.origin == "maybe_queue":
            return _Found("queue", found.queue)
        return found

    def _inquire(self, declared: _Declared) -> _Found:
        by_view = self._note("alternation", "view", lambda: exact.alternate(self._prober, "view"))
        if by_view == "follows":
            return _Found("model")
        is_constant = by_view == "constant"
        self.size = replace(self.size, may_be_a_part=self.size.predicted is None and not is_constant)

        found = self._look_for_a_queue(declared, is_constant)
        if found.origin == "emptied_queue" and self._server.runtime().busy_threads and not declared.is_fresh:
            # The request after a reset would wait for what the thread had begun before it.
            return _Found("maybe_background")
        if found.queue or self._was_shown_to_follow_the_view():
            return found
        return self._look_for_background_work(declared, is_constant) or found

    def _look_for_a_queue(self, declared: _Declared, is_constant: bool) -> _Found:
        if declared.has_no_queue and not declared.is_fresh:
            return _Found("declared")
        replayed = self._replay_after_resets() if self._can_reset else None
        if declared.is_fresh and (replayed is None or replayed.origin == "maybe_queue"):
            return _Found("declared")
        if replayed:
            return replayed
        if self._is_worth_a_search(is_constant):
            return self._search(is_constant)
        return _Found("unknown")

    def _is_worth_a_search(self, is_constant: bool) -> bool:
        """Most policies that answer with several actions have no queue, so for those it takes a sign of one."""
        if self._replies_are_instant() and not is_constant:
            return True
        if self.size.may_be_a_part and self.size.actions > 1:
            return any_stood_out(self._sender.untimed)
        return self.size.may_be_queued()

    def _replay_after_resets(self) -> _Found | None:
        by_view = self._note("replay", "view", lambda: exact.replay(self._prober, "view"))
        if by_view == "follows":
            return _Found("model")
        if by_view == "unclear":
            return None
        if by_view == "lags":
            return _Found("maybe_queue", ActionQueue())
        by_state = self._note("replay", "state", lambda: exact.replay(self._prober, "state"))
        if by_state == "follows" and by_view == "constant":
            # It takes no notice of the images.
            return _Found("model")
        if "only_the_first_follows" not in (by_view, by_state):
            return None
        queue = self._time_resets(_RESETS_TO_CONFIRM)
        if queue is None:
            return None
        if by_state == "follows" and not queue.pops_are_negligible:
            # Either the state is added to queued actions, or a fast model follows a slow planner.
            return _Found("maybe_queue", queue)
        return _Found("emptied_queue", queue)

    def _search(self, is_constant: bool) -> _Found:
        sent_before = len(self._sender.untimed)
        search = search_for_a_queue(self._sender, self.size, self._between, is_constant)
        self._add("search", "view", search.outcome, sent_before)
        if search.outcome == "follows":
            return _Found("model")
        queue = search.queue
        if queue and search.replies_were_constant:
            # A policy that takes no notice of the images may still compute every reply, from the state.
            by_state = self._note("alternation", "state", lambda: exact.alternate(self._prober, "state"))
            if by_state == "follows":
                return _Found("model")
        # A queue may be longer than the search, and then only a reset shows it.
        if self._can_reset and (queue or self._replies_are_instant()):
            after_resets = self._time_resets(_RESETS_TO_PROVE)
            if after_resets and after_resets.pops_are_negligible and _is_the_same_refill(after_resets, queue):
                return _Found("emptied_queue", replace(after_resets, period=queue.period if queue else None))
        if queue:
            return _Found("queue" if queue.pops_are_negligible else "maybe_queue", queue)
        return _Found("unknown")

    def _time_resets(self, trials: int) -> ActionQueue | None:
        sent_before = len(self._sender.untimed)
        queue = time_resets(self._sender, self._between, trials)
        self._add("reset", None, "refills" if queue else "no_refill", sent_before)
        return queue

    def _look_for_background_work(self, declared: _Declared, is_constant: bool) -> _Found | None:
        if not self._may_work_in_the_background() and (is_constant or not self._replies_are_quick()):
            return None
        is_busy = self._is_busy_between_requests(is_constant)
        if is_busy and not declared.has_no_queue:
            if not is_constant and self._search(is_constant).origin == "model":
                return _Found("model")
            return _Found("maybe_background")
        pauses_s = self._pauses_s()
        timeliness = self._note("pause", "view", lambda: examine_timeliness(self._sender, pauses_s, self._between))
        if timeliness == "late" or (is_busy and timeliness == "perhaps_late"):
            return _Found("background")
        if timeliness == "prompt":
            return _Found("model")
        if (is_busy or timeliness == "perhaps_late") and not declared.is_fresh:
            return _Found("maybe_background")
        return None

    def _is_busy_between_requests(self, is_constant: bool) -> bool:
        """Straight after a reply, the policy's threads are looked at, and then its use of the CPU."""
        server = self._server
        busy_threads = len(server.runtime().busy_threads)
        busy_cores = None
        is_worth_the_wait = is_constant or self._replies_are_instant() or server.is_ours
        if not busy_threads and server.pid is not None and self._has_helpers() and is_worth_the_wait:
            busy_cores = cores_used_at_rest(server.pid)
        is_busy = busy_threads > 0 or (busy_cores or 0) >= _BUSY_CORES
        outcome = "busy" if is_busy else "idle"
        self.probes.append(Probe(name="activity", outcome=outcome, busy_threads=busy_threads, busy_cores=busy_cores))
        return is_busy

    def _pauses_s(self) -> tuple[float, ...]:
        if not self._has_helpers():
            return (SHORT_PAUSE_S,)
        if self._server.is_ours or self._replies_are_instant():
            return LONG_PAUSES_S
        return USUAL_PAUSES_S

    def _may_work_in_the_background(self) -> bool:
        return self._has_helpers() and (self._server.is_ours or self._replies_are_quick())

    def _has_helpers(self) -> bool:
        """Threads or processes. Another project's server may always have some."""
        pid = self._server.pid
        return self._server.runtime().has_helpers or (pid is not None and len(process_tree(pid)) > 1)

    def _replies_are_quick(self) -> bool:
        return min(sample.request_ms for sample in self._sender.untimed) < _SLOWEST_BACKGROUND_REPLY_MS

    def _replies_are_instant(self) -> bool:
        return min(sample.work_ms for sample in self._sender.untimed) < INSTANT_MS

    def _was_shown_to_follow_the_view(self) -> bool:
        return any(probe.varied == "view" and probe.outcome == "follows" for probe in self.probes)

    def _note(self, name: ProbeName, varied: exact.Varied, test: Callable[[], Result]) -> Result:
        sent_before = len(self._sender.untimed)
        outcome = test()
        self._add(name, varied, outcome, sent_before)
        return outcome

    def _add(self, name: ProbeName, varied: exact.Varied | None, outcome: str, sent_before: int) -> None:
        samples = self._sender.untimed[sent_before:]
        work_ms = [round(sample.work_ms, 3) for sample in samples]
        reply_moves = [float(f"{sample.reply_move:.4g}") for sample in samples]
        self.probes.append(Probe(name=name, varied=varied, outcome=outcome, work_ms=work_ms, reply_moves=reply_moves))


def _is_the_same_refill(after_resets: ActionQueue, searched: ActionQueue | None) -> bool:
    """A busy host can slow a few requests after a reset, though seldom as much as the model does."""
    return searched is None or (after_resets.refill_ms or 0) >= (searched.refill_ms or 0) / 2
