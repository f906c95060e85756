"""The search for the most robots that one server can serve. Each number is tried on a fresh launch."""

import math
from dataclasses import dataclass, replace

from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.drivers.device import holding_the_device
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.recording import open_recording, raise_if_a_refusal
from vlaprof.profiler.drivers.time_limit import TimeLimit
from vlaprof.profiler.measure.alarm import OutOfTime
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.launch import LaunchRequest, LaunchResult
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.measure.session import measure_launch
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Limit, RobotSearch, RobotTrial
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.spec.run import Spec
from vlaprof.profiler.spec.values import MOST_ROBOTS

_PROBLEMS = {
    Limit.LOAD_GENERATOR: "the load generator could not keep up",
    Limit.RATE: "the rate is not kept",
    Limit.LATENCY_BUDGET: "L95 is above {max_p95_ms:g} ms",
    Limit.CADENCE: "actions come too late for the cadence",
}


@dataclass(frozen=True)
class _Attempt:
    launch: LaunchResult
    trial: RobotTrial | None
    """None if the launch gave no L95, and so ended the search."""


def find_most_robots(
    order: Order, deployment: Deployment, progress: Progress, clock: Clock, spent_s: float = 0.0
) -> Ending:
    limit = TimeLimit.of_a_command(clock, order.spec.max_time, math.inf, spent_s)
    if limit.given_s:
        progress = limit.shown_in(progress)
    with open_recording(order, deployment, order.secrets(), progress, clock) as recording:
        attempts: list[_Attempt] = []
        others = time_up = None
        error: BaseException | None = None
        try:
            with limit.enforced(), holding_the_device(recording.subject, progress) as others:
                # The first launch tries as many as its own speed could serve.
                request: LaunchRequest | None = LaunchRequest(progress, robots="auto", must_show_a_backlog=True)
                while request:
                    launch = measure_launch(recording.subject, replace(request, allowance=limit.allowance()))
                    trial = None if launch.error else _judge(recording.draft(Measurement([launch])), order.spec)
                    attempts.append(_Attempt(launch, trial))
                    launch.raise_if_cut_short()
                    if trial is None:
                        break
                    progress.note(f"{trial.robots} robots: {trial.problem or 'served'}.")
                    request = _next_request(_trials(attempts), progress)
        except OutOfTime:
            if _trials(attempts):
                time_up = limit.time_up()
            else:
                error = limit.too_short([attempt.launch for attempt in attempts])
        except BaseException as caught:
            error = caught
        if error:
            raise_if_a_refusal(error, [attempt.launch for attempt in attempts])
        was_cut_short = error is not None or time_up is not None
        trials = _trials(attempts)
        search = RobotSearch(trials=trials, finished=not was_cut_short and len(trials) == len(attempts))
        launches = _launch_to_keep(attempts, was_cut_short)
        return recording.conclude(Measurement(launches, others, robot_search=search, time_up=time_up), error)


def _trials(attempts: list[_Attempt]) -> list[RobotTrial]:
    return sorted((attempt.trial for attempt in attempts if attempt.trial), key=lambda trial: trial.robots)


def _next_request(trials: list[RobotTrial], progress: Progress) -> LaunchRequest | None:
    """None once the most robots that are served is known."""
    search = RobotSearch(trials=trials)
    served = search.most_served()
    unserved = search.first_unserved()
    if unserved:
        robots = (served + unserved.robots) // 2
    else:
        # A server that batches can serve more than its speed with one robot suggests, so the steps grow.
        robots = min(MOST_ROBOTS, served + len(trials) ** 2)
    if robots == served:
        return None
    return LaunchRequest(progress.prefixed(f"With {robots} robots. "), robots=robots, must_show_a_backlog=True)


def _launch_to_keep(attempts: list[_Attempt], was_cut_short: bool) -> list[LaunchResult]:
    """A record has one number of robots, and so the samples of one launch."""
    if not attempts:
        return []
    if attempts[-1].trial is None and not was_cut_short:
        # Its checks say why there is no L95.
        return [attempts[-1].launch]
    judged = [attempt for attempt in attempts if attempt.trial]
    served = [attempt for attempt in judged if attempt.trial and attempt.trial.limited_by is None]
    # Each that was served had more robots than the one before, and each that was not had fewer.
    best = (served or judged or attempts)[-1]
    return [best.launch]


def _judge(record: Record, spec: Spec) -> RobotTrial | None:
    withholding = {check.name for check in record.checks if "latency_p95_ms" in check.withholds}
    if withholding == {"load_generator"}:
        limit: Limit | None = Limit.LOAD_GENERATOR
    elif withholding:
        return None
    else:
        limit = _limit_of_the_server(record, spec)
    return RobotTrial(
        robots=record.workload.robots,
        latency_p50_ms=percentile(record.samples.request_ms, 50),
        latency_p95_ms=percentile(record.samples.request_ms, 95),
        limited_by=limit,
        problem=_PROBLEMS[limit].format(max_p95_ms=spec.max_p95_ms) if limit else None,
    )


def _limit_of_the_server(record: Record, spec: Spec) -> Limit | None:
    summary = record.summary
    if summary.pacing is None or not summary.pacing.kept:
        return Limit.RATE
    if spec.max_p95_ms and percentile(record.samples.request_ms, 95) > spec.max_p95_ms:
        return Limit.LATENCY_BUDGET
    cadence = summary.cadence
    if cadence is None:
        return None
    if spec.must_keep_up:
        return None if getattr(cadence, spec.must_keep_up) else Limit.CADENCE
    if spec.max_p95_ms:
        return None
    # A robot that executes every predicted action stands still for any latency, so only the rate can decide.
    executes_whole_chunks = cadence.predicted != 1 and cadence.executed == cadence.predicted
    if executes_whole_chunks or cadence.asynchronous:
        return None
    return Limit.CADENCE
