"""Finds the records that earlier runs of a sweep left, and that still hold."""

import os
from functools import cache
from pathlib import Path

from vlaprof.common.folders import expand_home
from vlaprof.profiler.measure.weights.files import remembered_sha256
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import SourceFile
from vlaprof.profiler.record.store import read_folder
from vlaprof.profiler.record.weights import WeightFile
from vlaprof.profiler.sweep.cells import Sweep
from vlaprof.profiler.sweep.planning import PlannedCell

_HIDDEN_HOME = "~user/"


class EarlierRecords:
    def __init__(self, sweep: Sweep) -> None:
        records, _ = read_folder(sweep.out)
        self._newest_first = [record for record in records if record.status == "complete"]
        self._sweep_folder = sweep.folder
        self._sha256 = cache(remembered_sha256)

    def find(self, planned: PlannedCell) -> Record | None:
        """The record is under today's rules, because it will be ranked against new ones."""
        # Nothing shows whether a server that we do not start is still the same.
        if not planned.cell.spec.starts_its_server:
            return None
        for record in self._newest_first:
            if record.cell == planned.key and self._files_are_unchanged(record):
                return record.under_todays_rules()
        return None

    def _files_are_unchanged(self, record: Record) -> bool:
        files: list[WeightFile | SourceFile] = [*record.policy.source_files, *record.weights.files]
        try:
            return all(self._sha256(self._locate(file.path)) == file.sha256 for file in files)
        except (OSError, RuntimeError):
            return False

    def _locate(self, recorded: str) -> Path:
        """A record hides which other user's home folder a file was in, so each possible one is tried."""
        if not recorded.startswith(_HIDDEN_HOME):
            return expand_home(recorded)
        for home in [*self._sweep_folder.parents, *Path("/home").glob("*")]:
            path = home / recorded.removeprefix(_HIDDEN_HOME)
            # Unlike Path.exists, this does not raise for a folder that we may not enter.
            if os.path.exists(path):  # noqa: PTH110
                return path
        return Path(recorded)
