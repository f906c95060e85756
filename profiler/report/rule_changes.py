"""What today's rules would add to a record that was written under other rules."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from vlaprof.common.messages import Message, message
from vlaprof.profiler.record.analysis import RULES_VERSION, Analysis
from vlaprof.profiler.record.figures import L95, D, M, W, number, span
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import Reason
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Cadence, Check, Interval, Pacing, Summary
from vlaprof.profiler.record.verification import is_same_figure
from vlaprof.profiler.report.budget_words import describe_limit, describe_value
from vlaprof.profiler.report.phrases import capitalised, count_of, listed


@dataclass(frozen=True)
class _Figure:
    name: str
    text: Callable[[Any], str]
    """Of a value that is not None."""


def _cadence_text(cadence: Cadence) -> str:
    return f"a delay of {count_of(cadence.delay_ticks, 'control tick')} ({L95.text(cadence.latency_ms)})"


def _pacing_text(pacing: Pacing) -> str:
    return f"{number(pacing.achieved_hz)} Hz ({'kept' if pacing.kept else 'not kept'})"


# The summary's other keys only describe these, or follow from them.
_FIGURES = {
    W.key: _Figure("W", W.text),
    "main_weights_gb": _Figure("the main artifact's size", W.text),
    M.key: _Figure("M", M.text),
    "load_peak_gib": _Figure("the load peak", M.text),
    "memory_needed_gib": _Figure("the memory needed", M.text),
    L95.key: _Figure("L95", L95.text),
    "latency_p95_interval_ms": _Figure("the interval of L95", lambda interval: f"{span(interval)} ms"),
    D.key: _Figure("D", D.text),
    "d_interval": _Figure("the interval of D", span),
    "robots": _Figure("the number of robots", str),
    "energy_j_per_request": _Figure("the energy of a request", lambda energy_j: f"{number(energy_j)} J"),
    "pacing": _Figure("the rate of requests", _pacing_text),
    "cadence": _Figure("the cadence", _cadence_text),
}


@dataclass(frozen=True)
class Withholding:
    """Figures that a record stores, and that today's rules withhold for one reason."""

    keys: list[str]
    """In the summary."""
    reason: Reason

    def names(self) -> list[str]:
        return [_FIGURES[key].name for key in self.keys]


def withheld_today(record: Record) -> list[Withholding]:
    if record.rules_version == RULES_VERSION:
        return []
    return _withholdings(record.summary, record.analyse_again().summary)


def judged_otherwise_today(record: Record) -> list[str]:
    """A sentence for L95's interval and for each budget, where today's rules would give another."""
    if record.rules_version == RULES_VERSION:
        return []
    today = record.analyse_again()
    sentences = list(_describe_budgets(record, today))
    stored_ms, todays_ms = record.summary.latency_p95_interval_ms, today.summary.latency_p95_interval_ms
    is_another = today.summary.latency_p95_ms is not None and span(stored_ms) != span(todays_ms)
    if is_another and not _lies_within(todays_ms, stored_ms):
        sentences.append(f"The interval of L95 would be {span(todays_ms)} ms.")
    return sentences


def _lies_within(inner: Interval, outer: Interval) -> bool:
    """A record that claims less than today's rules would is not wrong."""
    return (inner[0] or 0) >= (outer[0] or 0) and (inner[1] or math.inf) <= (outer[1] or math.inf)


def todays_rules_add(record: Record) -> list[str | Message]:
    """One or two sentences for each check, figure and budget that would come out otherwise."""
    if record.rules_version == RULES_VERSION:
        return []
    today = record.analyse_again()
    new_checks = _worse_checks(record, today)
    sentences: list[str | Message] = [_describe_check(check) for check in new_checks]
    for withholding in _withholdings(record.summary, today.summary):
        sentences.append(_describe_withholding(withholding, new_checks))
    sentences += _describe_other_figures(record.summary, today.summary)
    sentences += _describe_budgets(record, today)
    return sentences


def _worse_checks(record: Record, today: Analysis) -> list[Check]:
    stored_statuses = {check.name: check.status for check in record.checks}
    worse = []
    for check in today.checks:
        stored_status = stored_statuses.get(check.name)
        newly_fails = check.status == "fail" and stored_status != "fail"
        newly_warns = check.status == "warn" and stored_status not in ("warn", "fail")
        # An unfinished run has no M or L95 to warn about, and a warning may come only from the readings that it lacks.
        if newly_fails or (newly_warns and record.status == "complete"):
            worse.append(check)
    return worse


def _describe_check(check: Check) -> Message:
    return message("The check {name} would {verb}. {why}", name=check.name, verb=check.status, why=check.message())


def _withholdings(stored: Summary, today: Summary) -> list[Withholding]:
    keys = [key for key in _FIGURES if _is_withheld(key, stored, today)]
    reasons: list[Reason] = []
    for key in keys:
        if today.reasons[key] not in reasons:
            reasons.append(today.reasons[key])
    return [Withholding([key for key in keys if today.reasons[key] == reason], reason) for reason in reasons]


def _is_withheld(key: str, stored: Summary, today: Summary) -> bool:
    is_stored = getattr(stored, key) is not None and key not in stored.missing
    return is_stored and key in today.missing


def _describe_withholding(withholding: Withholding, new_checks: list[Check]) -> str | Message:
    names = capitalised(listed(withholding.names()))
    for check in new_checks:
        if check.cause() == withholding.reason:
            return f"{names} would be withheld, because {check.name} fails."
    return message("{names} would be withheld. {why}", names=names, why=withholding.reason.message())


def _describe_other_figures(stored: Summary, today: Summary) -> Iterator[str]:
    stored_json, todays_json = stored.model_dump(mode="json"), today.model_dump(mode="json")
    if stored.cadence and today.cadence:
        # What an older record does not have is no change to it.
        for summary_json in (stored_json, todays_json):
            summary_json["cadence"] = {key: summary_json["cadence"][key] for key in stored.cadence.model_fields_set}
    for key, figure in _FIGURES.items():
        if is_same_figure(stored_json[key], todays_json[key]):
            continue
        if _is_withheld(key, stored, today) or _is_newer_than_the_record(key, stored):
            continue
        stored_text = _text(figure, getattr(stored, key))
        todays_text = _text(figure, getattr(today, key))
        if stored_text == todays_text:
            yield f"{capitalised(figure.name)} would differ in its details."
        else:
            yield f"{capitalised(figure.name)} would be {todays_text}. In the record it is {stored_text}."


def _is_newer_than_the_record(key: str, stored: Summary) -> bool:
    """Whether the record's rules had no such figure, so that they did not judge it otherwise."""
    if key in stored.reasons:
        return stored.reasons[key].has_code(Finding.LOADING_NOT_COUNTED)
    return getattr(stored, key) is None and key not in stored.missing


def _text(figure: _Figure, value: Any) -> str:
    if value is None or value == (None, None):
        return "absent"
    return figure.text(value)


def _describe_budgets(record: Record, today: Analysis) -> Iterator[str]:
    for budget in today.budgets:
        if budget not in record.budgets:
            outcome = "be met" if budget.met else "not be met"
            yield f"The budget {describe_limit(budget)} would {outcome}: {describe_value(budget, today.summary)}."
