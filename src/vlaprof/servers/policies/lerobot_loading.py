"""Loads a LeRobot checkpoint, and refuses what LeRobot itself lets pass."""

import json
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors

from vlaprof.protocols.errors import InputError, PolicyError
from vlaprof.servers.policies.settings import TORCH_DTYPE_NAMES, Settings

_STEP_FIELDS = {
    "diffusion": "num_inference_steps",
    "smolvla": "num_steps",
    "pi0": "num_inference_steps",
    "pi05": "num_inference_steps",
    "xvla": "num_denoising_steps",
    "groot": "num_inference_timesteps",
    "lingbot_vla_v2": "num_steps",
    "fastwam": "num_inference_steps",
    "eo1": "num_denoise_steps",
    "evo1": "num_inference_timesteps",
    "vla_jepa": "num_inference_timesteps",
}


def load_config(folder: str, settings: Settings) -> Any:
    """Settings go in before the model is built, because some policies copy them then."""
    config = PreTrainedConfig.from_pretrained(folder)
    config.device = torch.device(settings.device).type
    # ImageNet weights would be downloaded only to be overwritten.
    if getattr(config, "pretrained_backbone_weights", None):
        config.pretrained_backbone_weights = None
    if settings.integration_steps:
        if config.type not in _STEP_FIELDS:
            raise PolicyError(
                f"A setting was not applied: there are no integration steps to set in LeRobot's '{config.type}' "
                "policy. Leave out --steps and integration_steps."
            )
        setattr(config, _STEP_FIELDS[config.type], settings.integration_steps)
    if settings.execution_horizon and settings.execution_horizon <= (prediction_horizon(config) or 0):
        config.n_action_steps = settings.execution_horizon
    if settings.precision in ("fp32", "bf16") and isinstance(getattr(config, "dtype", None), str):
        config.dtype = TORCH_DTYPE_NAMES[settings.precision]
    return config


def prediction_horizon(config: Any) -> int | None:
    fields = ("chunk_size", "horizon", "action_horizon", "action_chunk_size")
    return next((int(getattr(config, field)) for field in fields if getattr(config, field, None)), None)


def integration_steps(policy: Any) -> int | None:
    if policy.config.type == "diffusion":
        return int(policy.diffusion.num_inference_steps)
    return getattr(policy.config, _STEP_FIELDS.get(policy.config.type, ""), None)


def load_model(folder: str, config: Any) -> tuple[Any, list[str]]:
    """The policy with every weight in place, and the names of stored tensors that it did not use."""
    adapter = Path(folder, "adapter_config.json")
    if not adapter.exists() or Path(folder, "model.safetensors").exists():
        return _load_strictly(folder, config)
    from peft import PeftModel

    policy, unused = _load_strictly(json.loads(adapter.read_bytes())["base_model_name_or_path"], config)
    # PEFT puts the adapter's layers into the policy that it wraps.
    PeftModel.from_pretrained(policy, folder)
    return policy.to(config.device).eval(), unused


def _load_strictly(source: str, config: Any) -> tuple[Any, list[str]]:
    # `strict=True` is not enough: pi0 and its kin catch their own errors and return random weights.
    policy_class = get_policy_class(config.type)
    load_state_dict = policy_class.load_state_dict
    loaded: set[str] = set()
    unused: set[str] = set()

    def watched_load(policy: Any, state_dict: dict[str, Any], strict: bool = True, **options: Any) -> Any:
        outcome = load_state_dict(policy, state_dict, strict=False, **options)
        loaded.update(set(policy.state_dict()) - set(outcome.missing_keys))
        unused.update(outcome.unexpected_keys)
        return outcome

    with patch.object(policy_class, "load_state_dict", watched_load):
        policy = policy_class.from_pretrained(source, config=config)
    tensors = policy.state_dict()
    # Tied tensors are stored under one of their names.
    filled = {tensors[name].data_ptr() for name in loaded & tensors.keys()}
    missing = [name for name, tensor in tensors.items() if tensor.numel() and tensor.data_ptr() not in filled]
    if missing:
        raise InputError(
            f"{len(missing)} of the policy's {len(tensors)} tensors were not loaded from {source} (the first is "
            f"{missing[0]}), and LeRobot would run with random values for them. Check that model.safetensors "
            "is whole and matches config.json and this LeRobot release."
        )
    return policy.to(config.device).eval(), sorted(unused)


def load_processors(folder: str, config: Any) -> tuple[Any, Any]:
    # Without the override, the preprocessor uses the device that the policy was trained on.
    overrides = {"device_processor": {"device": config.device}}
    preprocessor, postprocessor = make_pre_post_processors(
        config, pretrained_path=folder, preprocessor_overrides=overrides
    )
    return preprocessor, postprocessor
