"""Stand-ins for what LeRobot would download: a base model's shapes, its processor and its tokenizer."""

import string
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from vlaprof.servers.reference.random_weights import write_random_weights

_FEW_LAYERS = 2
_SMALL_VOCABULARY = 512


def _tokenizer(**named_tokens: str) -> Any:
    """It has a token for each character. The policies pad or cut every prompt to one length, which sets the cost."""
    tokens = ["<pad>", "<unk>", "<s>", "</s>", *named_tokens.values(), *string.printable]
    numbers = {token: number for number, token in enumerate(tokens)}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE(numbers, merges=[], unk_token="<unk>")),
        pad_token="<pad>",
        unk_token="<unk>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=named_tokens,
    )


def write_paligemma(folder: Path, small: bool) -> None:
    """LeRobot has this model's shapes in its code, and asks only for the tokenizer."""
    _tokenizer().save_pretrained(folder)


def write_smolvlm(folder: Path, small: bool) -> None:
    """SmolVLM2-500M-Video-Instruct. It has weights, as LeRobot builds SmolVLA in bf16 only when it loads some."""
    text = {
        "model_type": "llama",
        "hidden_size": 960,
        "intermediate_size": 2560,
        "num_hidden_layers": _FEW_LAYERS if small else 32,
        "num_attention_heads": 15,
        "num_key_value_heads": 5,
        "head_dim": 64,
        "vocab_size": _SMALL_VOCABULARY if small else 49280,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
    }
    vision = {
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": _FEW_LAYERS if small else 12,
        "num_attention_heads": 12,
        "image_size": 512,
        "patch_size": 16,
    }
    config = transformers.SmolVLMConfig(
        text_config=text, vision_config=vision, scale_factor=4, pad_token_id=0, tie_word_embeddings=False
    )
    token_names = ("fake_image_token", "global_image_token", "image_token", "end_of_utterance_token")
    processor = transformers.SmolVLMProcessor(
        transformers.SmolVLMImageProcessor(),
        _tokenizer(**{name: f"<{name}>" for name in token_names}),
        transformers.SmolVLMVideoProcessor(),
    )
    config.save_pretrained(folder)
    processor.save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.SmolVLMForConditionalGeneration(config).to(torch.bfloat16)
    write_random_weights(model, folder / "model.safetensors")


def write_qwen3_vl(folder: Path, small: bool) -> None:
    """Qwen3-VL-4B-Instruct."""
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
    text = {
        "hidden_size": 2560,
        "intermediate_size": 9728,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151936,
        "eos_token_id": 151645,
        "rope_parameters": rope,
    }
    vision = {
        "depth": 24,
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_heads": 16,
        "out_hidden_size": 2560,
        "patch_size": 16,
        "num_position_embeddings": 2304,
        "deepstack_visual_indexes": [5, 11, 17],
    }
    token_numbers = {}
    if small:
        text |= {"num_hidden_layers": _FEW_LAYERS, "intermediate_size": 256, "vocab_size": _SMALL_VOCABULARY}
        text |= {"eos_token_id": 499}
        vision |= {"depth": _FEW_LAYERS, "deepstack_visual_indexes": [0]}
        token_numbers = {
            "vision_start_token_id": 500,
            "vision_end_token_id": 501,
            "image_token_id": 502,
            "video_token_id": 503,
        }
    config = transformers.Qwen3VLConfig(
        text_config=text, vision_config=vision, tie_word_embeddings=True, dtype="bfloat16", **token_numbers
    )
    config.save_pretrained(folder)
    images = transformers.Qwen2VLImageProcessor(patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    images.save_pretrained(folder)
    tokenizer = _tokenizer()
    tokenizer.chat_template = "{% for message in messages %}<s>{{ message.content }}</s>{% endfor %}"
    tokenizer.save_pretrained(folder)


WRITERS = {"paligemma": write_paligemma, "smolvlm": write_smolvlm, "qwen3_vl": write_qwen3_vl}
