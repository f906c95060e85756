"""What a sweep found: each cell's result, the fastest cell within the limits, and the cost of a step."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from vlaprof.common.errors import CheckError, PolicyError
from vlaprof.common.messages import Message, as_key
from vlaprof.profiler.compare.actions import ActionDifference, Finding, action_difference
from vlaprof.profiler.measure.order import limits_of
from vlaprof.profiler.record.budgets import judge
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Budget, Summary
from vlaprof.profiler.sweep.cells import Cell, Outcome, Sweep
from vlaprof.profiler.sweep.step_cost import StepCost, find_step_costs


class CellResult(BaseModel):
    values: dict[str, str]
    label: str
    status: Literal["complete", "failed"]
    reused: bool
    fault: str | None
    record_id: str | None = None
    saved_elsewhere: str | None = None
    device: str | None = None
    summary: Summary | None = None
    checks_not_passed: dict[str, str] = {}
    meets_budgets: bool | None = None
    """Null if the cell has no budget."""
    budgets: list[Budget] = []
    has_search: bool = False
    """Whether `summary.robots` is the most that were served."""
    action_difference: ActionDifference | None = None
    """From the reference that has the same values otherwise."""
    within_action_error: bool | None = None
    """Whether it was shown to be. Null without a limit."""
    action_finding: Finding | None = None
    no_action_difference: str | None = None

    @property
    def latency_p95_ms(self) -> float | None:
        return self.summary.latency_p95_ms if self.summary else None

    @property
    def failed_checks(self) -> list[str]:
        return [name for name, status in self.checks_not_passed.items() if status == "fail"]


class Findings(BaseModel):
    cells: list[CellResult]
    step_costs: list[StepCost]
    fastest: str | None = None
    """The label of the cell with the least L95 among those within the budgets and the limit on the actions."""
    max_action_error: float | None = None

    @classmethod
    def of(cls, sweep: Sweep, outcomes: Sequence[Outcome]) -> "Findings":
        results = []
        for outcome in outcomes:
            result = _result_of(outcome)
            if sweep.reference is not None and outcome.record and not outcome.fault:
                reference = _find_record(outcomes, outcome.cell.values | sweep.reference)
                result = _with_actions(result, outcome.record, reference, sweep.max_action_error)
            results.append(result)
        return cls(
            cells=results,
            step_costs=find_step_costs(outcomes),
            fastest=_fastest(results, sweep.max_action_error),
            max_action_error=sweep.max_action_error,
        )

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
        if self.max_action_error is not None and self.fastest is None:
            return CheckError.exit_code
        return 0


def _result_of(outcome: Outcome) -> CellResult:
    cell = outcome.cell
    record = outcome.record
    is_complete = record is not None and outcome.fault is None
    result = CellResult(
        values=cell.values,
        label=cell.label,
        status="complete" if is_complete else "failed",
        reused=outcome.is_reused,
        fault=_published(outcome.fault, cell),
        saved_elsewhere=_published(outcome.saved_elsewhere, cell),
    )
    limits = limits_of(cell.spec)
    if record:
        result.record_id = record.id
        result.device = record.device.model
        result.summary = record.summary
        result.checks_not_passed = {each.name: each.status for each in record.checks if each.status in ("warn", "fail")}
        # A reused record has the verdicts on an earlier run's budgets.
        result.budgets = judge(limits, record.summary)
        result.has_search = record.robot_search is not None
    if limits:
        result.meets_budgets = is_complete and all(budget.met for budget in result.budgets)
    return result


def _published(text: Message | None, cell: Cell) -> str | None:
    if text is None:
        return None
    return str(cell.spec.redactor().publish(text.spelled(as_key)))


def _find_record(outcomes: Sequence[Outcome], values: dict[str, str]) -> Record | None:
    for outcome in outcomes:
        if outcome.cell.values == values:
            return outcome.record
    return None


def _with_actions(result: CellResult, record: Record, reference: Record | None, limit: float | None) -> CellResult:
    difference = action_difference(reference, record) if reference else "It was not measured."
    if not isinstance(difference, ActionDifference):
        reason = f"{result.label} cannot be held against its reference. {difference}"
        return result.model_copy(update={"no_action_difference": reason})
    result = result.model_copy(update={"action_difference": difference})
    if limit is not None:
        result.action_finding = difference.against(limit)
        result.within_action_error = difference.exceeds(limit) is False
    return result


def _fastest(results: Sequence[CellResult], max_action_error: float | None) -> str | None:
    latencies_ms = {}
    for result in results:
        if result.latency_p95_ms is None or result.meets_budgets is False:
            continue
        if max_action_error is None or result.within_action_error:
            latencies_ms[result.label] = result.latency_p95_ms
    return min(latencies_ms, key=lambda label: latencies_ms[label], default=None)
