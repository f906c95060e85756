"""One started server, in phases: `prepare` returns a plan, `time` returns samples, and `finish` returns the launch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from vlaprof.common.errors import PolicyError
from vlaprof.common.messages import message
from vlaprof.loadgen.sender import Sample
from vlaprof.profiler.measure.action_sample import sampling_s
from vlaprof.profiler.measure.alarm import OutOfTime
from vlaprof.profiler.measure.finishing import (
    look_into_the_policy,
    read_the_figures,
    recheck_the_memory,
    without_a_look,
)
from vlaprof.profiler.measure.launch import LaunchRequest, LaunchResult, Plan, Setup, Subject
from vlaprof.profiler.measure.preparing import Preparation, Prepared
from vlaprof.profiler.measure.processes.file_watch import FileWatch, PrivilegesDeniedError, WatchInTheWayError
from vlaprof.profiler.measure.processes.stops import StopDetector, again_if_stopped
from vlaprof.profiler.measure.server import Server
from vlaprof.profiler.measure.sources.source import TimedSample
from vlaprof.profiler.measure.timing import Timing
from vlaprof.profiler.measure.weights.inventory import refuse_damaged
from vlaprof.profiler.record.readings import Launch


def measure_launch(
    subject: Subject, request: LaunchRequest, check_the_plan: Callable[[Plan], None] = lambda _: None
) -> LaunchResult:
    """A whole session, and a fresh one if we were stopped in it. It raises nothing: the result has any error."""
    return again_if_stopped(lambda: _measure_once(subject, request, check_the_plan), request.progress.note)


def _measure_once(subject: Subject, request: LaunchRequest, check_the_plan: Callable[[Plan], None]) -> LaunchResult:
    session = Session(subject, request)
    try:
        with closing(session):
            plan = session.prepare()
            check_the_plan(plan)
            session.start_timing()
            session.time(plan.requests)
            return session.finish()
    except BaseException as error:
        return session.cut_short(error)


class Session:
    """It must be closed. If a phase raises, `cut_short` gives all that had been seen by then."""

    def __init__(self, subject: Subject, request: LaunchRequest) -> None:
        self._subject = subject
        self._request = request
        self._resources = ExitStack()
        self._stops = StopDetector()
        # Each of these is there from its phase on.
        self._preparation: Preparation | None = None
        self._prepared: Prepared | None = None
        self._timing: Timing | None = None
        self._with_figures: LaunchResult | None = None
        self._cut_request_ms: float | None = None

    @property
    def server(self) -> Server:
        assert self._preparation, "The server has not been started."
        return self._preparation.server

    def prepare(self) -> Plan:
        """Starts the server, finds out how its policy behaves, and warms it up."""
        allowance = self._request.allowance
        if allowance and allowance.left_s() <= 0:
            # The alarm rings only once, and may have cost the launch before this one no more than its breakdown.
            raise OutOfTime
        watch = _watch_for(self._request)
        try:
            self._prepared = self._start(watch)
        except WatchInTheWayError as reason:
            self._request.progress.note(f"{reason} It is started again, unwatched.")
            self._resources.close()
            self._prepared = self._start(watch.retired(reason))
        self._stops.raise_if_stopped()
        return self._prepared.plan

    def start_timing(self, other_side_pid: int | None = None) -> None:
        """`other_side_pid` is that of a server which takes turns with this one."""
        assert self._prepared, "The session has not been prepared."
        self._request.progress.phase("Measuring")
        source, plan = self._prepared.source, self._prepared.plan
        has_a_warmup = plan.setup.protocol.warmup > 0
        with self._explaining_failures():
            self._timing = Timing(self.server, source, plan, self._request, self._stops, other_side_pid, has_a_warmup)
        self._resources.callback(self._timing.close)

    def time(self, count: int) -> list[TimedSample]:
        """The next so many of the plan's requests."""
        assert self._timing, "The timing has not been started."
        try:
            with self._explaining_failures():
                return self._timing.take(count)
        finally:
            self._cut_request_ms = self._timing.waited_ms()

    def send_untimed(self) -> Sample:
        """It becomes a part of the policy's history. If the plan has episode ends, send it only at one of them.

        Once a time limit has stopped the timing, nothing is sent, and the last sample is given again.
        """
        assert self._prepared, "The session has not been prepared."
        if self._timing and self._timing.stopped_early:
            return self._timing.round_trips()[-1]
        with self._explaining_failures():
            return self._prepared.source.sender.send_spare()

    def share_the_time(self, other: Plan) -> Plan:
        """Under a time limit, the side that was prepared second knows both speeds, and so has the last word."""
        assert self._prepared and self._preparation, "The session has not been prepared."
        allowance = self._request.allowance
        if allowance is None:
            return self._prepared.plan
        self._request = replace(self._request, allowance=replace(allowance, other_request_s=other.request_s))
        if other.requests < self._prepared.plan.requests:
            self._prepared = replace(self._prepared, plan=self._preparation.shorten(self._prepared, other.requests))
        return self._prepared.plan

    def read_out(self, action_samples: int | None = None) -> LaunchResult:
        """Takes the last readings, and leaves the server running. `action_samples` overrides the spec's."""
        assert self._preparation and self._prepared and self._timing, "The timing has not been started."
        with self._explaining_failures():
            launch = self.so_far()
            if self._timing.stopped_early:
                self._preparation.shorten(self._prepared, len(launch.timed))
                launch = self.so_far()
            self._with_figures = read_the_figures(
                launch, self._subject, self._request, self.server, self._prepared, self._timing
            )
            result = self._with_figures
            if self._request.first is None:
                result = self._look_into(result, action_samples)
        self._stops.raise_if_stopped()
        return result

    def finish(self) -> LaunchResult:
        """Takes the last readings, and stops the server."""
        result = self.read_out()
        try:
            self.close()
        except OutOfTime:
            # The user's limit must not cost a launch that has only its server left to stop.
            if self._request.allowance is None:
                raise
        result = recheck_the_memory(result, self.server)
        self._with_figures = result
        _require_the_same_policy(self._request.first, result)
        return result

    def cut_short(self, error: BaseException) -> LaunchResult:
        return replace(self._with_figures or self.so_far(), error=error, cut_request_ms=self._cut_request_ms)

    def close(self) -> None:
        try:
            self._resources.close()
        finally:
            self._stops.close()

    def _look_into(self, launch: LaunchResult, action_samples: int | None) -> LaunchResult:
        """The figures have been read, so the user's time limit costs only the actions and the breakdown."""
        assert self._preparation and self._prepared
        spec, clock, allowance = self._subject.spec, self._subject.clock, self._request.allowance
        subject = replace(self._subject, spec=spec.changed(action_samples=action_samples or spec.action_samples))
        request_s = self._prepared.source.request_s([sample.sent.sample for sample in launch.timed])
        if allowance and allowance.left_s() < sampling_s(subject.spec.action_samples, request_s):
            return without_a_look(launch, subject)
        began_s = clock.now_s()
        try:
            launch = look_into_the_policy(launch, subject, self._request, self.server, self._prepared)
        except OutOfTime:
            if allowance is None:
                raise
            return without_a_look(launch, subject)
        return replace(launch, once_s=self._preparation.probing_s + clock.now_s() - began_s)

    def _start(self, watch: FileWatch) -> Prepared:
        server = self._resources.enter_context(self._subject.deployment.start(self._subject.log, watch))
        self._preparation = Preparation(self._subject, self._request, server, watch)
        with self._explaining_failures():
            return self._preparation.run(self._resources)

    def so_far(self) -> LaunchResult:
        if self._preparation is None:
            return LaunchResult(Setup.before_starting(self._subject), Launch(), timed=(), plan=None)
        timed = tuple(self._timing.samples) if self._timing else ()
        readings = self._preparation.readings.changed(requests=len(timed))
        untimed_ms = [round(sample.request_ms, 6) for sample in self._preparation.untimed]
        if untimed_ms:
            readings = readings.changed(first_request_ms=untimed_ms[0], warmup_ms=untimed_ms[1:])
        plan = self._prepared.plan if self._prepared else None
        return LaunchResult(self._preparation.setup, readings, timed, plan)

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        """Adds to a policy's failure what only its process and its files can tell."""
        assert self._preparation
        watch = self._preparation.watch
        try:
            yield
        except OutOfTime:
            has_never_answered = not self._preparation.untimed
            if has_never_answered or (self._timing and self._timing.waited_ms() is not None):
                self.server.log_where_it_is()
            raise
        except PolicyError as error:
            # A timeout goes on running while we are stopped, and a server may drop a client that is silent.
            self._stops.raise_if_stopped()
            if watch.denied_privileges and self._prepared is None:
                raise PrivilegesDeniedError from error
            has_answered = bool(self._preparation.untimed)
            if not has_answered:
                refuse_damaged(watch.opened_files(self.server.pid))
            explained = self.server.explain(error, has_answered)
            text = explained.message
            if self._subject.label:
                text = message("{label}: {cause}", label=self._subject.label, cause=text)
            raise explained.with_message(text) from error


def _watch_for(request: LaunchRequest) -> FileWatch:
    """A watch that got in the first launch's way was retired, and still has the files that it saw."""
    first_plan = request.first.plan if request.first else None
    if first_plan and not first_plan.watch.is_watching:
        return first_plan.watch
    return FileWatch()


def _require_the_same_policy(first: LaunchResult | None, later: LaunchResult) -> None:
    if first is None or _identity(first.setup) == _identity(later.setup):
        return
    first_paths = {file.path for file in first.setup.weights.files}
    later_paths = {file.path for file in later.setup.weights.files}
    if first_paths - later_paths:
        raise PolicyError(
            f"The policy's weights changed between launches, so they cannot be pooled: only the first loaded "
            f"{min(first_paths - later_paths)}. If the others loaded a copy that it made, measure again and name that "
            "copy as the checkpoint. Otherwise, measure a checkpoint that is not being written to."
        )
    raise PolicyError(
        "The policy's settings, weights or reply shape changed between launches, so they cannot be pooled. "
        "Measure a checkpoint that is not being written to."
    )


def _identity(setup: Setup) -> tuple[object, ...]:
    hashes = sorted(file.sha256 for file in setup.weights.files)
    return setup.protocol, setup.workload.sources, setup.workload.reply_shape, hashes
