"""Pacing and a robot's cadence, in plain words."""

from collections.abc import Iterator

from vlaprof.profiler.record.cadence import cadence_at
from vlaprof.profiler.record.schema import Cadence, Record
from vlaprof.profiler.report.numbers import number


def describe_pacing(record: Record) -> Iterator[str]:
    if pacing := record.summary.pacing:
        yield (
            f"The rate of {record.workload.rate_hz:g} Hz was {'kept' if pacing.kept else 'MISSED'}: "
            f"{number(pacing.achieved_hz)} Hz achieved. At p95, a request was sent {number(pacing.late_p95_ms)} ms "
            f"late and answered {number(pacing.from_schedule_p95_ms)} ms after it was due."
        )


def describe_cadence(record: Record) -> Iterator[str]:
    control_hz, cadence = record.protocol.control_hz, record.summary.cadence
    if not control_hz or record.summary.latency_p95_ms is None:
        return
    if cadence is None:
        at_l95 = cadence_at(record.protocol, control_hz, record.summary.latency_p95_ms)
        outlook = {True: " and would keep up", False: " and would not keep up", None: ""}[at_l95.asynchronous]
        yield (
            f"Whether it keeps up at {control_hz:g} Hz is not settled, as L95's interval has no upper end. "
            f"At L95 itself, with no margin, it has a delay of {_ticks(at_l95)}{outlook}."
        )
        return
    delay = f"Actions come up to {_ticks(cadence)} late ({number(cadence.latency_ms)} ms, the interval's upper end)."
    if cadence.still_share is None:
        yield f"At {control_hz:g} Hz: {delay} State prediction_horizon to learn whether that keeps up."
        return
    yield (
        f"At {control_hz:g} Hz it {'keeps up' if cadence.asynchronous else 'does not keep up'}. {delay} A robot that "
        f"waits for each chunk stands still {cadence.still_share:.1%} of the time. {_asynchronous(cadence)}"
    )


def _ticks(cadence: Cadence) -> str:
    return f"{cadence.delay_ticks} control tick{'s' * (cadence.delay_ticks != 1)}"


def _asynchronous(cadence: Cadence) -> str:
    delay, executed, predicted = cadence.delay_ticks, cadence.executed or 0, cadence.predicted or 0
    # Rounded down, so that the rate named does work.
    highest = f"{int((cadence.highest_asynchronous_hz or 0) * 10) / 10:,g} Hz"
    if cadence.asynchronous:
        return f"Asynchronous execution works, up to {highest}."
    if executed == predicted:
        text = f"Asynchronous execution works at no rate while all {predicted} predicted actions are executed."
    else:
        text = f"Asynchronous execution does not work, executing {executed} of {predicted}; it would up to {highest}."
    if 2 * delay <= predicted:
        text += f" An execution_horizon from {delay} to {predicted - delay} would work."
    return text
