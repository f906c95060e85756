"""A sweep, its cells, and what came of each cell."""

from dataclasses import dataclass
from pathlib import Path

from vlaprof.common.messages import Message
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.spec.run import Spec


def describe_values(values: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


@dataclass(frozen=True)
class Cell:
    """One combination of the settings."""

    values: dict[str, str]
    """The label of its value on each axis of the matrix."""
    spec: Spec

    @property
    def label(self) -> str:
        return describe_values(self.values) or "the only cell"


@dataclass(frozen=True)
class Sweep:
    name: str
    folder: Path
    out: Path
    cells: list[Cell]
    reference: dict[str, str] | None = None
    """The values that mark the cell whose actions the others are compared with."""
    max_action_error: float | None = None


@dataclass(frozen=True)
class Outcome:
    """A cell that ran has a record, a fault, or both."""

    cell: Cell
    record: Record | None = None
    """Under today's rules, even if an earlier release measured it."""
    fault: Message | None = None
    is_reused: bool = False
    record_name: str = ""
    """What this run calls the cell's record. One that is reused may have had another name."""
    saved_elsewhere: Message | None = None
    """Why the record is not in the sweep's folder, and where it is."""
