"""A ResNet-50 and a GRU that remembers the episode, as in robomimic. Its weights are random."""

import torch
from torch import nn
from torchvision.models import resnet50


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = resnet50(num_classes=512)
        self.norm = nn.LayerNorm(512)
        self.memory = nn.GRUCell(512 + 7, 1024)
        self.actions = nn.Linear(1024, 10 * 7)
        self.hidden = None

    def forward(self, image, state):
        self.hidden = self.memory(torch.cat([self.norm(self.backbone(image)), state], -1), self.hidden)
        return self.actions(self.hidden).reshape(10, 7)


class Recurrent:
    def __init__(self, device):
        torch.manual_seed(0)
        self.device = device
        self.network = Network().to(device).eval()

    def describe(self):
        return {"cameras": {"head": {"height": 360, "width": 480}}, "state_dim": 7, "precision": "fp32"}

    def reset(self):
        self.network.hidden = None

    def infer(self, observation):
        image = torch.from_numpy(observation["images"]["head"]).permute(2, 0, 1)[None] / 255
        state = torch.from_numpy(observation["state"]).float()[None]
        return self.network(image.to(self.device), state.to(self.device))


def load(settings):
    return Recurrent(settings.device)
