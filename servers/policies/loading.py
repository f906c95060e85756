"""Builds the policy that a server was asked for."""

import json
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.common.validation import suggest
from vlaprof.protocols.control import Description, ServerSpec, resolve
from vlaprof.servers.policies.importing import import_file
from vlaprof.servers.runtime import gpu_problem

TORCH_DTYPE_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Settings:
    """What a policy's `load` function is given. A setting that the user did not give is None."""

    device: str
    precision: str | None
    integration_steps: int | None
    prediction_horizon: int | None
    execution_horizon: int | None
    checkpoint: str | None
    checkpoints: tuple[str, ...]
    options: dict[str, str]


def check_settings(settings: Settings, known_options: Collection[str]) -> None:
    """The built-in policies call this once they have imported torch."""
    for key in settings.options:
        if key not in known_options:
            hint = suggest(key, known_options) or ": it has none"
            raise InputError(f"This policy has no option '{key}'{hint}.")
    if settings.device != "cpu" and gpu_problem():
        raise PolicyError("The policy cannot use its device.")


def load_policy(spec: ServerSpec) -> Any:
    settings = _settings(spec)
    # These are imported on demand, because a user's policy may have neither torch nor LeRobot.
    if spec.source.kind == "demo":
        from vlaprof.servers.policies.demo import DemoPolicy

        if not spec.measured:
            return DemoPolicy(settings)
        # The demo takes any cameras, so it reports those that it is measured with.
        return DemoPolicy(settings, resolve(spec.protocol, Description(), spec.default_inputs).protocol)
    if spec.source.kind == "lerobot":
        from vlaprof.servers.policies.lerobot_policy import LeRobotPolicy

        return LeRobotPolicy(settings, spec.protocol.cameras)
    return _load_users_policy(spec, settings)


def _settings(spec: ServerSpec) -> Settings:
    checkpoints = spec.source.checkpoints
    return Settings(
        device=spec.device,
        precision=spec.protocol.precision,
        integration_steps=spec.protocol.integration_steps,
        prediction_horizon=spec.protocol.prediction_horizon,
        execution_horizon=spec.protocol.execution_horizon,
        checkpoint=checkpoints[0] if checkpoints else None,
        checkpoints=checkpoints,
        options=dict(spec.source.options),
    )


def _load_users_policy(spec: ServerSpec, settings: Settings) -> Any:
    source = spec.source
    if spec.object_fd is None:
        policy = load_from_file(str(source.path), source.function, settings)
    else:
        policy = _unpickle(spec.object_fd)
        is_factory = isinstance(policy, type) or not hasattr(policy, "infer")
        if is_factory:
            policy = policy(settings)
    if not callable(getattr(policy, "infer", None)):
        raise PolicyError(
            f"{source.function}() returned {type(policy).__name__}, which has no infer(observation) method. "
            "Return an object that has one."
        )
    return policy


def _unpickle(descriptor: int) -> Any:
    """This is the only pickle that is ever read. The user's own process has just written it."""
    import cloudpickle

    with os.fdopen(descriptor, "rb") as file:
        sys.path[:0] = json.loads(file.readline())
        return cloudpickle.load(file)


def load_from_file(path: str, function: str, settings: Settings) -> Any:
    file = Path(path)
    clashing_names = _neighbours_already_imported(file)
    sys.path.insert(0, str(file.parent))
    sys.argv = [path]
    try:
        module = import_file(file)
        if not callable(getattr(module, function, None)):
            raise PolicyError(
                f"{file.name} has no function {function}(settings). Define it, or name another as {file.name}:FUNCTION."
            )
        return getattr(module, function)(settings)
    except (ImportError, AttributeError) as error:
        for name in clashing_names:
            # Python quotes the module's name in both of these errors.
            if f"'{name}'" in str(error):
                raise PolicyError(
                    f"The policy's own module '{name}' has the name of one that the server had already imported, "
                    f"so the policy got the wrong one ({error}). Rename yours."
                ) from error
        raise


def _neighbours_already_imported(file: Path) -> list[str]:
    """The modules beside `file` that it cannot import, because another module has taken their name."""
    names = [module.stem for module in file.parent.glob("*.py")]
    names += [marker.parent.name for marker in file.parent.glob("*/__init__.py")]
    return [name for name in names if name in sys.modules]
