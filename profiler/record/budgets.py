"""Each budget's comparison. Like the rest of the arithmetic, it holds for records of any rules."""

from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.schema import Budget, BudgetName, ClientKind, Limits, Summary
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS


def judge(limits: Limits, summary: Summary) -> list[Budget]:
    return [Budget(name=name, limit=limit, met=_is_met(name, limit, summary)) for name, limit in limits.items()]


def budgeted_value(name: BudgetName, summary: Summary) -> float | None:
    """The figure that a budget is held against."""
    if name == "min_d":
        return summary.d_score
    if name == "max_p95_ms":
        return summary.latency_p95_ms if summary.timed_requests >= LEAST_SCORED_REQUESTS else None
    reason = summary.reasons.get("memory_needed_gib")
    if reason and (reason.has_code(Absence.ALREADY_LOADED) or reason.has_code(Finding.LOADING_NOT_COUNTED)):
        return summary.peak_memory_gib
    return summary.memory_needed_gib


def _is_met(name: BudgetName, limit: float | ClientKind, summary: Summary) -> bool:
    if isinstance(limit, str):
        return getattr(summary.cadence, limit, None) is True
    value = budgeted_value(name, summary)
    if value is None:
        return False
    if name == "min_d":
        return value >= limit
    return value <= limit
