"""Finds the records that earlier runs of a sweep left, and that still hold."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vlaprof.common.folders import expand_home
from vlaprof.profiler.compare.environment import first_few
from vlaprof.profiler.jobs.environment import Interpreter
from vlaprof.profiler.jobs.scheduler import Scheduler
from vlaprof.profiler.measure.weights.files import remembered_sha256
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import SourceFile
from vlaprof.profiler.record.signing import SigningKey
from vlaprof.profiler.record.store import read_folder
from vlaprof.profiler.record.weights import WeightFile
from vlaprof.profiler.sweep.cells import Sweep
from vlaprof.profiler.sweep.fingerprints import changed_facts, fingerprint_of
from vlaprof.profiler.sweep.planning import PlannedCell

_HIDDEN_HOME = "~user/"
_BEFORE_THE_FINGERPRINT = "."
_BUSY = "other processes kept the machine busy the last time. To keep such cells, pass --keep-busy"
_SERVER_NOT_OURS = "nothing shows whether a server that the sweep does not start has changed"
_PACKAGES_NOT_SEEN = (
    "the server's packages cannot be seen, and may have changed. To keep such cells, begin `launch` with the "
    "server's Python, as in `.venv/bin/python serve.py`"
)
_NOT_SIGNED = (
    "this key has not signed the earlier record, and a sweep signs only what it measures. To keep such cells, first "
    "sign their records with `vlaprof sign`"
)
_FROM_AN_EARLIER_RELEASE = "the earlier record does not say in what environment it was measured"


@dataclass(frozen=True)
class Earlier:
    """What the folder has for a cell. With neither field, the cell is new."""

    record: Record | None = None
    """It still holds. It is under today's rules, because it will be ranked against new ones."""
    why_stale: str | None = None
    """Words for the user, which follow "because"."""


class EarlierRecords:
    def __init__(self, sweep: Sweep, scheduler: Scheduler, keeps_busy: bool) -> None:
        # Opening them refuses a missing or locked key before any cell is measured.
        named_keys = {cell.spec.sign_key for cell in sweep.cells}
        self._signing_keys = {name: SigningKey.open(name) for name in named_keys if name}
        records, _ = read_folder(sweep.out)
        self._newest_first = [record for record in records if record.status == "complete" and record.cell]
        self._sweep_folder = sweep.folder
        self._scheduler = scheduler
        self._keeps_busy = keeps_busy
        self._sha256 = cache(remembered_sha256)
        self._fingerprint = cache(self._read_fingerprint)

    def mark_of(self, planned: PlannedCell) -> str:
        """The `cell` of a record that is measured now: its key, and its environment's fingerprint if that is known."""
        fingerprint = self._fingerprint(planned.cell.spec.device, planned.interpreter)
        if fingerprint is None:
            return planned.key
        return planned.key + _BEFORE_THE_FINGERPRINT + fingerprint

    def find(self, planned: PlannedCell) -> Earlier:
        of_the_cell = [record for record in self._newest_first if str(record.cell).startswith(planned.key)]
        if not of_the_cell:
            return Earlier()
        if not planned.cell.spec.starts_its_server:
            return Earlier(why_stale=_SERVER_NOT_OURS)
        fingerprint = self._fingerprint(planned.cell.spec.device, planned.interpreter)
        if fingerprint is None:
            return Earlier(why_stale=_PACKAGES_NOT_SEEN)
        for record in of_the_cell:
            if record.cell == self.mark_of(planned) and self._files_are_unchanged(record):
                today = record.under_todays_rules()
                if _machine_was_busy(today) and not self._keeps_busy:
                    return Earlier(why_stale=_BUSY)
                key = planned.cell.spec.sign_key
                if key and not self._signing_keys[key].has_signed(record):
                    return Earlier(why_stale=_NOT_SIGNED)
                return Earlier(today)
        return Earlier(why_stale=_what_changed(of_the_cell[0], fingerprint))

    def _read_fingerprint(self, device: str, interpreter: Interpreter | None) -> str | None:
        if interpreter is None:
            return None
        facts = self._scheduler.describe_environment(device, interpreter, self._sweep_folder)
        return None if facts is None else fingerprint_of(facts)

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


def _machine_was_busy(record: Record) -> bool:
    if any(check.name == "cpu_sharing" and check.status == "warn" for check in record.checks):
        return True
    # With `shared_gpu`, the others on the GPU are a part of what was to be measured.
    if record.workload.shared_gpu:
        return False
    return any(launch.gpu_arrivals for launch in record.samples.launches)


def _what_changed(record: Record, fingerprint: str) -> str:
    _, _, earlier = str(record.cell).partition(_BEFORE_THE_FINGERPRINT)
    if not earlier:
        return _FROM_AN_EARLIER_RELEASE
    if earlier == fingerprint:
        return "the policy's code or weights have changed"
    names = changed_facts(earlier, fingerprint)
    if not names:
        return "an environment variable, an installed package or the machine has changed"
    return f"of a change in {first_few(names)}"
