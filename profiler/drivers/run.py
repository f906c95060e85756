"""`run` and `attach`: launches one policy as often as was asked, or else until its L95 is known well enough."""

from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.drivers.device import holding_the_device
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.enough import DEFAULT_RUN_TIME_S, fixed_launches, has_enough_launches
from vlaprof.profiler.drivers.recording import open_recording, raise_if_a_refusal
from vlaprof.profiler.drivers.time_limit import TimeLimit
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.launch import LaunchRequest, LaunchResult, Subject
from vlaprof.profiler.measure.launch_length import LEAST_LAUNCHES, STOCK_REQUESTS
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.measure.session import measure_launch


def run_launches(order: Order, deployment: Deployment, progress: Progress, clock: Clock) -> Ending:
    with open_recording(order, deployment, order.secrets(), progress, clock) as recording:
        subject = recording.subject
        launches: list[LaunchResult] = []
        others = error = None
        try:
            with holding_the_device(subject, progress) as others:
                time_limit = TimeLimit.from_now(clock, order.spec.max_time or DEFAULT_RUN_TIME_S)
                while True:
                    began_s = clock.now_s()
                    launch = measure_launch(subject, _next_request(subject, launches, time_limit, progress))
                    launches.append(launch)
                    launch.raise_if_cut_short()
                    if has_enough_launches(recording, launches, time_limit.allows_another_round(began_s)):
                        break
        except BaseException as caught:
            raise_if_a_refusal(caught, launches)
            error = caught
        return recording.conclude(Measurement(launches, others), error)


def _next_request(
    subject: Subject, launches: list[LaunchResult], time_limit: TimeLimit, progress: Progress
) -> LaunchRequest:
    fixed = fixed_launches(subject)
    ordinal = len(launches) + 1
    if fixed is None:
        progress = progress.prefixed(time_limit.announce(f"Launch {ordinal}"))
    elif fixed > 1:
        progress = progress.prefixed(f"Launch {ordinal} of {fixed}. ")
    return LaunchRequest(
        progress,
        first=launches[0] if launches else None,
        requests=None if fixed is None else STOCK_REQUESTS,
        may_round_up=True,
        robots=subject.spec.robots,
        number=len(launches),
        launches_to_come=max(0, (fixed or LEAST_LAUNCHES) - ordinal),
    )
