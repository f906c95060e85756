"""Builds the policy that a server was asked for."""

import importlib.util
import json
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.common.validation import suggest
from vlaprof.protocols.control import Description, ServerSpec, resolve
from vlaprof.servers.runtime import gpu_problem

TORCH_DTYPE_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Settings:
    """A setting that nobody gave is None."""

    device: str
    precision: str | None
    integration_steps: int | None
    prediction_horizon: int | None
    execution_horizon: int | None
    checkpoint: str | None
    checkpoints: tuple[str, ...]
    options: dict[str, str]


def check_settings(settings: Settings, known_options: Collection[str]) -> None:
    """For the built-in policies, once they have imported torch."""
    for key in settings.options:
        if key not in known_options:
            raise InputError(f"This policy has no option '{key}'{suggest(key, known_options) or ': it has none'}.")
    if settings.device != "cpu" and gpu_problem():
        raise PolicyError("The policy cannot use its device.")


def load_policy(spec: ServerSpec) -> Any:
    source, protocol = spec.source, spec.protocol
    settings = Settings(
        device=spec.device,
        precision=protocol.precision,
        integration_steps=protocol.integration_steps,
        prediction_horizon=protocol.prediction_horizon,
        execution_horizon=protocol.execution_horizon,
        checkpoint=next(iter(source.checkpoints), None),
        checkpoints=source.checkpoints,
        options=dict(source.options),
    )
    # Imported on demand: a user's policy may have neither torch nor LeRobot.
    if source.kind == "demo":
        from vlaprof.servers.policies.demo import DemoPolicy

        # It takes any cameras, so those that it is measured with are its own.
        return DemoPolicy(
            settings, resolve(protocol, Description(), spec.default_inputs).protocol if spec.measured else None
        )
    if source.kind == "lerobot":
        from vlaprof.servers.policies.lerobot_policy import LeRobotPolicy

        return LeRobotPolicy(settings, protocol.cameras)
    if spec.object_fd is not None:
        policy = _receive(spec.object_fd)
        policy = policy(settings) if isinstance(policy, type) or not hasattr(policy, "infer") else policy
    else:
        policy = load_from_file(str(source.path), source.function, settings)
    if not callable(getattr(policy, "infer", None)):
        raise PolicyError(
            f"{source.function}() returned {type(policy).__name__}, which has no infer(observation) method. "
            "Return an object that has one."
        )
    return policy


def _receive(descriptor: int) -> Any:
    """The only pickle that is ever read. The user's own process has just written it."""
    import cloudpickle

    with os.fdopen(descriptor, "rb") as file:
        sys.path[:0] = json.loads(file.readline())
        return cloudpickle.load(file)


def load_from_file(path: str, function: str, settings: Settings) -> Any:
    file = Path(path)
    clashes = _hidden_neighbours(file)
    sys.path.insert(0, str(file.parent))
    sys.argv = [path]
    try:
        module = _import(file)
        if not callable(getattr(module, function, None)):
            raise PolicyError(
                f"{file.name} has no function {function}(settings). Define it, or name another as {file.name}:FUNCTION."
            )
        return getattr(module, function)(settings)
    except (ImportError, AttributeError) as error:
        if clash := next((name for name in clashes if f"'{name}'" in str(error)), None):
            raise PolicyError(
                f"The policy's own module '{clash}' has the name of one that the server had already imported, "
                f"so the policy got the wrong one ({error}). Rename yours."
            ) from error
        raise


def _import(file: Path) -> ModuleType:
    name = "vlaprof_user_policy" if file.stem in sys.modules or "." in file.stem else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _hidden_neighbours(file: Path) -> list[str]:
    names = [module.stem for module in file.parent.glob("*.py")]
    names += [marker.parent.name for marker in file.parent.glob("*/__init__.py")]
    return [name for name in names if name in sys.modules]
