"""A settings file: settings in plain YAML, and what they were measured with."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import message
from vlaprof.common.model import Model
from vlaprof.common.privacy import Redactor
from vlaprof.common.validation import explain
from vlaprof.protocols.protocol_file import load_protocol, preset_names, read_mapping, without_blanks

if TYPE_CHECKING:
    from vlaprof.profiler.record.record import Record
    from vlaprof.profiler.spec.run import Spec

_WRITTEN = (
    "speedups", "threads", "steps", "precision", "control_hz", "execution_horizon", "action_queue", "fresh_replies",
)  # fmt: skip
_INPUTS = ("cameras", "state_dim", "state", "arrays", "history")
_PATHS_OR_NAMES = ("checkpoint", "protocol", "episodes", "python", "scoring")
"""A value of these may also be a preset's name, a Hugging Face id or a command."""
_PATHS = ("out", "prometheus_file", "sign_key", "frames")


class MeasuredWeights(Model):
    path: str = ""
    sha256: str


class MeasuredWith(Model):
    device: str | None = None
    cores: int | None = None
    weights: list[MeasuredWeights] = []
    policy_sha256: str | None = None
    """Of the policy's file, if it has one."""
    record: str | None = None
    confirmed: bool | None = None
    """Whether `optimize` confirmed these settings. Null for a file from elsewhere."""


class SettingsOrigin(Model):
    """What a spec keeps of its settings file besides the values, so that no worker has to read the file again."""

    path: str
    measured_with: MeasuredWith
    options_overridden: bool = False


class SettingsFile(Model):
    values: dict[str, Any]
    """As text, for a spec to check. Paths are absolute."""
    origin: SettingsOrigin


def read_settings_file(path: str | os.PathLike[str]) -> SettingsFile:
    if not os.fspath(path).strip():
        raise InputError(message("{--settings} is empty. Is a shell variable unset?"))
    file = expand_home(path)
    document = read_mapping(file, keep_blanks=True)
    try:
        measured_with = MeasuredWith.model_validate(without_blanks(document.pop("measured_with", None)) or {})
    except ValidationError as error:
        raise InputError(f"In {path}, under measured_with: {explain(error, MeasuredWith.model_fields)}.") from error

    values = {}
    for typed_key, value in without_blanks(document).items():
        key = "options" if typed_key == "option" else typed_key.replace("-", "_")
        if key in values:
            raise InputError(f"{path} gives '{key}' twice.")
        if key == "options" and isinstance(value, dict):
            # An option that is `none` or empty reaches the policy as that text.
            values[key] = {str(name): _plain(text) for name, text in document[typed_key].items()}
        else:
            values[key] = _with_absolute_paths(key, value, file.parent.absolute())
    return SettingsFile(values=values, origin=SettingsOrigin(path=os.fspath(path), measured_with=measured_with))


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, str) else value


def _with_absolute_paths(key: str, value: Any, folder: Path) -> Any:
    """A path in a settings file is relative to that file's folder."""
    if key == "protocol" and isinstance(value, dict):
        return {name: _with_absolute_paths(name, item, folder) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_absolute_paths(key, item, folder) for item in value]
    if not isinstance(value, str) or not value or (key == "protocol" and value in preset_names()):
        return value
    path = folder / expand_home(value)
    # Unlike Path.exists, this takes a text that is too long for a file's name.
    if key in _PATHS or (key in _PATHS_OR_NAMES and os.path.exists(path)):  # noqa: PTH110
        return str(path)
    return value


def write_settings_file(
    path: str | os.PathLike[str], spec: "Spec", record: "Record", confirmed: bool | None = None
) -> None:
    """Writes the settings that decide how the policy runs. `record` is what was measured with them."""
    file = expand_home(path)
    redactor = spec.redactor()
    given = spec.model_dump(exclude_defaults=True)
    values = {key: given[key] for key in _WRITTEN if key in given}
    if spec.device.lower() == "cpu":
        values["device"] = "cpu"
    # A LeRobot checkpoint here would take the place of the policy that the file is later used with.
    if spec.checkpoint and record.policy.kind != "lerobot":
        values["checkpoint"] = [_portable_path(name, file.parent, redactor) for name in spec.checkpoint]
    options = _without_secrets(spec.options, redactor)
    if options:
        values["options"] = options
    protocol = _portable_protocol(spec, record)
    if protocol:
        values["protocol"] = redactor.publish(protocol)
    values["measured_with"] = _measured_with(record).changed(confirmed=confirmed).model_dump(exclude_none=True)

    lines = ["# Settings for vlaprof. Use them as in `vlaprof run POLICY --settings THIS_FILE`. Flags override them."]
    if confirmed is False:
        lines.append("# UNCONFIRMED: these were the best that `vlaprof optimize` found, but it could not confirm them.")
    for name in spec.options.keys() - options.keys():
        lines.append(f"# The option {name!r} is left out, because it holds a secret. Give it with the command.")
    lines.append(yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=1000))
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(lines), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _without_secrets(options: Mapping[str, str], redactor: Redactor) -> dict[str, str]:
    kept = {}
    for name, value in options.items():
        assignment = f"{name}={value}"
        if redactor.hide(assignment) == assignment:
            kept[name] = value
    return kept


def _portable_path(name: str, folder: Path, redactor: Redactor) -> str:
    path = expand_home(name).absolute()
    if not path.exists():
        return redactor.hide(name)
    if path.is_relative_to(folder.absolute()):
        return str(path.relative_to(folder.absolute()))
    if path.is_relative_to(Path.home()):
        return str("~" / path.relative_to(Path.home()))
    return str(path)


def _portable_protocol(spec: "Spec", record: "Record") -> str | dict[str, Any] | None:
    """The robot has neither the protocol's file nor the data, so what they said of the inputs is written out."""
    used_data = record.protocol.episodes or record.protocol.frames
    is_a_preset = isinstance(spec.protocol, str) and spec.protocol in preset_names()
    if is_a_preset and not used_data:
        return spec.protocol
    protocol = load_protocol(spec.protocol)
    if used_data:
        protocol = protocol.changed(**{key: getattr(record.protocol, key) for key in _INPUTS})
    return protocol.model_dump(mode="json", exclude_defaults=True, exclude={"episodes", "frames"})


def _measured_with(record: "Record") -> MeasuredWith:
    return MeasuredWith(
        device=record.device.model,
        cores=record.host.usable_cores,
        weights=[MeasuredWeights(path=file.path, sha256=file.sha256) for file in record.weights.files],
        policy_sha256=record.policy.file_sha256,
        record=record.id,
    )
