"""What the loop's threads hand to the recorder's own. Times are those of `time.perf_counter_ns`."""

import sys
from _thread import get_ident
from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    TICK = "tick"
    PAUSE = "pause"
    SPAN = "span"
    COLLECTION = "collection"
    ACTION = "action"
    """It starts when its observation was taken."""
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


def current_lane() -> int:
    """A number for the asyncio task that is running, or else for the thread."""
    asyncio = sys.modules.get("asyncio")
    # While another thread is importing asyncio, the module lacks its functions.
    get_running_loop = getattr(asyncio, "_get_running_loop", None)
    if asyncio is None or get_running_loop is None or get_running_loop() is None:
        return get_ident()
    return id(asyncio.current_task())
