"""What the loop's threads hand to the recorder's own. Times are those of `time.perf_counter_ns`."""

from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    TICK = "tick"
    PAUSE = "pause"
    SPAN = "span"
    AWAITED_SPAN = "awaited_span"
    """Of another thread or task. When it ended, the loop was seen to be waiting."""
    COLLECTION = "collection"
    ACTION = "action"
    """It starts when its observation was taken, or at 0 if that is unknown."""
    NO_ACTION = "no_action"


class Label(NamedTuple):
    name: str
    """As the user gave it."""
    method: str | None = None

    def __str__(self) -> str:
        return f"{self.name}.{self.method}" if self.method else self.name


OUTSIDE = Label("outside any span")
COLLECTOR = Label("garbage collection")


class Event(NamedTuple):
    kind: Kind
    label: Label
    start_ns: int
    end_ns: int
    lane: int


RawEvent = tuple[Kind, tuple[object, str | None], int, int, int]
"""The same, as a plain tuple, which is quicker to make."""


def printable(name: object) -> str:
    """Half of a character, as from a file's name in another encoding, would make the recording unreadable."""
    return str(name).encode(errors="backslashreplace").decode()
