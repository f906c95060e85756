"""A message that names a setting marks it, so that each reader is shown the setting as they type it."""

import ast
import re
from string import Formatter

import pytest

from tests.support import ROOT
from vlaprof.common.messages import as_flag
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.spec.labels import ALL_SETTINGS

FLAGS = {as_flag(key) for key in ALL_SETTINGS}
SOURCES = [
    path
    for part in ("profiler", "servers", "loadgen", "protocols", "src/vlaprof/common")
    for path in (ROOT / part).rglob("*.py")
]
MEASURING = (
    "profiler/measure",
    "profiler/drivers",
    "profiler/record",
    "profiler/compare",
    "profiler/spec",
    "servers",
    "loadgen",
    "protocols",
)
# The first two have only the command line for a reader, and the last quotes a release.
EXEMPT = ("doctor.py", "selftest", "upgrade.py")


def fields_of(template):
    return {field for _, field, _, _ in Formatter().parse(template) if field is not None}


def calls_of_message():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "message":
                yield path, node


def test_a_template_is_a_literal_with_real_settings_and_all_its_values():
    calls = [(path, call) for path, call in calls_of_message() if path.name != "reasons.py"]
    assert len(calls) > 50
    for path, call in calls:
        place = f"{path}:{call.lineno}"
        assert isinstance(call.args[0], ast.Constant), place
        assert fields_of(call.args[0].value) - FLAGS == {keyword.arg for keyword in call.keywords}, place


@pytest.mark.parametrize("table", [Absence, Finding])
def test_the_reasons_name_only_real_settings(table):
    for code in table:
        assert {field for field in fields_of(code.value) if field.startswith("-")} <= FLAGS, code


def test_no_code_is_in_both_tables():
    assert not set(Absence.__members__) & set(Finding.__members__)


def texts_in(tree):
    """Without the docstrings."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node


def test_no_sentence_of_a_measurement_has_a_bare_flag():
    found = []
    for path in SOURCES:
        name = str(path.relative_to(ROOT))
        if not name.startswith(MEASURING) or any(part in name for part in EXEMPT):
            continue
        for text in texts_in(ast.parse(path.read_text())):
            flags = set(re.findall(r"(?<= )--[a-z0-9-]+(?![\w=-])", text.value))
            is_a_command_to_copy = any(
                command in text.value for command in ("vlaprof run", "vlaprof host", "pip install")
            )
            if flags & FLAGS and not is_a_command_to_copy:
                found.append(f"{name}:{text.lineno}")
    assert found == []
