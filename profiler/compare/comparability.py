"""What two records must share before their figures can be compared. Everything that groups records asks here."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.common.validation import suggest
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Evidence
from vlaprof.protocols.protocol import describe_cameras

_ALIASES = {
    "integration_steps": "steps",
    "rate_hz": "rate",
    "pacing": "rate",
    "state": "state_dim",
    "episodes": "inputs",
}
_MAKE_THE_INPUTS = {"cameras", "state_dim", "instruction", "history", "arrays"}
MEMORY_BASIS = "memory_basis"


def conditions(record: Evidence) -> dict[str, Any]:
    protocol, workload = record.protocol, record.workload
    cameras = {
        name: each.changed(history=each.history or protocol.history)
        for name, each in sorted((protocol.cameras or {}).items())
    }
    return {
        "api": workload.api,
        "layout": protocol.layout,
        "cameras": describe_cameras(cameras),
        "state_dim": ", ".join(f"{name} {width}" for name, width in (protocol.state or {}).items())
        or protocol.state_dim,
        "history": protocol.history,
        "arrays": ", ".join(
            f"{key} {each}" for key, each in sorted(protocol.inputs().items()) if key.startswith("arrays")
        )
        or None,
        "instruction": " | ".join(protocol.instructions()),
        "inputs": _inputs(record),
        "precision": protocol.precision,
        "steps": protocol.integration_steps,
        "prediction_horizon": protocol.prediction_horizon,
        "execution_horizon": protocol.execution_horizon,
        "episode_steps": protocol.episode_steps,
        "rate": f"{workload.rate_hz:g} Hz" if workload.rate_hz else "back to back",
        "robots": workload.robots,
        "link": workload.link and str(workload.link),
        "shared_gpu": workload.shared_gpu,
        # The host's cores launch a GPU's kernels and prepare its inputs.
        "device": record.device.model + (f", {record.host.usable_cores} cores" * (record.device.kind != "unknown")),
    }


def _inputs(record: Evidence) -> str:
    digest, replay = (record.workload.inputs_sha256 or "")[:12], record.workload.replay
    if record.protocol.episodes:
        return f"{replay.observations if replay else 'no'} observations of the episodes {digest}"
    return f"frames {digest}" if record.protocol.frames else f"seed {record.protocol.seed}"


def group_key(record: Evidence) -> str:
    """The same for records whose latency can be compared."""
    return hashlib.sha256(json.dumps(conditions(record), sort_keys=True).encode()).hexdigest()[:16]


def platform_of(record: Record) -> dict[str, str]:
    """What even different models, each under its own workload, must share for their D to be compared."""
    shared = conditions(record)
    return {
        "device": shared["device"],
        "precision": shared["precision"] or "unstated",
        MEMORY_BASIS: str(record.summary.memory_basis),
    }


def read_names(names: Collection[str], record: Evidence) -> set[str]:
    known = [*conditions(record), MEMORY_BASIS]
    words = {word.strip().lower().replace("-", "_") for name in names for word in name.split(",")}
    words = set(known) if "all" in words else words
    varied = {_ALIASES.get(word, word) for word in words}
    if unknown := sorted(varied - set(known)):
        raise InputError(f"--vary does not know '{unknown[0]}'{suggest(unknown[0], known)}.")
    return varied


def differences_between(old: Evidence, new: Evidence) -> dict[str, tuple[Any, Any]]:
    """Without those that follow from others."""
    before, after = conditions(old), conditions(new)
    differences = {key: (before[key], after[key]) for key in before if before[key] != after[key]}
    # The two formats hash the same frames differently, which leaves only the folder's name to go by.
    folders = {
        (Path(each.protocol.frames or "").name, each.protocol.seed, each.protocol.episodes) for each in (old, new)
    }
    if differences.keys() & _MAKE_THE_INPUTS or (
        len({getattr(each, "schema_version", 2) for each in (old, new)}) > 1 and len(folders) == 1
    ):
        differences.pop("inputs", None)
    if differences.keys() & {"api", "cameras", "state_dim"}:
        differences.pop("layout", None)
    return differences


def require_alike(old: Evidence, new: Evidence, varied: set[str]) -> dict[str, tuple[Any, Any]]:
    """The differences, all of which the user has named."""
    differences = differences_between(old, new)
    if unnamed := [key for key in differences if key not in varied]:
        listed = "; ".join(describe_difference(key, *differences[key]) for key in unnamed)
        raise InputError(
            f"The records differ in {listed}. Measure both alike or, to compare across that, "
            f"pass --vary {','.join(unnamed)}."
        )
    return differences


def describe_difference(key: str, before: Any, after: Any) -> str:
    before, after = ("unstated" if value is None else str(value)[:100] for value in (before, after))
    return f"{key} ({before} → {after})"
