"""Saves a checkpoint in LeRobot's own format, with random action weights. Run it in LeRobot's environment.

python make_lerobot_checkpoint.py KIND FOLDER [--cameras N] [--size HEIGHT WIDTH] [--config JSON]
"""

import argparse
import json

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

CAMERAS = ("top", "left_wrist", "right_wrist")
DEFAULTS = {
    "act": {"pretrained_backbone_weights": None},
    "diffusion": {"pretrained_backbone_weights": None},
    "smolvla": {"load_vlm_weights": True},
}


def statistics(shape):
    return {"mean": torch.zeros(shape), "std": torch.ones(shape), "min": -torch.ones(shape), "max": torch.ones(shape)}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=DEFAULTS)
    parser.add_argument("folder")
    parser.add_argument("--cameras", type=int, default=3)
    parser.add_argument("--size", type=int, nargs=2, default=(480, 640))
    parser.add_argument("--config", type=json.loads, default={})
    arguments = parser.parse_args()

    torch.manual_seed(0)
    images = [f"observation.images.{name}" for name in CAMERAS[: arguments.cameras]]
    inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, *arguments.size)) for key in images}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (14,))
    config = make_policy_config(
        arguments.kind,
        input_features=inputs,
        output_features={"action": PolicyFeature(FeatureType.ACTION, (14,))},
        device="cpu",
        **DEFAULTS[arguments.kind] | arguments.config,
    )
    stats = {key: statistics((3, 1, 1)) for key in images}
    stats |= {key: statistics((14,)) for key in ("observation.state", "action")}
    for part in (get_policy_class(arguments.kind)(config), *make_pre_post_processors(config, dataset_stats=stats)):
        part.save_pretrained(arguments.folder)


if __name__ == "__main__":
    main()
