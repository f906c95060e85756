"""One cell's result, judged by what the sweep's file asks today."""

from typing import Literal

from pydantic import BaseModel

from vlaprof.common.messages import Message, as_key
from vlaprof.profiler.compare.actions import ActionDifference, Finding, action_difference
from vlaprof.profiler.measure.order import limits_of
from vlaprof.profiler.record.budgets import judge
from vlaprof.profiler.record.cadence import keeps_up
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Budget, KeepsUp, Limit, Summary
from vlaprof.profiler.sweep.cells import Cell, Outcome

Obstacle = Literal["failed", "failed_check", "budget", "actions", "no_latency", "unfinished_search", "rate_not_kept"]
_DEVICE_FLAG = "--device="


class CellResult(BaseModel):
    values: dict[str, str]
    label: str
    status: Literal["complete", "failed"]
    reused: bool
    fault: str | None
    record_id: str | None = None
    command: list[str] | None = None
    """Measures the cell again under today's name and budgets, from the folder of the sweep's file."""
    saved_elsewhere: str | None = None
    device: str | None = None
    summary: Summary | None = None
    checks_not_passed: dict[str, str] = {}
    meets_budgets: bool | None = None
    """Null if the cell has no budget."""
    budgets: list[Budget] = []
    keeps_up: KeepsUp | None = None
    has_search: bool = False
    """Whether `summary.robots` is the most that were served."""
    may_serve_more: bool = False
    """The load generator, and not the server, ended the search."""
    is_reference: bool = False
    action_difference: ActionDifference | None = None
    """From the reference that has the same values otherwise."""
    unequal_chunks: tuple[int, int] | None = None
    """The lengths of its chunks and of the reference's, where they differ. Only the shorter was compared."""
    within_action_error: bool | None = None
    """Whether it was shown to be. Null without a limit."""
    action_finding: Finding | None = None
    no_action_difference: str | None = None
    ruled_out_by: Obstacle | None = None
    """The first reason that it cannot be the sweep's choice."""

    @property
    def figures(self) -> Summary | None:
        """A run that was cut short has none to hold against the others."""
        return self.summary if self.status == "complete" else None

    @property
    def latency_p95_ms(self) -> float | None:
        return self.figures.latency_p95_ms if self.figures else None

    @property
    def robots(self) -> int | None:
        return self.figures.robots if self.figures else None

    @property
    def failed_checks(self) -> list[str]:
        return [name for name, status in self.checks_not_passed.items() if status == "fail"]

    @property
    def is_within_limits(self) -> bool:
        return self.meets_budgets is not False and self.within_action_error is not False


def record_as_asked(outcome: Outcome) -> Record | None:
    """For showing. A reused record has the name, the budgets and the command of the run that measured it."""
    record, spec = outcome.record, outcome.cell.spec
    if record is None:
        return None
    record = record.changed(budgets=judge(limits_of(spec), record.summary))
    if not outcome.is_reused:
        return record
    spec = spec.changed(name=outcome.record_name, out=None, prometheus_file=None)
    # The scheduler chose the device, and the file may name it in a way that only a sweep takes.
    for word in record.command:
        if word.startswith(_DEVICE_FLAG):
            spec = spec.changed(device=word.removeprefix(_DEVICE_FLAG))
    redactor = spec.redactor()
    return record.changed(name=redactor.publish(outcome.record_name), command=redactor.publish(spec.to_arguments()))


def result_of(outcome: Outcome, reference: Outcome | None, max_action_error: float | None) -> CellResult:
    cell = outcome.cell
    record = record_as_asked(outcome)
    is_complete = record is not None and outcome.fault is None
    result = CellResult(
        values=cell.values,
        label=cell.label,
        status="complete" if is_complete else "failed",
        reused=outcome.is_reused,
        fault=_published(outcome.fault, cell),
        saved_elsewhere=_published(outcome.saved_elsewhere, cell),
        is_reference=reference is outcome,
    )
    if record:
        result = result.model_copy(update=_facts_of(record))
    if limits_of(cell.spec):
        result.meets_budgets = is_complete and all(budget.met for budget in result.budgets)
    if record and is_complete and reference:
        result = _with_actions(result, record, reference, max_action_error)
    result.ruled_out_by = _first_obstacle(result)
    return result


def _facts_of(record: Record) -> dict[str, object]:
    search = record.robot_search
    unserved = search.first_unserved() if search else None
    return {
        "record_id": record.id,
        "command": record.command,
        "device": record.device.model,
        "summary": record.summary,
        "checks_not_passed": {each.name: each.status for each in record.checks if each.status in ("warn", "fail")},
        "budgets": record.budgets,
        "keeps_up": keeps_up(record, record.summary),
        "has_search": search is not None,
        "may_serve_more": unserved is not None and unserved.limited_by is Limit.LOAD_GENERATOR,
    }


def _published(text: Message | None, cell: Cell) -> str | None:
    if text is None:
        return None
    return str(cell.spec.redactor().publish(text.spelled(as_key)))


def _with_actions(result: CellResult, record: Record, reference: Outcome, limit: float | None) -> CellResult:
    result = result.model_copy()
    if reference.record is None or reference.fault:
        difference: ActionDifference | str = "The reference failed."
    else:
        difference = action_difference(reference.record, record)
    if isinstance(difference, str):
        result.no_action_difference = f"{result.label} (NEW) cannot be held against its reference (OLD). {difference}"
        if limit is not None:
            result.within_action_error = False
        return result
    result.action_difference = difference
    result.unequal_chunks = _unequal_chunks(record, reference.record)
    if limit is not None:
        result.action_finding = difference.against(limit)
        result.within_action_error = difference.exceeds(limit) is False
    return result


def _unequal_chunks(record: Record, reference: Record | None) -> tuple[int, int] | None:
    if reference is None or record.samples.actions is None or reference.samples.actions is None:
        return None
    own_length = len(record.samples.actions.seeded[0])
    reference_length = len(reference.samples.actions.seeded[0])
    return None if own_length == reference_length else (own_length, reference_length)


def _first_obstacle(result: CellResult) -> Obstacle | None:
    summary = result.figures
    if summary is None:
        return "failed"
    if result.failed_checks:
        return "failed_check"
    if result.within_action_error is False:
        return "actions"
    if result.meets_budgets is False:
        return "budget"
    if summary.latency_p95_ms is None:
        return "no_latency"
    if summary.robots is None:
        return "unfinished_search"
    # L95 then leaves out the time that requests waited to be sent.
    if summary.pacing and not summary.pacing.kept:
        return "rate_not_kept"
    return None
