"""Saves checkpoints in LeRobot's own format, with random weights. Run it in LeRobot's environment.

python make_lerobot_checkpoint.py FOLDER KIND...

They are shrunk, and their base models are stand-ins that go into HF_HUB_CACHE. `vlaprof reference` builds full sizes.
"""

import argparse
import traceback
from pathlib import Path

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins

NO_IMAGENET = {"pretrained_backbone_weights": None}
SMALL_ACT = {"dim_model": 64, "dim_feedforward": 128, "n_encoder_layers": 1, "chunk_size": 20, "n_action_steps": 20}
FLORENCE = {
    "vision_config": {
        "depths": [1] * 4,
        "dim_embed": [32] * 4,
        "num_heads": [2] * 4,
        "num_groups": [2] * 4,
        "projection_dim": 32,
    },
    "text_config": {
        "vocab_size": 99,
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    },
}


def shrunk(kind):
    """The config's changes, and the inputs where two cameras of 96×128 and a state of 14 will not do."""
    plain = {
        "act": (SMALL_ACT | NO_IMAGENET, {}),
        "plugged_in": (SMALL_ACT | NO_IMAGENET, {}),
        "diffusion": (
            {"down_dims": [32, 64], "num_train_timesteps": 6, "horizon": 16, "n_action_steps": 8} | NO_IMAGENET,
            {},
        ),
        "vqbet": ({"gpt_n_layer": 1} | NO_IMAGENET, {"cameras": ["top"]}),
        "tdmpc": ({"mlp_dim": 32, "n_gaussian_samples": 64}, {"cameras": ["top"], "size": (84, 84)}),
        "gaussian_actor": ({}, {"size": (128, 128)}),
    }
    if kind in plain:
        return plain[kind]
    import lerobot_stand_ins as bases

    if kind in ("smolvla", "fine_tuned"):
        bases.smolvlm()
        inputs = {"cameras": ["camera1", "camera2", "camera3"], "width": 6} if kind == "fine_tuned" else {}
        return {"load_vlm_weights": True, "num_vlm_layers": 2, "expert_width_multiplier": 1.0}, inputs
    if kind in ("pi0", "pi05"):
        bases.only_a_tokenizer("google/paligemma-3b-pt-224")
        return {"num_inference_steps": 2}, {"cameras": ["top"], "size": (224, 224)}
    if kind == "multi_task_dit":
        bases.clip()
        return {"hidden_dim": 64, "num_layers": 1, "num_train_timesteps": 6}, {"size": (224, 224)}
    if kind == "xvla":
        bases.only_a_tokenizer("facebook/bart-large")
        config = {"florence_config": FLORENCE, "hidden_size": 64, "depth": 1, "action_mode": "auto"}
        return config, {"size": (224, 224)}
    if kind == "eo1":
        bases.qwen("Qwen/Qwen2.5-VL-3B-Instruct", "Qwen2_5_VL")
        return {}, {}
    if kind == "vla_jepa":
        bases.qwen("Qwen/Qwen3-VL-2B-Instruct", "Qwen3VL")
        return {"enable_world_model": False, "action_num_layers": 2, "action_dim": 7, "state_dim": 7}, {"width": 7}
    if kind == "evo1":
        bases.internvl()
        return {"vlm_num_layers": 2, "embed_dim": 64, "hidden_dim": 64, "num_layers": 1}, {}
    if kind == "lingbot_va":
        bases.wan()
        config = {"num_attention_heads": 2, "text_dim": 32, "ffn_dim": 32, "num_layers": 1, "max_sequence_length": 16}
        steps = {"num_inference_steps": 2, "action_num_inference_steps": 3}
        return config | steps, {"cameras": ["image", "image2"], "size": (128, 128), "width": 7}
    two_cameras = {"cameras": ["image", "wrist_image"], "size": (64, 64), "width": 7}
    if kind == "longwam":
        bases.only_a_tokenizer("google/umt5-xxl")
        video = {"num_attention_heads": 2, "attention_head_dim": 24, "in_channels": 48, "out_channels": 48}
        video |= {"text_dim": 32, "ffn_dim": 32, "num_layers": 1, "freq_dim": 32, "patch_size": (1, 2, 2)}
        config = {"video_config": video, "vae_config": bases.WAN_VAE, "text_encoder_config": bases.UMT5}
        sizes = {"camera_size": (64, 64), "proprio_dim": 7, "action_hidden_dim": 32, "action_ffn_dim": 32}
        return config | sizes | {"num_inference_steps": 2}, two_cameras
    if kind == "fastwam":
        from lerobot.policies.fastwam import configuration_fastwam as fastwam

        bases.wan(fastwam.WAN22_DIFFUSERS_MODEL_ID)
        bases.only_a_tokenizer("google/umt5-xxl")
        small = {"hidden_dim": 48, "ffn_dim": 32, "text_dim": 32, "num_heads": 2, "attn_head_dim": 24, "num_layers": 1}
        config = {
            "video_dit_config": fastwam.default_video_dit_config(7) | small,
            "action_dit_config": fastwam.default_action_dit_config(7) | small,
        }
        return config | {"image_size": (64, 128), "proprio_dim": 7, "base_model_id": None}, two_cameras
    if kind == "lingbot_vla_v2":
        bases.qwen("Qwen/Qwen3-VL-4B-Instruct", "Qwen3VL")
        heads = {"action_num_attention_heads": 4, "action_num_key_value_heads": 2, "action_head_dim": 16}
        return heads | {"expert_hidden_size": 64, "token_moe_layers": [0, 1], "token_num_experts": 4}, {"width": 55}
    if kind == "cosmos3_nano":
        from lerobot.policies.cosmos3 import configuration_cosmos3 as cosmos

        bases.qwen("nvidia/Cosmos3-Nano", "Qwen3VL")
        rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "mrope_interleaved": True, "rope_theta": 1e4}
        text = bases.TEXT | {"vocab_size": 512, "num_key_value_heads": 2, "head_dim": 16, "rope_parameters": rope}
        vision = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 4, "out_hidden_size": 64}
        backbone = cosmos.Qwen3VLMoTConfig(text_config=text, vision_config=vision)
        vae = cosmos.Wan2pt2VAEConfig(base_dim=8, decoder_base_dim=8, num_res_blocks=1)
        return {"mot_backbone": backbone, "vae": vae, "num_inference_steps": 2, "fps": 15}, two_cameras
    raise SystemExit(f"There is no recipe for {kind}.")


def statistics(shape):
    low, high = -torch.ones(shape), torch.ones(shape)
    return {"mean": torch.zeros(shape), "std": high, "min": low, "max": high, "q01": low, "q99": high}


def make(kind, folder, changes, cameras=("top", "left_wrist"), size=(96, 128), width=14):
    torch.manual_seed(0)
    images = [f"observation.images.{name}" for name in cameras]
    inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, *size)) for key in images}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (width,))
    renamed = {}
    if kind == "fine_tuned":
        # As lerobot-train leaves it: the base's inputs in the config, and the dataset's in the preprocessor.
        kind, width, images = "smolvla", 8, images[:2]
        renamed = dict(zip(["observation.images.front", "observation.images.wrist"], images, strict=True))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (width,))}
    config = make_policy_config(kind, input_features=inputs, output_features=outputs, device="cpu", **changes)
    stats = {key: statistics((3, 1, 1)) for key in images}
    stats |= {key: statistics((width,)) for key in ("observation.state", "action")}
    policy = get_policy_class(kind)(config)
    preprocessor, postprocessor = make_pre_post_processors(config, dataset_stats=stats)
    if renamed:
        preprocessor.steps[0].rename_map = renamed
    for part in (policy, preprocessor, postprocessor):
        part.save_pretrained(folder)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("kinds", nargs="+")
    arguments = parser.parse_args()
    register_third_party_plugins()
    failed = []
    for kind in arguments.kinds:
        try:
            changes, inputs = shrunk(kind)
            make(kind, arguments.folder / kind, changes, **inputs)
        except Exception:
            traceback.print_exc(limit=-3)
            failed.append(kind)
    raise SystemExit(f"Not made: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
