"""Checks that latency was steady, and timed often enough."""

from statistics import median

from vlaprof.profiler.record.checks.machine import host_was_busy
from vlaprof.profiler.record.checks.outcome import Outcome, TimedLaunch, passed, skipped, warn
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.record.schema import Evidence
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import percentile

_LEAST_WARMUP = 4
_LEAST_FOR_DRIFT = 40
_DRIFT_SHARE = 0.1
_LAUNCH_SPREAD_SHARE = 0.15
_NOISE_FLOOR_MS = 0.5


def warmup(evidence: Evidence, launch: TimedLaunch) -> Outcome:
    if launch.readings.steady_after_warmup:
        return passed(Finding.STEADY_AFTER_WARMUP)
    if evidence.protocol.warmup < _LEAST_WARMUP:
        return warn(Finding.WARMUP_TOO_SHORT, warmup=evidence.protocol.warmup, least=_LEAST_WARMUP)
    advice = Finding.WAIT_FOR_A_QUIET_HOST if host_was_busy(evidence, launch) else Finding.RAISE_THE_WARMUP
    return warn(Finding.NEVER_SETTLED, advice=[because(advice)])


def drift(evidence: Evidence, launch: TimedLaunch) -> Outcome:
    if len(launch.request_ms) < _LEAST_FOR_DRIFT:
        return skipped(Finding.TOO_FEW_FOR_DRIFT, least=_LEAST_FOR_DRIFT)
    quarter = len(launch.request_ms) // 4
    first_ms = median(launch.request_ms[:quarter])
    last_ms = median(launch.request_ms[-quarter:])
    if abs(last_ms - first_ms) <= max(_DRIFT_SHARE * min(first_ms, last_ms), _NOISE_FLOOR_MS):
        return passed(Finding.NO_DRIFT)
    if host_was_busy(evidence, launch):
        advice = Finding.WAIT_FOR_A_QUIET_HOST
    elif evidence.workload.replay and len(evidence.workload.replay.names) > 1:
        advice = Finding.EPISODES_MAY_DIFFER
    elif last_ms > first_ms:
        advice = Finding.LOOK_FOR_A_SLOWDOWN
    else:
        advice = Finding.RAISE_THE_WARMUP
    return warn(Finding.DRIFTED, first_ms=first_ms, last_ms=last_ms, advice=[because(advice)])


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
    p95s_ms = [percentile(launch, 95) for launch in samples.by_launch(samples.request_ms)]
    lowest_ms, highest_ms = min(p95s_ms), max(p95s_ms)
    if highest_ms - lowest_ms > max(_LAUNCH_SPREAD_SHARE * lowest_ms, _NOISE_FLOOR_MS):
        return warn(Finding.LAUNCHES_DIFFER, lowest_ms=lowest_ms, highest_ms=highest_ms)
    return passed(Finding.LAUNCHES_AGREE, lowest_ms=lowest_ms, highest_ms=highest_ms)
