"""Strict success: every requirement holds for several steps in a row."""

import math
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, ValidationError, model_validator

from vlaprof.common.errors import InputError
from vlaprof.common.model import Model
from vlaprof.common.validation import explain
from vlaprof.profiler.spreadsheet import column_key
from vlaprof.profiler.success.reading import Results, amount, truth
from vlaprof.protocols.protocol import Count
from vlaprof.protocols.protocol_file import read_mapping

HOLD = "hold_steps"


class Range(Model):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _check_ends(self) -> "Range":
        if (self.min is None and self.max is None) or (
            self.min is not None and self.max is not None and self.min > self.max
        ):
            raise ValueError("give min, max, or both with min below max")
        return self

    def holds(self, text: str) -> bool:
        return (
            (-math.inf if self.min is None else self.min)
            <= amount(text)
            <= (math.inf if self.max is None else self.max)
        )


class Criterion(Model):
    hold_steps: Count = 1
    require: dict[str, bool | Range] = Field(min_length=1)
    """The first is the benchmark's own, which needs to hold at one step only."""

    def met(self, results: Results) -> list[tuple[bool, ...]]:
        """For each row, whether each requirement holds."""
        columns = [
            results.read(column_key(name), wanted.holds)
            if isinstance(wanted, Range)
            else [value == wanted for value in results.read(column_key(name), truth)]
            for name, wanted in self.require.items()
        ]
        return list(zip(*columns, strict=True))

    def missed(self, steps: Sequence[tuple[int, tuple[bool, ...]]]) -> list[str]:
        """Nothing for a strict success. Otherwise what the episode lacked at its best step."""
        held, last = 0, None
        for step, met in steps:
            held, last = (1 + held * (last == step - 1)) * all(met), step
            if held >= self.hold_steps:
                return []
        best = max(reversed([met for _, met in steps]), key=lambda met: (met[0], sum(met)))
        return [name for name, is_met in zip(self.require, best, strict=True) if not is_met] or [HOLD]


def load_criterion(path: Path) -> Criterion:
    try:
        return Criterion.model_validate(read_mapping(path))
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error, Criterion.model_fields)}.") from error
