"""What one denoising or flow step costs, from the cells that differ only in their steps."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import linear_regression

from pydantic import BaseModel

from vlaprof.profiler.record.figures import number
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.sweep.cells import Outcome

# Both are shares of the slowest median.
_LEAST_RISE = 0.05
_MOST_MISFIT = 0.1


class StepCost(BaseModel):
    """A straight line through the median round trips of cells that differ only in their steps."""

    values: dict[str, str]
    points: int
    fixed_ms: float | None = None
    per_step_ms: float | None = None
    missing: str | None = None


def find_step_costs(outcomes: Sequence[Outcome]) -> list[StepCost]:
    groups: dict[tuple[tuple[str, str], ...], dict[int, Record]] = defaultdict(dict)
    for outcome in outcomes:
        cell = outcome.cell
        if "steps" not in cell.values or cell.spec.steps is None:
            continue
        if outcome.record is None or outcome.record.summary.latency_p95_ms is None:
            continue
        other_values = tuple((key, value) for key, value in cell.values.items() if key != "steps")
        groups[other_values][cell.spec.steps] = outcome.record
    return [_cost_of(dict(values), records) for values, records in groups.items() if len(records) > 1]


def _cost_of(values: dict[str, str], record_by_steps: dict[int, Record]) -> StepCost:
    if len({record.workload.robots for record in record_by_steps.values()}) > 1:
        missing = "no cost a step, as the cells were timed with different numbers of robots."
        return StepCost(values=values, points=len(record_by_steps), missing=missing)
    return _fit(values, {steps: percentile(each.samples.request_ms, 50) for steps, each in record_by_steps.items()})


def _fit(values: dict[str, str], median_ms_by_steps: dict[int, float]) -> StepCost:
    step_counts = list(median_ms_by_steps)
    medians_ms = list(median_ms_by_steps.values())
    points = len(step_counts)
    per_step_ms, fixed_ms = linear_regression(step_counts, medians_ms)

    rise_ms = per_step_ms * (max(step_counts) - min(step_counts))
    if rise_ms < _LEAST_RISE * max(medians_ms):
        missing = "it does not rise with the steps. Does the policy apply them?"
        return StepCost(values=values, points=points, missing=missing)

    misfit_ms = max(abs(fixed_ms + per_step_ms * steps - median_ms) for steps, median_ms in median_ms_by_steps.items())
    if misfit_ms > _MOST_MISFIT * max(medians_ms) or fixed_ms < 0:
        missing = f"no cost a step, as a straight line misses by {number(max(misfit_ms, -fixed_ms))} ms."
        return StepCost(values=values, points=points, missing=missing)
    return StepCost(values=values, points=points, fixed_ms=fixed_ms, per_step_ms=per_step_ms)
