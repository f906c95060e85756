"""Run as a script that leads a process group. When its standard input closes, it ends what it guards.

It guards its own group, and any process that left the group and still has the guard's mark in its environment.
"""

import os
import signal
import sys
import time
from contextlib import suppress

import psutil

MARK = "VLAPROF_GUARD"
_GRACE_S = 1.0


def _guarded(mark: str) -> list[psutil.Process]:
    guard_started_s = psutil.Process().create_time()
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid == os.getpid() or process.create_time() < guard_started_s:
                continue
            is_ours = os.getpgid(process.pid) == os.getpid() or process.environ().get(MARK) == mark
            if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _signal_all(mark: str, number: signal.Signals) -> None:
    for process in _guarded(mark):
        with suppress(psutil.Error):
            process.send_signal(number)


def _guard(mark: str) -> None:
    sys.stdin.buffer.read()
    # Python's resource tracker ignores SIGTERM, and so gets the time to remove the others' shared memory.
    _signal_all(mark, signal.SIGTERM)
    deadline_s = time.monotonic() + _GRACE_S
    while _guarded(mark) and time.monotonic() < deadline_s:
        time.sleep(0.01)
    _signal_all(mark, signal.SIGKILL)


if __name__ == "__main__":
    try:
        _guard(sys.argv[1])
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)
