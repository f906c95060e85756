"""Opens a stored record, unless it was changed or is malformed. No change of the rules can make this refuse one."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from vlaprof.common.errors import CheckError
from vlaprof.common.validation import explain
from vlaprof.profiler.record.analysis import RULES_VERSION
from vlaprof.profiler.record.arithmetic import measure_figures, score, value_of
from vlaprof.profiler.record.budgets import judge
from vlaprof.profiler.record.checks.table import RULES
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.profiler.record.record import Record, content_id
from vlaprof.profiler.record.schema import Check
from vlaprof.profiler.record.upgrade import upgraded

# Values that each have the right type can still be impossible together, and then the arithmetic stumbles on them.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_MEASURED_SECTIONS = ("summary", "samples", "weights", "workload", "device", "host", "breakdown", "robot_search")
_SMALLEST_NUMBER = 1e-30
_LARGEST_NUMBER = 1e30
_WORDS = {"missing", "reasons"}


def verify(document: dict[str, Any], content: bytes) -> Record:
    """`content` is the file that the document was read from."""
    try:
        if document.get("id") != content_id(document):
            raise CheckError("its id does not match its content, so it was changed after it was written")
        json.dumps(document, ensure_ascii=False).encode()
        record = Record.model_validate(upgraded(document)).stored_as(content)
        for section in _MEASURED_SECTIONS:
            _require_possible_numbers(document.get(section), section)
        problems = _problems(record)
    except UnicodeError as error:
        raise CheckError("it holds text that is not Unicode") from error
    except ValidationError as error:
        raise CheckError(f"it does not follow the schema of a record: {explain(error)}") from error
    except _MALFORMED as error:
        raise CheckError("a part of it is missing, or does not fit the others") from error
    if problems:
        raise CheckError("; ".join(problems))
    return record


def _require_possible_numbers(node: Any, place: str) -> None:
    """No reading is so large or so small, and whatever shows the record would overflow on one that was."""
    if isinstance(node, int | float):
        # Two launches that differ a lot give an interval with almost no upper end.
        largest = sys.float_info.max if place == "summary.latency_p95_interval_ms" else _LARGEST_NUMBER
        if node != 0 and not _SMALLEST_NUMBER <= abs(node) <= largest:
            raise CheckError(f"{place} holds a number that no measurement can give")
    elif isinstance(node, list):
        for item in node:
            _require_possible_numbers(item, place)
    # A policy's actions can be any numbers.
    elif isinstance(node, dict) and place != "samples.actions":
        for key, item in node.items():
            _require_possible_numbers(item, f"{place}.{key}")


def _problems(record: Record) -> list[str]:
    today = record.analyse_again()
    problems = list(_wrong_arithmetic(record))
    if record.rules_version == RULES_VERSION:
        problems += _wrong_checks(_outcomes(record.checks) ^ _outcomes(today.checks))
        problems += _wrong_figures(record, today.summary.model_dump(mode="json", exclude=_WORDS))
        if record.summary.missing.keys() != today.summary.missing.keys():
            problems.append("summary.missing does not name the figures that are absent")
    elif record.rules_version < RULES_VERSION:
        # No format is older than the rules of the same number.
        least_rules_version = max(record.rules_version, record.schema_version)
        failures = [check for check in today.checks if _failed_alike_under(least_rules_version, check)]
        problems += _wrong_checks(_outcomes(failures) - _outcomes(record.checks))
    return list(dict.fromkeys(problems))


def _wrong_arithmetic(record: Record) -> Iterator[str]:
    """The record's own checks say which figures are withheld, since those are what its rules decided."""
    figures = measure_figures(record, record.checks)
    if record.schema_version == 1:
        figures["memory_needed_gib"] = because(Finding.LOADING_NOT_COUNTED)
    scored = score(record, figures)
    computed: dict[str, Any] = {key: value_of(figure) for key, figure in figures.items()}
    computed |= {"d_score": value_of(scored.d), "d_parts": scored.parts, "d_coverage": scored.coverage}
    computed["timed_requests"] = len(record.samples.request_ms)
    yield from _wrong_figures(record, computed)

    reasons = {key: figure for key, figure in figures.items() if isinstance(figure, Reason)}
    summary = record.summary.changed(**computed, reasons=reasons)
    if record.budgets != judge(record.limits, summary):
        yield "its budgets' verdicts do not follow from its summary"


def _wrong_figures(record: Record, computed: Mapping[str, Any]) -> Iterator[str]:
    stated = record.summary.model_dump(mode="json", exclude=_WORDS)
    for key, value in computed.items():
        if not is_same_figure(stated[key], value):
            yield f"summary.{key} is {json.dumps(stated[key])}, and the raw readings give {json.dumps(value)}"


def _failed_alike_under(rules_version: int, check: Check) -> bool:
    since = RULES[check.name].fails_alike_since
    if check.status != "fail" or check.cause().has_code(Finding.CHECK_COULD_NOT_BE_MADE):
        return False
    return since is not None and since <= rules_version


def _outcomes(checks: Iterable[Check]) -> set[tuple[str, str, tuple[str, ...]]]:
    return {(check.name, check.status, check.withholds) for check in checks}


def _wrong_checks(outcomes: set[tuple[str, str, tuple[str, ...]]]) -> list[str]:
    if not outcomes:
        return []
    names = sorted({name for name, _, _ in outcomes})
    return [f"its checks do not follow from its raw readings ({', '.join(names)})"]


def is_same_figure(one: Any, other: Any) -> bool:
    """Of values as JSON has them. Another machine's arithmetic may differ in the last digits."""
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same_figure(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same_figure, one, other))
    return bool(one == other)
