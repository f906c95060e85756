"""Whether a policy keeps up with a schedule of requests, and with a robot's control loop."""

import math
from typing import get_args

from vlaprof.profiler.record.backlog import backlog_grows
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.schema import Cadence, ClientKind, Evidence, Interval, KeepsUp, Pacing, Summary
from vlaprof.profiler.record.statistics import LEAST_FOR_UPPER_END, percentile
from vlaprof.protocols.protocol import Protocol

# Timers wake late by far less than this share of a period, or than this many milliseconds.
_LATE_SHARE = 0.1
_TIMER_SLACK_MS = 2.0


def pacing(samples: Samples, rate_hz: float) -> Pacing:
    late_ms = samples.late_ms or []
    period_ms = 1e3 / rate_hz
    schedules = _lateness_by_schedule(samples)
    periods = sum(len(schedule) - 1 for schedule in schedules)
    if periods:
        fallen_behind_ms = sum(schedule[-1] - schedule[0] for schedule in schedules)
        achieved_hz = 1e3 * periods / (periods * period_ms + fallen_behind_ms)
    else:
        achieved_hz = min(rate_hz, 1e3 / max(samples.request_ms))
    late_p95_ms = percentile(late_ms, 95)
    from_schedule_ms = [late + request for late, request in zip(late_ms, samples.request_ms, strict=True)]
    is_punctual = late_p95_ms <= max(_LATE_SHARE * period_ms, _TIMER_SLACK_MS)
    return Pacing(
        achieved_hz=achieved_hz,
        late_p95_ms=late_p95_ms,
        from_schedule_p95_ms=percentile(from_schedule_ms, 95),
        kept=is_punctual and achieved_hz >= 0.98 * rate_hz and not backlog_grows(samples, rate_hz),
    )


def _lateness_by_schedule(samples: Samples) -> list[list[float]]:
    """Each robot in each launch has a schedule of its own."""
    late_ms = samples.late_ms or []
    robots = samples.robot or [0] * len(late_ms)
    schedules: list[list[float]] = []
    for launch in samples.by_launch(list(zip(robots, late_ms, strict=True))):
        by_robot: dict[int, list[float]] = {}
        for robot, late in launch:
            by_robot.setdefault(robot, []).append(late)
        schedules += by_robot.values()
    return schedules


def plausible_latency_ms(evidence: Evidence, interval_ms: Interval) -> Interval:
    """The fastest and the slowest that L95 plausibly is, for a robot."""
    protocol, samples = evidence.protocol, evidence.samples
    rate_hz = evidence.workload.rate_hz
    executed = protocol.execution_horizon or protocol.prediction_horizon or 1
    robots_own_hz = (protocol.control_hz or 0) / executed
    # A robot would not be late where only a higher rate than its own fell behind.
    if rate_hz and rate_hz <= 1.05 * robots_own_hz:
        paced = pacing(samples, rate_hz)
        if not paced.kept:
            return paced.from_schedule_p95_ms, paced.from_schedule_p95_ms
    low_ms, high_ms = interval_ms
    if len(samples.request_ms) >= LEAST_FOR_UPPER_END:
        high_ms = min(high_ms or math.inf, max(samples.request_ms))
    return low_ms or min(samples.request_ms), high_ms


def keeps_up(evidence: Evidence, summary: Summary) -> KeepsUp | None:
    """Even a run that is too short for a cadence can show that a policy is too slow."""
    if not evidence.protocol.control_hz or summary.latency_p95_ms is None:
        return None
    return _verdicts(evidence.protocol, *plausible_latency_ms(evidence, summary.latency_p95_interval_ms))


def cadence_of(protocol: Protocol, fastest_ms: float | None, slowest_ms: float, mean_ms: float) -> Cadence:
    verdicts = _verdicts(protocol, fastest_ms, slowest_ms)
    cadence = cadence_at(protocol, verdicts.control_hz, slowest_ms, mean_ms)
    return cadence.changed(blocking=verdicts.blocking, asynchronous=verdicts.asynchronous)


def _verdicts(protocol: Protocol, fastest_ms: float | None, slowest_ms: float | None) -> KeepsUp:
    """Yes if the slowest plausible L95 is fast enough, and no if even the fastest is too slow."""
    control_hz = protocol.control_hz
    assert control_hz
    verdicts: dict[str, bool | None] = {}
    for kind in get_args(ClientKind):
        if slowest_ms and getattr(cadence_at(protocol, control_hz, slowest_ms, mean_ms=1), kind):
            verdicts[kind] = True
        elif fastest_ms and getattr(cadence_at(protocol, control_hz, fastest_ms, mean_ms=1), kind) is False:
            verdicts[kind] = False
        else:
            verdicts[kind] = None
    return KeepsUp(control_hz=control_hz, **verdicts)


def cadence_at(protocol: Protocol, control_hz: float, latency_ms: float, mean_ms: float) -> Cadence:
    """With delay d in ticks, executed horizon s and predicted horizon H, overlapping needs d ≤ s ≤ H − d."""
    # Rounded first, so that 60 ms at 50 Hz is 3 ticks whatever the floating point says.
    delay_ticks = max(1, math.ceil(round(latency_ms * control_hz / 1e3, 9)))
    cadence = Cadence(latency_ms=latency_ms, delay_ticks=delay_ticks, blocking=delay_ticks == 1)
    predicted = protocol.prediction_horizon or protocol.execution_horizon
    if not predicted:
        return cadence
    executed = protocol.execution_horizon or predicted
    most_delay_ticks = longest_delay_ticks(predicted, protocol.execution_horizon)
    if 2 * delay_ticks <= predicted:
        horizons = (delay_ticks, predicted - delay_ticks)
        cadence = cadence.changed(execution_horizons=horizons, request_with_actions_left=delay_ticks)
    return cadence.changed(
        executed=executed,
        predicted=predicted,
        still_share=mean_ms / (mean_ms + 1e3 * executed / control_hz),
        asynchronous=delay_ticks <= most_delay_ticks,
        highest_asynchronous_hz=1e3 * most_delay_ticks / latency_ms,
    )


def longest_delay_ticks(predicted: int, executed: int | None) -> int:
    """What an asynchronous client can bear. If nobody has stated its horizon, it may choose the best."""
    # Single actions leave nothing to overlap, so the reply must come within a tick.
    if predicted == 1:
        return 1
    if executed is None:
        return predicted // 2
    return min(executed, predicted - executed)
