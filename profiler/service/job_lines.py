"""The form's KEY=VALUE lines. Whatever `write_lines` gives, `read_lines` turns back into the same pairs."""

import json
import re
from collections.abc import Iterable

from vlaprof.common.errors import InputError

Pair = tuple[str, str]

_DOUBLE_QUOTED = r'"(?:[^"\\]|\\.)*"'
_QUOTED = rf"{_DOUBLE_QUOTED}|“[^”]*”|'(?:[^']|(?<=\w)'(?=\w))*'"
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_NEXT_KEY = r"[,;\s]+(?=[\w.-]+ *=)"
_KEY = re.compile(rf"({_DOUBLE_QUOTED}|[^\s=]+)\s*=\s*")
# Nobody means more text as a part of these, so a KEY= after one begins another pair.
_FINISHED_VALUE = re.compile(rf"({_QUOTED}|{_NUMBER}|(?i:true|false)){_NEXT_KEY}")
# Such as `fast cache=on` and `set speed=2`, which look alike.
_WORD_AND_MORE_PAIRS = re.compile(rf"[^\s=,]+(?:[,\s]+[\w.-]+=(?:{_QUOTED}|[^\s=,\"'“]+))+")


def read_lines(text: str, label: str) -> list[Pair]:
    """A line is one pair, unless a number or a quoted value shows where one ends. A line in doubt is refused.

    A refusal quotes no value, since any may be a secret.
    """
    pairs = []
    for number, line in enumerate(text.split("\n"), start=1):
        rest = line.strip().rstrip(", ")
        while rest:
            pair, rest = _first_pair(rest, f"Line {number} of “{label}”")
            pairs.append(pair)
    return pairs


def _first_pair(line: str, where: str) -> tuple[Pair, str]:
    """And the rest of the line."""
    start = _KEY.match(line)
    if start is None:
        raise InputError(f"{where} is not KEY=VALUE, with a key of one word.")
    key = _unquoted(start[1])
    value = line[start.end() :]
    finished = _FINISHED_VALUE.match(value)
    if finished:
        return (key, _unquoted(finished[1])), value[finished.end() :]
    if _WORD_AND_MORE_PAIRS.fullmatch(value) and not re.fullmatch(_QUOTED, value):
        raise InputError(
            f"{where} could be one value or several. Put each KEY=VALUE on a line of its own, "
            f'or put the whole value in quotes: {key}="…".'
        )
    return (key, _unquoted(value)), ""


def _unquoted(text: str) -> str:
    if not re.fullmatch(_QUOTED, text):
        return text
    try:
        return str(json.loads(text))
    # Other quotes, or a backslash that is no escape, as in a pattern.
    except ValueError:
        return text[1:-1]


def write_lines(pairs: Iterable[Pair]) -> str:
    return "\n".join(_line(key, value) for key, value in pairs)


def _line(key: str, value: str) -> str:
    for line in (f"{key}={value}", f"{key}={_quoted(value)}"):
        if _reads_as(line, (key, value)):
            return line
    return f"{_quoted(key)}={_quoted(value)}"


def _reads_as(line: str, pair: Pair) -> bool:
    try:
        return line.isprintable() and read_lines(line, label="") == [pair]
    except InputError:
        return False


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())
