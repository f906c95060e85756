"""Loads a LeRobot checkpoint's config and processors, and applies the user's settings to the config."""

import json
from pathlib import Path
from typing import Any

import lerobot
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import make_pre_post_processors
from lerobot.utils import import_utils

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.common.messages import message
from vlaprof.servers.policies.loading import TORCH_DTYPE_NAMES, Settings

# The first of these that a config has counts the steps for the actions. A world model has a second for its video.
_STEP_FIELDS = (
    "action_num_inference_steps", "flow_num_inference_steps", "num_inference_steps", "num_inference_timesteps",
    "num_denoising_steps", "num_denoise_steps", "diffusion_steps", "num_steps",
)  # fmt: skip
_HORIZON_FIELDS = ("chunk_size", "horizon", "action_horizon", "action_chunk_size")


def load_config(folder: str, settings: Settings) -> Any:
    if hasattr(import_utils, "register_third_party_plugins"):
        import_utils.register_third_party_plugins()
    _require_known_type(folder)
    config = PreTrainedConfig.from_pretrained(folder)
    # ImageNet weights would be downloaded only to be overwritten.
    if getattr(config, "pretrained_backbone_weights", None):
        config.pretrained_backbone_weights = None
    _apply_settings(config, settings)
    return config


def _require_known_type(folder: str) -> None:
    policy_type = json.loads(Path(folder, "config.json").read_bytes())["type"]
    if policy_type not in PreTrainedConfig.get_known_choices():
        raise InputError(
            message(
                "LeRobot {version} has no policy of type '{policy_type}'. Name with {--python} an environment that "
                "has the LeRobot release, or the plugin, that the checkpoint was trained with.",
                version=lerobot.__version__,
                policy_type=policy_type,
            )
        )


def _apply_settings(config: Any, settings: Settings) -> None:
    """This must happen before the model is built, because some policies copy their config's values then."""
    config.device = torch.device(settings.device).type
    if settings.options.get("trust_remote_code", "").lower() == "true":
        config.trust_remote_code = True
    if settings.integration_steps:
        _set_integration_steps(config, settings.integration_steps)
    if settings.execution_horizon and settings.execution_horizon <= (prediction_horizon(config) or 0):
        config.n_action_steps = settings.execution_horizon
    if settings.precision in ("fp32", "bf16") and getattr(config, "dtype", None):
        # From LeRobot 0.7 every config has this field, and it holds torch's type in place of a name.
        name = TORCH_DTYPE_NAMES[settings.precision]
        config.dtype = getattr(torch, name) if hasattr(PreTrainedConfig, "dtype") else name


def _set_integration_steps(config: Any, steps: int) -> None:
    field = _steps_field(config)
    if field is None:
        raise PolicyError(
            message(
                "A setting was not applied: there are no integration steps to set in LeRobot's '{policy_type}' "
                "policy. Leave out {--steps} and integration_steps.",
                policy_type=config.type,
            )
        )
    setattr(config, field, steps)


def prediction_horizon(config: Any) -> int | None:
    for field in _HORIZON_FIELDS:
        horizon = getattr(config, field, None)
        if horizon:
            return int(horizon)
    return None


def integration_steps(config: Any) -> int | None:
    field = _steps_field(config)
    if field is None:
        return None
    # A diffusion policy that sets no number takes as many steps as it was trained with.
    return getattr(config, field) or getattr(config, "num_train_timesteps", None)


def _steps_field(config: Any) -> str | None:
    if getattr(config, "objective", None) == "flow_matching":
        return "num_integration_steps"
    for field in _STEP_FIELDS:
        if hasattr(config, field):
            return field
    return None


def load_processors(folder: str, config: Any) -> tuple[Any, Any]:
    # Without the override, the preprocessor uses the device that the policy was trained on.
    overrides = {"device_processor": {"device": config.device}}
    preprocessor, postprocessor = make_pre_post_processors(
        config, pretrained_path=folder, preprocessor_overrides=overrides
    )
    return preprocessor, postprocessor
