"""A cell: one combination of a sweep's settings."""

import shlex
from dataclasses import dataclass

from pydantic import Field, model_validator

from vlaprof.profiler.measure.flags import Flags, Text
from vlaprof.profiler.record.budgets import limits_given
from vlaprof.profiler.record.schema import BudgetName, Record

SUBSTITUTED = ("checkpoint", "steps", "precision")
"""In `launch`, `{steps}` stands for the cell's steps."""


class CellSettings(Flags):
    policy: Text | None = None
    python: Text | None = None
    url: Text | None = None
    api: Text | None = None
    launch: Text | None = None
    pid: int | None = Field(default=None, ge=1, lt=2**31)

    @model_validator(mode="after")
    def _check_command(self) -> "CellSettings":
        runs = self.policy and not (self.url or self.api or self.launch or self.pid)
        if not runs and not (self.url and self.api and not (self.policy or self.python)):
            raise ValueError("give either `policy`, as for run, or `url` and `api`, as for attach")
        if unset := [key for key in SUBSTITUTED if f"{{{key}}}" in (self.launch or "") and not getattr(self, key)]:
            raise ValueError(f"launch has {{{unset[0]}}}, and the sweep has no {unset[0]}")
        return self

    def launch_command(self) -> str | None:
        if self.launch is None:
            return None
        values = {"checkpoint": next(iter(self.checkpoint), ""), "steps": self.steps, "precision": self.precision}
        words = shlex.split(self.launch)
        for key, value in values.items():
            words = [word.replace(f"{{{key}}}", str(value)) for word in words]
        return shlex.join(words)

    def arguments(self) -> list[str]:
        extra = {"python": self.python, "api": self.api, "launch": self.launch_command(), "pid": self.pid}
        start = ["run", self.policy] if self.policy else ["attach", str(self.url)]
        return [*start, *self.to_flags(), *(f"--{flag}={value}" for flag, value in extra.items() if value)]

    def limits(self) -> dict[BudgetName, float]:
        return limits_given(self.max_p95_ms, self.max_memory_gib, self.min_d)


@dataclass
class Cell:
    values: dict[str, str]
    """Its place in the matrix."""
    settings: CellSettings
    key: str = ""
    """Changes whenever the cell would have to be measured anew."""
    record: Record | None = None
    fault: str | None = None
    is_reused: bool = False

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.values.items()) or "the only cell"
