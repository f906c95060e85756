"""The result of `optimize` in words, for the terminal, its report and a job."""

from collections.abc import Sequence
from typing import Literal

from vlaprof.common.messages import Message, message
from vlaprof.profiler.compare.action_words import (
    describe_beyond_the_noise,
    describe_noise,
    describe_observations,
    describe_the_worst,
    describe_what_was_generated,
)
from vlaprof.profiler.drivers.optimize.findings import name_of
from vlaprof.profiler.drivers.optimize.judging import ROUNDING_SHARE, SHARE_OF_THE_SPREAD, ActionScale
from vlaprof.profiler.drivers.optimize.result import BeforeAndAfter, Optimization, Status
from vlaprof.profiler.record.figures import M, number
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report.budget_words import describe_limit, describe_value
from vlaprof.profiler.report.phrases import count_of, listed

STATUSES: dict[Status, str] = {
    "kept": "kept",
    "not_faster": "not faster",
    "actions_differ": "actions differ",
    "unfinished": "not finished",
    "failed": "failed",
}
_NOTICEABLY_LONGER = 1.5


def tone(result: Optimization) -> Literal["pass", "warn"]:
    return "pass" if result.confirmed else "warn"


def title(result: Optimization) -> str:
    if not result.settings:
        return "Nothing won"
    if result.confirmed:
        return f"{result.speedup:.2f}× as fast with {name_of(result.settings)}"
    return f"Unconfirmed: about {result.speedup:.1f}× as fast with {name_of(result.settings)}"


def explanation(result: Optimization) -> list[str | Message]:
    if not result.settings:
        return [_why_nothing_won(result), _describe_the_limit(result)]
    sentences: list[str | Message] = []
    low, high = result.speedup_interval
    if result.why_unconfirmed:
        sentences.append(result.why_unconfirmed)
    if low and high:
        sentences.append(
            f"The median's gain is {low:.2f}× to {high:.2f}× at 95% confidence, from {result.pairs} pairs of fresh "
            "launches that took turns with the original."
        )
    else:
        sentences.append("The gain rests on few requests, so it has no interval.")
    if not result.pairs:
        sentences.append("It comes from the trial. No latencies are shown, since only a confirmation compares them.")
    actions = result.action_difference
    if actions:
        observations = describe_observations(actions)
        if result.unseen_observations:
            observations += " that the search did not use"
        if actions.max == 0:
            sentences.append(f"The actions are identical on {observations}.")
        else:
            sentences.append(f"The actions differ by an RMSE of {actions.rmse:.3g} on {observations}.")
            sentences.append(describe_the_worst(actions))
        if result.pairs and not result.unseen_observations:
            sentences.append("Your data is short, so the search may have used some of those observations too.")
        sentences += describe_what_was_generated(actions)
        if actions.noise_differs:
            sentences.append(describe_noise(actions))
            sentences += describe_beyond_the_noise(actions, result.max_action_error)
        if actions.against(result.max_action_error) == "too_few_observations":
            sentences.append("Those are too few observations to show that the actions are within their limit.")
    return [*sentences, _describe_the_limit(result)]


def _why_nothing_won(result: Optimization) -> str | Message:
    if result.interrupted:
        return f"The search was interrupted after {count_of(len(result.trials), 'trial')}."
    if not result.trials:
        return message("The time did not suffice for any trial. Raise {--max-time}.")
    return "No trial was faster and within the limits, so keep the policy as it is."


def _describe_the_limit(result: Optimization) -> str | Message:
    if result.action_std is None or result.action_spread is None:
        return f"The limit for the actions is an RMSE of {result.max_action_error:g}."
    scale = ActionScale(spread=result.action_spread, std=result.action_std)
    if scale.is_set_by_rounding:
        return message(
            "The limit for the actions is an RMSE of {limit:g}, which is {share:.0%} of the standard deviation of all "
            "their values ({std:.3g}), to leave room for 16-bit rounding. About each dimension's own mean they vary by "
            "only {spread:.3g}, so check that the limit suits your robot; {--max-action-error} sets another.",
            limit=result.max_action_error,
            share=ROUNDING_SHARE,
            std=scale.std,
            spread=scale.spread,
        )
    return message(
        "The limit for the actions is an RMSE of {limit:g}, which is {share:.1%} of their standard deviation about "
        "each dimension's own mean ({spread:.3g}); {--max-action-error} sets another.",
        limit=result.max_action_error,
        share=SHARE_OF_THE_SPREAD,
        spread=scale.spread,
    )


def figure_rows(result: Optimization) -> list[Sequence[str]]:
    figures: dict[str, BeforeAndAfter] = {
        "median, ms": result.latency_p50_ms,
        "L95, ms": result.latency_p95_ms,
        "M, GiB": result.peak_memory_gib,
        "start-up, s": result.startup_s,
    }
    if not result.settings:
        return [("", "original"), *((label, number(figure.old)) for label, figure in figures.items())]
    if not result.pairs:
        figures = {"M, GiB": result.peak_memory_gib}
    rows = [(label, number(figure.old), number(figure.new), _change(figure)) for label, figure in figures.items()]
    return [("", "original", "optimized", "change"), *rows]


def _change(figure: BeforeAndAfter) -> str:
    if not figure.old or figure.new is None:
        return "–"
    return f"{figure.new / figure.old - 1:+.0%}"


def trial_rows(result: Optimization) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("trial", "gain", "RMSE", "result", "why")]
    for trial in result.trials:
        gain = "–" if trial.speedup is None else f"{trial.speedup:.2f}×"
        rmse = "–" if trial.action_rmse is None else f"{trial.action_rmse:.2g}"
        rows.append((name_of(trial.settings), gain, rmse, STATUSES[trial.status], trial.reason))
    return rows


def remarks(result: Optimization, record: Record) -> list[str | Message]:
    """`record` is the winner's, or the original's if nothing won."""
    found: list[str | Message] = []
    first_s, later_s = result.first_startup_s, result.startup_s.new
    if first_s and later_s and first_s > _NOTICEABLY_LONGER * later_s and first_s > later_s + 1:
        found.append(f"Its first start on a machine takes about {number(first_s)} s, and fills a cache for the others.")
    elif first_s and not later_s:
        found.append(f"It took {number(first_s)} s to start in its trial, with any compiling or exporting.")
    if record.summary.peak_memory_gib is None:
        found.append(message("M is absent. {reason}", reason=record.summary.why_missing(M.key)))
    for budget in record.budgets:
        verdict = "is met" if budget.met else "is not met"
        found.append(f"The budget {describe_limit(budget)} {verdict}: {describe_value(budget, record.summary)}.")
    found += [f"A check failed: {check.detail}" for check in record.checks if check.status == "fail"]
    if result.not_tried and result.trials:
        names = listed([name_of(settings) for settings in result.not_tried])
        found.append(message("There was no time to try {names}. Raise {--max-time} for those.", names=names))
    if result.settings and result.action_difference and result.action_difference.max > 0:
        found.append("Similar actions do not prove the same success on a task, so try it on yours.")
    return found
