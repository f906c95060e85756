"""The warm-up, and the length of the launch that follows it."""

import math
from dataclasses import replace
from statistics import median

from vlaprof.loadgen.sender import Sender, warm_up
from vlaprof.profiler.measure.action_sample import sampling_s
from vlaprof.profiler.measure.allowance import Costs
from vlaprof.profiler.measure.launch import LaunchRequest, Subject
from vlaprof.profiler.measure.launch_length import LEAST_CHOSEN_REQUESTS, worthwhile_requests
from vlaprof.profiler.measure.processes.file_watch import OPEN_COST_MS, FileWatch, WatchInTheWayError
from vlaprof.profiler.measure.progress import Progress, duration
from vlaprof.profiler.measure.sources.observations import Generated
from vlaprof.profiler.measure.sources.source import Source
from vlaprof.profiler.record.readings import Shortened
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.protocols.protocol import Protocol

REQUESTS_AFTER_RELEASE = 3
"""The last of the warm-up, which follow the release of what loading had cached."""
_LEAST_PERIODS = 20
"""A backlog takes some periods of each robot's schedule to show."""
_LEAST_TO_SHOW_STEADINESS = 14
_LONG_RUN_S = 3600
_REQUESTS_FOR_AN_ESTIMATE = 3
# If watching files costs a request more than both of these, the server is started again unwatched.
_MOST_WATCH_SHARE = 0.01
_HARMLESS_WATCH_MS = 0.1
_REQUESTS_BEFORE_TIMING = 4
_BREAKDOWN_S = 6.0
_REQUESTS_OF_A_BREAKDOWN = 15
_MEETINGS = 3
_MOST_INSTRUCTIONS_MET_AGAIN = 50


def warm_the_server_up(
    sender: Sender, protocol: Protocol, rate_hz: float | None, watch: FileWatch, request: LaunchRequest, ends_s: float
) -> bool:
    """Returns whether latency became steady."""
    sent_before = len(sender.untimed)
    # The probes have warmed the server too, though they cannot show that it is steady.
    probes = sent_before - 1
    still_owed = protocol.warmup - probes - REQUESTS_AFTER_RELEASE
    least_requests = max(still_owed, min(protocol.warmup, _LEAST_TO_SHOW_STEADINESS))
    opens_before = watch.calls_seen
    timed_requests = (stated_requests(protocol, request) or LEAST_CHOSEN_REQUESTS) * (1 + request.launches_to_come)

    def report() -> None:
        done = len(sender.untimed) - sent_before
        round_trip_s = median(sample.request_ms for sample in sender.untimed[-_REQUESTS_FOR_AN_ESTIMATE:]) / 1e3
        request_s = max(round_trip_s, 1 / (rate_hz or math.inf))
        left_s = (max(0, least_requests - done) + timed_requests) * request_s * request.sides
        request.progress.advance(done, max(least_requests, done), left_s)

    request.progress.phase("Warming up", is_a_milestone=False)
    sender.pace(rate_hz)
    is_steady = warm_up(sender, least_requests, report, ends_s)
    warmup_ms = [sample.request_ms for sample in sender.untimed[sent_before:]]
    _require_a_harmless_watch(watch.calls_seen - opens_before, warmup_ms)
    return is_steady


def meet_every_instruction(sender: Sender, timeout_s: float, progress: Progress) -> None:
    """An instruction's length is the one shape that varies between requests, and a new shape may be compiled for."""
    instructions = sender.inputs.timed_instructions()
    if instructions == sender.inputs.instructions[-1:]:
        # The warm-up has had this one.
        return
    progress.phase("Warming up with every instruction")
    sender.pace(None)
    # A compiler may record a graph only when it meets a shape for the second or third time.
    repeats = _MEETINGS if len(instructions) <= _MOST_INSTRUCTIONS_MET_AGAIN else 1
    for done, instruction in enumerate(instructions):
        # Some policies read the instruction only when an episode begins.
        if sender.reset_mode != "never":
            sender.reset()
        for _ in range(repeats):
            sender.reset_if_due()
            observation = sender.inputs.warmup(len(sender.untimed))
            observation["instruction"] = instruction
            sender.send_untimed(timeout_s, observation)
        progress.advance(done + 1, len(instructions))
    if sender.reset_mode != "never":
        sender.reset()


def warn_of_a_long_run(requests: int, source: Source, request: LaunchRequest) -> None:
    left_s = requests * (1 + request.launches_to_come) * source.request_s(source.sender.untimed)
    if request.first is None and request.allowance is None and left_s > _LONG_RUN_S:
        request.progress.note(
            f"This run needs about {duration(left_s)}. Fewer requests would shorten it; "
            f"D needs {LEAST_SCORED_REQUESTS}."
        )


def _require_a_harmless_watch(files_opened: int, warmup_ms: list[float]) -> None:
    if not warmup_ms:
        return
    cost_per_request_ms = OPEN_COST_MS * files_opened / len(warmup_ms)
    if cost_per_request_ms > max(_MOST_WATCH_SHARE * median(warmup_ms), _HARMLESS_WATCH_MS):
        raise WatchInTheWayError("The server opens files in every request, and watching that would slow it.")


def stated_requests(protocol: Protocol, request: LaunchRequest) -> int | None:
    if request.first:
        return request.first.setup.protocol.requests
    return protocol.requests or request.requests


def choose_requests(protocol: Protocol, request: LaunchRequest, source: Source, startup_s: float) -> int:
    stated = stated_requests(protocol, request)
    if stated and request.may_round_up and not protocol.requests and not request.first:
        stated = source.observations.whole_rounds(stated)
    for_a_backlog = _LEAST_PERIODS * source.traffic.robots
    frames = source.observations.inputs.own_frames
    if stated is None:
        requests = source.observations.choose_requests(
            least=max(LEAST_CHOSEN_REQUESTS, for_a_backlog),
            worthwhile=worthwhile_requests(startup_s, source.request_s(source.sender.untimed)),
            reset=source.sender.reset_mode,
        )
    elif LEAST_SCORED_REQUESTS <= stated < frames:
        request.progress.note(f"The run has {frames} requests, so that every frame is sent.")
        requests = frames
    else:
        requests = stated
    if not request.must_show_a_backlog:
        return requests
    if stated is None:
        requests = max(requests, LEAST_SCORED_REQUESTS)
    return max(requests, for_a_backlog)


def fit_into_the_time(
    wanted: int, subject: Subject, request: LaunchRequest, source: Source, startup_s: float
) -> tuple[int, Shortened | None]:
    """The length of the launch under the user's time limit, and how that falls short."""
    if request.allowance is None or request.must_show_a_backlog:
        return wanted, None
    if request.first:
        return len(request.first.timed), request.first.readings.shortened
    most = wanted
    other = request.other_side
    if other and other.readings.shortened and other.setup.protocol.requests:
        wanted, most = other.readings.shortened.wanted, other.setup.protocol.requests
    request_s = source.request_s(source.sender.untimed)
    startup_s += _REQUESTS_BEFORE_TIMING * request_s
    looking_s = _looking_s(subject, request_s, request.allowance.left_s())
    costs = Costs(startup_s, request_s, once_s=_REQUESTS_BEFORE_TIMING * request_s + looking_s)
    shortfall = shortfall_from(wanted, source)
    requests = request.allowance.fit(most, shortfall.whole if shortfall.is_in_rounds else 1, costs)
    if requests < shortfall.whole:
        requests = replace(request.allowance, launches=1).fit(most, 1, costs)
    return requests, shortfall if requests < wanted else None


def shortfall_from(wanted: int, source: Source) -> Shortened:
    """What a launch with fewer requests than are wanted must still have."""
    inputs = source.observations.inputs
    # A replay of any length is spread over the dataset.
    one_round = 1
    if isinstance(source.observations, Generated):
        one_round = source.observations.whole_rounds(1)
        if one_round == 1 and source.sender.reset_mode == "every_episode":
            one_round = inputs.episode_requests
    least = max(one_round, inputs.own_frames)
    if source.traffic.robots > 1:
        least = max(least, _LEAST_PERIODS * source.traffic.robots)
    return Shortened(wanted=wanted, whole=min(least, wanted), is_in_rounds=1 < one_round == least <= wanted)


def _looking_s(subject: Subject, request_s: float, left_s: float) -> float:
    """Roughly what the actions and the breakdown take. The figures come first, and get at least half of the time."""
    looking_s = sampling_s(subject.spec.action_samples, request_s)
    with_a_breakdown_s = looking_s + _BREAKDOWN_S + _REQUESTS_OF_A_BREAKDOWN * request_s
    if subject.spec.breakdown and with_a_breakdown_s <= left_s / 2:
        return with_a_breakdown_s
    return min(looking_s, left_s / 2)
