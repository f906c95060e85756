"""Processes for a run's next launches. They import our server's code early, and load no policy until they are taken."""

import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.measure.processes.tree import process_tree, signal_each


@dataclass(frozen=True)
class ServerProcess:
    """It waits on its standard input to be told what to serve. The descriptors are its own."""

    child: GuardedProcess
    url: str
    listen_fd: int
    object_fd: int | None


@dataclass(frozen=True)
class _Spare:
    process: ServerProcess
    watch: FileWatch


class Spares:
    """They run only while another server starts and loads, so they take no time from any request."""

    def __init__(self, start: Callable[[IO[bytes], FileWatch], ServerProcess] | None = None) -> None:
        """Without `start`, there are never any."""
        self._start = start
        self._waiting: list[_Spare] = []

    def take(self, watch: FileWatch) -> ServerProcess | None:
        """From now on, `watch` is the one that watches it."""
        if not watch.is_watching:
            # The kernel cannot take a watch off a process.
            self.stop()
        self._signal(signal.SIGCONT)
        while self._waiting:
            spare = self._waiting.pop(0)
            if spare.process.child.process.poll() is None:
                watch.take_over_from(spare.watch)
                return spare.process
            _stop(spare)
        return None

    def top_up(self, count: int, log: IO[bytes]) -> None:
        while self._start and len(self._waiting) < count:
            watch = FileWatch()
            try:
                process = self._start(log, watch)
            except OSError:
                # The run can do without, and a launch that cannot start will say why.
                return
            self._waiting.append(_Spare(process, watch))

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def stop(self) -> None:
        """Call it before closing the log, which every spare holds open."""
        while self._waiting:
            _stop(self._waiting.pop())

    def _signal(self, number: signal.Signals) -> None:
        for spare in self._waiting:
            signal_each(process_tree(spare.process.child.process.pid), number)


def _stop(spare: _Spare) -> None:
    child = spare.process.child
    child.stop()
    assert child.process.stdin
    child.process.stdin.close()
