"""A file of results as columns, and the ways to read a cell."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from vlaprof.common.errors import InputError
from vlaprof.common.validation import suggest
from vlaprof.profiler.spreadsheet import tidied

Value = TypeVar("Value")
KNOWN_COLUMNS = (
    "task", "episode", "success", "suite", "scene", "category", "time", "sequence", "position", "step", "seed",
)  # fmt: skip
_WORDS_FOR_TRUE = ("true", "1", "1.0", "1,0", "1.00", "yes", "y", "success", "pass")
_WORDS_FOR_FALSE = ("false", "0", "0.0", "0,0", "0.00", "no", "n", "failure", "fail")


class _NotABooleanError(ValueError):
    pass


@dataclass(frozen=True)
class Results:
    source: str
    columns: dict[str, list[Any]]
    row_numbers: list[int]
    """Where each row is in the file."""
    notes: list[str] = field(default_factory=list)

    @property
    def holds_chains(self) -> bool:
        return "sequence" in self.columns

    def read(self, name: str, parse: Callable[[str], Value], default: str | None = None) -> list[Value]:
        """Each distinct cell is parsed once. Without a default, the column must be there and have no empty cell."""
        if name in self.columns:
            cells = self.columns[name]
        elif default is not None:
            cells = [default] * len(self.row_numbers)
        else:
            raise InputError(f"{self.source} has no column `{name}`{suggest(name, self.columns)}.")
        parsed = {}
        for cell in dict.fromkeys(cells):
            text = "" if cell is None else tidied(str(cell))
            if not text and default is None:
                raise self.refusal(name, cell, "it is empty")
            try:
                parsed[cell] = parse(text)
            except _NotABooleanError as error:
                raise self.refusal(name, cell, f"'{text[:40]}' is not true or false, or 1 or 0") from error
            except ValueError as error:
                raise self.refusal(name, cell, f"'{text[:40]}' is not a number") from error
        return [parsed[cell] for cell in cells]

    def refusal(self, column: str, cell: Any, problem: str) -> InputError:
        row_number = self.row_numbers[self.columns[column].index(cell)]
        return InputError(f"{self.source}, row {row_number}, column {column}: {problem}.")


def as_boolean(text: str) -> bool:
    if text.lower() in _WORDS_FOR_TRUE:
        return True
    if text.lower() in _WORDS_FOR_FALSE:
        return False
    raise _NotABooleanError(text)


def as_number(text: str) -> float:
    return float(text.replace(",", "."))


def as_integer(text: str) -> int:
    return int(as_label(text))


def as_label(text: str) -> str:
    """A spreadsheet or pandas may write 7 as 7.0."""
    if text.endswith((".0", ",0")) and text[:-2].isdecimal():
        return text[:-2]
    return text
