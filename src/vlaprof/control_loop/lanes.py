"""Which thread or asyncio task is running, and whether the loop's own is waiting for another."""

import sys
from _thread import get_ident
from typing import Any, NamedTuple

_WAITING_MODULES = ("threading", "queue", "concurrent.futures._base")


class Lane(NamedTuple):
    number: int
    task: Any
    """None for a thread, whose number is then its identity."""


def current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    # While another thread is importing asyncio, the module lacks its functions.
    get_running_loop = getattr(asyncio, "_get_running_loop", None)
    if asyncio is None or get_running_loop is None or get_running_loop() is None:
        return None
    return asyncio.current_task()


def number_of(task: Any) -> int:
    return get_ident() if task is None else id(task)


def is_waiting(lane: Lane) -> bool:
    """Whether it is blocked on a future, a queue, an event or a thread. A sleep waits for nothing."""
    if lane.task is None:
        frame = sys._current_frames().get(lane.number)
        return frame is not None and frame.f_globals.get("__name__") in _WAITING_MODULES
    coroutine = lane.task.get_coro()
    if getattr(coroutine, "cr_await", None) is None:
        return False
    while hasattr(coroutine.cr_await, "cr_await"):
        coroutine = coroutine.cr_await
    return coroutine.cr_code is not sys.modules["asyncio"].sleep.__code__
