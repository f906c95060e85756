"""Where a run says what it is doing."""

from collections.abc import Callable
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

    def __str__(self) -> str:
        text = self.text
        if self.total:
            text += f": {self.done} of {self.total}"
        if self.left_s is not None:
            text += f", about {duration(self.left_s)} left"
        return text


Listener = Callable[[Step], None]


class Progress:
    """It is only ever called between requests."""

    def __init__(self, listener: Listener = lambda _: None, prefix: str = "") -> None:
        self._listener = listener
        self._prefix = prefix
        self._phase = ""

    def prefixed(self, prefix: str) -> "Progress":
        """One whose phases say which launch they belong to."""
        return Progress(self._listener, self._prefix + prefix)

    def phase(self, text: str) -> None:
        self._phase = self._prefix + text
        self._listener(Step(kind="phase", text=self._phase))

    def advance(self, done: int | None = None, total: int | None = None, left_s: float | None = None) -> None:
        self._listener(Step(kind="advance", text=self._phase, done=done, total=total, left_s=left_s))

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
