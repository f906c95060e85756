"""OpenVLA in process: bf16, SDPA, and the checkpoint's own action statistics.

vlaprof run examples/openvla.py --python ENVIRONMENT --protocol openvla-libero --checkpoint FOLDER_OR_ID

The environment needs OpenVLA's pins (transformers 4.40.1, timm 0.9.10). A checkpoint with statistics for several
datasets needs `--option unnorm_key=KEY`. Loading runs the checkpoint's own code, so use only one that you trust.
"""

import json
from pathlib import Path

import torch
import transformers
from PIL import Image

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def load(settings):
    if not settings.checkpoint:
        raise ValueError("name the model with --checkpoint, such as openvla/openvla-7b")
    # From 4.50 the checkpoint's code runs without looking at the image, and under 5 it does not load at all.
    major, minor = transformers.__version__.split(".")[:2]
    if (int(major), int(minor)) >= (4, 50):
        raise ValueError(
            f"OpenVLA's own code does not work with transformers {transformers.__version__}. In an environment of its "
            "own, run `pip install transformers==4.40.1 tokenizers==0.19.1 timm==0.9.10`, and name that with --python"
        )
    return OpenVla(settings)


class OpenVla:
    def __init__(self, settings):
        folder = settings.checkpoint
        self.device = settings.device
        self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=True)
        self.model = transformers.AutoModelForVision2Seq.from_pretrained(
            folder,
            attn_implementation="sdpa",
            torch_dtype=DTYPES[settings.precision or "bf16"],
            low_cpu_mem_usage=True,
            trust_remote_code=True,
        ).to(self.device)
        # A fine-tune's config still holds the statistics of the model that it started from.
        statistics = Path(folder, "dataset_statistics.json")
        if statistics.exists():
            self.model.norm_stats = json.loads(statistics.read_bytes())
        keys = list(self.model.norm_stats)
        self.unnorm_key = settings.options.get("unnorm_key")
        if self.unnorm_key is None and len(keys) == 1:
            self.unnorm_key = keys[0]
        if self.unnorm_key not in keys:
            raise ValueError(f"pass --option unnorm_key=KEY, with one of {', '.join(keys)}")

    def describe(self):
        return {
            "precision": self.model.dtype,
            "prediction_horizon": 1,
            "state_dim": 0,
            "action_queue": False,
            "unnorm_key": self.unnorm_key,
            "attention": "sdpa",
        }

    def preprocess(self, observation):
        (image,) = observation["images"].values()
        prompt = f"In: What action should the robot take to {observation['instruction'].lower()}?\nOut:"
        return self.processor(prompt, Image.fromarray(image)).to(self.device, dtype=self.model.dtype)

    def infer(self, inputs):
        return self.model.predict_action(**inputs, unnorm_key=self.unnorm_key, do_sample=False)
