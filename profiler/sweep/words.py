"""A sweep's findings as sentences."""

from collections.abc import Iterator

from vlaprof.common.messages import as_key
from vlaprof.profiler.compare.action_words import (
    describe_against_limit,
    describe_noise,
    describe_observations,
    describe_the_worst,
)
from vlaprof.profiler.compare.actions import ActionDifference
from vlaprof.profiler.record.figures import HEADLINES, L95, number
from vlaprof.profiler.record.schema import Summary
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.report.budget_words import describe_limit
from vlaprof.profiler.report.phrases import count_of, listed
from vlaprof.profiler.spec.rules import LEAST_ACTION_SAMPLES
from vlaprof.profiler.sweep import table
from vlaprof.profiler.sweep.cells import describe_values
from vlaprof.profiler.sweep.findings import Findings
from vlaprof.profiler.sweep.results import CellResult, Obstacle
from vlaprof.profiler.sweep.step_cost import StepCost

_MOST_CLOSE_CELLS_NAMED = 5
_OBSTACLES: dict[Obstacle, str] = {
    "failed": "failing to run",
    "failed_check": "a failed check",
    "actions": "actions that are not shown to be within the limit",
    "budget": "a missed budget",
    "no_latency": "an absent L95",
    "unfinished_search": "an unfinished search for robots",
    "rate_not_kept": "falling behind the rate",
}


def choice(findings: Findings) -> list[str]:
    """The choice, or that there is none, and then what a reader must know before relying on it."""
    chosen = findings.choice
    if chosen is None:
        return [_why_no_choice(findings), *_on_those_ruled_out(findings), *_on_too_few_samples(findings)]
    return [_name_the_choice(chosen, findings), *_caveats(chosen, findings), *_on_those_ruled_out(findings)]


def _limits(findings: Findings) -> str:
    """Such as " within the budgets". Empty if there are none."""
    limits = []
    if findings.max_action_error is not None:
        limits.append(f"an action error of {findings.max_action_error:g}")
    if findings.has_budgets:
        limits.append("the budgets")
    return f" within {' and '.join(limits)}" if limits else ""


def _name_the_choice(chosen: CellResult, findings: Findings) -> str:
    if len(findings.cells) == 1:
        return f"The only cell was measured{_limits(findings)}."
    if findings.chosen_by == "robots":
        return f"The cell that serves the most robots{_limits(findings)} is {chosen.label}."
    return f"The fastest{_limits(findings)} is {chosen.label}."


def _why_no_choice(findings: Findings) -> str:
    if any(cell.figures and cell.is_within_limits for cell in findings.cells) or not _limits(findings):
        return "No cell can be chosen."
    if findings.max_action_error is None:
        return "No cell meets the budgets."
    return f"No cell is shown to be{_limits(findings)}."


def _caveats(chosen: CellResult, findings: Findings) -> Iterator[str]:
    latency = f"Its L95 is {L95.text(chosen.latency_p95_ms)}"
    if chosen.robots and (chosen.has_search or chosen.robots > 1):
        latency += f" with {count_of(chosen.robots, 'robot')}"
    if findings.chosen_by == "robots":
        yield f"{latency}. L95 is compared only between cells with as many robots."
    else:
        yield f"{latency}."
    if findings.too_close_to_tell:
        yield _on_close_cells(chosen, findings)
    if chosen.keeps_up and chosen.keeps_up.neither:
        yield f"It does not keep up at {chosen.keeps_up.control_hz:g} Hz."
    if chosen.unequal_chunks:
        yield _on_unequal_chunks(*chosen.unequal_chunks)
    if chosen.checks_not_passed:
        yield f"Its record warns of {listed(list(chosen.checks_not_passed))}."
    if findings.max_action_error is None and len(findings.cells) > 1:
        yield f"The actions had no part in this choice. For that, set {as_key('max_action_error')} and a reference."


def _on_unequal_chunks(own_length: int, reference_length: int) -> str:
    compared = count_of(min(own_length, reference_length), "action")
    return (
        f"It predicts {count_of(own_length, 'action')} and the reference {reference_length}, "
        f"so the RMSE covers only the first {compared} of each chunk."
    )


def _on_close_cells(chosen: CellResult, findings: Findings) -> str:
    named = findings.too_close_to_tell[:_MOST_CLOSE_CELLS_NAMED]
    unnamed = len(findings.too_close_to_tell) - len(named)
    if unnamed:
        named.append(f"{unnamed} more")
    causes = []
    for cell in findings.cells:
        if cell.label not in findings.too_close_to_tell:
            continue
        if cell.robots != chosen.robots:
            causes.append("the load generator ended a search early")
        elif chosen.summary and chosen.summary.latency_p95_interval_ms[1] is None:
            causes.append("its L95 has no upper bound, which takes more requests")
        else:
            causes.append("the intervals of L95 overlap")
    return f"It is not shown to beat {listed(named)}, because {listed(_each_once(causes))}."


def _on_those_ruled_out(findings: Findings) -> Iterator[str]:
    parts = []
    for obstacle, cause in _OBSTACLES.items():
        count = sum(1 for cell in findings.cells if cell.ruled_out_by == obstacle)
        if count:
            parts.append(f"{count_of(count, 'cell')} for {cause}")
    if parts:
        yield f"Ruled out: {'; '.join(parts)}."


def _on_too_few_samples(findings: Findings) -> Iterator[str]:
    if any(cell.action_finding == "too_few_observations" for cell in findings.cells):
        yield f"Too few actions were sampled to pass. Set {as_key('action_samples')} to {LEAST_ACTION_SAMPLES} or more."


def about_the_actions(cell: CellResult, limit: float | None) -> list[str]:
    """For the cell's own section."""
    if cell.no_action_difference:
        return [cell.no_action_difference]
    if cell.action_difference is None or cell.is_reference:
        return []
    if limit is None:
        return [f"Its actions differ from the reference's by an RMSE of {number(cell.action_difference.rmse)}."]
    return [describe_against_limit(cell.action_difference, limit).spelled(as_key)]


def remarks(findings: Findings) -> Iterator[str]:
    devices = table.devices(findings.cells)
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
    return [cell.figures for cell in findings.cells if cell.figures]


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
    within = []
    for cell in findings.cells:
        if cell.meets_budgets:
            within.append(f"{cell.label} (but ruled out)" if cell.ruled_out_by else cell.label)
    if within:
        yield f"Within the budgets: {'; '.join(within)}."


def _on_actions(findings: Findings) -> Iterator[str]:
    yield from _each_once([cell.no_action_difference for cell in findings.cells if cell.no_action_difference])
    differences = [cell.action_difference for cell in findings.cells if cell.action_difference]
    if not differences:
        return
    fewest = min(differences, key=lambda difference: difference.observations)
    at_least = "at least " if any(each.observations > fewest.observations for each in differences) else ""
    resampling_rmses = sorted(difference.resampling_rmse for difference in differences)
    moved = " to ".join(_each_once([number(resampling_rmses[0]), number(resampling_rmses[-1])]))
    yield (
        f"Action RMSE is against the reference on {at_least}{describe_observations(fewest)}, and is not task success. "
        f"Another seed alone moves the reference's actions by {moved}."
    )
    for cell in findings.cells:
        if cell.unequal_chunks and cell.label != findings.fastest:
            yield f"{cell.label}: {_on_unequal_chunks(*cell.unequal_chunks)}"
        if cell.action_difference and cell.action_difference.max:
            yield f"{cell.label}: {_on_one_difference(cell.action_difference, findings.max_action_error)}"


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
