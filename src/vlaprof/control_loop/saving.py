"""Keeps a recording's file up to date, on a thread of its own, so that a slow disk holds nothing else up."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from vlaprof.control_loop.result import LoopResult, as_json

_LAST_WAIT_S = 3.0


class Saver:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._latest: LoopResult | None = None
        self._has_news = threading.Event()
        self._has_warned = False
        self._thread = threading.Thread(target=self._run, name="vlaprof loop saver", daemon=True)
        self._thread.start()

    def offer(self, result: LoopResult) -> None:
        self._latest = result
        self._has_news.set()

    def wait_for_the_last(self) -> None:
        self._thread.join(_LAST_WAIT_S)

    def _run(self) -> None:
        while True:
            self._has_news.wait()
            self._has_news.clear()
            result = self._latest
            assert result
            try:
                self._write(result)
            except OSError as error:
                if not self._has_warned:
                    warn(f"cannot write {self.path}: {error.strerror}. It goes on recording, and tries again.")
                self._has_warned = True
            if result.finished:
                return

    def _write(self, result: LoopResult) -> None:
        """The file is replaced whole, so a kill or a power cut leaves the one before."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_name(f".{self.path.name}")
        with unfinished.open("w") as file:
            file.write(as_json(result))
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(self.path)


def warn(problem: str) -> None:
    """Python's own warnings can be set to raise."""
    with suppress(OSError, ValueError):
        print(f"vlaprof.loop {problem}", file=sys.stderr)
