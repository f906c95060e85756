"""The plots on a sweep's page."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes

from vlaprof.profiler.measure.order import limits_of
from vlaprof.profiler.record.budgets import budgeted_value
from vlaprof.profiler.record.figures import L95, M
from vlaprof.profiler.record.schema import BudgetName
from vlaprof.profiler.report import charts
from vlaprof.profiler.sweep.cells import Sweep
from vlaprof.profiler.sweep.findings import Findings
from vlaprof.profiler.sweep.names import labels_of, short_names, shortened
from vlaprof.profiler.sweep.results import CellResult
from vlaprof.profiler.sweep.table import loading_matters

_MOST_NAMED_LINES = 9
_MOST_NAMED_POINTS = 18
_MOST_TICKS = 10
_CHART_HEIGHT_IN = 3.2
_LOOKS: dict[str, dict[str, Any]] = {
    "the choice": {"marker": "*", "color": charts.ORANGE, "markersize": 13, "zorder": 4},
    "the reference": {"marker": "s", "color": charts.GREY, "markersize": 13, "fillstyle": "none"},
    "ruled out": {"marker": "x", "color": charts.RED, "markersize": 8, "zorder": 3},
}


@dataclass(frozen=True)
class _Quantity:
    heading: str
    value: Callable[[CellResult], float | None]
    budget: BudgetName | None = None


def plots(sweep: Sweep, findings: Findings) -> list[Markup]:
    speed = _speed(findings.cells)
    drawn = [
        _trade_off_plot(findings, speed),
        _figure_plot(sweep, findings, speed),
        _figure_plot(sweep, findings, _memory(findings.cells)),
    ]
    return [plot for plot in drawn if plot]


def _speed(cells: Sequence[CellResult]) -> _Quantity:
    """After a search, each cell's L95 is at its own number of robots, and so says nothing of which is faster."""
    if any(cell.has_search for cell in cells):
        return _Quantity("robots served", lambda cell: cell.robots if cell.has_search else None)
    return _Quantity(L95.heading, lambda cell: cell.latency_p95_ms, L95.budget)


def _memory(cells: Sequence[CellResult]) -> _Quantity:
    if loading_matters(cells):
        return _Quantity("memory to load and run, GiB", _memory_that_must_fit, M.budget)
    return _Quantity(M.heading, lambda cell: cell.figures.peak_memory_gib if cell.figures else None, M.budget)


def _memory_that_must_fit(cell: CellResult) -> float | None:
    return budgeted_value("max_memory_gib", cell.figures) if cell.figures else None


def _mark(axes: Axes, points: Sequence[tuple[CellResult, tuple[float, float]]], findings: Findings) -> None:
    marked = {
        "the choice": [point for cell, point in points if cell.label == findings.fastest],
        "the reference": [point for cell, point in points if cell.is_reference],
        "ruled out": [point for cell, point in points if cell.ruled_out_by],
    }
    for role, of_the_role in marked.items():
        if of_the_role:
            axes.plot(*zip(*of_the_role, strict=True), linestyle="none", label=role, **_LOOKS[role])


def _trade_off_plot(findings: Findings, speed: _Quantity) -> Markup | None:
    """The speed against the actions' difference from the reference."""
    points = []
    names = []
    resampling_rmses = set()
    for cell, name in zip(findings.cells, short_names(findings.cells), strict=True):
        value = speed.value(cell)
        if cell.action_difference is None or value is None:
            continue
        point = (cell.action_difference.rmse, value)
        points.append((cell, point))
        resampling_rmses.add(cell.action_difference.resampling_rmse)
        if len(findings.cells) <= _MOST_NAMED_POINTS or cell.label == findings.fastest:
            names.append((point, name))
    if not points:
        return None

    def draw(axes: Axes) -> None:
        axes.plot(*zip(*(point for _, point in points), strict=True), "o", color=charts.BLUE, markersize=4)
        _mark(axes, points, findings)
        if findings.max_action_error:
            axes.axvline(findings.max_action_error, color=charts.GREY, linestyle="--", linewidth=1, label="limit")
        # Several references may each have their own.
        if len(resampling_rmses) == 1 and max(resampling_rmses):
            axes.axvline(max(resampling_rmses), color=charts.GREY, linestyle=":", linewidth=1, label="another seed")
        axes.margins(x=0.2)
        # An RMSE is never negative, so the left has only the room for a marker at 0.
        axes.set_xlim(left=-0.05 * axes.get_xlim()[1])
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        charts.name_points(axes, names)

    return charts.chart(draw, "action RMSE from the reference", speed.heading, height_in=_CHART_HEIGHT_IN)


def _figure_plot(sweep: Sweep, findings: Findings, quantity: _Quantity) -> Markup | None:
    """The figure against one setting. Each combination of the other settings makes a line."""
    cells = findings.cells
    if not cells[0].values or not any(quantity.value(cell) for cell in cells):
        return None
    x_key = _x_axis_key(cells)
    x_labels = labels_of(cells, x_key)
    is_numeric = x_key == "steps" and all(label.isdecimal() for label in x_labels)

    lines: dict[str, list[tuple[float, float]]] = defaultdict(list)
    points = []
    for cell, line_name in zip(cells, short_names(cells, without=[x_key]), strict=True):
        x = float(cell.values[x_key]) if is_numeric else x_labels.index(cell.values[x_key])
        value = quantity.value(cell)
        # A cell without the figure breaks the line.
        lines[line_name].append((x, math.nan if value is None else value))
        if value is not None:
            points.append((cell, (x, value)))
    budget = _shared_budget(sweep, quantity.budget)

    def draw(axes: Axes) -> None:
        for name, line in lines.items():
            xs, ys = zip(*sorted(line), strict=True)
            # Matplotlib hides a label that starts with an underscore.
            label = name.lstrip("_") if len(lines) <= _MOST_NAMED_LINES else ""
            axes.plot(xs, ys, "o-", markersize=4, label=label)
        _mark(axes, points, findings)
        if not is_numeric:
            ticks = range(0, len(x_labels), math.ceil(len(x_labels) / _MOST_TICKS))
            tick_names = shortened(x_labels)
            axes.set_xticks(ticks, [tick_names[tick] for tick in ticks], rotation=30, ha="right")
        if budget:
            axes.axhline(budget, color=charts.GREY, linestyle="--", linewidth=1, label="budget")
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])

    return charts.chart(draw, x_key, quantity.heading, height_in=_CHART_HEIGHT_IN)


def _x_axis_key(cells: Sequence[CellResult]) -> str:
    """The steps if they vary, and otherwise the setting with the most values."""
    counts = {key: len(labels_of(cells, key)) for key in cells[0].values}
    if counts.get("steps", 0) > 1:
        return "steps"
    return max(counts, key=lambda key: counts[key])


def _shared_budget(sweep: Sweep, name: BudgetName | None) -> float | None:
    """None unless every cell has the same budget for the figure."""
    if name is None:
        return None
    limits = {limits_of(cell.spec).get(name) for cell in sweep.cells}
    limit = limits.pop() if len(limits) == 1 else None
    return None if limit is None else float(limit)
