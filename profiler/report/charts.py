"""Draws charts as inline SVG, and has the charts of several records. Those of one are in `record_charts`.

They are drawn narrow, so that their text is still legible on a phone.
"""

import io
import re
import statistics
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from vlaprof.profiler.record.figures import number
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Interval

# These colours are legible on a light page and on a dark one.
BLUE = "#3b7dd8"
ORANGE = "#d9730d"
GREY = "#8a929c"
RED = "#e0483e"
# Text and axes are drawn in this colour, which is then replaced by the page's own.
_INK = "#010203"
# Without red, which marks a jump. Only as many lines are named as have a colour of their own.
_LINE_COLOURS = ("C0", "C1", "C2", "C4", "C5", "C6", "C7", "C8", "C9")
_LONGEST_LINE_NAME = 26
_MINUTE_IN_DAYS = 1 / (24 * 60)
# The sizes of a point's name, as shares of the axes.
_NAME_HEIGHT = 0.05
_NAME_WIDTH = 0.45
_NAME_GAP = 0.04
_NAMES_GO_LEFT_FROM = 0.65
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "savefig.transparent": True,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
}
# Matplotlib's settings are global, and the service draws from several threads.
_DRAWING = threading.Lock()


@contextmanager
def _styled() -> Iterator[None]:
    with _DRAWING, matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def chart(
    draw: Callable[[Axes], object], x_label: str, y_label: str, height_in: float = 2.7, legend_columns: int = 3
) -> Markup:
    with _styled():
        figure = Figure(figsize=(4.6, height_in), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        draw(axes)
        _, legend_labels = axes.get_legend_handles_labels()
        if legend_labels:
            figure.legend(loc="outside upper left", ncols=legend_columns, columnspacing=1, handlelength=1.2)
        stream = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(stream, format="svg", dpi=200, metadata=no_metadata)
    svg = stream.getvalue()
    return Markup(svg[svg.index("<svg") :].replace(_INK, "currentColor"))


def plain_numbers() -> FuncFormatter:
    """For a logarithmic axis, which would otherwise show powers of ten."""
    return FuncFormatter(lambda value, _: f"{value:,g}")


def name_points(axes: Axes, names: Sequence[tuple[tuple[float, float], str]]) -> None:
    """Names are placed from the top down, each far enough below its neighbours to be read."""
    left, right = axes.get_xlim()
    bottom, top = axes.get_ylim()
    placed: list[tuple[float, float]] = []
    for (x, y), name in sorted(names, key=lambda named: named[0][1], reverse=True):
        x_share = (x - left) / (right - left)
        y_share = (y - bottom) / (top - bottom)
        for other_x_share, other_y_share in placed:
            if abs(other_x_share - x_share) < _NAME_WIDTH:
                y_share = min(y_share, other_y_share - _NAME_HEIGHT)
        placed.append((x_share, y_share))
        goes_left = x_share > _NAMES_GO_LEFT_FROM
        gap = -_NAME_GAP if goes_left else _NAME_GAP
        axes.annotate(
            name,
            (x, y),
            (x_share + gap, y_share),
            textcoords="axes fraction",
            ha="right" if goes_left else "left",
            va="center",
            size=8,
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.5},
        )


def distributions(old: Record, new: Record) -> Markup:
    both_ms = [*old.samples.request_ms, *new.samples.request_ms]
    is_logarithmic = max(both_ms) > 20 * min(both_ms)
    spaced = np.geomspace if is_logarithmic else np.linspace
    edges_ms = spaced(0.99 * min(both_ms), 1.01 * max(both_ms), 60).tolist()

    def draw(axes: Axes) -> None:
        for label, record, colour in (("OLD", old, BLUE), ("NEW", new, ORANGE)):
            request_ms = record.samples.request_ms
            counts, _ = np.histogram(request_ms, edges_ms)
            axes.stairs(100 * counts / len(request_ms), edges_ms, fill=True, color=colour, alpha=0.55)
            p95_ms = record.summary.latency_p95_ms
            if p95_ms is not None:
                axes.axvline(p95_ms, color=colour, label=f"{label}, L95 {number(p95_ms)} ms")
        if is_logarithmic:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(plain_numbers())

    return chart(draw, "round trip, ms", "% of requests")


@dataclass(frozen=True)
class TrendPoint:
    place: datetime | int
    """When it was measured, or its training step."""
    value: float
    interval: Interval
    is_weak: bool
    """A weak point is drawn hollow."""
    is_jump: bool
    title: str
    url: str


def trend(lines: Mapping[str, Sequence[TrendPoint]], x_label: str, y_label: str) -> Markup:
    """A line with no points keeps its colour, so that the others have theirs in every chart."""
    points: list[TrendPoint] = []
    for line in lines.values():
        points += line
    is_by_time = isinstance(points[0].place, datetime)

    def draw(axes: Axes) -> None:
        for line_number, (name, line) in enumerate(lines.items()):
            if not line:
                continue
            label = ""
            if line_number < len(_LINE_COLOURS):
                label = _shortened(name)
            _draw_trend_line(axes, line, colour=_LINE_COLOURS[line_number % len(_LINE_COLOURS)], label=label)
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
        if is_by_time:
            _mark_dates(axes)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))

    svg = chart(draw, x_label, y_label, legend_columns=2)
    return _with_tooltips(svg, {point.url: point.title for point in points})


def _shortened(name: str) -> str:
    if len(name) <= _LONGEST_LINE_NAME:
        return name
    half = _LONGEST_LINE_NAME // 2
    return f"{name[: half - 1]}…{name[-half:]}"


def _draw_trend_line(axes: Axes, line: Sequence[TrendPoint], colour: str, label: str) -> None:
    places = np.array([_x_of(point) for point in line])
    # The line goes through the middle of a step's repeated measurements.
    medians = {x: statistics.median(point.value for point in repeats) for x, repeats in groupby(line, key=_x_of)}
    axes.plot(list(medians), list(medians.values()), color=colour, linewidth=1, label=label)
    lows = [point.interval[0] or point.value for point in line]
    highs = [point.interval[1] or point.value for point in line]
    axes.vlines(places, lows, highs, color=colour, alpha=0.4)
    for place, point in zip(places, line, strict=True):
        look: dict[str, Any] = {"marker": "o", "color": colour}
        if point.is_jump:
            look = {"marker": "^", "color": RED, "markersize": 10, "zorder": 3}
        axes.plot(place, point.value, **look, fillstyle="none" if point.is_weak else "full", url=point.url)


def _x_of(point: TrendPoint) -> float:
    if isinstance(point.place, datetime):
        return float(date2num(point.place))  # type: ignore[no-untyped-call]
    return point.place


def _mark_dates(axes: Axes) -> None:
    first_day, last_day = axes.dataLim.intervalx
    margin_days = max(0.05 * (last_day - first_day), _MINUTE_IN_DAYS)
    axes.set_xlim(first_day - margin_days, last_day + margin_days)
    locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _with_tooltips(svg: Markup, titles_by_url: Mapping[str, str]) -> Markup:
    """Matplotlib can make a point a link, but cannot give it a title."""

    def titled_link(link: re.Match[str]) -> str:
        url = link[1]
        return f'<a href="{url}" pointer-events="all"><title>{escape(titles_by_url[url])}</title>'

    return Markup(re.sub(r'<a xlink:href="([^"]*)"[^>]*>', titled_link, str(svg)))
