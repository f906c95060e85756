"""`run` and `attach`: launches one policy as often as was asked, or else until its L95 is known well enough."""

from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.drivers.device import holding_the_device
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.recording import Recording, open_recording, raise_if_a_refusal
from vlaprof.profiler.drivers.time_limit import TimeLimit
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.launch import LaunchRequest, LaunchResult, Subject
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.measure.session import measure_launch
from vlaprof.profiler.measure.warmup import LEAST_LAUNCHES
from vlaprof.profiler.record.schema import Summary
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS

DEFAULT_MAX_TIME_S = 45.0
_NARROW_SHARE = 0.05
_PLENTY_OF_REQUESTS = 1500
"""A workload that makes launches this long is not repeated beyond the time limit."""
_STOCK_REQUESTS = 500
"""In each launch, where only their number is given, or the server cannot be launched again."""


def run_launches(order: Order, deployment: Deployment, progress: Progress, clock: Clock) -> Ending:
    with open_recording(order, deployment, order.secrets(), progress, clock) as recording:
        subject = recording.subject
        launches: list[LaunchResult] = []
        others = error = None
        try:
            with holding_the_device(subject, progress) as others:
                time_limit = TimeLimit.from_now(clock, order.spec.max_time or DEFAULT_MAX_TIME_S)
                while True:
                    began_s = clock.now_s()
                    launch = measure_launch(subject, _next_request(subject, launches, time_limit, progress))
                    launches.append(launch)
                    launch.raise_if_cut_short()
                    if _is_enough(recording, launches, time_limit.allows_another_round(began_s)):
                        break
        except BaseException as caught:
            raise_if_a_refusal(caught, launches)
            error = caught
        return recording.conclude(Measurement(launches, others), error)


def _fixed_launches(subject: Subject) -> int | None:
    """None where the run chooses its own length."""
    spec = subject.spec
    if spec.launches:
        return spec.launches
    if subject.deployment.protocol.requests or not spec.starts_its_server:
        return 1
    return None


def _next_request(
    subject: Subject, launches: list[LaunchResult], time_limit: TimeLimit, progress: Progress
) -> LaunchRequest:
    fixed_launches = _fixed_launches(subject)
    ordinal = len(launches) + 1
    if fixed_launches is None:
        progress = progress.prefixed(time_limit.announce(f"Launch {ordinal}"))
    elif fixed_launches > 1:
        progress = progress.prefixed(f"Launch {ordinal} of {fixed_launches}. ")
    return LaunchRequest(
        progress,
        first=launches[0] if launches else None,
        requests=None if fixed_launches is None else _STOCK_REQUESTS,
        may_round_up=True,
        robots=subject.spec.robots,
        number=len(launches),
        launches_to_come=max(0, (fixed_launches or LEAST_LAUNCHES) - ordinal),
    )


def _is_enough(recording: Recording, launches: list[LaunchResult], has_time_for_another: bool) -> bool:
    fixed_launches = _fixed_launches(recording.subject)
    if fixed_launches is not None:
        return len(launches) >= fixed_launches
    summary = recording.draft(Measurement(launches)).summary
    if summary.latency_p95_ms is None:
        # A check withholds it, and more launches would not change that.
        return True
    if summary.timed_requests >= _PLENTY_OF_REQUESTS and not has_time_for_another:
        return True
    if len(launches) < LEAST_LAUNCHES or summary.timed_requests < LEAST_SCORED_REQUESTS:
        return False
    return _is_narrow(summary, summary.latency_p95_ms) or not has_time_for_another


def _is_narrow(summary: Summary, p95_ms: float) -> bool:
    low_ms, high_ms = summary.latency_p95_interval_ms
    if low_ms is None or high_ms is None:
        return False
    return max(p95_ms - low_ms, high_ms - p95_ms) <= _NARROW_SHARE * p95_ms
