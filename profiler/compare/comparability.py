"""What two records must share before their figures can be compared. Everything that groups records asks here."""

import hashlib
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Protocol

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.common.validation import suggest
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Device, Evidence, Host, Replay, Workload
from vlaprof.protocols import protocol as protocols

_ALIASES = {
    "integration_steps": "steps",
    "rate_hz": "rate",
    "pacing": "rate",
    "state": "state_dim",
    "episodes": "inputs",
}
_MAKE_THE_INPUTS = {"cameras", "state_dim", "instruction", "history", "arrays"}
_LONGEST_VALUE = 100
MEMORY_BASIS = "memory_basis"


class Circumstances(Protocol):
    """A record has these, and so has a launch that is ready to be timed."""

    @property
    def protocol(self) -> protocols.Protocol: ...
    @property
    def workload(self) -> Workload: ...
    @property
    def device(self) -> Device: ...
    @property
    def host(self) -> Host: ...


def conditions(measured: Circumstances) -> dict[str, Any]:
    protocol, workload = measured.protocol, measured.workload
    return {
        "api": workload.api,
        "layout": protocol.layout,
        "cameras": _cameras(protocol),
        "state_dim": _state(protocol),
        "history": protocol.history,
        "arrays": _arrays(protocol),
        "instruction": " | ".join(protocol.instructions()),
        "inputs": _inputs(measured),
        "precision": protocol.precision,
        "threads": workload.threads,
        "speedups": ",".join(workload.speedups) or None,
        "steps": protocol.integration_steps,
        "prediction_horizon": protocol.prediction_horizon,
        "execution_horizon": protocol.execution_horizon,
        "episode_steps": protocol.episode_steps,
        "rate": f"{workload.rate_hz:g} Hz" if workload.rate_hz else "back to back",
        "robots": workload.robots,
        "link": str(workload.link) if workload.link else None,
        "shared_gpu": workload.shared_gpu,
        "device": _device(measured),
    }


def _cameras(protocol: protocols.Protocol) -> str:
    cameras = {}
    for name, camera in sorted((protocol.cameras or {}).items()):
        cameras[name] = camera.changed(history=camera.history or protocol.history)
    return protocols.describe_cameras(cameras)


def _state(protocol: protocols.Protocol) -> str | int | None:
    if protocol.state:
        return ", ".join(f"{name} {width}" for name, width in protocol.state.items())
    return protocol.state_dim


def _arrays(protocol: protocols.Protocol) -> str | None:
    arrays = [f"{key} {array}" for key, array in sorted(protocol.inputs().items()) if key.startswith("arrays")]
    return ", ".join(arrays) if arrays else None


def _inputs(measured: Circumstances) -> str:
    digest = (measured.workload.inputs_sha256 or "")[:12]
    if measured.protocol.episodes:
        return f"{_replayed(measured.workload.replay)} of the episodes {digest}"
    if measured.protocol.frames:
        return f"frames {digest}"
    return f"seed {measured.protocol.seed}"


def _replayed(replay: Replay | None) -> str:
    if replay is None:
        return "no observations"
    if len(replay.names) == replay.episodes:
        return f"{replay.observations} observations"
    choice = hashlib.sha256(json.dumps(sorted(replay.names)).encode()).hexdigest()[:6]
    return f"{replay.observations} observations (choice {choice})"


def _device(measured: Circumstances) -> str:
    if measured.device.kind == "unknown":
        return measured.device.model
    # The host's cores launch a GPU's kernels and prepare its inputs.
    return f"{measured.device.model}, {measured.host.usable_cores} cores"


def group_key(record: Evidence) -> str:
    """The same for records whose latency can be compared."""
    shared = conditions(record) | {"prediction_horizon": _horizon_stated_or_seen(record)}
    return hashlib.sha256(json.dumps(shared, sort_keys=True).encode()).hexdigest()[:16]


def platform_of(record: Record) -> dict[str, str]:
    """What even different models, each under its own workload, must share for their D to be compared."""
    shared = conditions(record)
    return {
        "device": shared["device"],
        "precision": shared["precision"] or "unstated",
        MEMORY_BASIS: str(record.summary.memory_basis),
    }


def read_names(names: Collection[str], measured: Circumstances) -> set[str]:
    known = [*conditions(measured), MEMORY_BASIS]
    words = {word.strip().lower().replace("-", "_") for word in ",".join(names).split(",")} if names else set()
    if "all" in words:
        return set(known)
    varied = {_ALIASES.get(word, word) for word in words}
    unknown = sorted(varied - set(known))
    if unknown:
        hint = suggest(unknown[0], known)
        raise InputError(message("{--vary} does not know '{name}'{hint}.", name=unknown[0], hint=hint))
    return varied


def took_turns(old: Record, new: Record) -> bool:
    has_as_many_launches = len(old.samples.launches) == len(new.samples.launches)
    return old.pairing is not None and old.pairing == new.pairing and has_as_many_launches


def accepted_differences(names: Collection[str], old: Record, new: Record) -> set[str]:
    """Those that the user named. What differs between the sides of one `ab` is the thing compared."""
    accepted = read_names(names, old)
    if took_turns(old, new):
        accepted |= differences_between(old, new).keys()
    return accepted


def differences_between(old: Circumstances, new: Circumstances) -> dict[str, tuple[Any, Any]]:
    """Without those that follow from others."""
    before, after = conditions(old), conditions(new)
    differences = {key: (before[key], after[key]) for key in before if before[key] != after[key]}
    if differences.keys() & _MAKE_THE_INPUTS or _only_the_hashing_differs(old, new):
        differences.pop("inputs", None)
    if differences.keys() & {"api", "cameras", "state_dim"}:
        differences.pop("layout", None)
    if _horizon_stated_or_seen(old) == _horizon_stated_or_seen(new):
        differences.pop("prediction_horizon", None)
    return differences


def _horizon_stated_or_seen(measured: Circumstances) -> int | None:
    """A reply's length is noted as the prediction horizon, unless an execution horizon or a queue explains it."""
    if measured.protocol.prediction_horizon is None and measured.workload.reply_shape:
        return measured.workload.reply_shape[0]
    return measured.protocol.prediction_horizon


def _only_the_hashing_differs(old: Circumstances, new: Circumstances) -> bool:
    """Hashes of different versions cannot be compared, which leaves only the names of the data to go by."""
    if old.workload.inputs_version == new.workload.inputs_version:
        return False
    return _names_of_the_data(old.protocol) == _names_of_the_data(new.protocol)


def _names_of_the_data(protocol: protocols.Protocol) -> tuple[str, int, str | None]:
    return Path(protocol.frames or "").name, protocol.seed, protocol.episodes


def require_alike(old: Circumstances, new: Circumstances, varied: set[str]) -> dict[str, tuple[Any, Any]]:
    """The differences, all of which the user has named."""
    differences = differences_between(old, new)
    unnamed = [key for key in differences if key not in varied]
    if unnamed:
        raise InputError(
            message(
                "The records differ in {listed}. Measure both alike or, to compare across that, pass {--vary} {keys}.",
                listed="; ".join(describe_difference(key, *differences[key]) for key in unnamed),
                keys=",".join(unnamed),
            )
        )
    return differences


def describe_difference(key: str, before: Any, after: Any) -> str:
    shown_before, shown_after = excerpts([before, after], _LONGEST_VALUE)
    return f"{key} ({shown_before} → {shown_after})"


def excerpts(values: Sequence[object], longest: int) -> list[str]:
    """Values as text. Long ones are shown from just before the place where they part, so that they look different."""
    texts = {str(value) for value in values if value is not None}
    start = 0
    if len(texts) > 1 and max(map(len, texts)) > longest:
        shared = os.path.commonprefix(list(texts))  # noqa: RUF071  (these are not paths)
        start = max(0, len(shared) - longest // 4)
    return [_excerpt(value, start, start + longest) for value in values]


def _excerpt(value: object, start: int, end: int) -> str:
    if value is None:
        return "unstated"
    text = str(value)
    before = "…" if start else ""
    after = "…" if len(text) > end else ""
    return f"{before}{text[start:end]}{after}" or "empty"
