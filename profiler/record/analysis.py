"""Today's rules: from evidence to its checks, its summary and the budgets' verdicts."""

from dataclasses import dataclass

from vlaprof.profiler.record.budgets import judge
from vlaprof.profiler.record.checks.table import run_checks
from vlaprof.profiler.record.schema import Budget, Check, Evidence, Limits, Summary
from vlaprof.profiler.record.summary import summarise

RULES_VERSION = 3
"""Raise it whenever some evidence would get another figure or another check. New words need no new version."""


@dataclass(frozen=True)
class Analysis:
    checks: list[Check]
    summary: Summary
    budgets: list[Budget]


def analyse(evidence: Evidence, limits: Limits | None = None) -> Analysis:
    checks = run_checks(evidence)
    summary = summarise(evidence, checks)
    return Analysis(checks, summary, judge(limits or {}, summary))
