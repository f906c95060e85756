"""Writes a reference policy as an ordinary LeRobot checkpoint. It runs in LeRobot's environment."""

import sys
from pathlib import Path
from typing import Any

import draccus
import lerobot
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins

from vlaprof.common.errors import InputError
from vlaprof.protocols.reference import REFERENCE_POLICIES, backbone_folder_name
from vlaprof.servers.reference.random_weights import write_random_weights
from vlaprof.servers.reference.recipes import RECIPES, SMALL_INPUTS, TWO_ARMS, Inputs


def build_for_the_profiler(name: str, folder: Path, small: bool) -> None:
    """The last line of output is the number of parameters, or why there is no checkpoint."""
    try:
        print(build(name, folder, small))
    except InputError as error:
        print(error)
        sys.exit(error.exit_code)


def build(name: str, folder: Path, small: bool) -> int:
    """Returns the number of parameters."""
    register_third_party_plugins()
    if name not in PreTrainedConfig.get_known_choices():
        raise InputError(f"LeRobot {lerobot.__version__} has no policy of type '{name}'. Use LeRobot 0.7.1.")
    recipe = RECIPES[name]
    changes = recipe.config | _write_backbone(name, folder, small)
    if small:
        config = _config(name, SMALL_INPUTS, changes | recipe.small_config)
    else:
        config = _config(name, TWO_ARMS, changes)
    policy = _build_policy(config)
    if not small:
        as_published = policy
        if recipe.published_inputs != TWO_ARMS:
            as_published = _build_policy(_config(name, recipe.published_inputs, changes))
        _require_published_size(name, _count_parameters(as_published))

    folder.mkdir(parents=True, exist_ok=True)
    write_random_weights(policy, folder / "model.safetensors")
    for processor in make_pre_post_processors(config, dataset_stats=_statistics(config)):
        processor.save_pretrained(folder)
    config.save_pretrained(folder)
    return _count_parameters(policy)


def _write_backbone(name: str, folder: Path, small: bool) -> dict[str, str]:
    """Returns the change that points the config at it."""
    recipe = RECIPES[name]
    if recipe.backbone is None:
        return {}
    # ACT and diffusion must work in an environment that has no transformers.
    from vlaprof.servers.reference.backbones import WRITERS

    backbone_folder = folder.with_name(backbone_folder_name(folder.name))
    WRITERS[recipe.backbone](backbone_folder, small)
    return {recipe.backbone_field: str(backbone_folder)}


def _config(name: str, inputs: Inputs, changes: dict[str, Any]) -> Any:
    image = {"type": "VISUAL", "shape": [3, inputs.height, inputs.width]}
    input_features = {f"observation.images.{camera}": image for camera in inputs.cameras}
    input_features["observation.state"] = {"type": "STATE", "shape": [inputs.joints]}
    output_features = {"action": {"type": "ACTION", "shape": [inputs.joints]}}
    values = {"input_features": input_features, "output_features": output_features, "device": "cpu", **changes}
    return draccus.decode(PreTrainedConfig.get_choice_class(name), values)


def _build_policy(config: Any) -> Any:
    policy_class = get_policy_class(config.type)
    if not RECIPES[config.type].is_large:
        return policy_class(config)
    config.device = "meta"
    with torch.device("meta"):
        policy = policy_class(config)
    config.device = "cpu"
    return policy


def _count_parameters(policy: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in policy.parameters())


def _require_published_size(name: str, parameters: int) -> None:
    reference = REFERENCE_POLICIES[name]
    if abs(parameters - reference.published_parameters) > reference.parameter_tolerance:
        raise InputError(
            f"LeRobot {lerobot.__version__} builds it with {parameters:,} parameters, and the published policy has "
            f"{reference.published_parameters:,}, so its figures would be those of another model. Use LeRobot 0.7.1."
        )


def _statistics(config: Any) -> dict[str, dict[str, torch.Tensor]]:
    """Those of a dataset that is already normalised."""
    statistics = {}
    for key, feature in (config.input_features | config.output_features).items():
        ones = torch.ones((3, 1, 1) if key in config.image_features else feature.shape)
        statistics[key] = {"mean": ones * 0, "std": ones, "min": -ones, "max": ones, "q01": -ones, "q99": ones}
    return statistics
