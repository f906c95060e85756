"""Cuts a block of work at a set time, wherever it is waiting."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_SHORTEST_S = 0.001


class OutOfTime(KeyboardInterrupt):
    """It passes through the measuring code as Ctrl-C does, so that nothing takes it for a fault of the policy."""


@contextmanager
def cut_after(seconds: float) -> Iterator[None]:
    """Raises OutOfTime inside the block. Only the main thread can use it.

    There is one timer, so an inner block takes over from an outer one, and ends both.
    """

    def ring(_number: int, _frame: object) -> NoReturn:
        raise OutOfTime

    outer_handler = signal.signal(signal.SIGALRM, ring)
    try:
        # A time of 0 would turn the timer off.
        signal.setitimer(signal.ITIMER_REAL, max(seconds, _SHORTEST_S))
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer_handler)
