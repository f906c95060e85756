"""What a sweep found: each cell's result, the best cell within the limits, and the cost of a step."""

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from vlaprof.common.errors import CheckError, PolicyError
from vlaprof.profiler.sweep.cells import Outcome, Sweep
from vlaprof.profiler.sweep.results import CellResult, result_of
from vlaprof.profiler.sweep.step_cost import StepCost, find_step_costs


class Findings(BaseModel):
    cells: list[CellResult]
    step_costs: list[StepCost]
    fastest: str | None = None
    """The label of the choice: of the cells that nothing rules out, the most robots and then the least L95."""
    chosen_by: Literal["latency", "robots"] | None = None
    """`robots` if those cells served different numbers, at which L95 cannot be compared."""
    too_close_to_tell: list[str] = []
    """The labels of the cells that the choice is not shown to beat."""
    max_action_error: float | None = None

    @classmethod
    def of(cls, sweep: Sweep, outcomes: Sequence[Outcome]) -> "Findings":
        results = [result_of(each, _reference_of(each, sweep, outcomes), sweep.max_action_error) for each in outcomes]
        findings = cls(cells=results, step_costs=find_step_costs(outcomes), max_action_error=sweep.max_action_error)
        candidates = [result for result in results if result.ruled_out_by is None]
        if not candidates:
            return findings
        best, *others = sorted(candidates, key=lambda each: (-(each.robots or 0), each.latency_p95_ms))
        findings.fastest = best.label
        findings.chosen_by = "latency" if all(other.robots == best.robots for other in others) else "robots"
        findings.too_close_to_tell = [other.label for other in others if not _is_shown_to_beat(best, other)]
        return findings

    @property
    def choice(self) -> CellResult | None:
        return next((cell for cell in self.cells if cell.label == self.fastest), None)

    @property
    def has_budgets(self) -> bool:
        return any(cell.meets_budgets is not None for cell in self.cells)

    def exit_code(self) -> int:
        if any(cell.status == "failed" for cell in self.cells):
            return PolicyError.exit_code
        if any(cell.failed_checks for cell in self.cells):
            return CheckError.exit_code
        if self.has_budgets and not any(cell.meets_budgets for cell in self.cells):
            return CheckError.exit_code
        if not any(cell.is_within_limits for cell in self.cells):
            return CheckError.exit_code
        return 0


def _reference_of(outcome: Outcome, sweep: Sweep, outcomes: Sequence[Outcome]) -> Outcome | None:
    if sweep.reference is None:
        return None
    values = outcome.cell.values | sweep.reference
    return next(each for each in outcomes if each.cell.values == values)


def _is_shown_to_beat(best: CellResult, other: CellResult) -> bool:
    assert best.summary and other.summary
    if best.robots != other.robots:
        return not other.may_serve_more
    _, slowest_ms = best.summary.latency_p95_interval_ms
    fastest_ms, _ = other.summary.latency_p95_interval_ms
    return (slowest_ms or math.inf) < (fastest_ms or 0)
