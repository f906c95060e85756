"""Patches and the instruction's bytes through a small Llama, which gives all its actions at once. It is random."""

import torch
from torch import nn
from transformers import LlamaConfig, LlamaModel

WIDTH = 768
PROMPT_BYTES = 64


class Language(nn.Module):
    def __init__(self, device):
        super().__init__()
        torch.manual_seed(0)
        self.device = device
        self.patches = nn.Conv2d(3, WIDTH, 16, stride=16)
        sizes = {"hidden_size": WIDTH, "intermediate_size": 2048, "num_hidden_layers": 10, "num_attention_heads": 12}
        self.llama = LlamaModel(LlamaConfig(vocab_size=256, num_key_value_heads=4, use_cache=False, **sizes))
        self.queries = nn.Parameter(torch.randn(1, 8, WIDTH))
        self.actions = nn.Linear(WIDTH, 7)
        self.to(device).eval()

    def describe(self):
        return {"cameras": {"head": {"height": 224, "width": 224}}, "state_dim": 7, "precision": "fp32"}

    def infer(self, observation):
        image = torch.from_numpy(observation["images"]["head"]).to(self.device).permute(2, 0, 1)[None] / 255
        prompt = observation["instruction"].encode()[:PROMPT_BYTES].ljust(PROMPT_BYTES)
        words = self.llama.embed_tokens(torch.tensor([list(prompt)], device=self.device))
        tokens = torch.cat([self.patches(image).flatten(2).transpose(1, 2), words, self.queries], 1)
        return self.actions(self.llama(inputs_embeds=tokens).last_hidden_state[0, -8:])


def load(settings):
    return Language(settings.device)
