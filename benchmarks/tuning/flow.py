"""A Transformers ViT-B/16 over two cameras, and a flow head of ten steps. Its weights are random."""

import torch
from torch import nn
from transformers import ViTConfig, ViTModel

CAMERA = {"height": 224, "width": 224}


class Head(nn.Module):
    def __init__(self, width=384):
        super().__init__()
        self.actions = nn.Linear(8, width)
        self.context = nn.Linear(768, width)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(width, 6, 4 * width, batch_first=True), 4)
        self.velocity = nn.Linear(width, 7)

    def forward(self, actions, time, context):
        tokens = self.actions(torch.cat([actions, time.expand(1, actions.shape[1], 1)], -1))
        return self.velocity(self.decoder(tokens, self.context(context)))


class Flow:
    def __init__(self, device):
        torch.manual_seed(0)
        self.device = device
        self.encoder = ViTModel(ViTConfig(), add_pooling_layer=False).to(device).eval()
        self.head = Head().to(device).eval()

    def describe(self):
        return {"cameras": {"head": CAMERA, "wrist": CAMERA}, "state_dim": 7, "precision": "fp32"}

    def infer(self, observation):
        images = torch.stack([torch.from_numpy(image) for image in observation["images"].values()]).to(self.device)
        tokens = self.encoder(images.permute(0, 3, 1, 2) / 127.5 - 1).last_hidden_state
        context = tokens[:, ::4].reshape(1, -1, 768)
        actions = torch.randn(1, 16, 7, device=self.device)
        for step in range(10):
            actions = actions + self.head(actions, torch.tensor([step / 10], device=self.device), context) / 10
        return actions[0]


def load(settings):
    return Flow(settings.device)
