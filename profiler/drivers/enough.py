"""How many launches of a `run`, and how many pairs of an `ab`, are enough."""

from vlaprof.profiler.compare.ratio import LEAST_PAIRS
from vlaprof.profiler.compare.verdict import judge_figures
from vlaprof.profiler.drivers.pairs import NEW, OLD, Pairs
from vlaprof.profiler.drivers.recording import Recording
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.launch import LaunchResult, Subject
from vlaprof.profiler.measure.launch_length import LEAST_LAUNCHES
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Summary
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import Spread
from vlaprof.profiler.spec.rules import Rules

DEFAULT_RUN_TIME_S = 19.0
_LONGEST_RUN_S = 45.0
"""Without a time limit from the user, this bounds a launch that is worth going past the default time for."""
LONGEST_AB_S = 180.0
_USUAL_LAUNCHES = 4
"""With three, Student's factor is 4.3. A fourth launch can narrow an interval by a third or more."""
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
    draft = recording.draft(Measurement(launches))
    summary = draft.summary
    if summary.latency_p95_ms is None:
        # A check withholds it, and more launches would not change that.
        return True
    if summary.timed_requests >= _PLENTY_OF_REQUESTS and not has_time_for_another:
        return True
    if len(launches) < LEAST_LAUNCHES or summary.timed_requests < LEAST_SCORED_REQUESTS:
        return False
    if _is_narrow(summary, summary.latency_p95_ms) or not _more_would_narrow(draft):
        return True
    if has_time_for_another:
        return False
    if recording.subject.spec.max_time or len(launches) >= _USUAL_LAUNCHES:
        return True
    return _time_with_another_s(draft.samples) > _LONGEST_RUN_S


def _more_would_narrow(draft: Record) -> bool:
    """Whether as many launches again would. None averages out the host's own drift."""
    samples = draft.samples
    spread = Spread.of(samples.by_launch(samples.request_ms), draft.cpu_share())
    launches = len(samples.launches)
    return sum(spread.margins(2 * launches)) < _WORTHWHILE_NARROWING * sum(spread.margins(launches))


def _time_with_another_s(samples: Samples) -> float:
    """What the policy would have taken in all, after one more launch like those so far."""
    spent_s = sum(samples.request_ms) / 1e3
    for launch in samples.launches:
        untimed_ms = (launch.first_request_ms or 0) + sum(launch.warmup_ms)
        spent_s += (launch.load_s or 0) + untimed_ms / 1e3
    return spent_s * (len(samples.launches) + 1) / len(samples.launches)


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
    spec, pairs = old.subject.spec, len(measured.pairs)
    if spec.launches:
        return pairs >= spec.launches
    needs_more_requests = not spec.requests and before.summary.timed_requests < LEAST_SCORED_REQUESTS
    if pairs < LEAST_PAIRS or needs_more_requests:
        return False
    return not has_time_for_another or judge_figures(before, after, rules).verdict != "cannot_tell"
