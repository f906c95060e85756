"""How many launches of a `run`, and how many pairs of an `ab`, are enough."""

from vlaprof.profiler.compare.ratio import LEAST_PAIRS
from vlaprof.profiler.compare.verdict import Judgement, judge_figures
from vlaprof.profiler.drivers.pairs import NEW, OLD, Pairs
from vlaprof.profiler.drivers.recording import Recording
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.launch import LaunchResult, Subject
from vlaprof.profiler.measure.launch_length import LEAST_LAUNCHES
from vlaprof.profiler.record.schema import Summary
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import Spread
from vlaprof.profiler.spec.rules import Rules

DEFAULT_RUN_TIME_S = 19.0
DEFAULT_AB_TIME_S = 39.0
# Without a time limit from the user, these two bound the launches that are worth going past the default time for.
_LONGEST_RUN_S = 45.0
_LONGEST_AB_S = 180.0
_USUAL_LAUNCHES = 4
"""With three, Student's factor is 4.3. A fourth launch narrows an interval by a third or more."""
_NARROW_SHARE = 0.05
_WORTHWHILE_NARROWING = 0.85
_PLENTY_OF_REQUESTS = 1500
"""A workload that makes launches this long is not repeated beyond the default time."""


def fixed_launches(subject: Subject) -> int | None:
    """None where the run chooses its own length."""
    spec = subject.spec
    if spec.launches:
        return spec.launches
    if subject.deployment.protocol.requests or not spec.starts_its_server:
        return 1
    return None


def has_enough_launches(recording: Recording, launches: list[LaunchResult], has_time_for_another: bool) -> bool:
    fixed = fixed_launches(recording.subject)
    if fixed is not None:
        return len(launches) >= fixed
    summary = recording.draft(Measurement(launches)).summary
    if summary.latency_p95_ms is None:
        # A check withholds it, and more launches would not change that.
        return True
    if summary.timed_requests >= _PLENTY_OF_REQUESTS and not has_time_for_another:
        return True
    if len(launches) < LEAST_LAUNCHES or summary.timed_requests < LEAST_SCORED_REQUESTS:
        return False
    if _is_narrow(summary, summary.latency_p95_ms):
        return True
    if has_time_for_another:
        return not _more_would_narrow(launches)
    if recording.subject.spec.max_time or len(launches) >= _USUAL_LAUNCHES:
        return True
    return _time_with_another_s(launches, rounds=len(launches)) > _LONGEST_RUN_S


def _more_would_narrow(launches: list[LaunchResult]) -> bool:
    """Whether as many launches again would. None averages out the host's own drift."""
    spread = Spread.of([_round_trips_ms(launch) for launch in launches])
    return sum(spread.margins(2 * len(launches))) < _WORTHWHILE_NARROWING * sum(spread.margins(len(launches)))


def _round_trips_ms(launch: LaunchResult) -> list[float]:
    return [timed.sent.sample.request_ms for timed in launch.timed]


def _time_with_another_s(launches: list[LaunchResult], rounds: int) -> float:
    """What the policy would have taken in all, after one more round like those so far."""
    spent_s = 0.0
    for launch in launches:
        readings = launch.readings
        requests_ms = (readings.first_request_ms or 0) + sum(readings.warmup_ms) + sum(_round_trips_ms(launch))
        spent_s += (readings.load_s or 0) + requests_ms / 1e3
    return spent_s * (rounds + 1) / rounds


def _is_narrow(summary: Summary, p95_ms: float) -> bool:
    low_ms, high_ms = summary.latency_p95_interval_ms
    if low_ms is None or high_ms is None:
        return False
    return max(p95_ms - low_ms, high_ms - p95_ms) <= _NARROW_SHARE * p95_ms


def has_enough_pairs(old: Recording, new: Recording, measured: Pairs, rules: Rules, has_time_for_another: bool) -> bool:
    before = old.draft(measured.measurement(OLD))
    after = new.draft(measured.measurement(NEW))
    if before.summary.latency_p95_ms is None or after.summary.latency_p95_ms is None:
        # A check withholds it, and more pairs would not change that.
        return True
    spec = old.subject.spec
    if spec.launches:
        return len(measured.pairs) >= spec.launches
    needs_more_requests = not spec.requests and before.summary.timed_requests < LEAST_SCORED_REQUESTS
    if len(measured.pairs) < LEAST_PAIRS or needs_more_requests:
        return False
    judgement = judge_figures(before, after, rules)
    if judgement.verdict != "cannot_tell":
        return True
    if has_time_for_another:
        return False
    pairs = len(measured.pairs)
    if spec.max_time or _time_with_another_s(measured.launches(OLD) + measured.launches(NEW), pairs) > _LONGEST_AB_S:
        return True
    return pairs >= _USUAL_LAUNCHES and not _is_worth_waiting_for(judgement, pairs)


def _is_worth_waiting_for(judgement: Judgement, pairs: int) -> bool:
    """A figure looks worse than its limit, or the next pair should settle everything."""
    if any(ratio.value > judgement.limits[key] for key, ratio in judgement.ratios.items()):
        return True
    needed = [judgement.ratios[key].launches_to_settle(judgement.limits[key], pairs) for key in judgement.unsettled]
    return all(count == pairs + 1 for count in needed)
