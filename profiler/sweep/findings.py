"""What a sweep shows: its table, the cells within budget, and the cost of a step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import linear_regression

from pydantic import BaseModel

from vlaprof.common.errors import CheckError, PolicyError
from vlaprof.profiler.compare.actions import ActionDifference, action_difference
from vlaprof.profiler.measure.order import limits_of
from vlaprof.profiler.record.budgets import judge
from vlaprof.profiler.record.figures import HEADLINES, L95, D, M, W, number, span
from vlaprof.profiler.record.schema import Budget, Summary
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.spec.labels import respell
from vlaprof.profiler.sweep.sweep_file import Cell, Sweep

_MOST_MISFIT = 0.1


class CellResult(BaseModel):
    values: dict[str, str]
    label: str
    status: str
    """`complete`, `failed`, or `not run` after an interruption."""
    reused: bool
    fault: str | None
    record_id: str | None
    saved_elsewhere: str | None = None
    device: str | None
    summary: Summary | None
    checks_not_passed: dict[str, str]
    meets_budgets: bool | None
    """Null where the cell has none."""
    budgets: list[Budget] = []
    has_search: bool = False
    """Whether `summary.robots` is the most that were served."""
    action_difference: ActionDifference | None = None
    """From the reference that has the same values otherwise."""
    within_action_error: bool | None = None
    no_action_difference: str | None = None


class StepCost(BaseModel):
    """A straight line through the median round trips of cells that differ only in their steps."""

    values: dict[str, str]
    points: int
    fixed_ms: float | None
    per_step_ms: float | None
    missing: str | None


class Findings(BaseModel):
    cells: list[CellResult]
    step_costs: list[StepCost]
    fastest: str | None = None
    """The label of the cell with the least L95 among those within the budgets and the limit on the actions."""
    max_action_error: float | None = None

    @classmethod
    def of(cls, sweep: Sweep) -> "Findings":
        results = [_with_actions(_result(cell), cell, sweep) for cell in sweep.cells]
        latencies_ms = {
            each.label: each.summary.latency_p95_ms
            for each in results
            if each.summary and each.summary.latency_p95_ms and each.meets_budgets is not False
            if sweep.max_action_error is None or each.within_action_error
        }
        fastest = min(latencies_ms, key=latencies_ms.__getitem__, default=None)
        costs = list(_step_costs(sweep.cells))
        return cls(cells=results, step_costs=costs, fastest=fastest, max_action_error=sweep.max_action_error)

    def exit_code(self) -> int:
        budgeted = [cell.meets_budgets for cell in self.cells if cell.meets_budgets is not None]
        if any(cell.status != "complete" for cell in self.cells):
            return PolicyError.exit_code
        failed = any("fail" in cell.checks_not_passed.values() for cell in self.cells)
        return (
            CheckError.exit_code
            if failed or (budgeted and not any(budgeted)) or (self.max_action_error is not None and not self.fastest)
            else 0
        )

    def rows(self) -> list[list[str]]:
        actions = ["action RMSE"] * any(cell.action_difference for cell in self.cells)
        devices = ["on"] if len({cell.device for cell in self.cells if cell.device}) > 1 else []
        searches = ["robots served"] * any(cell.has_search for cell in self.cells)
        rows = [
            [
                *(self.cells[0].values or ["cell"]),
                *devices,
                *searches,
                W.heading,
                M.heading,
                L95.heading,
                "95% interval",
                D.heading,
                *actions,
                "",
            ]
        ]
        for cell in self.cells:
            figures = ["–"] * 5
            if cell.fault and cell.summary:
                figures[0] = number(cell.summary.weights_gb)
            elif summary := cell.summary:
                figures = [*map(number, (summary.weights_gb, summary.peak_memory_gib, summary.latency_p95_ms))]
                figures[1] += " held" * (summary.memory_basis == "held")
                figures += [span(summary.latency_p95_interval_ms), number(summary.d_score)]
            figures += [number(cell.action_difference.rmse if cell.action_difference else None)] * len(actions)
            rows.append(
                [
                    *(cell.values.values() or ["only"]),
                    *[cell.device or "–"] * len(devices),
                    *[str(cell.summary.robots) if cell.summary and cell.has_search else "–"] * len(searches),
                    *figures,
                    _outcome(cell),
                ]
            )
        return rows

    def remarks(self) -> Iterator[str]:
        if len(devices := {cell.device for cell in self.cells if cell.device}) == 1:
            yield f"Measured on {min(devices)}."
        for cell in self.cells:
            if cell.fault:
                yield f"{cell.label} failed. {cell.fault}"
            if cell.saved_elsewhere:
                yield f"{cell.label}: {cell.saved_elsewhere}"
        yield from self._absences()
        if any(cell.meets_budgets is not None for cell in self.cells):
            if any(
                cell.summary and not cell.fault and cell.summary.timed_requests < LEAST_SCORED_REQUESTS
                for cell in self.cells
            ):
                yield f"A cell of under {LEAST_SCORED_REQUESTS} requests meets no budget on L95 or D."
            limits = dict.fromkeys(_budget_text(budget) for cell in self.cells for budget in cell.budgets)
            yield f"The budgets: {', '.join(limits) or 'see the file'}."
            within = [cell.label for cell in self.cells if cell.meets_budgets]
            yield f"Within the budgets: {'; '.join(within)}." if within else "No cell meets the budgets."
        yield from self._on_actions()
        for cost in self.step_costs:
            where = "".join(f" {key}={value}" for key, value in cost.values.items())
            found = cost.missing or f"{number(cost.fixed_ms)} ms fixed, and {number(cost.per_step_ms)} ms a step."
            caveat = " Two points cannot show that it is a straight line." * (cost.points == 2 and not cost.missing)
            yield f"The median request{' at' * bool(where)}{where}: {found}{caveat}"

    def _on_actions(self) -> Iterator[str]:
        yield from dict.fromkeys(cell.no_action_difference for cell in self.cells if cell.no_action_difference)
        if not (found := [cell.action_difference for cell in self.cells if cell.action_difference]):
            return
        chance = "" if all(each.repeatable for each in found) else " Seeding does not make every cell repeat itself."
        yield (
            "Action RMSE is against the reference on the same observations, and is not task success. Another seed "
            f"alone moves the reference's actions by {number(found[0].resampling_rmse)}.{chance}"
        )
        if self.max_action_error is not None:
            limits = f"within an action error of {self.max_action_error:g}" + " and the budgets" * any(
                cell.meets_budgets is not None for cell in self.cells
            )
            yield f"The fastest {limits} is {self.fastest}." if self.fastest else f"No cell is {limits}."

    def _absences(self) -> Iterator[str]:
        summaries = [cell.summary for cell in self.cells if cell.summary and not cell.fault]
        reasons = (each.missing[key] for key in HEADLINES for each in summaries if key in each.missing)
        yield from dict.fromkeys(respell(reason, "key") for reason in reasons)


def _outcome(cell: CellResult) -> str:
    if cell.status != "complete":
        return cell.status
    if "fail" in cell.checks_not_passed.values():
        return f"failed {', '.join(name for name, status in cell.checks_not_passed.items() if status == 'fail')}"
    if cell.within_action_error is False:
        return "actions too far off"
    missed = " and ".join(_budget_text(budget) for budget in cell.budgets if not budget.met)
    verdict = f"misses {missed}" if missed else "within budget" if cell.meets_budgets else ""
    warnings = ", ".join(cell.checks_not_passed)
    return "; ".join(filter(None, [verdict, warnings and f"warns of {warnings}"]))


def _budget_text(budget: Budget) -> str:
    headline = next(each for each in HEADLINES.values() if each.budget == budget.name)
    return f"{headline.symbol} {'≥' if headline is D else '≤'} {budget.limit:g} {headline.unit}".rstrip()


def _with_actions(result: CellResult, cell: Cell, sweep: Sweep) -> CellResult:
    if sweep.reference is None or cell.record is None or cell.fault:
        return result
    reference = next(each for each in sweep.cells if each.values == cell.values | sweep.reference)
    found = action_difference(reference.record, cell.record) if reference.record else "It was not measured."
    if isinstance(found, str):
        result.no_action_difference = f"{cell.label} cannot be held against its reference. {found}"
    else:
        result.action_difference = found
        result.within_action_error = (
            None if sweep.max_action_error is None else found.exceeds(sweep.max_action_error) is False
        )
    return result


def _result(cell: Cell) -> CellResult:
    record, limits = cell.record, limits_of(cell.spec)
    budgets = judge(limits, record.summary) if record else []
    met = record is not None and not cell.fault and all(budget.met for budget in budgets)
    return CellResult(
        values=cell.values,
        label=cell.label,
        status="failed" if cell.fault else "complete" if record else "not run",
        reused=cell.is_reused,
        fault=cell.spec.redactor().publish(cell.fault),
        record_id=record.id if record else None,
        saved_elsewhere=cell.saved_elsewhere and cell.spec.redactor().publish(cell.saved_elsewhere),
        device=record.device.model if record else None,
        summary=record.summary if record else None,
        checks_not_passed={c.name: c.status for c in record.checks if c.status in ("warn", "fail")} if record else {},
        meets_budgets=met if limits else None,
        budgets=budgets,
        has_search=bool(record and record.robot_search),
    )


def _step_costs(cells: Sequence[Cell]) -> Iterator[StepCost]:
    groups: dict[tuple[tuple[str, str], ...], dict[int, float]] = defaultdict(dict)
    for cell in cells:
        if "steps" in cell.values and cell.spec.steps and cell.record and cell.record.summary.latency_p95_ms:
            others = tuple(pair for pair in cell.values.items() if pair[0] != "steps")
            groups[others][cell.spec.steps] = percentile(cell.record.samples.request_ms, 50)
    for others, medians_ms in groups.items():
        if len(medians_ms) > 1:
            yield _fit(dict(others), medians_ms)


def _fit(values: dict[str, str], medians_ms: dict[int, float]) -> StepCost:
    per_step_ms, fixed_ms = linear_regression(list(medians_ms), list(medians_ms.values()))
    misfit_ms = max(abs(fixed_ms + per_step_ms * steps - median_ms) for steps, median_ms in medians_ms.items())
    slowest_ms = max(medians_ms.values())
    if per_step_ms * (max(medians_ms) - min(medians_ms)) < 0.05 * slowest_ms:
        missing = "it does not rise with the steps. Does the policy apply them?"
    elif misfit_ms > _MOST_MISFIT * slowest_ms or fixed_ms < 0:
        missing = f"no cost a step, as a straight line misses by {number(max(misfit_ms, -fixed_ms))} ms."
    else:
        return StepCost(values=values, points=len(medians_ms), fixed_ms=fixed_ms, per_step_ms=per_step_ms, missing=None)
    return StepCost(values=values, points=len(medians_ms), fixed_ms=None, per_step_ms=None, missing=missing)
