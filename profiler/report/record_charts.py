"""The charts of one record."""

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from vlaprof.profiler.record.figures import number
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import RobotSearch
from vlaprof.profiler.report.breakdown_words import short_names
from vlaprof.profiler.report.charts import BLUE, GREY, ORANGE, chart, plain_numbers
from vlaprof.protocols.breakdown import Breakdown

# Beyond this many, points are drawn as one image, which keeps a report small.
_MOST_VECTOR_POINTS = 3000
_LONGEST_PART_NAME = 24
_PHASE_OF_M = "answering\n(peak, which is M)"


def distribution(record: Record) -> Markup:
    p95_ms = record.summary.latency_p95_ms
    low_ms, high_ms = record.summary.latency_p95_interval_ms

    def draw(axes: Axes) -> None:
        counts, edges_ms = np.histogram(record.samples.request_ms, bins=50)
        axes.stairs(counts, edges_ms, fill=True, color=BLUE)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        if p95_ms is not None:
            axes.axvline(p95_ms, color=ORANGE, label=f"p95 {number(p95_ms)} ms")
        if low_ms is not None:
            label = "95% interval" if high_ms else "95% interval, with no upper end"
            axes.axvspan(low_ms, high_ms or axes.get_xlim()[1], color=ORANGE, alpha=0.15, linewidth=0, label=label)

    return chart(draw, "round trip, ms", "requests")


def over_time(record: Record) -> Markup:
    untimed_ms, timed_ms = _by_request_number(record.samples)
    all_ms = [*untimed_ms.values(), *timed_ms.values()]

    def draw(axes: Axes) -> None:
        _draw_dots(axes, list(untimed_ms), list(untimed_ms.values()), GREY, label="warm-up")
        _draw_dots(axes, list(timed_ms), list(timed_ms.values()), BLUE, label="timed")
        if record.summary.latency_p95_ms is not None:
            axes.axhline(record.summary.latency_p95_ms, color=ORANGE, linewidth=1, label="p95")
        # A first request that compiles can take a thousand times as long as the rest.
        if all_ms and min(all_ms) > 0 and max(all_ms) > 8 * min(all_ms):
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.yaxis.set_major_formatter(plain_numbers())
            axes.yaxis.set_minor_formatter(NullFormatter())

    return chart(draw, "request", "round trip, ms")


def _by_request_number(samples: Samples) -> tuple[dict[int, float], dict[int, float]]:
    """The untimed requests and the timed ones, numbered together in the order in which they were sent."""
    untimed_ms: dict[int, float] = {}
    timed_ms: dict[int, float] = {}
    next_number = 1
    for launch, request_ms in zip(samples.launches, samples.by_launch(samples.request_ms), strict=True):
        warmup_ms = launch.warmup_ms
        if launch.first_request_ms is not None:
            warmup_ms = [launch.first_request_ms, *warmup_ms]
        untimed_ms.update(enumerate(warmup_ms, start=next_number))
        next_number += len(warmup_ms)
        timed_ms.update(enumerate(request_ms, start=next_number))
        next_number += len(request_ms)
    return untimed_ms, timed_ms


def _draw_dots(axes: Axes, places: list[int], times_ms: list[float], colour: str, label: str = "") -> None:
    as_an_image = len(places) > _MOST_VECTOR_POINTS
    axes.plot(places, times_ms, ".", markersize=3, color=colour, label=label, rasterized=as_an_image)


def memory_phases(record: Record) -> Markup:
    spans = [launch.memory for launch in record.samples.launches if launch.memory and launch.memory.held_bytes]
    phases_gib = {
        "loading and\nwarming up (peak)": record.summary.load_peak_gib,
        "before the first\ntimed request": max(span.held_bytes[0] for span in spans) / 2**30,
        _PHASE_OF_M: record.summary.peak_memory_gib,
        "after the last": max(span.held_bytes[-1] for span in spans) / 2**30,
    }
    known_gib = {phase: size_gib for phase, size_gib in phases_gib.items() if size_gib is not None}

    def draw(axes: Axes) -> None:
        colours = [ORANGE if phase is _PHASE_OF_M else BLUE for phase in known_gib]
        bars = axes.barh(list(known_gib), list(known_gib.values()), color=colours)
        axes.bar_label(bars, [number(size_gib) for size_gib in known_gib.values()], padding=3)
        axes.margins(x=0.15)
        axes.invert_yaxis()

    return chart(draw, "GiB", "")


def along_the_episode(record: Record) -> Markup:
    steps = [step for _, step in record.samples.places or []]
    request_ms = record.samples.request_ms

    def draw(axes: Axes) -> None:
        _draw_dots(axes, steps, request_ms, BLUE)
        axes.set_ylim(0, 1.08 * max(request_ms))

    return chart(draw, "step in the episode", "round trip, ms")


def against_robots(search: RobotSearch) -> Markup:
    counts = [trial.robots for trial in search.trials]
    unserved = search.first_unserved()

    def draw(axes: Axes) -> None:
        axes.plot(counts, [trial.latency_p95_ms for trial in search.trials], "o-", color=ORANGE, label="L95")
        axes.plot(counts, [trial.latency_p50_ms for trial in search.trials], "o-", color=BLUE, label="median")
        if unserved:
            left, right = unserved.robots - 0.5, max(counts) + 0.5
            axes.axvspan(left, right, color=GREY, alpha=0.2, linewidth=0, label="not served")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_ylim(0)

    return chart(draw, "robots", "round trip, ms")


def parts(breakdown: Breakdown) -> Markup:
    names = [name[-_LONGEST_PART_NAME:] for name in short_names([part.path for part in breakdown.parts])]
    times_ms = [*(part.ms for part in breakdown.parts), breakdown.between_parts_ms or 0]
    colours = [BLUE] * len(names) + [GREY]
    least_ms_by_row = {row: part.lower_bound_ms for row, part in enumerate(breakdown.parts) if part.lower_bound_ms}

    def draw(axes: Axes) -> None:
        rows = range(len(times_ms))
        axes.barh(rows, times_ms, color=colours)
        if least_ms_by_row:
            least_ms = list(least_ms_by_row.values())
            axes.plot(least_ms, list(least_ms_by_row), "D", color=ORANGE, label="estimated lower bound")
        axes.set_yticks(rows, [*names, "everything else"])
        axes.invert_yaxis()

    return chart(draw, "ms in one request", "")
