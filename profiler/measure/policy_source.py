"""Tells which kind of policy the user named."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import message
from vlaprof.profiler.measure.weights.files import sha256
from vlaprof.profiler.measure.weights.locating import locate, locate_lerobot
from vlaprof.profiler.record.schema import Policy
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.control import PolicySource
from vlaprof.protocols.lerobot_folder import base_of, folder_of, is_a_policy, is_an_adapter

_POLICY_FILE = re.compile(r"(?P<path>.+\.py)(:(?P<function>\w+))?", re.DOTALL)
_GENERIC_FOLDER_NAMES = ("pretrained_model", "checkpoints")


@dataclass(frozen=True)
class NamedPolicy:
    source: PolicySource
    named_as: str
    default_name: str

    def describe(self) -> Policy:
        file_sha256 = sha256(Path(self.source.path)) if self.source.path else None
        return Policy(
            kind=self.source.kind,
            source=self.named_as,
            file_sha256=file_sha256,
            options=self.source.options,
            details={},
        )


def find_policy(spec: Spec, pickled_policy: str | None = None) -> NamedPolicy:
    name = str(spec.policy)
    if pickled_policy:
        return _object_policy(name, pickled_policy, spec)
    if name == "demo":
        return _demo_policy(spec)
    file = _POLICY_FILE.fullmatch(name)
    if file:
        return _file_policy(name, expand_home(file["path"]), file["function"] or "load", spec)
    return _lerobot_policy(name, spec)


def _object_policy(name: str, pickle_path: str, spec: Spec) -> NamedPolicy:
    checkpoints = _locate_all(spec.checkpoint)
    source = PolicySource(kind="object", path=pickle_path, checkpoints=checkpoints, options=spec.options)
    return NamedPolicy(source, named_as=name, default_name=name)


def _demo_policy(spec: Spec) -> NamedPolicy:
    if spec.checkpoint:
        raise InputError(message("The demo has its own weights. Leave out {--checkpoint}, or name your policy file."))
    return NamedPolicy(PolicySource(kind="demo", options=spec.options), named_as="demo", default_name="demo")


def _file_policy(name: str, file: Path, function: str, spec: Spec) -> NamedPolicy:
    path = file.absolute()
    if not path.is_file():
        raise InputError(f"The policy file {path} does not exist.")
    source = PolicySource(
        kind="file",
        path=str(path),
        function=function,
        checkpoints=_locate_all(spec.checkpoint),
        options=spec.options,
    )
    return NamedPolicy(source, named_as=name, default_name=path.stem)


def _lerobot_policy(name: str, spec: Spec) -> NamedPolicy:
    is_local = bool(name) and expand_home(name).exists()
    if not is_local and "/" not in name:
        raise InputError(
            f"'{name}' does not exist. POLICY is demo, FILE.py[:FUNCTION], or a LeRobot checkpoint's folder "
            "or Hugging Face id."
        )
    folder = _lerobot_folder(locate_lerobot(name))
    others = [locate_lerobot(other) for other in spec.checkpoint]
    policies = [other for other in others if is_a_policy(other)]
    replacements = [other for other in policies if is_an_adapter(other) or not is_an_adapter(folder)]
    if len(replacements) > 1 and not any(is_an_adapter(other) for other in replacements):
        raise InputError(message("{--checkpoint} names several LeRobot policies. Measure one at a time."))
    if replacements:
        # A LeRobot checkpoint is the whole policy, so another one takes its place.
        chosen = max(replacements, key=is_an_adapter)
        rest = list(spec.checkpoint)
        other_name = rest.pop(others.index(chosen))
        return _lerobot_policy(other_name, spec.model_copy(update={"checkpoint": rest}))
    if policies:
        _refuse_a_second_base(folder, policies[0])
    checkpoints = (str(folder), *map(str, others))
    source = PolicySource(kind="lerobot", checkpoints=checkpoints, options=spec.options)
    default_name = _folder_name(folder) if is_local else name.partition("/")[2]
    return NamedPolicy(source, named_as=name, default_name=default_name)


def _refuse_a_second_base(adapter: Path, named_base: Path) -> None:
    own_base = base_of(adapter)
    if own_base and Path(own_base).is_dir() and not Path(own_base).samefile(folder_of(named_base)):
        raise InputError(
            message(
                "{adapter} is an adapter whose base is {own_base}, and {--checkpoint} names {named_base}. To measure "
                "that, name it as the policy. To make it the base, change adapter_config.json.",
                adapter=adapter,
                own_base=own_base,
                named_base=named_base,
            )
        )


def _locate_all(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(str(locate(name)) for name in names)


def _lerobot_folder(path: Path) -> Path:
    """The checkpoint's folder, given that or one of its main files. Refuses what LeRobot could not load."""
    folder = folder_of(path)
    if not is_a_policy(folder):
        _refuse_broken_json(folder / "config.json")
        raise InputError(
            f"{path} is not a LeRobot checkpoint: it has no config.json with a policy's type and input_features. "
            f"Load other models in a policy file: vlaprof run FILE.py --checkpoint {path}"
        )
    if not any(folder.glob("*model*.safetensors*")):
        raise InputError(f"{folder} has no model.safetensors. Download or save the checkpoint again.")
    for name in ("policy_preprocessor.json", "policy_postprocessor.json"):
        if not (folder / name).exists():
            raise InputError(
                f"{folder} has no {name}, so it may be from before LeRobot 0.4. Convert it with "
                "`python -m lerobot.processor.migrate_policy_normalization`."
            )
    return folder


def _refuse_broken_json(file: Path) -> None:
    try:
        json.loads(file.read_bytes())
    except OSError:
        return
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}.") from error


def _folder_name(folder: Path) -> str:
    """A short name for a checkpoint, such as `act-020000` for `act/checkpoints/020000/pretrained_model`."""
    parts = [part for part in folder.resolve().parts if part not in _GENERIC_FOLDER_NAMES]
    if len(parts) > 3 and parts[-2] == "snapshots":
        # A hub cache keeps a model at models--OWNER--NAME/snapshots/REVISION.
        return parts[-3].rsplit("--", 1)[-1]
    if parts[-1].isdigit():
        return "-".join(parts[-2:])
    return parts[-1]
