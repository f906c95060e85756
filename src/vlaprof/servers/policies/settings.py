"""What a policy's `load` is given."""

from collections.abc import Collection
from dataclasses import dataclass

from vlaprof.protocols.errors import InputError, PolicyError
from vlaprof.protocols.model import suggest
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
