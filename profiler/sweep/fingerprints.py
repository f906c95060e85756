"""A hash of the environment that a cell is measured in, and what has changed between two such hashes."""

import hashlib
import json
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from vlaprof.common.folders import cache_folder, expand_home
from vlaprof.profiler.jobs.environment import Facts, Interpreter
from vlaprof.profiler.record.files import write_atomically

_PYTHON = re.compile(r"python[\d.]*t?")
_FINGERPRINT = re.compile(r"[0-9a-f]{32}")
_LONGEST_FIRST_LINE = 1000


def fingerprint_of(facts: Facts) -> str:
    """A hash of each fact stays in the user's cache, so that a later run can name what has changed."""
    hashes = {name: hashlib.sha256(json.dumps(text).encode()).hexdigest() for name, text in facts.items()}
    content = json.dumps(hashes, sort_keys=True).encode()
    # It is published, and a variable's value must not be quick to guess from it.
    fingerprint = hashlib.pbkdf2_hmac("sha256", content, b"vlaprof", 100_000, dklen=16).hex()
    with suppress(OSError):
        _file_of(fingerprint).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(_file_of(fingerprint), content)
    return fingerprint


def changed_facts(earlier: str, now: str) -> list[str]:
    """Their names. The list is empty if the cache no longer has both."""
    if not _FINGERPRINT.fullmatch(earlier):
        return []
    try:
        before = json.loads(_file_of(earlier).read_bytes())
        after = json.loads(_file_of(now).read_bytes())
    except (OSError, ValueError):
        return []
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def _file_of(fingerprint: str) -> Path:
    return cache_folder() / "environments" / f"{fingerprint}.json"


def interpreter_of(launch: str) -> Interpreter | None:
    """The Python that a command starts, itself or by its script's first line. None if it starts another program."""
    words = shlex.split(launch)
    variables: dict[str, str] = {}
    program = _program(words, variables)
    if program and not _PYTHON.fullmatch(Path(program).name):
        program = _program(_first_line_command(program), variables)
    if program and _PYTHON.fullmatch(Path(program).name):
        return Interpreter(str(Path(program).absolute()), tuple(variables.items()))
    return None


def _program(words: list[str], variables: dict[str, str]) -> str | None:
    """The path of a command's program. The variables that stand before it are added to `variables`."""
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name.isidentifier():
            variables[name] = value
        elif Path(word).name != "env":
            program = str(expand_home(word)) if word.startswith("~/") else word
            return shutil.which(program, path=variables.get("PATH"))
    return None


def _first_line_command(script: str) -> list[str]:
    with suppress(OSError), Path(script).open(errors="replace") as file:
        line = file.readline(_LONGEST_FIRST_LINE)
        if line.startswith("#!"):
            return line.removeprefix("#!").split()
    return []
