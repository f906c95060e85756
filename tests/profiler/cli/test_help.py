"""The help screens, and what a command loads before it answers."""

import os
import re

import pytest
import typer

from tests.records import make_record, save_record
from tests.support import vlaprof, vlaprof_process
from vlaprof.common.model import Model
from vlaprof.profiler.cli.app import build_app

COMMANDS = typer.main.get_command(build_app()).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_flag_and_shows_no_python_type(name):
    result = vlaprof(name, "--help", env={"COLUMNS": "80"})
    assert result.code == 0
    assert not re.search(r"<[a-z]|\bNone\b|[{}]|\[\[", result.out)
    assert max(map(len, result.out.splitlines())) <= 80
    for parameter in COMMANDS[name].params:
        assert parameter.help.removesuffix(".") in result.text
    assert re.search(rf"^  {name}  +[A-Z]", vlaprof("--help").out, re.MULTILINE)


def test_a_switch_has_nothing_beside_it_and_usage_names_what_is_required():
    screen = vlaprof("sign", "-h").text
    assert screen.startswith("Usage: vlaprof sign RECORD... --key FILE [OPTIONS]")
    assert "--replace Overwrite" in screen
    assert "(8000 by default)" in vlaprof("host", "-h").text


def test_a_mistyped_command_gets_a_hint():
    result = vlaprof("shwo")
    assert result.code == 2
    assert "'show'" in result.text


@pytest.mark.parametrize(
    ("command", "records", "needless"),
    [("show", 1, {"vlaprof.profiler.spec.run"}), ("compare", 2, {"vlaprof.profiler.drivers"})],
)
def test_reading_records_loads_nothing_that_measures_or_draws(command, records, needless):
    path = save_record(make_record(range(1, 201)))
    result = vlaprof_process(command, *[path] * records, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert "L95" in result.out
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"httpx", "matplotlib", "jinja2", "psutil", "fastapi", *needless}


class Arm(Model):
    reach_m: float
    """From the base."""
    joints: int


class Robot(Arm):
    other: Arm
    """The second arm."""


def test_a_schema_has_the_docstrings_of_own_inherited_and_nested_fields():
    schema = Robot.model_json_schema()
    described = {key: field.get("description") for key, field in schema["properties"].items()}
    assert described == {"reach_m": "From the base.", "joints": None, "other": "The second arm."}
    assert schema["$defs"]["Arm"]["properties"]["reach_m"]["description"] == "From the base."
