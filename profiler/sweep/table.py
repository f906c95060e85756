"""A sweep's table, with each cell's verdict."""

from collections.abc import Callable, Sequence
from typing import get_args

from vlaprof.profiler.compare.actions import Finding
from vlaprof.profiler.record.budgets import budgeted_value
from vlaprof.profiler.record.figures import L95, D, Headline, M, W, number, span
from vlaprof.profiler.record.schema import Budget, ClientKind, Summary
from vlaprof.profiler.report.budget_words import describe_limit, describe_value
from vlaprof.profiler.sweep.findings import Findings
from vlaprof.profiler.sweep.results import CellResult

_ABSENT = "–"
_NOTABLE_LOAD_FACTOR = 1.1
_WHY_ACTIONS_DO_NOT_PASS: dict[Finding | None, str] = {
    "exceeds": "actions too far off",
    "too_few_observations": "too few action samples",
    "too_much_noise": "actions too noisy to tell",
}
_SHOWN_FIGURE_OF_BUDGET = {headline.budget: headline for headline in (M, L95, D)}


def rows(findings: Findings) -> list[list[str]]:
    """For a terminal: the headings, and then a row for each cell. The last column has the cell's verdict."""
    columns = figure_columns(findings.cells)
    table = [[*(findings.cells[0].values or ["cell"]), *columns, ""]]
    for cell in findings.cells:
        figures = [text_of(cell) for text_of in columns.values()]
        notes = [*roles(cell, findings), verdict(cell)]
        table.append([*(cell.values.values() or ["only"]), *figures, "; ".join(note for note in notes if note)])
    # The terminal aligns columns to the right, which suits figures and not words.
    width = max(len(row[-1]) for row in table)
    return [[*row[:-1], row[-1].ljust(width)] for row in table]


def figure_columns(cells: Sequence[CellResult]) -> dict[str, Callable[[CellResult], str]]:
    """Each column's heading, and what it says of a cell."""
    columns: dict[str, Callable[[CellResult], str]] = {}
    if len(devices(cells)) > 1:
        columns["on"] = lambda cell: cell.device or _ABSENT
    if any(cell.has_search for cell in cells):
        columns["robots served"] = _robots_served
    elif len({cell.robots for cell in cells if cell.robots}) > 1 and "robots" not in cells[0].values:
        columns["robots"] = lambda cell: str(cell.robots or _ABSENT)
    columns[W.heading] = lambda cell: number(cell.summary.weights_gb if cell.summary else None)
    columns[M.heading] = _memory
    if loading_matters(cells):
        columns["with loading, GiB"] = lambda cell: number(cell.figures.memory_needed_gib if cell.figures else None)
    columns[L95.heading] = lambda cell: number(cell.latency_p95_ms)
    columns["95% interval"] = _interval
    columns[D.heading] = lambda cell: number(cell.figures.d_score if cell.figures else None)
    rates_hz = {cell.keeps_up.control_hz for cell in cells if cell.keeps_up}
    if len(rates_hz) == 1:
        columns[f"keeps up at {rates_hz.pop():g} Hz"] = _keeping_up
    elif rates_hz:
        columns["keeps up"] = _keeping_up_with_its_rate
    if any(cell.action_difference for cell in cells):
        columns["action RMSE"] = lambda cell: number(cell.action_difference.rmse if cell.action_difference else None)
    return columns


def devices(cells: Sequence[CellResult]) -> list[str]:
    return sorted({cell.device for cell in cells if cell.device})


def loading_matters(cells: Sequence[CellResult]) -> bool:
    """Whether a budget is held against what loading needs, or that is well above M."""
    for cell in cells:
        summary = cell.figures
        if summary is None or summary.memory_needed_gib is None or summary.peak_memory_gib is None:
            continue
        has_a_budget = any(budget.name == M.budget for budget in cell.budgets)
        if has_a_budget or summary.memory_needed_gib > _NOTABLE_LOAD_FACTOR * summary.peak_memory_gib:
            return True
    return False


def _robots_served(cell: CellResult) -> str:
    if not cell.has_search:
        return f"{cell.robots} (fixed)" if cell.robots else _ABSENT
    if cell.robots is None:
        return _ABSENT
    return f"at least {cell.robots}" if cell.may_serve_more else str(cell.robots)


def _memory(cell: CellResult) -> str:
    if cell.figures is None:
        return _ABSENT
    memory = number(cell.figures.peak_memory_gib)
    return f"{memory} held" if cell.figures.memory_basis == "held" else memory


def _interval(cell: CellResult) -> str:
    if cell.figures is None or cell.latency_p95_ms is None:
        return _ABSENT
    return span(cell.figures.latency_p95_interval_ms)


def _keeping_up(cell: CellResult) -> str:
    if cell.keeps_up is None:
        return _ABSENT
    answers = {True: "yes", False: "no", None: "unknown"}
    return ", ".join(f"{kind} {answers[getattr(cell.keeps_up, kind)]}" for kind in get_args(ClientKind))


def _keeping_up_with_its_rate(cell: CellResult) -> str:
    if cell.keeps_up is None:
        return _ABSENT
    return f"at {cell.keeps_up.control_hz:g} Hz: {_keeping_up(cell)}"


def roles(cell: CellResult, findings: Findings) -> list[str]:
    found = []
    if cell.label == findings.fastest and len(findings.cells) > 1:
        found.append("★ the choice")
    if cell.is_reference:
        found.append("the reference")
    return found


def verdict(cell: CellResult) -> str:
    if cell.figures is None:
        return "failed"
    if cell.failed_checks:
        return f"failed {', '.join(cell.failed_checks)}"
    parts = []
    if cell.no_action_difference:
        parts.append("actions not compared")
    elif cell.within_action_error is False:
        parts.append(_WHY_ACTIONS_DO_NOT_PASS[cell.action_finding])
    elif cell.action_finding == "within_noise":
        parts.append("actions within noise")
    missed = [_describe_miss(budget, cell.figures) for budget in cell.budgets if not budget.met]
    if missed:
        parts.append(f"misses {' and '.join(missed)}")
    elif cell.meets_budgets and cell.ruled_out_by is None and not cell.no_action_difference:
        parts.append("within budget")
    if cell.ruled_out_by == "rate_not_kept":
        parts.append("falls behind its rate")
    if cell.ruled_out_by == "unfinished_search":
        parts.append("its search for robots did not finish")
    if cell.keeps_up and cell.keeps_up.neither:
        parts.append("does not keep up")
    if cell.checks_not_passed:
        parts.append(f"warns of {', '.join(cell.checks_not_passed)}")
    return "; ".join(parts)


def _describe_miss(budget: Budget, summary: Summary) -> str:
    """With the cause, wherever the figure that the budget names does not show the miss."""
    limit = describe_limit(budget)
    if isinstance(budget.limit, str):
        return limit
    headline = _SHOWN_FIGURE_OF_BUDGET[budget.name]
    value = budgeted_value(budget.name, summary)
    if value is not None and _shows_a_miss(headline, summary, budget.limit):
        return limit
    if value is not None and value != headline.value(summary):
        return f"{limit} (loading needs {value:.5g} {M.unit})"
    return f"{limit} ({describe_value(budget, summary)})"


def _shows_a_miss(headline: Headline, summary: Summary, limit: float) -> bool:
    """Once it is rounded for the table."""
    value = headline.value(summary)
    if value is None:
        return False
    shown = float(number(value).replace(",", ""))
    return shown < limit if headline is D else shown > limit


def tone(cell: CellResult) -> str:
    """The CSS class that colours the cell's verdict."""
    if cell.ruled_out_by:
        return "fail"
    if cell.checks_not_passed or cell.no_action_difference or (cell.keeps_up and cell.keeps_up.neither):
        return "warn"
    return "pass"
