"""A child process that cannot outlive us."""

import ctypes
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psutil

from vlaprof.profiler.measure.memory.probe import process_tree
from vlaprof.profiler.measure.processes import guard

_EXIT_WAIT_S = 10.0
_PR_SET_CHILD_SUBREAPER = 36


class GuardedProcess:
    """The child joins the group of a guard that waits on our pipe, which closes however we end, SIGKILL included.

    A terminal's Ctrl-C does not reach that group.
    """

    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], cores: Collection[int] = (), **options: Any
    ) -> None:
        mark = secrets.token_hex(8)
        prctl = getattr(ctypes.CDLL(None), "prctl", None)
        self._guard = subprocess.Popen(
            [sys.executable, guard.__file__, mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # An outer guard must leave this one to finish its own work.
            env={**os.environ, guard.MARK: ""},
            preexec_fn=os.setpgrp,
        )

        def join_guard() -> None:
            os.setpgid(0, self._guard.pid)
            if cores and sys.platform == "linux":
                os.sched_setaffinity(0, cores)
            # A worker started with a shell's `&` then stays in the child's tree, where its memory counts.
            if prctl:
                prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

        try:
            environment = {**os.environ, **variables, guard.MARK: mark}
            self.process = subprocess.Popen(command, env=environment, preexec_fn=join_guard, **options)
        except BaseException:
            self._guard.communicate()
            raise

    def stop(self) -> None:
        for process in process_tree(self.process.pid) if self.process.poll() is None else []:
            with suppress(psutil.Error):
                process.kill()
        self._guard.communicate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_WAIT_S)

    def describe_exit(self, wait_s: float) -> str | None:
        """How the process ended and what to do, or None if it lives on."""
        try:
            code = self.process.wait(wait_s)
        except subprocess.TimeoutExpired:
            return None
        if code == -signal.SIGKILL:
            return "was killed (SIGKILL), as the kernel does when the machine runs out of memory. Free some memory"
        ending = f"crashed ({signal.strsignal(-code)}, signal {-code})" if code < 0 else f"exited with code {code}"
        return f"{ending}. Its last output may say why"
