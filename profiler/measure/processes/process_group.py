"""A child process that cannot outlive us."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psutil

from vlaprof.common.errors import OutOfMemoryError, PolicyError
from vlaprof.profiler.measure.processes import guard, start
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.processes.tree import process_tree

_EXIT_WAIT_S = 10.0


class GuardedProcess:
    """A child in the process group of a guard, which ends the child when our pipe to the guard closes.

    The pipe closes however we end, even by SIGKILL. A terminal's Ctrl-C does not reach the group.
    """

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        cores: Collection[int] = (),
        watch: FileWatch | None = None,
        **options: Any,
    ) -> None:
        mark = secrets.token_hex(8)
        self._guard = _start(
            [sys.executable, guard.__file__, mark],
            group=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # An outer guard must leave this one to finish its own work.
            env={**os.environ, guard.MARK: ""},
        )
        try:
            environment = {**os.environ, **variables, guard.MARK: mark}
            self.process = _start(command, self._guard.pid, cores, watch, env=environment, **options)
        except BaseException:
            self._guard.communicate()
            raise

    def stop(self) -> None:
        family = process_tree(self.process.pid) if self.process.poll() is None else []
        self.process.kill()
        self._guard.communicate()
        # The guard cannot find a descendant that has left its group and dropped its mark.
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_WAIT_S)

    def exit_error(self, subject: str, wait_s: float) -> PolicyError | None:
        """An error that says how the process ended, in a sentence that begins with `subject`. None if it still runs."""
        try:
            code = self.process.wait(wait_s)
        except subprocess.TimeoutExpired:
            return None
        if code == -signal.SIGKILL:
            return OutOfMemoryError(
                f"{subject} was killed (SIGKILL), as the kernel does when the machine runs out of memory. "
                "Free some memory."
            )
        if code < 0:
            cause = f"{signal.strsignal(-code)}, signal {-code}"
            return PolicyError(f"{subject} crashed ({cause}). Its last output may say why.")
        return PolicyError(f"{subject} exited with code {code}. Its last output may say why.")


def _start(
    command: Sequence[str],
    group: int,
    cores: Collection[int] = (),
    watch: FileWatch | None = None,
    pass_fds: Sequence[int] = (),
    **options: Any,
) -> "subprocess.Popen[bytes]":
    """Returns once the command runs in the process group. Group 0 is a new one. Raises OSError as Popen does."""
    setup = json.dumps({"group": group, "cores": list(cores), "watch": watch.filter() if watch else None})
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            starter = [sys.executable, "-I", "-S", start.__file__, str(theirs.fileno()), setup]
            process = subprocess.Popen([*starter, *command], pass_fds=[theirs.fileno(), *pass_fds], **options)
        first_byte, listeners, _, _ = socket.recv_fds(ours, 1, 1)
        if watch and listeners:
            watch.follow(listeners[0])
        # The starter sends a dot when it is prepared, and an error's number if it fails before or after that.
        error_number = (first_byte + ours.recv(16)).lstrip(b".")
        if error_number:
            process.communicate()
            raise OSError(int(error_number), os.strerror(int(error_number)))
    return process
