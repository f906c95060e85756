"""Notices that this process was stopped, as by Ctrl-Z, so that the pause is never charged to a policy.

SIGSTOP cannot be caught, but every stop ends with a SIGCONT, which can.
"""

import signal
import threading
from collections.abc import Callable
from typing import Protocol, TypeVar

from vlaprof.common.errors import InputError

MOST_TRIES = 5
"""For one launch, or one pair of launches."""
MEASURING_AGAIN = "vlaprof was stopped and continued, which spoils the timing, so this launch begins again."


class StoppedError(InputError):
    """Times that span a stop are wrong, and so are timeouts, schedules and energy."""

    def __init__(self) -> None:
        super().__init__(
            f"vlaprof was stopped and continued (as by Ctrl-Z or SIGSTOP) in each of {MOST_TRIES} tries at a launch, "
            "so its times would not be the policy's. Measure again, and let it run without a pause."
        )


class _Try(Protocol):
    @property
    def error(self) -> BaseException | None: ...


Result = TypeVar("Result", bound=_Try)


def again_if_stopped(measure: Callable[[], Result], note: Callable[[str], None]) -> Result:
    """The first result that no stop has spoilt, or else that of the last try."""
    for _ in range(MOST_TRIES - 1):
        result = measure()
        if not isinstance(result.error, StoppedError):
            return result
        note(MEASURING_AGAIN)
    return measure()


class StopDetector:
    """Watches until it is closed. Several may be open, if they are closed in the reverse order."""

    def __init__(self) -> None:
        self.was_stopped = False
        # Python lets only the main thread set a handler, and commands and workers measure on that one.
        self._is_open = threading.current_thread() is threading.main_thread()
        if self._is_open:
            self._outer_handler = signal.getsignal(signal.SIGCONT)
            signal.signal(signal.SIGCONT, self._on_continuing)

    def raise_if_stopped(self) -> None:
        if self.was_stopped:
            raise StoppedError

    def close(self) -> None:
        if self._is_open:
            signal.signal(signal.SIGCONT, self._outer_handler or signal.SIG_DFL)
        self._is_open = False

    def _on_continuing(self, number: int, _: object) -> None:
        self.was_stopped = True
        if callable(self._outer_handler):
            self._outer_handler(number, None)
