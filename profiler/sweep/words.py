"""A sweep's findings as a table and as sentences."""

from collections.abc import Iterator, Sequence

from vlaprof.common.messages import as_key
from vlaprof.profiler.compare.action_words import (
    describe_against_limit,
    describe_noise,
    describe_observations,
    describe_the_worst,
)
from vlaprof.profiler.compare.actions import ActionDifference, Finding
from vlaprof.profiler.record.figures import HEADLINES, L95, D, M, W, number, span
from vlaprof.profiler.record.schema import Summary
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.report.budget_words import describe_limit
from vlaprof.profiler.spec.rules import LEAST_ACTION_SAMPLES
from vlaprof.profiler.sweep.cells import describe_values
from vlaprof.profiler.sweep.findings import CellResult, Findings
from vlaprof.profiler.sweep.step_cost import StepCost

_ABSENT = "–"
_WHY_ACTIONS_DO_NOT_PASS: dict[Finding | None, str] = {
    "exceeds": "actions too far off",
    "too_few_observations": "too few action samples",
    "too_much_noise": "actions too noisy to tell",
}
_FIGURE_HEADINGS = (W.heading, M.heading, L95.heading, "95% interval", D.heading)


def rows(findings: Findings) -> list[list[str]]:
    """The headings, and then a row for each cell. The last column has the cell's verdict."""
    cells = findings.cells
    shows_device = len(_devices(cells)) > 1
    shows_robots = any(cell.has_search for cell in cells)
    shows_actions = any(cell.action_difference for cell in cells)

    headings = list(cells[0].values) or ["cell"]
    if shows_device:
        headings.append("on")
    if shows_robots:
        headings.append("robots served")
    headings += _FIGURE_HEADINGS
    if shows_actions:
        headings.append("action RMSE")

    table = [[*headings, ""]]
    for cell in cells:
        row = list(cell.values.values()) or ["only"]
        if shows_device:
            row.append(cell.device or _ABSENT)
        if shows_robots:
            row.append(_robots_served(cell))
        row += _figures(cell)
        if shows_actions:
            row.append(number(cell.action_difference.rmse) if cell.action_difference else _ABSENT)
        table.append([*row, _verdict(cell)])
    return table


def _devices(cells: Sequence[CellResult]) -> list[str]:
    return sorted({cell.device for cell in cells if cell.device})


def _robots_served(cell: CellResult) -> str:
    if not cell.has_search or cell.summary is None or cell.summary.robots is None:
        return _ABSENT
    return str(cell.summary.robots)


def _figures(cell: CellResult) -> list[str]:
    summary = cell.summary
    if summary is None:
        return [_ABSENT, _ABSENT, _ABSENT, _ABSENT, _ABSENT]
    weights = number(summary.weights_gb)
    if cell.fault:
        return [weights, _ABSENT, _ABSENT, _ABSENT, _ABSENT]
    memory = number(summary.peak_memory_gib)
    if summary.memory_basis == "held":
        memory += " held"
    latency = number(summary.latency_p95_ms)
    return [weights, memory, latency, span(summary.latency_p95_interval_ms), number(summary.d_score)]


def _verdict(cell: CellResult) -> str:
    if cell.status == "failed":
        return "failed"
    if cell.failed_checks:
        return f"failed {', '.join(cell.failed_checks)}"
    if cell.within_action_error is False:
        return _WHY_ACTIONS_DO_NOT_PASS[cell.action_finding]
    parts = []
    if cell.action_finding == "within_noise":
        parts.append("actions within noise")
    missed = [describe_limit(budget) for budget in cell.budgets if not budget.met]
    if missed:
        parts.append(f"misses {' and '.join(missed)}")
    elif cell.meets_budgets:
        parts.append("within budget")
    if cell.checks_not_passed:
        parts.append(f"warns of {', '.join(cell.checks_not_passed)}")
    return "; ".join(parts)


def remarks(findings: Findings) -> Iterator[str]:
    devices = _devices(findings.cells)
    if len(devices) == 1:
        yield f"Measured on {devices[0]}."
    for cell in findings.cells:
        if cell.fault:
            yield f"{cell.label} failed. {cell.fault}"
        if cell.saved_elsewhere:
            yield f"{cell.label}: {cell.saved_elsewhere}"
    yield from _why_figures_are_absent(findings)
    if findings.has_budgets:
        yield from _on_budgets(findings)
    yield from _on_actions(findings)
    for cost in findings.step_costs:
        yield _on_step_cost(cost)


def _complete_summaries(findings: Findings) -> list[Summary]:
    return [cell.summary for cell in findings.cells if cell.summary and not cell.fault]


def _each_once(sentences: list[str]) -> list[str]:
    return list(dict.fromkeys(sentences))


def _why_figures_are_absent(findings: Findings) -> list[str]:
    reasons = []
    for key in HEADLINES:
        for summary in _complete_summaries(findings):
            if key in summary.missing:
                reasons.append(summary.why_missing(key).spelled(as_key))
    return _each_once(reasons)


def _on_budgets(findings: Findings) -> Iterator[str]:
    if any(summary.timed_requests < LEAST_SCORED_REQUESTS for summary in _complete_summaries(findings)):
        yield f"A cell of under {LEAST_SCORED_REQUESTS} requests meets no budget on L95 or D."
    limits = []
    for cell in findings.cells:
        limits += [describe_limit(budget) for budget in cell.budgets]
    yield f"The budgets: {', '.join(_each_once(limits)) or 'see the file'}."
    within = [cell.label for cell in findings.cells if cell.meets_budgets]
    if within:
        yield f"Within the budgets: {'; '.join(within)}."
    else:
        yield "No cell meets the budgets."


def _on_actions(findings: Findings) -> Iterator[str]:
    yield from _each_once([cell.no_action_difference for cell in findings.cells if cell.no_action_difference])
    differences = [cell.action_difference for cell in findings.cells if cell.action_difference]
    if not differences:
        return
    fewest = min(differences, key=lambda difference: difference.observations)
    at_least = "at least " if any(each.observations > fewest.observations for each in differences) else ""
    yield (
        f"Action RMSE is against the reference on {at_least}{describe_observations(fewest)}, and is not task success. "
        f"Another seed alone moves the reference's actions by {number(differences[0].resampling_rmse)}."
    )
    for cell in findings.cells:
        if cell.action_difference and cell.action_difference.max:
            yield f"{cell.label}: {_on_one_difference(cell.action_difference, findings.max_action_error)}"

    if findings.max_action_error is None:
        return
    limits = f"within an action error of {findings.max_action_error:g}"
    if findings.has_budgets:
        limits += " and the budgets"
    if findings.fastest:
        yield f"The fastest {limits} is {findings.fastest}."
    elif fewest.observations < LEAST_ACTION_SAMPLES:
        yield f"No cell can pass on so few. Set {as_key('action_samples')} to {LEAST_ACTION_SAMPLES} or more."
    else:
        yield f"No cell is {limits}."


def _on_one_difference(difference: ActionDifference, limit: float | None) -> str:
    sentences = [describe_the_worst(difference)]
    if limit is not None and difference.rmse > limit:
        sentences.insert(0, describe_against_limit(difference, limit).spelled(as_key))
    elif difference.noise_differs:
        sentences.append(describe_noise(difference))
    return " ".join(sentences)


def _on_step_cost(cost: StepCost) -> str:
    subject = "The median request"
    if cost.values:
        subject += f" at {describe_values(cost.values)}"
    if cost.missing:
        return f"{subject}: {cost.missing}"
    sentence = f"{subject}: {number(cost.fixed_ms)} ms fixed, and {number(cost.per_step_ms)} ms a step."
    if cost.points == 2:
        sentence += " Two points cannot show that it is a straight line."
    return sentence
