"""A small network under torch.compile, which on a GPU replays it as a CUDA graph."""

import torch
from torch import nn


class Compiled:
    def __init__(self, device):
        self.device = device
        width = 256 if device == "cpu" else 4096
        layers = [nn.Conv2d(3, width, 16, stride=16), nn.Flatten(2), nn.Linear(14 * 14, width)]
        for _ in range(3):
            layers += [nn.GELU(), nn.Linear(width, width)]
        self.model = nn.Sequential(*layers, nn.Linear(width, 7)).to(device).eval()
        self.compiled = torch.compile(self.model, mode="reduce-overhead")

    def describe(self):
        return {"cameras": {"head": {"height": 224, "width": 224}}, "state_dim": 7}

    def preprocess(self, observation):
        return torch.from_numpy(observation["images"]["head"]).to(self.device).permute(2, 0, 1)[None] / 255

    def infer(self, pixels):
        return self.compiled(pixels)[0, :16]


def load(settings):
    return Compiled(settings.device)
