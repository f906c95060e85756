"""Tells which kind of policy the user named."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.weights.files import sha256
from vlaprof.profiler.measure.weights.locating import locate, locate_lerobot
from vlaprof.profiler.record.schema import Policy
from vlaprof.profiler.spec import Spec
from vlaprof.protocols.control import PolicySource

_POLICY_FILE = re.compile(r"(?P<path>.+\.py)(:(?P<function>\w+))?", re.DOTALL)
_UNTELLING_FOLDERS = ("pretrained_model", "checkpoints")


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
    policy, checkpoints, options = str(spec.policy), spec.checkpoint, spec.options
    if pickled_policy:
        source = PolicySource(kind="object", path=pickled_policy, checkpoints=_locate_all(checkpoints), options=options)
        return NamedPolicy(source, policy, policy)
    if policy == "demo":
        if checkpoints:
            raise InputError("The demo has its own weights. Leave out --checkpoint, or name your policy file.")
        return NamedPolicy(PolicySource(kind="demo", options=options), policy, "demo")
    if file := _POLICY_FILE.fullmatch(policy):
        path = Path(file["path"]).expanduser().absolute()
        if not path.is_file():
            raise InputError(f"The policy file {path} does not exist.")
        source = PolicySource(
            kind="file",
            path=str(path),
            function=file["function"] or "load",
            checkpoints=_locate_all(checkpoints),
            options=options,
        )
        return NamedPolicy(source, policy, path.stem)
    if "/" not in policy and not (policy and Path(policy).exists()):
        raise InputError(
            f"'{policy}' does not exist. POLICY is demo, FILE.py[:FUNCTION], or a LeRobot checkpoint's folder "
            "or Hugging Face id."
        )
    folder = _lerobot_folder(locate_lerobot(policy))
    source = PolicySource(kind="lerobot", checkpoints=(str(folder), *_locate_all(checkpoints)), options=options)
    is_local = Path(policy).expanduser().exists()
    return NamedPolicy(source, policy, _folder_name(folder) if is_local else policy.split("/", 1)[1])


def _locate_all(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(str(locate(name)) for name in names)


def _lerobot_folder(path: Path) -> Path:
    folder = path.parent if path.name in ("config.json", "model.safetensors") else path
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except OSError:
        config = {}
    except ValueError as error:
        raise InputError(f"{folder / 'config.json'} is not valid JSON: {error}.") from error
    if not isinstance(config, dict) or not {"type", "input_features"} <= config.keys():
        raise InputError(
            f"{path} is not a LeRobot checkpoint: it has no config.json with a policy's type and input_features. "
            f"Load other models in a policy file: vlaprof run FILE.py --checkpoint {path}"
        )
    if not any(folder.glob("*model*.safetensors*")):
        raise InputError(f"{folder} has no model.safetensors. Download or save the checkpoint again.")
    for name in ("policy_preprocessor.json", "policy_postprocessor.json"):
        if not (folder / name).exists():
            raise InputError(
                f"{folder} has no {name}, as checkpoints from before LeRobot 0.4 do not. Convert it with "
                "`python -m lerobot.processor.migrate_policy_normalization`."
            )
    return folder


def _folder_name(folder: Path) -> str:
    """`act/checkpoints/020000/pretrained_model` is `act-020000`."""
    parts = [part for part in folder.resolve().parts if part not in _UNTELLING_FOLDERS]
    if len(parts) > 3 and parts[-2] == "snapshots":
        return parts[-3].rsplit("--", 1)[-1]
    return "-".join(parts[-2:]) if parts[-1].isdigit() else parts[-1]
