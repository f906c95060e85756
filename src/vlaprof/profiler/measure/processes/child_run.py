"""A measurement in a process of its own, away from its starter's threads."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.measure.progress import PROGRESS_INTERVAL_VARIABLE

# Unlike `-m`, this keeps the working folder off the import path.
_START = "import sys; del sys.path[0]; import vlaprof.__main__"


@dataclass(frozen=True)
class Ending:
    exit_code: int
    record_id: str | None
    fault: str | None
    """None if there is a complete record."""


class ChildRun:
    def __init__(
        self, arguments: Sequence[str], cores: Collection[int], folder: Path | None, variables: Mapping[str, str] = {}
    ) -> None:
        self.progress = "Starting"
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = GuardedProcess(
            [sys.executable, "-c", _START, *arguments, "--json"],
            {PROGRESS_INTERVAL_VARIABLE: "1", "FORCE_COLOR": "", "TTY_COMPATIBLE": "0", **variables},
            cores=cores,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.PIPE,
        )
        self.process = self._child.process

    def follow(self, on_progress: Callable[[str], None] = lambda _: None) -> Ending:
        assert self.process.stderr
        with self.process.stderr, self._output:
            for line in self.process.stderr:
                self.progress = line.decode(errors="replace").strip()[:500]
                on_progress(self.progress)
            code = self.process.wait()
            self._child.stop()
            self._output.seek(0)
            try:
                printed = dict(json.load(self._output))
            except ValueError:
                printed = {}
        if printed.get("status") == "complete" and code in (0, 1):
            return Ending(code, printed["id"], None)
        fault = printed.get("fault") or printed.get("error") or f"The run ended with code {code}. {self.progress}"
        return Ending(code, printed.get("id"), fault)
