"""When a command or a worker began, so that its imports count against a time limit.

A process's own age will not do, because it includes that of a shell which replaced itself with the command.
"""

import time

_began_s: float | None = None


def note_the_start() -> None:
    global _began_s
    _began_s = time.monotonic()


def take_the_time_of_starting_s() -> float:
    """Only a process's first measurement is charged for it."""
    global _began_s
    began_s, _began_s = _began_s, None
    return 0.0 if began_s is None else time.monotonic() - began_s
