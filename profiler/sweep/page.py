"""A sweep's HTML report."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup
from matplotlib.axes import Axes

from vlaprof.profiler.measure.order import limits_of
from vlaprof.profiler.record.figures import L95, Headline, M
from vlaprof.profiler.report import charts
from vlaprof.profiler.report.html import template_environment
from vlaprof.profiler.sweep import words
from vlaprof.profiler.sweep.cells import Outcome, Sweep
from vlaprof.profiler.sweep.findings import CellResult, Findings

# Each record's charts take about a second to draw.
_MOST_RECORDS_IN_FULL = 24
_MOST_NAMED_LINES = 9
_MOST_NAMED_POINTS = 18
_MOST_TICKS = 10
_LONGEST_NAME = 24
_LONGEST_TICK_NAME = 18
_CHART_HEIGHT_IN = 3.2


def render_page(sweep: Sweep, outcomes: Sequence[Outcome], findings: Findings) -> str:
    records = []
    for outcome, result in zip(outcomes, findings.cells, strict=True):
        if outcome.record:
            # A reused record was sealed under an earlier run's budgets, and the page must show one verdict.
            records.append(outcome.record.changed(budgets=result.budgets))
    plots = [_trade_off_plot(findings), _figure_plot(sweep, findings, L95), _figure_plot(sweep, findings, M)]
    template = template_environment(Path(__file__).with_name("templates")).get_template("sweep.html")
    return template.render(
        name=sweep.name,
        cells=findings.cells,
        rows=words.rows(findings),
        tones=[_tone(cell) for cell in findings.cells],
        remarks=words.remarks(findings),
        plots=[plot for plot in plots if plot],
        records=records,
        has_charts=len(records) <= _MOST_RECORDS_IN_FULL,
    )


def _tone(cell: CellResult) -> str:
    """The CSS class that colours the cell's verdict."""
    if cell.fault or cell.failed_checks or cell.meets_budgets is False or cell.within_action_error is False:
        return "fail"
    if cell.checks_not_passed:
        return "warn"
    return "pass"


def _trade_off_plot(findings: Findings) -> Markup | None:
    """L95 against the actions' difference from the reference."""
    points = {}
    resampling_rmses = []
    for cell in findings.cells:
        if cell.action_difference and cell.latency_p95_ms:
            points[cell.label] = (cell.action_difference.rmse, cell.latency_p95_ms)
            resampling_rmses.append(cell.action_difference.resampling_rmse)
    if not points:
        return None

    def draw(axes: Axes) -> None:
        for label, point in points.items():
            axes.plot(*point, "o", color=charts.ORANGE if label == findings.fastest else charts.BLUE)
        if findings.max_action_error:
            axes.axvline(findings.max_action_error, color=charts.GREY, linestyle="--", linewidth=1, label="limit")
        if resampling_rmses[0]:
            axes.axvline(resampling_rmses[0], color=charts.GREY, linestyle=":", linewidth=1, label="another seed")
        axes.margins(x=0.2)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        if len(points) <= _MOST_NAMED_POINTS:
            names = [(point, label.removeprefix("variant=")[-_LONGEST_NAME:]) for label, point in points.items()]
            charts.name_points(axes, names)

    return charts.chart(draw, "action RMSE from the reference", L95.heading, height_in=_CHART_HEIGHT_IN)


def _figure_plot(sweep: Sweep, findings: Findings, headline: Headline) -> Markup | None:
    """The figure against one setting. Each combination of the other settings makes a line."""
    cells = findings.cells
    if not cells[0].values or not any(cell.summary and headline.value(cell.summary) for cell in cells):
        return None
    x_key = _x_axis_key(cells)
    x_labels = _labels_of(cells, x_key)
    is_numeric = x_key == "steps" and all(label.isdecimal() for label in x_labels)

    lines: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for cell in cells:
        line_name = " ".join(label[-_LONGEST_NAME:] for key, label in cell.values.items() if key != x_key)
        x = float(cell.values[x_key]) if is_numeric else x_labels.index(cell.values[x_key])
        value = headline.value(cell.summary) if cell.summary else None
        # A cell without the figure breaks the line.
        lines[line_name].append((x, value or math.nan))
    budget = _shared_budget(sweep, headline)

    def draw(axes: Axes) -> None:
        for name, points in lines.items():
            xs, ys = zip(*sorted(points), strict=True)
            axes.plot(xs, ys, "o-", markersize=4, label=name if len(lines) <= _MOST_NAMED_LINES else "")
        if not is_numeric:
            ticks = range(0, len(x_labels), math.ceil(len(x_labels) / _MOST_TICKS))
            axes.set_xticks(ticks, [x_labels[tick][-_LONGEST_TICK_NAME:] for tick in ticks], rotation=30, ha="right")
        if budget:
            axes.axhline(budget, color=charts.GREY, linestyle="--", linewidth=1, label="budget")
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])

    return charts.chart(draw, x_key, headline.heading, height_in=_CHART_HEIGHT_IN)


def _x_axis_key(cells: Sequence[CellResult]) -> str:
    """The steps if they vary, and otherwise the setting with the most values."""
    counts = {key: len(_labels_of(cells, key)) for key in cells[0].values}
    if counts.get("steps", 0) > 1:
        return "steps"
    return max(counts, key=lambda key: counts[key])


def _labels_of(cells: Sequence[CellResult], key: str) -> list[str]:
    return list(dict.fromkeys(cell.values[key] for cell in cells))


def _shared_budget(sweep: Sweep, headline: Headline) -> float | None:
    """None unless every cell has the same budget for the figure."""
    assert headline.budget
    limits = {limits_of(cell.spec).get(headline.budget) for cell in sweep.cells}
    limit = limits.pop() if len(limits) == 1 else None
    return None if limit is None else float(limit)
