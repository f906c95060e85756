"""Checks that latency was steady, and timed often enough."""

from statistics import median

from vlaprof.profiler.record.checks.machine import host_was_busy
from vlaprof.profiler.record.checks.outcome import Outcome, TimedLaunch, passed, skipped, timed_launches, warn
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.record.schema import Evidence
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import percentile

_LEAST_WARMUP = 4
_LEAST_FOR_DRIFT = 40
# A difference must exceed its share and the floor, so that a fast policy's jitter raises no warning.
_DRIFT_SHARE = 0.1
_SHARE_THAT_DRIFTS_ALIKE = 0.75
_STANDING_OUT_FACTOR = 1.5
_NOISE_FLOOR_MS = 0.5


def warmup(evidence: Evidence, launch: TimedLaunch) -> Outcome:
    if launch.readings.steady_after_warmup:
        return passed(Finding.STEADY_AFTER_WARMUP)
    if launch.readings.warmup_ran_out_of_time:
        return warn(Finding.WARMUP_RAN_OUT_OF_TIME)
    if evidence.protocol.warmup < _LEAST_WARMUP:
        return warn(Finding.WARMUP_TOO_SHORT, warmup=evidence.protocol.warmup, least=_LEAST_WARMUP)
    advice = Finding.WAIT_FOR_A_QUIET_HOST if host_was_busy(evidence, launch) else Finding.RAISE_THE_WARMUP
    return warn(Finding.NEVER_SETTLED, advice=[because(advice)])


def drift(evidence: Evidence) -> Outcome:
    """A drift that only some launches show is the host's noise, which the interval carries."""
    launches = timed_launches(evidence)
    if not launches:
        return skipped()
    if any(len(launch.request_ms) < _LEAST_FOR_DRIFT for launch in launches):
        return skipped(Finding.TOO_FEW_FOR_DRIFT, least=_LEAST_FOR_DRIFT)
    ends_ms = [_first_and_last_ms(launch) for launch in launches]
    directions = [_direction(*ends) for ends in ends_ms]
    if not any(directions):
        return passed(Finding.NO_DRIFT)
    if max(directions.count(1), directions.count(-1)) < _SHARE_THAT_DRIFTS_ALIKE * len(launches):
        return passed(Finding.NO_COMMON_DRIFT)
    first_ms = median(first for first, _ in ends_ms)
    last_ms = median(last for _, last in ends_ms)
    if all(host_was_busy(evidence, launch) for launch in launches):
        advice = Finding.WAIT_FOR_A_QUIET_HOST
    elif evidence.workload.replay and len(evidence.workload.replay.names) > 1:
        advice = Finding.EPISODES_MAY_DIFFER
    elif last_ms > first_ms:
        advice = Finding.LOOK_FOR_A_SLOWDOWN
    else:
        advice = Finding.RAISE_THE_WARMUP
    return warn(Finding.DRIFTED, first_ms=first_ms, last_ms=last_ms, advice=[because(advice)])


def _first_and_last_ms(launch: TimedLaunch) -> tuple[float, float]:
    quarter = len(launch.request_ms) // 4
    return median(launch.request_ms[:quarter]), median(launch.request_ms[-quarter:])


def _direction(first_ms: float, last_ms: float) -> int:
    if abs(last_ms - first_ms) <= max(_DRIFT_SHARE * min(first_ms, last_ms), _NOISE_FLOOR_MS):
        return 0
    return 1 if last_ms > first_ms else -1


def sample_count(evidence: Evidence) -> Outcome:
    if evidence.fault:
        return skipped()
    count = len(evidence.samples.request_ms)
    if count < LEAST_SCORED_REQUESTS:
        return warn(Finding.FEW_REQUESTS, count=count, least=LEAST_SCORED_REQUESTS)
    return passed(Finding.ENOUGH_REQUESTS, count=count)


def launch_spread(evidence: Evidence) -> Outcome | None:
    samples = evidence.samples
    if evidence.fault or len(samples.launches) < 2:
        return None
    launches_ms = samples.by_launch(samples.request_ms)
    medians_ms = [median(launch) for launch in launches_ms]
    lowest_ms, highest_ms = min(medians_ms), max(medians_ms)
    # Launches that merely scatter only widen the interval.
    if highest_ms > max(_STANDING_OUT_FACTOR * lowest_ms, lowest_ms + _NOISE_FLOOR_MS):
        furthest_ms = max(medians_ms, key=lambda own_ms: abs(own_ms - median(medians_ms)))
        place = medians_ms.index(furthest_ms)
        others_ms = median(medians_ms[:place] + medians_ms[place + 1 :])
        return warn(Finding.ONE_LAUNCH_STANDS_OUT, number=place + 1, own_ms=furthest_ms, others_ms=others_ms)
    p95s_ms = [percentile(launch, 95) for launch in launches_ms]
    return passed(Finding.LAUNCHES_AGREE, lowest_ms=min(p95s_ms), highest_ms=max(p95s_ms))
