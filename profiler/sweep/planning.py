"""Checks a cell without starting its server, and gives it a name and a key.

A key changes with whatever the sweep's file asks to be measured. Users' records hold the keys of earlier releases, so
any change to what is hashed, or to how it is written, makes them measure every cell again.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import message
from vlaprof.profiler.jobs.environment import Interpreter
from vlaprof.profiler.jobs.scheduler import Scheduler
from vlaprof.profiler.measure.attaching import check_attach
from vlaprof.profiler.measure.own_server import plan_server
from vlaprof.profiler.measure.sources.observations import check_the_data
from vlaprof.profiler.measure.weights.declared import declare, files_in
from vlaprof.profiler.measure.weights.files import sha256
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.record.scoring import load_scoring
from vlaprof.profiler.spec.run import SETTINGS, Spec
from vlaprof.profiler.sweep.cells import Cell
from vlaprof.profiler.sweep.fingerprints import interpreter_of
from vlaprof.protocols.protocol import Protocol

_SETTINGS_THAT_CHANGE_FIGURES = {key for key, setting in SETTINGS.items() if setting.changes_figures}
# Any other setting enters a key only when it is not at its default, so that adding one leaves the keys as they are.
_ALWAYS_IN_THE_KEY = {
    "policy", "url", "api", "launch", "pid", "checkpoint", "options", "python", "shared_gpu", "protocol", "episodes",
    "precision", "steps", "requests", "warmup", "rate", "robots", "link", "launches", "max_time", "breakdown",
    "scoring",
}  # fmt: skip
_CONFIG_PATTERNS = ("*config*.json", "*config*.y*ml", "policy_*.json")


@dataclass(frozen=True)
class PlannedCell:
    cell: Cell
    record_name: str
    key: str
    interpreter: Interpreter | None
    """The Python of its server, if that is known."""


@dataclass(frozen=True)
class _Workload:
    default_name: str
    checkpoints: list[Path]
    protocol: Protocol
    interpreter: Interpreter | None


def plan_cell(cell: Cell, scheduler: Scheduler) -> PlannedCell:
    """The working folder must be the sweep's."""
    try:
        workload = _resolve(cell.spec)
        facts = _facts_that_change_figures(cell.spec, workload)
        facts["device"] = [scheduler.describe_device(cell.spec), cell.values.get("device")]
    except InputError as error:
        cause = error.message.with_text(cell.spec.redactor().hide)
        raise InputError(message("In {label}: {cause}", label=cell.label, cause=cause)) from error
    # The key is published, and a password among the settings must not be quick to guess from it.
    key = hashlib.pbkdf2_hmac("sha256", json.dumps(facts, sort_keys=True).encode(), b"vlaprof", 100_000).hex()
    return PlannedCell(cell, _record_name(cell, workload.default_name), key, workload.interpreter)


def _record_name(cell: Cell, default_name: str) -> str:
    words = [cell.spec.name or default_name]
    # A default name says which policy it is, and a given name does not.
    if cell.spec.name and "policy" in cell.values:
        words.append(cell.values["policy"])
    words += [f"{key}={value}" for key, value in cell.values.items() if key not in ("name", "policy")]
    return " ".join(words)


def _resolve(spec: Spec) -> _Workload:
    if spec.policy:
        plan = plan_server(spec)
        checkpoints = [Path(each) for each in plan.policy.source.checkpoints]
        return _Workload(plan.policy.default_name, checkpoints, plan.protocol, Interpreter(plan.python))
    attachment = check_attach(spec)
    interpreter = interpreter_of(spec.launch) if spec.launch else None
    return _Workload(str(spec.api), [locate(each) for each in spec.checkpoint], attachment.protocol, interpreter)


def _facts_that_change_figures(spec: Spec, workload: _Workload) -> dict[str, object]:
    """The contents of weights and code are not among them, since the record has their hashes."""
    settings = spec.model_dump(include=_ALWAYS_IN_THE_KEY)
    settings |= spec.model_dump(include=_SETTINGS_THAT_CHANGE_FIGURES, exclude_defaults=True)
    # The search for the most robots stops at these budgets. Any other budget only judges the figures.
    if spec.robots == "auto":
        settings |= spec.model_dump(include={"max_p95_ms", "must_keep_up"}, exclude_none=True)
    return {
        "settings": settings,
        "protocol": workload.protocol.model_dump(),
        "frames": check_the_data(workload.protocol),
        "scoring": load_scoring(Path(spec.scoring) if spec.scoring else None).model_dump(),
        # A server that is launched has no policy's path, and the folder that it starts in stands for that.
        "links": [_facts_of_path(value) for value in (spec.policy or ".", *spec.options.values())],
        "checkpoints": [_facts_of_checkpoint(checkpoint) for checkpoint in workload.checkpoints],
    }


def _facts_of_path(text: str) -> list[object] | None:
    """A setting may name a link that moves, or a file that is edited. None if the text names no path."""
    try:
        path = expand_home(text).resolve(strict=True)
        if path.is_dir():
            return [str(path), _config_hashes(path)]
        if path.suffix == ".py":
            return [str(path), sha256(path)]
        return [str(path), path.stat().st_mtime_ns]
    except (OSError, RuntimeError):
        return None


def _facts_of_checkpoint(checkpoint: Path) -> list[object]:
    files = declare(checkpoint).counted or files_in(checkpoint)
    folder = checkpoint if checkpoint.is_dir() else checkpoint.parent
    return [*map(str, files), _config_hashes(folder)]


def _config_hashes(folder: Path) -> dict[str, str]:
    hashes = {}
    for pattern in _CONFIG_PATTERNS:
        for file in folder.glob(pattern):
            if file.is_file():
                hashes[file.name] = sha256(file)
    return hashes
