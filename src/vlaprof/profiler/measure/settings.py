"""What a user can ask of a measurement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlaprof.profiler.record.schema import BudgetName
from vlaprof.protocols.protocol import Protocol

CELL_VARIABLE = "VLAPROF_CELL"
"""Set by a sweep, so that it can know its records again."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    protocol: Protocol = field(default_factory=Protocol)
    checkpoints: Sequence[str] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    device: str = "auto"
    timeout_s: float = 120.0
    startup_timeout_s: float = 600.0
    """For loading, and again for the first request."""
    rate_hz: float | None = None
    launches: int = 1
    shared_gpu: bool = False
    name: str | None = None
    out: Path = Path("records")
    scoring: Path | None = None
    limits: Mapping[BudgetName, float] = field(default_factory=dict)
    command: Sequence[str] = ()
    cell: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    policy: str
    python: str | None = None


@dataclass(frozen=True, kw_only=True)
class AttachSettings(Settings):
    url: str
    api: str
    launch: str | None = None
    pid: int | None = None
