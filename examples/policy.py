"""A policy file to copy. It imports nothing of vlaprof's, and only `load` and `infer` are required.

vlaprof run examples/policy.py --protocol examples/my-robot.yaml
"""

import torch
from safetensors.torch import load_file
from torch import nn

ACTION_DIM = 14
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def load(settings):
    return ConvPolicy(settings)


class ConvPolicy:
    def __init__(self, settings):
        self.device = settings.device
        self.dtype = DTYPES[settings.precision or "fp32"]
        self.horizon = settings.prediction_horizon or 50
        self.model = nn.Sequential(
            nn.Conv2d(3, 64, kernel_size=16, stride=16),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
            nn.Linear(64 * 4 * 4, self.horizon * ACTION_DIM),
        )
        if settings.checkpoint:
            self.model.load_state_dict(load_file(settings.checkpoint))
        self.model.to(self.device, self.dtype).eval()

    def describe(self):
        """What is really in force, read from the model and not from the settings."""
        return {"precision": next(self.model.parameters()).dtype}

    def preprocess(self, observation):
        images = (torch.from_numpy(image).to(self.device) for image in observation["images"].values())
        return [image.permute(2, 0, 1)[None].to(self.dtype) / 255 for image in images]

    def infer(self, images):
        return sum(self.model(image) for image in images).reshape(self.horizon, ACTION_DIM)
