"""A budget, and the figure that it was held against."""

from vlaprof.profiler.record.budgets import budgeted_value
from vlaprof.profiler.record.figures import HEADLINES, L95, D, Headline, M
from vlaprof.profiler.record.schema import Budget, Summary
from vlaprof.profiler.report.cadence_words import CLIENTS

_HEADLINE_OF_BUDGET = {headline.budget: headline for headline in HEADLINES.values()}


def describe_limit(budget: Budget) -> str:
    """Such as "M ≤ 4 GiB"."""
    if isinstance(budget.limit, str):
        return f"keeping up with {CLIENTS[budget.limit]}"
    headline = _HEADLINE_OF_BUDGET[budget.name]
    relation = "≥" if headline is D else "≤"
    return f"{headline.symbol} {relation} {_with_unit(f'{budget.limit:g}', headline)}"


def describe_value(budget: Budget, summary: Summary) -> str:
    """Such as "it is 3 GiB"."""
    if isinstance(budget.limit, str):
        answers = {True: "it does", False: "it does not", None: "this run does not show that it does"}
        return answers[getattr(summary.cadence, budget.limit, None)]
    headline = _HEADLINE_OF_BUDGET[budget.name]
    value = budgeted_value(budget.name, summary)
    if value is None:
        if headline is L95 and summary.latency_p95_ms:
            return "it rests on too few requests"
        return "it is absent"
    shown = _with_unit(f"{value:.5g}", headline)
    if headline is M and value != summary.peak_memory_gib:
        return f"loading needs {shown}, which must fit too, and M is {summary.peak_memory_gib:.5g} {M.unit}"
    if headline is M and summary.load_peak_gib is None:
        return f"it is {shown}, without loading, which was not seen"
    return f"it is {shown}"


def _with_unit(digits: str, headline: Headline) -> str:
    return f"{digits} {headline.unit}" if headline.unit else digits
