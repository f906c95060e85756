"""Run as a script that leads a process group. When its standard input closes, it ends what it guards.

That is its group, and any process that left the group and still has its mark in the environment.
"""

import os
import signal
import sys
from contextlib import suppress

import psutil

MARK = "VLAPROF_GUARD"


def _guard(mark: str) -> None:
    sys.stdin.buffer.read()
    started = psutil.Process().create_time()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.create_time() >= started and process.environ().get(MARK) == mark:
                process.kill()


if __name__ == "__main__":
    try:
        _guard(sys.argv[1])
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)
