"""A control loop's recording in words and tables."""

from collections.abc import Iterator

from vlaprof.control_loop.events import COLLECTOR, OUTSIDE
from vlaprof.control_loop.result import LATE_PERIODS, Distribution, LoopResult, TickDetail
from vlaprof.profiler.record.figures import number
from vlaprof.profiler.report.phrases import count_of

Rows = list[list[str]]


def went_well(loop: LoopResult) -> bool:
    return loop.ticks > 0 and not loop.late_ticks and not loop.starved_ticks and not loop.is_slow() and not loop.stall


def remarks(loop: LoopResult) -> Iterator[str]:
    late_ms = LATE_PERIODS * 1e3 / loop.control_hz
    if loop.achieved_hz is not None:
        jitter = "" if loop.jitter_ms is None else f", with a jitter of {number(loop.jitter_ms)} ms"
        yield (
            f"It ran at {number(loop.achieved_hz)} Hz of {loop.control_hz:g}{jitter}. "
            f"A tick is late if it takes over {number(late_ms)} ms."
        )
    if loop.starved_ticks is not None:
        yield f"{count_of(loop.starved_ticks, 'tick')} had no action left."
    age = loop.observation_age
    if age:
        yield (
            f"An action followed its observation by {number(age.p50_ms)} ms at the median, "
            f"and by {number(age.max_ms)} ms at most."
        )
    if OUTSIDE.name in loop.causes:
        yield "The time outside any span includes the loop's own sleep. Put a span around whatever else it does."
    if not loop.finished:
        yield "The recording has no end: the loop still runs, or crashed or was killed. Its last 2 s may be missing."
    yield from loop.notes


def times(loop: LoopResult) -> Rows:
    longest_first = sorted(loop.spans.items(), key=lambda item: -item[1].total_ms)
    distributions = [
        ("whole tick", loop.tick_time),
        *longest_first,
        (OUTSIDE.name, loop.outside_spans),
        (COLLECTOR.name, loop.garbage_collection),
        ("age of the observation", loop.observation_age),
    ]
    rows = [["ms", "count", "p50", "p95", "p99", "max"]]
    return rows + [_row(name, distribution) for name, distribution in distributions if distribution]


def _row(name: str, times: Distribution) -> list[str]:
    return [name, f"{times.count:,}", *map(number, (times.p50_ms, times.p95_ms, times.p99_ms, times.max_ms))]


def describe_tick(tick: TickDetail) -> str:
    description = f"Tick {tick.number:,}, at {tick.start_s:,.1f} s: {number(tick.duration_ms)} ms"
    return f"{description}, late ({tick.cause})" if tick.cause else description
