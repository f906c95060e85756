"""Strict success: every requirement holds for several steps in a row."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, model_validator

from vlaprof.common.errors import InputError
from vlaprof.common.model import Model
from vlaprof.common.validation import explain
from vlaprof.profiler.spreadsheet import column_key
from vlaprof.profiler.success.results import Results, as_boolean, as_number
from vlaprof.protocols.protocol import Count
from vlaprof.protocols.protocol_file import Blank, read_mapping

HOLD = "hold_steps"


class Range(Model):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _check_ends(self) -> "Range":
        has_no_end = self.min is None and self.max is None
        is_reversed = self.min is not None and self.max is not None and self.min > self.max
        if has_no_end or is_reversed:
            raise ValueError("give min, max, or both with min below max")
        return self

    def holds(self, text: str) -> bool:
        value = as_number(text)
        is_high_enough = self.min is None or value >= self.min
        is_low_enough = self.max is None or value <= self.max
        return is_high_enough and is_low_enough


class Criterion(Model):
    hold_steps: Count = 1
    require: dict[str, bool | Range] = Field(min_length=1)
    """The first is the benchmark's own, which needs to hold at one step only."""

    @property
    def goal(self) -> str:
        return next(iter(self.require))

    def met(self, results: Results) -> list[tuple[bool, ...]]:
        """For each row, whether each requirement holds."""
        columns = []
        for name, wanted in self.require.items():
            if isinstance(wanted, Range):
                columns.append(results.read(column_key(name), wanted.holds))
            else:
                columns.append([value == wanted for value in results.read(column_key(name), as_boolean)])
        return list(zip(*columns, strict=True))

    def missed(self, steps: Sequence[tuple[int, tuple[bool, ...]]]) -> list[str]:
        """What an episode lacked at its best step, or nothing for a strict success.

        `steps` has each step's number, in order, with that step's row from `met`.
        """
        if self._is_held(steps):
            return []
        # Of equally good steps, the last one counts.
        best = max([met for _, met in reversed(steps)], key=_merit)
        unmet = [name for name, is_met in zip(self.require, best, strict=True) if not is_met]
        return unmet or [HOLD]

    def _is_held(self, steps: Sequence[tuple[int, tuple[bool, ...]]]) -> bool:
        in_a_row = 0
        last_good_step = None
        for step, met in steps:
            if not all(met):
                continue
            if last_good_step == step - 1:
                in_a_row += 1
            else:
                in_a_row = 1
            if in_a_row >= self.hold_steps:
                return True
            last_good_step = step
        return False


def _merit(met: tuple[bool, ...]) -> tuple[bool, int]:
    """A step that meets the goal is better than any that does not. After that, more requirements met is better."""
    return met[0], met.count(True)


def load_criterion(path: Path) -> Criterion:
    document = read_mapping(path, keep_blanks=True)
    _refuse_blanks(document, path)
    try:
        return Criterion.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error, Criterion.model_fields)}.") from error


def _refuse_blanks(mapping: dict[str, Any], path: Path, prefix: str = "") -> None:
    """To pass over an empty value would make the criterion easier to meet than its author meant."""
    for key, value in mapping.items():
        if isinstance(value, Blank) or value == {}:
            raise InputError(f"{path}: '{prefix}{key}' has no value. Give it one, or delete it.")
        if isinstance(value, dict):
            _refuse_blanks(value, path, f"{prefix}{key}.")
