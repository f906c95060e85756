"""A child process that cannot outlive us."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

from vlaprof.profiler.measure.memory.probe import process_tree

_EXIT_WAIT_S = 10.0


class GuardedProcess:
    """The child joins the group of a guard that waits on our pipe and then kills the group.

    The pipe closes however we end, SIGKILL included. A terminal's Ctrl-C does not reach the group.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=os.setpgrp,
        )
        try:
            self.process = subprocess.Popen(command, preexec_fn=lambda: os.setpgid(0, self._guard.pid), **options)
        except BaseException:
            self._guard.communicate()
            raise

    def stop(self) -> None:
        # A descendant may have left the group.
        tree = process_tree(self.process.pid) if self.process.poll() is None else []
        for process in tree:
            with suppress(psutil.Error):
                process.kill()
        if self._guard.poll() is None:
            os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_WAIT_S)

    def describe_exit(self, wait_s: float) -> str | None:
        """How the process ended, or None if it lives on."""
        try:
            code = self.process.wait(wait_s)
        except subprocess.TimeoutExpired:
            return None
        if code == -signal.SIGKILL:
            return "was killed (SIGKILL), most often by the kernel when the machine runs out of memory"
        return f"crashed ({signal.strsignal(-code)}, signal {-code})" if code < 0 else f"exited with code {code}"
