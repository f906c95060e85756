"""Runs a sweep: checks every cell, finds those that are measured already, and measures the rest."""

import hashlib
import json
import os
import queue
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.jobs import cluster
from vlaprof.profiler.jobs.device_slots import slots_in_use
from vlaprof.profiler.jobs.scheduler import LocalScheduler, Scheduler, Task
from vlaprof.profiler.measure.attaching import check_attach
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.own_server import plan_server
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.sources.observations import check_the_data
from vlaprof.profiler.measure.weights.declared import declare, files_in
from vlaprof.profiler.measure.weights.files import remembered_sha256, sha256
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.record.readings import WeightFile
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import SourceFile
from vlaprof.profiler.record.scoring import load_scoring
from vlaprof.profiler.record.store import RecordSlot, read_folder
from vlaprof.profiler.spec.labels import respell
from vlaprof.profiler.spec.run import SETTINGS, Spec
from vlaprof.profiler.sweep.sweep_file import Cell, Sweep

_CHANGE_FIGURES = {key for key, setting in SETTINGS.items() if setting.changes_figures}


def run_sweep(sweep: Sweep, ray_address: str | None, progress: Progress) -> None:
    """Leaves each cell with its record, its fault, or both."""
    with ExitStack() as stack:
        progress.phase("Checking every cell")
        scheduler: Scheduler
        if ray_address:
            scheduler = stack.enter_context(cluster.connect(ray_address))
        else:
            choices = {cell.spec.device for cell in sweep.cells}
            nvml = None if choices == {"cpu"} else stack.enter_context(open_nvml())
            scheduler = LocalScheduler(slots_in_use(choices, nvml))
        stack.enter_context(closing(scheduler))
        with _in_folder(sweep.folder):
            for cell in sweep.cells:
                _plan(cell, scheduler)
            _reuse_records(sweep)
        RecordSlot.reserve(str(sweep.out), sweep.name, datetime.now(timezone.utc)).give_up()
        _measure_missing(sweep, scheduler, progress)


def _measure_missing(sweep: Sweep, scheduler: Scheduler, progress: Progress) -> None:
    endings: queue.SimpleQueue[tuple[Task, Ending]] = queue.SimpleQueue()
    pending = {
        Task(
            Order(spec=cell.spec.changed(out=str(sweep.out)), cell=cell.key),
            sweep.folder,
            lambda *end: endings.put(end),
        ): cell
        for cell in sweep.cells
        if not cell.record
    }
    if reused := len(sweep.cells) - len(pending):
        progress.note(f"{reused} of {len(sweep.cells)} cells are measured already.")
    for task in pending:
        scheduler.submit(task)
    while pending:
        try:
            task, ending = endings.get(timeout=1)
        except queue.Empty:
            running = [f"{cell.label}: {task.step}" for task, cell in pending.items() if task.step]
            progress.say("; ".join(running) or f"{len(pending)} cells are running or waiting")
            continue
        cell = pending.pop(task)
        cell.record, cell.fault = ending.record, respell(ending.fault, "key") if ending.fault else None
        progress.note(f"{len(sweep.cells) - len(pending)} of {len(sweep.cells)}: {cell.describe_result()}")
        if ending.record and ending.error:
            progress.note(str(ending.error))
            cell.saved_elsewhere = str(ending.error)


@contextmanager
def _in_folder(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def _plan(cell: Cell, scheduler: Scheduler) -> None:
    """Gives the cell its name and its key."""
    try:
        default_name, facts = _inspect(cell.spec)
        facts["device"] = [scheduler.describe_device(cell.spec), cell.values.get("device")]
    except InputError as error:
        raise InputError(f"In {cell.label}: {cell.spec.redactor().hide(str(error))}") from error
    # The key is published, and a password among the settings must not be quick to guess from it.
    cell.key = hashlib.pbkdf2_hmac("sha256", json.dumps(facts, sort_keys=True).encode(), b"vlaprof", 100_000).hex()
    varied = [f"{key}={value}" for key, value in cell.values.items() if key not in ("name", "policy")]
    named = [cell.values["policy"]] if cell.spec.name and "policy" in cell.values else []
    cell.spec = cell.spec.changed(name=" ".join([cell.spec.name or default_name, *named, *varied]))


def _inspect(spec: Spec) -> tuple[str, dict[str, Any]]:
    """Its default name, and what it would be measured anew for. Its record has the hashes of weights and code."""
    if spec.policy:
        plan = plan_server(spec)
        name, checkpoints, protocol = plan.policy.default_name, map(Path, plan.policy.source.checkpoints), plan.protocol
    else:
        name, checkpoints, protocol = str(spec.api), map(locate, spec.checkpoint), check_attach(spec)[1]
    return name, {
        "settings": spec.model_dump(include=_CHANGE_FIGURES),
        "protocol": protocol.model_dump(),
        "frames": check_the_data(protocol),
        "scoring": load_scoring(Path(spec.scoring) if spec.scoring else None).model_dump(),
        "links": [_pointed_at(value) for value in (spec.policy or "", *spec.options.values())],
        "checkpoints": [[*map(str, declare(each).counted or files_in(each)), _configs(each)] for each in checkpoints],
    }


def _pointed_at(text: str) -> list[object] | None:
    """A setting may name a link that moves, or a file that is edited."""
    with suppress(OSError, RuntimeError):
        path = expand_home(text).resolve(strict=True)
        return [
            str(path),
            _configs(path) if path.is_dir() else sha256(path) if path.suffix == ".py" else path.stat().st_mtime_ns,
        ]
    return None


def _configs(path: Path) -> dict[str, str]:
    folder = path if path.is_dir() else path.parent
    found = (file for pattern in ("*config*.json", "*config*.y*ml", "policy_*.json") for file in folder.glob(pattern))
    return {file.name: sha256(file) for file in found if file.is_file()}


def _reuse_records(sweep: Sweep) -> None:
    hash_of: Callable[[Path], str] = cache(remembered_sha256)
    records = [record for record in read_folder(sweep.out)[0] if record.status == "complete"]

    def is_current(record: Record) -> bool:
        with suppress(OSError, RuntimeError):
            files: list[WeightFile | SourceFile] = [*record.policy.source_files, *record.weights.files]
            return all(hash_of(_on_disk(file.path, sweep)) == file.sha256 for file in files)
        return False

    # Nothing shows whether a server that we do not start is still the same.
    for cell in (cell for cell in sweep.cells if cell.spec.policy or cell.spec.launch):
        cell.record = next((record for record in records if record.cell == cell.key and is_current(record)), None)
        cell.is_reused = cell.record is not None


def _on_disk(recorded: str, sweep: Sweep) -> Path:
    """A record hides whose home folder a file was in, so another user's is looked for among them all."""
    if recorded.startswith("~user/"):
        rest = recorded.removeprefix("~user/")
        homes = [*(above for above in sweep.folder.parents), *Path("/home").glob("*")]
        return next((home / rest for home in homes if os.path.exists(home / rest)), Path(recorded))  # noqa: PTH110
    return expand_home(recorded)
