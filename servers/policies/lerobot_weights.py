"""Loads a LeRobot checkpoint's weights, and refuses a checkpoint that leaves any of the policy's tensors random."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from lerobot.policies.factory import get_policy_class

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.protocols.lerobot_folder import base_of, folder_of, is_a_policy, is_an_adapter


@dataclass(frozen=True)
class LoadedModel:
    policy: Any
    unused_tensors: list[str]
    overwritten_folders: list[str]
    """The folders of base models that were loaded while the policy was built, and that the checkpoint then replaced."""


@dataclass(frozen=True)
class _FilledModule:
    module: Any
    tensor_names: set[str]
    """The tensors that a state dict gave values to."""


@dataclass
class _ObservedLoads:
    filled_modules: list[_FilledModule] = field(default_factory=list)
    unused_tensors: set[str] = field(default_factory=set)
    base_models: list[torch.nn.Module] = field(default_factory=list)

    def filled_addresses(self) -> set[int]:
        """Tensors are told apart by address, because tied tensors are stored under only one of their names."""
        addresses = set()
        for filled in self.filled_modules:
            for name, tensor in filled.module.state_dict().items():
                if name in filled.tensor_names:
                    addresses.add(tensor.data_ptr())
        return addresses


def load_model(folder: str, config: Any, other_checkpoints: Sequence[str] = ()) -> LoadedModel:
    if not is_an_adapter(Path(folder)):
        return _load_strictly(folder, config)
    base = _choose_base(Path(folder), other_checkpoints)
    from peft import PeftModel

    loaded = _load_strictly(base, config)
    # PEFT puts the adapter's layers into the policy that it wraps.
    PeftModel.from_pretrained(loaded.policy, folder)
    loaded.policy.to(config.device).eval()
    return loaded


def _choose_base(adapter: Path, other_checkpoints: Sequence[str]) -> str:
    """The base that the user named, or else the one that the adapter was trained on."""
    for checkpoint in map(Path, other_checkpoints):
        folder = folder_of(checkpoint)
        is_another_model = (folder / "config.json").exists() and not is_a_policy(folder)
        if (folder / "model.safetensors").exists() and not is_another_model:
            return str(folder)
    base = base_of(adapter)
    if Path(base, "model.safetensors").exists() or re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", base):
        return base
    raise InputError(
        message(
            "{folder} is an adapter, and its base '{base}' is not on this machine. Name the base's folder, which has "
            "its model.safetensors, with {--checkpoint}.",
            folder=adapter,
            base=base,
        )
    )


def _load_strictly(source: str, config: Any) -> LoadedModel:
    # `strict=True` is not enough: pi0 and similar policies catch their own errors and return random weights.
    policy_class = get_policy_class(config.type)
    with _observing_loads(policy_class) as loads:
        policy = policy_class.from_pretrained(source, config=config)
    address_by_name = {name: tensor.data_ptr() for name, tensor in policy.state_dict().items() if tensor.numel()}
    from_checkpoint = loads.filled_addresses()
    from_base_models: set[int] = set()
    overwritten_folders = []
    for base_model in loads.base_models:
        addresses = {tensor.data_ptr() for tensor in base_model.state_dict().values()}
        from_base_models |= addresses
        used_by_policy = addresses.intersection(address_by_name.values())
        if used_by_policy and used_by_policy <= from_checkpoint:
            overwritten_folders.append(_folder_of(base_model))
    _require_all_loaded(address_by_name, from_checkpoint | from_base_models, source)
    return LoadedModel(policy.to(config.device).eval(), sorted(loads.unused_tensors), overwritten_folders)


def _require_all_loaded(address_by_name: dict[str, int], loaded_addresses: set[int], source: str) -> None:
    missing = [name for name, address in address_by_name.items() if address not in loaded_addresses]
    if missing:
        raise InputError(
            f"{len(missing)} of the policy's {len(address_by_name)} tensors were not loaded from {source} (the first "
            f"is {missing[0]}), and LeRobot would run with random values for them. Check that model.safetensors "
            "is whole and matches config.json and this LeRobot release."
        )


@contextmanager
def _observing_loads(policy_class: type) -> Iterator[_ObservedLoads]:
    loads = _ObservedLoads()
    load_state_dict = torch.nn.Module.load_state_dict

    def observed_load(module: Any, state_dict: dict[str, Any], strict: bool = True, assign: bool = False) -> Any:
        # The policy itself is checked afterwards, where it cannot catch the error.
        is_policy = isinstance(module, policy_class)
        outcome = load_state_dict(module, state_dict, strict=strict and not is_policy, assign=assign)
        loads.filled_modules.append(_FilledModule(module, set(module.state_dict()) - set(outcome.missing_keys)))
        loads.unused_tensors.update(outcome.unexpected_keys)
        return outcome

    with ExitStack() as patches:
        patches.enter_context(patch.object(torch.nn.Module, "load_state_dict", observed_load))
        modeling = sys.modules.get("transformers.modeling_utils")
        if modeling:
            patches.enter_context(_observing_base_models(modeling.PreTrainedModel, loads))
        yield loads


@contextmanager
def _observing_base_models(model_class: Any, loads: _ObservedLoads) -> Iterator[None]:
    from_pretrained = model_class.from_pretrained.__func__

    def observed_from_pretrained(*arguments: Any, **options: Any) -> Any:
        model = from_pretrained(*arguments, **options)
        if isinstance(model, torch.nn.Module):
            loads.base_models.append(model)
        return model

    with patch.object(model_class, "from_pretrained", classmethod(observed_from_pretrained)):
        yield


def _folder_of(base_model: Any) -> str:
    name = str(base_model.name_or_path)
    if Path(name).is_dir():
        return name
    cache = sys.modules["huggingface_hub.constants"].HF_HUB_CACHE
    return str(Path(cache, f"models--{name.replace('/', '--')}"))
