"""A small but complete VLA: a vision encoder, a language backbone and a flow-matching action head."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

ACTION_DIM = 14
STATE_SLOTS = 32
_HEAD_DIM = 64


@dataclass(frozen=True)
class Size:
    patch_px: int
    width: int
    vision_layers: int
    language_layers: int
    head_width: int
    head_layers: int


SIZES = {
    "small": Size(patch_px=32, width=192, vision_layers=2, language_layers=2, head_width=128, head_layers=2),
    "100m": Size(patch_px=16, width=768, vision_layers=6, language_layers=7, head_width=384, head_layers=4),
    "1b": Size(patch_px=16, width=1536, vision_layers=8, language_layers=24, head_width=768, head_layers=12),
    "3b": Size(patch_px=14, width=2560, vision_layers=8, language_layers=28, head_width=1024, head_layers=12),
    "7b": Size(patch_px=14, width=4096, vision_layers=6, language_layers=28, head_width=1024, head_layers=12),
}


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.mlp_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: Tensor, context: tuple[Tensor, Tensor] | None = None) -> Tensor:
        query, key, value = (_split_heads(part) for part in self.qkv(self.attention_norm(tokens)).chunk(3, -1))
        if context:
            context_key, context_value = context
            key = torch.cat([context_key, key], 2)
            value = torch.cat([context_value, value], 2)
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        return cast(Tensor, tokens + self.mlp(self.mlp_norm(tokens)))


class DemoVla(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.patch_px = size.patch_px
        self.patches = nn.Linear(3 * size.patch_px**2, size.width)
        self.vision = nn.Sequential(*(Block(size.width) for _ in range(size.vision_layers)))
        # Initialising it on the meta device would import torch's compiler, which takes seconds.
        self.bytes = nn.Embedding(256, size.width, _weight=torch.empty(256, size.width))
        self.state = nn.Linear(STATE_SLOTS, size.width)
        self.language = nn.Sequential(*(Block(size.width) for _ in range(size.language_layers)))
        self.context = nn.Sequential(nn.LayerNorm(size.width), nn.Linear(size.width, 2 * size.head_width))
        self.noisy_actions = nn.Linear(ACTION_DIM + 1, size.head_width)
        self.head = nn.ModuleList(Block(size.head_width) for _ in range(size.head_layers))
        self.velocity = nn.Sequential(nn.LayerNorm(size.head_width), nn.Linear(size.head_width, ACTION_DIM))

    def forward(self, images: list[Tensor], text: Tensor, state: Tensor, noise: Tensor, steps: int) -> Tensor:
        views = [self.vision(_with_positions(self.patches(self._cut_into_patches(image)))) for image in images]
        prefix = torch.cat([*views, self.bytes(text)[None], self.state(state)[None, None]], 1)
        key, value = self.context(self.language(_with_positions(prefix))).chunk(2, -1)
        context = (_split_heads(key), _split_heads(value))
        actions = noise[None]
        for step in range(steps):
            timed_actions = functional.pad(actions, (0, 1), value=step / steps)
            tokens = _with_positions(self.noisy_actions(timed_actions))
            for block in self.head:
                tokens = block(tokens, context)
            actions = actions + self.velocity(tokens) / steps
        return actions[0]

    def _cut_into_patches(self, image: Tensor) -> Tensor:
        """Turns the shape (3, height, width) into (1, patches, pixels)."""
        patch = self.patch_px
        padded = functional.pad(image, (0, -image.shape[2] % patch, 0, -image.shape[1] % patch))
        grid = padded.unfold(1, patch, patch).unfold(2, patch, patch)
        return grid.permute(1, 2, 0, 3, 4).reshape(1, -1, 3 * patch**2)


def _split_heads(tokens: Tensor) -> Tensor:
    return tokens.reshape(*tokens.shape[:2], -1, _HEAD_DIM).transpose(1, 2)


def _with_positions(tokens: Tensor) -> Tensor:
    count = tokens.shape[1]
    half = tokens.shape[2] // 2
    rates = torch.exp(torch.arange(half, device=tokens.device) * (-math.log(10_000) / half))
    angles = torch.arange(count, device=tokens.device)[:, None] * rates
    return tokens + torch.cat([angles.sin(), angles.cos()], -1).to(tokens.dtype)
