"""The `demo` policy. Its weights are seeded, so its actions mean nothing; its cost is real."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from vlaprof.common.errors import InputError
from vlaprof.protocols.control import demo_weights_file
from vlaprof.protocols.observation import STATE, Observation, flattened
from vlaprof.protocols.protocol import Protocol, precision_name
from vlaprof.servers.policies.demo_model import ACTION_DIM, SIZES, STATE_SLOTS, DemoVla
from vlaprof.servers.policies.loading import TORCH_DTYPE_NAMES, Settings, check_settings

Batch = tuple[list[Tensor], Tensor, Tensor]


class DemoPolicy:
    def __init__(self, settings: Settings, inputs: Protocol | None = None) -> None:
        self._inputs = inputs.model_dump(include={"cameras", "history"}) if inputs else {}
        self._size = settings.options.get("size", "small").lower()
        if self._size not in SIZES:
            raise InputError(f"The demo has no size '{self._size}'. Choose from {', '.join(SIZES)}.")
        check_settings(settings, ["size"])
        self._device = settings.device
        # Most CPUs emulate 16-bit arithmetic, many times slower.
        default_precision = "fp32" if self._device == "cpu" else "bf16"
        precision = settings.precision or default_precision
        self._dtype = getattr(torch, TORCH_DTYPE_NAMES[precision])
        self._steps = settings.integration_steps or 10
        self._horizon = settings.prediction_horizon or 50
        with torch.device("meta"):
            self.model = DemoVla(SIZES[self._size])
        self._weights = seeded_weights_file(self._size)
        self.model.load_state_dict(load_file(self._weights), assign=True)
        self.model.to(self._device, self._dtype).eval()
        torch.manual_seed(0)

    def describe(self) -> dict[str, Any]:
        return {
            "precision": precision_name(str(next(self.model.parameters()).dtype)),
            "integration_steps": self._steps,
            "prediction_horizon": self._horizon,
            **self._inputs,
            "weights": [self._weights],
            "size": self._size,
            "parameters": sum(parameter.numel() for parameter in self.model.parameters()),
        }

    def preprocess(self, observation: Observation) -> Batch:
        images = []
        for image in observation["images"].values():
            # A camera with a history has several frames.
            for frame in image.reshape(-1, *image.shape[-3:]):
                pixels = torch.from_numpy(_as_rgb(frame)).to(self._device).permute(2, 0, 1)
                images.append(pixels.to(self._dtype) / 127.5 - 1)
        text = torch.tensor(list(observation["instruction"].encode()), dtype=torch.long, device=self._device)
        state_parts = [array.ravel() for key, array in flattened(observation).items() if key.startswith(STATE)]
        state_values = np.resize(np.concatenate(state_parts), STATE_SLOTS)
        state = torch.from_numpy(state_values).to(self._device, self._dtype)
        return images, text, state

    def infer(self, batch: Batch) -> Any:
        shape = (self._horizon, ACTION_DIM)
        noise = torch.randn(shape, device=self._device).to(self._dtype)
        return self.model(*batch, noise, self._steps)


def _as_rgb(frame: np.ndarray) -> np.ndarray:
    channels = frame.shape[2]
    if channels == 3 and frame.dtype == np.uint8:
        return frame
    return np.ascontiguousarray(frame[..., np.arange(3) % channels], np.uint8)


def seeded_weights_file(size: str) -> Path:
    file = demo_weights_file({"size": size})
    if file.exists():
        return file
    with torch.device("meta"):
        shapes = {name: tuple(tensor.shape) for name, tensor in DemoVla(SIZES[size]).state_dict().items()}
    file.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    partial = file.with_suffix(f".{os.getpid()}.partial")
    save_file({name: _seeded_tensor(name, shape, random) for name, shape in shapes.items()}, partial)
    partial.replace(file)
    return file


def _seeded_tensor(name: str, shape: tuple[int, ...], random: np.random.Generator) -> Tensor:
    if len(shape) == 1:
        is_norm_scale = name.endswith("weight")
        return torch.full(shape, 1.0 if is_norm_scale else 0.0, dtype=torch.bfloat16)
    uniform = torch.from_numpy(random.random(shape, dtype=np.float32))
    return uniform.sub_(0.5).mul_(2 / shape[1] ** 0.5).to(torch.bfloat16)
