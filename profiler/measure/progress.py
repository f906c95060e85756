"""Where a run says what it is doing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vlaprof.common.model import Model


class Step(Model):
    kind: Literal["phase", "advance", "note", "log"]
    """An `advance` is a passing state of its phase, and may be skipped. A `note` is meant to stay on screen.

    A `log` is not shown, and has the path of the policy's log.
    """
    text: str
    done: int | None = None
    total: int | None = None
    left_s: float | None = None
    left_is_the_most: bool = False
    so_far: str | None = None
    """The running figures of a slow policy."""
    milestone: str | None = None
    """Names a phase that is worth a line in a log, the first time that any launch reaches it."""

    def __str__(self) -> str:
        text = self.text
        if self.total:
            text += f": {self.done} of {self.total}"
        if self.left_s is not None:
            text += f", {'up to' if self.left_is_the_most else 'about'} {duration(self.left_s)} left"
        if self.so_far:
            text += f" ({self.so_far})"
        return text


@dataclass(frozen=True)
class TimeLeft:
    seconds: float
    is_the_most: bool = False


Listener = Callable[[Step], None]
Forecast = Callable[[float | None], TimeLeft | None]
"""From a launch's own estimate, if it has one, to the one time that is shown."""


def _as_estimated(estimate_s: float | None) -> TimeLeft | None:
    return None if estimate_s is None else TimeLeft(estimate_s)


class Progress:
    """It is only ever called between requests."""

    def __init__(
        self, listener: Listener = lambda _: None, prefix: str = "", forecast: Forecast = _as_estimated, side: str = ""
    ) -> None:
        self._listener = listener
        self._prefix = prefix
        self._forecast = forecast
        self._side = side
        self._phase = ""

    def prefixed(self, prefix: str) -> "Progress":
        """One whose phases say which launch they belong to."""
        return Progress(self._listener, self._prefix + prefix, self._forecast, self._side)

    def of_a_side(self, label: str) -> "Progress":
        """Each side of an `ab` reaches its own milestones."""
        return Progress(self._listener, f"{self._prefix}{label}: ", self._forecast, label)

    def timed_by(self, forecast: Forecast) -> "Progress":
        return Progress(self._listener, self._prefix, forecast, self._side)

    def phase(self, text: str, is_a_milestone: bool = True) -> None:
        self._phase = self._prefix + text
        self._listener(Step(kind="phase", text=self._phase, milestone=self._side + text if is_a_milestone else None))

    def advance(
        self, done: int | None = None, total: int | None = None, left_s: float | None = None, so_far: str | None = None
    ) -> None:
        step = Step(kind="advance", text=self._phase, done=done, total=total, so_far=so_far)
        left = self._forecast(left_s)
        if left:
            step = step.changed(left_s=left.seconds, left_is_the_most=left.is_the_most)
        self._listener(step)

    def say(self, text: str) -> None:
        """A passing state that is no part of the phase."""
        self._listener(Step(kind="advance", text=text))

    def log(self, path: Path) -> None:
        self._listener(Step(kind="log", text=str(path)))

    def note(self, text: str) -> None:
        self._listener(Step(kind="note", text=text))


def duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} hours"
    if seconds >= 120:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.0f} s"
