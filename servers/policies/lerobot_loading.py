"""Loads a LeRobot checkpoint, and refuses what LeRobot itself lets pass."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import lerobot
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.utils import import_utils

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.servers.policies.loading import TORCH_DTYPE_NAMES, Settings

# The first that a config has is its number of steps for the actions. A world model has another for its video.
_STEP_FIELDS = (
    "action_num_inference_steps", "flow_num_inference_steps", "num_inference_steps", "num_inference_timesteps",
    "num_denoising_steps", "num_denoise_steps", "diffusion_steps", "num_steps",
)  # fmt: skip


@dataclass
class LoadedModel:
    policy: Any
    unused_tensors: list[str] = field(default_factory=list)
    overwritten_folders: list[str] = field(default_factory=list)
    """Of base models that were loaded while the policy was built, and that the checkpoint then replaced."""


def load_config(folder: str, settings: Settings) -> Any:
    """Settings go in before the model is built, because some policies copy them then."""
    getattr(import_utils, "register_third_party_plugins", lambda: None)()
    kind = json.loads(Path(folder, "config.json").read_bytes())["type"]
    if kind not in PreTrainedConfig.get_known_choices():
        raise InputError(
            f"LeRobot {lerobot.__version__} has no policy of type '{kind}'. Name with --python an environment that "
            "has the LeRobot release, or the plugin, that the checkpoint was trained with."
        )
    config = PreTrainedConfig.from_pretrained(folder)
    config.device = torch.device(settings.device).type
    if settings.options.get("trust_remote_code", "").lower() == "true":
        config.trust_remote_code = True
    # ImageNet weights would be downloaded only to be overwritten.
    if getattr(config, "pretrained_backbone_weights", None):
        config.pretrained_backbone_weights = None
    if settings.integration_steps:
        if not (steps_field := _steps_field(config)):
            raise PolicyError(
                f"A setting was not applied: there are no integration steps to set in LeRobot's '{config.type}' "
                "policy. Leave out --steps and integration_steps."
            )
        setattr(config, steps_field, settings.integration_steps)
    if settings.execution_horizon and settings.execution_horizon <= (prediction_horizon(config) or 0):
        config.n_action_steps = settings.execution_horizon
    if settings.precision in ("fp32", "bf16") and getattr(config, "dtype", None):
        # From 0.7 every config has this field, and it holds torch's type in place of a name.
        name = TORCH_DTYPE_NAMES[settings.precision]
        config.dtype = getattr(torch, name) if hasattr(PreTrainedConfig, "dtype") else name
    return config


def prediction_horizon(config: Any) -> int | None:
    fields = ("chunk_size", "horizon", "action_horizon", "action_chunk_size")
    return next((int(getattr(config, name)) for name in fields if getattr(config, name, None)), None)


def integration_steps(config: Any) -> int | None:
    """A diffusion policy that sets none takes as many as it was trained with."""
    name = _steps_field(config)
    return (getattr(config, name) or getattr(config, "num_train_timesteps", None)) if name else None


def _steps_field(config: Any) -> str | None:
    if getattr(config, "objective", None) == "flow_matching":
        return "num_integration_steps"
    return next((name for name in _STEP_FIELDS if hasattr(config, name)), None)


def load_model(folder: str, config: Any) -> LoadedModel:
    adapter = Path(folder, "adapter_config.json")
    if not adapter.exists() or Path(folder, "model.safetensors").exists():
        return _load_strictly(folder, config)
    from peft import PeftModel

    loaded = _load_strictly(json.loads(adapter.read_bytes())["base_model_name_or_path"], config)
    # PEFT puts the adapter's layers into the policy that it wraps.
    PeftModel.from_pretrained(loaded.policy, folder)
    loaded.policy.to(config.device).eval()
    return loaded


@dataclass
class _Loads:
    filled: list[tuple[Any, set[str]]] = field(default_factory=list)
    """Modules, each with the names of the tensors that a state dict gave it."""
    unused: set[str] = field(default_factory=set)
    base_models: list[Any] = field(default_factory=list)


@contextmanager
def _watch_loads(policy_class: type) -> Iterator[_Loads]:
    loads, load_state_dict = _Loads(), torch.nn.Module.load_state_dict

    def watched_load(module: Any, state_dict: dict[str, Any], strict: bool = True, assign: bool = False) -> Any:
        outcome = load_state_dict(module, state_dict, strict and not isinstance(module, policy_class), assign)
        loads.filled.append((module, set(module.state_dict()) - set(outcome.missing_keys)))
        loads.unused.update(outcome.unexpected_keys)
        return outcome

    with ExitStack() as patches:
        patches.enter_context(patch.object(torch.nn.Module, "load_state_dict", watched_load))
        if modeling := sys.modules.get("transformers.modeling_utils"):
            from_pretrained = modeling.PreTrainedModel.from_pretrained.__func__

            def watched_base(*arguments: Any, **options: Any) -> Any:
                loads.base_models.append(from_pretrained(*arguments, **options))
                return loads.base_models[-1]

            patches.enter_context(patch.object(modeling.PreTrainedModel, "from_pretrained", classmethod(watched_base)))
        yield loads


def _load_strictly(source: str, config: Any) -> LoadedModel:
    # `strict=True` is not enough: pi0 and its kin catch their own errors and return random weights.
    policy_class = get_policy_class(config.type)
    with _watch_loads(policy_class) as loads:
        policy = policy_class.from_pretrained(source, config=config)
    # Tied tensors are stored under one of their names, so tensors go by their addresses.
    filled = {
        tensor.data_ptr()
        for module, names in loads.filled
        for name, tensor in module.state_dict().items()
        if name in names
    }
    tensors = {name: tensor for name, tensor in policy.state_dict().items() if tensor.numel()}
    in_policy, from_bases, overwritten = {tensor.data_ptr() for tensor in tensors.values()}, set(), []
    for base in (base for base in loads.base_models if isinstance(base, torch.nn.Module)):
        addresses = {tensor.data_ptr() for tensor in base.state_dict().values()}
        from_bases |= addresses
        if (kept := addresses & in_policy) and kept <= filled:
            overwritten.append(_folder_of(base))
    if missing := [name for name, tensor in tensors.items() if tensor.data_ptr() not in filled | from_bases]:
        raise InputError(
            f"{len(missing)} of the policy's {len(tensors)} tensors were not loaded from {source} (the first is "
            f"{missing[0]}), and LeRobot would run with random values for them. Check that model.safetensors "
            "is whole and matches config.json and this LeRobot release."
        )
    return LoadedModel(policy.to(config.device).eval(), sorted(loads.unused), overwritten)


def _folder_of(base_model: Any) -> str:
    name = str(base_model.name_or_path)
    cache = sys.modules["huggingface_hub.constants"].HF_HUB_CACHE
    return name if Path(name).is_dir() else str(Path(cache, f"models--{name.replace('/', '--')}"))


def load_processors(folder: str, config: Any) -> tuple[Any, Any]:
    # Without the override, the preprocessor uses the device that the policy was trained on.
    overrides = {"device_processor": {"device": config.device}}
    preprocessor, postprocessor = make_pre_post_processors(
        config, pretrained_path=folder, preprocessor_overrides=overrides
    )
    return preprocessor, postprocessor
