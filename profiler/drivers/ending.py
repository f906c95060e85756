"""How a driver ended. It can be sent from a worker to the process that started it."""

import signal
from dataclasses import dataclass
from pathlib import Path

from vlaprof.common.errors import InputError, PolicyError, VlaprofError
from vlaprof.common.messages import Message, as_message
from vlaprof.common.model import Model
from vlaprof.profiler.compare.comparison import Comparison
from vlaprof.profiler.drivers.optimize.result import Optimization
from vlaprof.profiler.measure.processes.signals import Terminated
from vlaprof.profiler.record.record import Record


@dataclass(frozen=True)
class Fault:
    """What ended a run early."""

    message: Message
    exit_code: int

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        if isinstance(error, VlaprofError):
            return cls(error.message, error.exit_code)
        if isinstance(error, KeyboardInterrupt):
            stop = signal.Signals(error.number if isinstance(error, Terminated) else signal.SIGINT)
            return cls(as_message(f"The run was interrupted ({stop.name}). Run it again for L95 and M."), 128 + stop)
        text = f"vlaprof itself failed, with {type(error).__name__}: {error}. The log has the traceback."
        return cls(as_message(text), PolicyError.exit_code)


class Ending(Model):
    exit_code: int
    fault: Message | None = None
    """Why there is no record, or why it is incomplete. None if there is a complete one."""
    error: Message | None = None
    """What else went wrong: a file is not where it was asked for, or the two sides of an `ab` cannot be compared."""
    last_output: tuple[str, ...] = ()
    """Of a policy that failed."""
    record: Record | None = None
    record_path: Path | None = None
    log_path: Path | None = None
    baseline: "Ending | None" = None
    """For an `ab`, OLD's ending."""
    comparison: Comparison | None = None
    optimization: Optimization | None = None
    """Its winner is NEW, and the original OLD."""

    @property
    def was_bad_input(self) -> bool:
        return self.exit_code == InputError.exit_code
