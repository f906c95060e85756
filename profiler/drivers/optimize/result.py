"""What `optimize` found, as its JSON has it."""

from pathlib import Path
from typing import Any, Literal

from vlaprof.common.model import Model
from vlaprof.profiler.compare.actions import ActionDifference
from vlaprof.profiler.record.schema import Interval

Status = Literal["kept", "not_faster", "actions_differ", "unfinished", "failed"]


class Trial(Model):
    settings: dict[str, Any]
    """Those that differ from the original's: `speedups`, `threads` and `steps`."""
    status: Status
    reason: str
    speedup: float | None = None
    """From the trial's few requests, so it has no interval."""
    action_rmse: float | None = None
    """Null where the actions were not compared."""
    seconds: float
    """What the trial took."""


class BeforeAndAfter(Model):
    old: float | None
    new: float | None


class Optimization(Model):
    settings: dict[str, Any] = {}
    """The winner's. Empty if nothing won."""
    confirmed: bool = False
    """Whether the winner beat the original in turns, in fresh launches."""
    why_unconfirmed: str | None = None
    speedup: float | None = None
    """The old median ÷ the new."""
    speedup_interval: Interval = (None, None)
    """At 95% confidence. Only a confirmation gives one, and an undecided one's includes 1."""
    pairs: int = 0
    """The pairs of fresh launches in the confirmation."""
    action_difference: ActionDifference | None = None
    unseen_observations: bool = False
    """Whether that difference is known to be from observations that the search did not use."""
    max_action_error: float
    action_std: float | None = None
    action_spread: float | None = None
    """If the limit was chosen from them: the standard deviation of all the values in the original's actions, and that
    about each dimension's own mean."""
    latency_p50_ms: BeforeAndAfter
    latency_p95_ms: BeforeAndAfter
    """Both latencies are null if the winner has had no pair of launches in turns with the original."""
    peak_memory_gib: BeforeAndAfter
    startup_s: BeforeAndAfter
    """Loading and the first request, with what the winner compiled or exported already in its cache."""
    first_startup_s: float | None = None
    """The winner's in its trial, which includes compiling or exporting unless an earlier run had cached that."""
    trials: list[Trial]
    not_tried: list[dict[str, Any]] = []
    """The settings for which the time did not suffice."""
    interrupted: bool = False
    seconds: float
    settings_file: Path | None = None
    report_file: Path | None = None
    old_record_file: Path | None = None
    new_record_file: Path | None = None
    log_file: Path
    """What the policy printed in the trials."""
