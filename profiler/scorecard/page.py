"""A scorecard as a web page with plots."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup
from matplotlib.axes import Axes

from vlaprof.profiler.report import charts
from vlaprof.profiler.report.html import template_environment
from vlaprof.profiler.scorecard import layout
from vlaprof.profiler.scorecard.card import Scorecard
from vlaprof.profiler.scorecard.scores import ScoredUnit

Point = tuple[float, float]
"""A cost and a capability."""

_MOST_NAMED_POINTS = 20
_MOST_NAMED_GROUPS = 9
_LONGEST_NAME = 26


@dataclass(frozen=True)
class _Plot:
    title: str
    chart: Markup | None
    needs: str
    """What a unit needs besides P to be in the chart."""


def to_html(card: Scorecard) -> str:
    training_chart = _chart(card, lambda unit: unit.gpu_hours, "H200 hours")
    latency_chart = _chart(card, lambda unit: unit.latency_p95_ms, "L95, ms")
    template = template_environment(Path(__file__).with_name("templates")).get_template("scorecard.html")
    return template.render(
        card=card,
        layout=layout,
        scores=_with_labels(card, _with_stars(card, layout.scores(card))),
        totals=[layout.total_heading(profile) for profile in card.profiles],
        intervals=_with_labels(card, layout.intervals(card)),
        costs=_with_labels(card, layout.costs(card)),
        success_rates=_with_labels(card, layout.success_rates(card)),
        plots=[
            _Plot("Training cost and capability", training_chart, needs="H200 hours"),
            _Plot("Latency and capability", latency_chart, needs="a record with a D"),
        ],
    )


def _with_stars(card: Scorecard, table: layout.Rows) -> layout.Rows:
    """A star marks the total of a unit whose lead is clear."""
    headings, *rows = table
    row_of_unit = {row[0]: list(row) for row in rows}
    for lead in card.leads:
        if lead.is_clear:
            row = row_of_unit[lead.highest]
            column = headings.index(layout.total_heading(lead.profile))
            row[column] = f"★ {row[column]}"
    return [headings, *row_of_unit.values()]


def _with_labels(card: Scorecard, table: layout.Rows) -> layout.Rows:
    """Each unit's label takes the place of its id."""
    labels = {unit.id: unit.label for unit in card.units}
    headings, *rows = table
    labelled = [[labels[unit_id], *cells] for unit_id, *cells in rows]
    return [headings, *labelled]


def pareto_front(points: Sequence[Point]) -> list[Point]:
    """The points for which no other has a lower cost or a higher capability without being worse in the other."""
    front: list[Point] = []
    for cost, capability in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or capability > front[-1][1]:
            front.append((cost, capability))
    return front


def _chart(card: Scorecard, cost_of: Callable[[ScoredUnit], float | None], cost_label: str) -> Markup | None:
    """Each group has its own front, since P does not compare between groups."""
    groups: dict[str | None, list[tuple[Point, str]]] = defaultdict(list)
    for unit in card.units:
        cost = cost_of(unit)
        capability = unit.scores["P"]
        if cost is not None and capability is not None:
            groups[unit.p_group].append(((cost, capability), unit.label[:_LONGEST_NAME]))
    if not groups:
        return None

    def draw(axes: Axes) -> None:
        every_named_point = []
        for index, (group, named_points) in enumerate(groups.items()):
            points = [point for point, _ in named_points]
            colour = f"C{index}"
            label = f"group {group}" if index < _MOST_NAMED_GROUPS else ""
            axes.plot(*zip(*points, strict=True), "o", color=colour, markerfacecolor="none")
            axes.step(*zip(*pareto_front(points), strict=True), "o-", where="post", color=colour, label=label)
            every_named_point += named_points
        axes.margins(0.1)
        if len(card.units) <= _MOST_NAMED_POINTS:
            charts.name_points(axes, every_named_point)

    return charts.chart(draw, cost_label, "P, %", height_in=3.8)
