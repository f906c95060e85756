"""What is read from a server after its timed requests."""

from dataclasses import replace

from vlaprof.loadgen.episodes import ends_unlike_whole_episodes
from vlaprof.profiler.measure import setups
from vlaprof.profiler.measure.action_sample import sample_actions, usual_count
from vlaprof.profiler.measure.alarm import OutOfTime
from vlaprof.profiler.measure.breakdown import median_server_ms
from vlaprof.profiler.measure.launch import LaunchRequest, LaunchResult, Subject
from vlaprof.profiler.measure.origins import judge_replies
from vlaprof.profiler.measure.preparing import Prepared
from vlaprof.profiler.measure.server import Server
from vlaprof.profiler.measure.timing import Timing
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.readings import ActionSample
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.protocols.breakdown import Breakdown

_NO_TIME_FOR_A_BREAKDOWN = Breakdown(notes=["The time limit ended the run before the breakdown was done."])


def read_the_figures(
    launch: LaunchResult, subject: Subject, request: LaunchRequest, server: Server, prepared: Prepared, timing: Timing
) -> LaunchResult:
    source, plan = prepared.source, prepared.plan
    surroundings = timing.end()
    runtime = server.runtime()
    server.require_one_gpu(runtime)
    timed = timing.round_trips()
    readings = launch.readings.changed(
        surroundings=surroundings,
        memory=server.probe.end_span(runtime),
        memory_basis=server.memory_basis(runtime),
        gpu_arrivals=server.probe.count_arrivals(),
        own_delay_ms=timing.own_delay_ms(),
        replies=judge_replies(plan.origins, source.sender, timed, source.traffic.is_in_order),
    )
    # One that a time limit left with a part of the workload has no L95 to doubt, and no time for more requests.
    is_a_part = readings.shortened is not None and readings.shortened.leaves_a_part(len(timed))
    if readings.episode_requests and source.traffic.is_in_order and not is_a_part:
        is_scored = len(timed) * (subject.spec.launches or 1) >= LEAST_SCORED_REQUESTS
        is_unlike = ends_unlike_whole_episodes(source.sender, timed, is_scored, request.progress.advance)
        readings = readings.changed(ends_unlike_whole_episodes=is_unlike)
    # Some policies load a part only when they first need it.
    setup = replace(launch.setup, runtime=runtime)
    earlier = request.first.setup.weights if request.first else None
    setup = setups.with_files(setup, subject.inventory, prepared.greeting.description, plan.watch, server, earlier)
    return replace(launch, setup=setup, readings=readings)


def look_into_the_policy(
    launch: LaunchResult, subject: Subject, request: LaunchRequest, server: Server, prepared: Prepared
) -> LaunchResult:
    """Its actions and its breakdown. These change its state and its memory, so the figures must have been read."""
    sender = prepared.source.sender
    request_s = prepared.source.request_s([sample.sent.sample for sample in launch.timed])
    count = subject.spec.action_samples or usual_count(request_s)
    if subject.spec.action_samples:
        request.progress.phase(f"Keeping the actions for {count} observations")
    actions = sample_actions(
        sender, server.seed, prepared.greeting.can_reset, count, subject.expects_shared_noise, request.progress.advance
    )
    launch = replace(launch, actions=actions)
    if not subject.spec.breakdown:
        return launch
    request.progress.phase("Finding where the time and the memory go")
    median_ms = median_server_ms(sample.sent.sample.stage_ms for sample in launch.timed)
    try:
        breakdown, trace = server.break_down(sender, request_s, median_ms, subject.redactor)
    except OutOfTime:
        if request.allowance is None:
            raise
        return replace(launch, breakdown=_NO_TIME_FOR_A_BREAKDOWN)
    return replace(launch, breakdown=breakdown, trace=trace)


def without_a_look(launch: LaunchResult, subject: Subject) -> LaunchResult:
    """For a launch that ran out of time after its figures had been read."""
    launch = replace(launch, actions=ActionSample(absent_reason=because(Absence.NO_TIME_FOR_THE_SAMPLE)))
    if not subject.spec.breakdown:
        return launch
    return replace(launch, breakdown=_NO_TIME_FOR_A_BREAKDOWN)


def recheck_the_memory(launch: LaunchResult, server: Server) -> LaunchResult:
    """Whether some readings were the server's shows only once it has stopped."""
    readings = launch.readings
    assert readings.memory and readings.load_memory
    readings = readings.changed(
        memory=server.probe.recheck(readings.memory), load_memory=server.probe.recheck(readings.load_memory)
    )
    return replace(launch, readings=readings)
