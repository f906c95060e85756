"""Reads the recordings that `vlaprof.loop` writes."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.common.validation import explain
from vlaprof.control_loop.result import SUFFIX, LoopResult

MAX_LOOP_BYTES = 16 * 2**20
_LARGEST_NUMBER = 1e30
_START = b'{"loop_format":'


def is_a_loop(path: Path) -> bool:
    """By its content too, since a file may have been renamed."""
    if path.name.endswith(SUFFIX):
        return True
    with suppress(OSError):
        # A pipe can be read only once, so it is taken for a record.
        if path.is_file():
            with path.open("rb") as file:
                return b"".join(file.read(100).split()).startswith(_START)
    return False


def read_loop(path: Path, shown_as: str | None = None) -> LoopResult:
    source = shown_as or str(path)
    try:
        if path.stat().st_size > MAX_LOOP_BYTES:
            raise InputError(
                f"{source} is larger than {MAX_LOOP_BYTES // 2**20} MiB, the limit for a loop's recording."
            )
        return parse_loop(path.read_bytes(), source)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error


@cache
def _adapter() -> TypeAdapter[LoopResult]:
    """Building it takes longer than reading a recording."""
    return TypeAdapter(LoopResult)


def parse_loop(content: bytes, source: str) -> LoopResult:
    try:
        loop = _adapter().validate_json(content)
    except ValidationError as error:
        raise InputError(
            message("{source} is not a loop's recording: {problems}.", source=source, problems=explain(error))
        ) from error
    if not loop.control_hz >= 1 / _LARGEST_NUMBER:
        raise InputError(f"{source} is not a loop's recording: its control_hz is {loop.control_hz}.")
    if not _has_possible_numbers(_adapter().dump_python(loop)):
        raise InputError(f"{source} is not a loop's recording: it holds a number that no loop can give.")
    return loop


def _has_possible_numbers(node: object) -> bool:
    """The timeline and the trace would overflow on any other. A NaN fails the comparison too."""
    if isinstance(node, int | float):
        return abs(node) <= _LARGEST_NUMBER
    if isinstance(node, dict):
        return all(map(_has_possible_numbers, node.values()))
    if isinstance(node, list):
        return all(map(_has_possible_numbers, node))
    return True
