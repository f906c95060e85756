"""How each reference policy differs from LeRobot's defaults, in the terms of a checkpoint's config.json."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Inputs:
    cameras: tuple[str, ...]
    height: int
    width: int
    joints: int


TWO_ARMS = Inputs(("top", "left_wrist", "right_wrist"), height=480, width=640, joints=14)
SMALL_INPUTS = Inputs(("top",), height=96, width=128, joints=14)
_PUSH_T = Inputs(("top",), height=96, width=96, joints=2)


@dataclass(frozen=True)
class Recipe:
    config: dict[str, Any]
    small_config: dict[str, Any]
    """What changes for a quick trial."""
    backbone: str | None = None
    """The base model's family."""
    backbone_field: str = ""
    """The config's field that names the base model."""
    is_large: bool = False
    """A large policy is built on the meta device, where it takes no memory."""
    published_inputs: Inputs = TWO_ARMS
    """The inputs for which the number of parameters was published."""


def _lingbot_slots(key: str) -> dict[str, Any]:
    """Places two arms of six joints, and two grippers, in the policy's 55 values."""
    return {
        "arm.position": {"origin_keys": [{key: {"start": 0, "end": 12}}]},
        "effector.position": {"origin_keys": [{key: {"start": 12, "end": 14}}]},
    }


# The released checkpoints have these heads, and their 16 query tokens are part of every prompt.
_LINGBOT_HEAD = {
    "num_layers": 1, "num_heads": 4, "dim_head": 32, "ff_mult": 1, "num_backbone_tokens": 256, "dim_out": 1024,
}  # fmt: skip
_LINGBOT_QUERIES = {
    "mode": "query",
    "num_task_tokens": 8,
    "use_future_video": True,
    "llm": {"dim_out": 2560},
    "depth": _LINGBOT_HEAD | {"use_future_depth": True},
    "video": {"share_future_depth_query": True, "use_shared_future_task_proj": True, "use_current_patch_loss": True},
}

# Their configs have no setting for the number of layers.
_PI = Recipe(
    config={"dtype": "bfloat16"},
    small_config={"num_inference_steps": 2},
    backbone="paligemma",
    backbone_field="text_tokenizer_name",
    is_large=True,
)

RECIPES = {
    "act": Recipe(
        config={"pretrained_backbone_weights": None},
        small_config={"dim_model": 64, "dim_feedforward": 128, "n_encoder_layers": 1},
    ),
    "diffusion": Recipe(
        config={"pretrained_backbone_weights": None, "num_inference_steps": 10},
        small_config={"down_dims": [32, 64], "num_inference_steps": 2},
        published_inputs=_PUSH_T,
    ),
    "smolvla": Recipe(
        config={"load_vlm_weights": True, "pad_language_to": "max_length"},
        small_config={"num_steps": 2},
        backbone="smolvlm",
        backbone_field="vlm_model_name",
    ),
    "pi0": _PI,
    "pi05": _PI,
    "lingbot_vla_v2": Recipe(
        config={
            "align_params": _LINGBOT_QUERIES,
            "state_slots": _lingbot_slots("observation.state"),
            "action_slots": _lingbot_slots("action"),
        },
        small_config={"num_steps": 2, "token_num_experts": 4},
        backbone="qwen3_vl",
        backbone_field="tokenizer_path",
        is_large=True,
    ),
}
