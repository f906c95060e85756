"""A protocol from a preset or a file, with the command line's overrides."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vlaprof.protocols.errors import InputError
from vlaprof.protocols.model import explain
from vlaprof.protocols.protocol import PRECISIONS, Protocol
from vlaprof.protocols.yaml_file import read_mapping

DEFAULT_PRESET = "robotwin"
_PRESETS = Path(__file__).with_name("presets")


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def load_protocol(source: str | None, **overrides: Any) -> Protocol:
    protocol = _read(_locate(source)) if source else Protocol()
    try:
        protocol = protocol.with_values(**overrides)
    except ValidationError as error:
        raise InputError(f"{explain(error)}.") from error
    if protocol.precision not in (None, *PRECISIONS):
        raise InputError(f"precision is '{protocol.precision}'. Choose from {', '.join(PRECISIONS)}.")
    return protocol


def _locate(source: str) -> Path:
    if source in preset_names():
        return _PRESETS / f"{source}.yaml"
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"'{source}' is neither a file nor a preset. Presets: {', '.join(preset_names())}.")
    return path


def _read(path: Path) -> Protocol:
    try:
        protocol = Protocol.model_validate({"name": path.stem, **read_mapping(path)})
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error, Protocol.model_fields)}.") from error
    if protocol.frames is None:
        return protocol
    return protocol.with_values(frames=str((path.parent / Path(protocol.frames).expanduser()).absolute()))
