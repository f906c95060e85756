"""`run` and `attach`: launches one policy as often as was asked, or else until its L95 is known well enough."""

from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.drivers.device import holding_the_device
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.enough import DEFAULT_RUN_TIME_S, fixed_launches, has_enough_launches
from vlaprof.profiler.drivers.recording import open_recording, raise_if_a_refusal
from vlaprof.profiler.drivers.time_limit import TimeLimit
from vlaprof.profiler.measure.alarm import OutOfTime
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.launch import LaunchRequest, LaunchResult, Subject
from vlaprof.profiler.measure.launch_length import LEAST_LAUNCHES, STOCK_REQUESTS
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.measure.session import measure_launch


def run_launches(
    order: Order, deployment: Deployment, progress: Progress, clock: Clock, spent_s: float = 0.0
) -> Ending:
    """`spent_s` is what the command has taken so far, which counts against the user's time limit."""
    limit = TimeLimit.of_a_command(clock, order.spec.max_time, DEFAULT_RUN_TIME_S, spent_s)
    with open_recording(order, deployment, order.secrets(), progress, clock) as recording:
        subject = recording.subject
        launches: list[LaunchResult] = []
        others = time_up = None
        error: BaseException | None = None
        try:
            with limit.enforced(), holding_the_device(subject, progress) as others:
                limit = limit.after_waiting(DEFAULT_RUN_TIME_S)
                while True:
                    began_s = clock.now_s()
                    launch = measure_launch(subject, _next_request(subject, launches, limit, progress))
                    launches.append(launch)
                    launch.raise_if_cut_short()
                    has_time = limit.allows_another_round(began_s, launch.once_s)
                    if has_enough_launches(recording, launches, has_time):
                        break
                    if limit.given_s and not has_time:
                        time_up = limit.time_up()
                        break
        except OutOfTime:
            if launches and launches[0].error is None:
                unfinished = None
                if launches[-1].error:
                    unfinished = launches.pop()
                time_up = limit.time_up(unfinished)
            else:
                error = limit.too_short(launches)
        except BaseException as caught:
            error = caught
        if error:
            raise_if_a_refusal(error, launches)
        return recording.conclude(Measurement(launches, others, time_up=time_up), error)


def _next_request(
    subject: Subject, launches: list[LaunchResult], time_limit: TimeLimit, progress: Progress
) -> LaunchRequest:
    fixed = fixed_launches(subject)
    progress = time_limit.shown_in(progress, is_open_ended=fixed is None)
    ordinal = len(launches) + 1
    if fixed is None:
        progress = progress.prefixed(f"Launch {ordinal}. ")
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
        allowance=time_limit.allowance(
            fixed or LEAST_LAUNCHES,
            needs_every_launch=fixed is not None,
            keeps_its_length=bool(subject.deployment.protocol.requests),
        ),
    )
