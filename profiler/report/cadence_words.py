"""Pacing and a robot's cadence, in plain words."""

import math
from collections.abc import Iterator

from vlaprof.profiler.record.cadence import cadence_at, keeps_up, plausible_latency_ms
from vlaprof.profiler.record.figures import number
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Cadence
from vlaprof.profiler.report.phrases import count_of


def describe_pacing(record: Record) -> Iterator[str]:
    pacing, rate_hz = record.summary.pacing, record.workload.rate_hz
    if not pacing or not rate_hz:
        return
    late = f"1 request in 20 was sent over {number(pacing.late_p95_ms)} ms late"
    if pacing.kept:
        yield f"Requests kept to {rate_hz:g} Hz."
    elif pacing.achieved_hz >= 0.98 * rate_hz:
        yield f"{rate_hz:g} Hz was reached on average, but {late}."
    else:
        yield f"{rate_hz:g} Hz was not reached. Requests went out at {number(pacing.achieved_hz)} Hz, and {late}."


def describe_cadence(record: Record) -> Iterator[str]:
    protocol, summary = record.protocol, record.summary
    if not protocol.control_hz or summary.latency_p95_ms is None:
        return
    fastest_ms, _ = plausible_latency_ms(record, summary.latency_p95_interval_ms)
    at_fastest = cadence_at(protocol, protocol.control_hz, latency_ms=fastest_ms or 1, mean_ms=1)
    answer = _whether_it_keeps_up(summary.cadence, at_fastest, protocol.execution_horizon)
    sentences = [f"At {protocol.control_hz:g} Hz {answer}."]
    if summary.cadence:
        sentences += _describe_delay(summary.cadence, slowest_request_ms=max(record.samples.request_ms))
    yield " ".join(sentences)


def _whether_it_keeps_up(at_slowest: Cadence | None, at_fastest: Cadence, stated_execution: int | None) -> str:
    """The answer is yes if the slowest plausible L95 is fast enough, and no if even the fastest is too slow."""
    if at_fastest.predicted is None:
        return "whether it keeps up depends on prediction_horizon, which nobody stated"
    if at_fastest.predicted > 1 and not stated_execution and 2 * at_fastest.delay_ticks <= at_fastest.predicted:
        return "whether it keeps up depends on execution_horizon, which nobody stated"
    if at_slowest and keeps_up(at_slowest):
        return "it keeps up"
    if keeps_up(at_fastest):
        return "it may or may not keep up; more requests would tell"
    return "it does not keep up"


def _describe_delay(cadence: Cadence, slowest_request_ms: float) -> Iterator[str]:
    ticks = count_of(cadence.delay_ticks, "control tick")
    basis = "request" if cadence.latency_ms == slowest_request_ms else "plausible L95"
    yield f"Actions come up to {ticks} late ({number(cadence.latency_ms)} ms, the slowest {basis})."
    if cadence.still_share is not None:
        yield f"A robot that waits for each chunk stands still {cadence.still_share:.1%} of the time."
    if cadence.predicted and cadence.predicted > 1:
        yield from _describe_asynchronous_execution(cadence, cadence.predicted)


def _describe_asynchronous_execution(cadence: Cadence, predicted: int) -> Iterator[str]:
    # The rate is rounded down, so that the one which is named does work.
    highest_hz = math.floor((cadence.highest_asynchronous_hz or 0) * 10) / 10
    if cadence.asynchronous:
        yield f"Asynchronous execution works, up to {highest_hz:,g} Hz."
        return
    if cadence.executed == predicted:
        yield (
            f"The robot executes all {predicted} predicted actions, so none is left to run while the next are computed."
        )
    else:
        yield (
            f"Asynchronous execution does not work, executing {cadence.executed} of {predicted}; "
            f"it would up to {highest_hz:,g} Hz."
        )
    if 2 * cadence.delay_ticks <= predicted:
        yield f"An execution_horizon from {cadence.delay_ticks} to {predicted - cadence.delay_ticks} would work."
