"""Runs a LeRobot checkpoint so that every request computes a fresh chunk."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from lerobot.policies.utils import prepare_observation_for_inference

from vlaprof.protocols.errors import PolicyError
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import precision_name
from vlaprof.servers.policies import lerobot_loading
from vlaprof.servers.policies.settings import TORCH_DTYPE_NAMES, Settings, check_settings


class LeRobotPolicy:
    def __init__(self, settings: Settings) -> None:
        check_settings(settings, known_options=[])
        folder = str(settings.checkpoint)
        self._config = config = lerobot_loading.load_config(folder, settings)
        self._policy, self._unused_tensors = lerobot_loading.load_model(folder, config)
        self._preprocessor, self._postprocessor = lerobot_loading.load_processors(folder, config)
        self._device = torch.device(settings.device)
        if self._device.type not in {parameter.device.type for parameter in self._policy.parameters()}:
            raise PolicyError(f"LeRobot did not put the policy on {settings.device}.")
        self._autocast = self._apply_precision(settings.precision)
        # The policy pads its "empty" cameras itself; a robot does not send them.
        shapes = {key: tuple(feature.shape) for key, feature in config.input_features.items()}
        self._cameras = {key: shapes[key] for key in config.image_features if "empty_camera" not in key}
        self._vectors = {key: shape for key, shape in shapes.items() if key not in config.image_features}

    def _apply_precision(self, asked: str | None) -> torch.dtype | None:
        """The dtype to autocast to, if any. Casting down breaks policies that make float32 tensors."""
        if asked == "fp32":
            self._policy.float()
            return None
        if asked is None:
            # As in LeRobot's own control loop.
            return torch.float16 if self._config.use_amp and self._device.type == "cuda" else None
        return None if asked == self._main_parameter_dtype() else getattr(torch, TORCH_DTYPE_NAMES[asked])

    def _parameters_by_dtype(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for parameter in self._policy.parameters():
            counts[precision_name(str(parameter.dtype))] += parameter.numel()
        return counts

    def _main_parameter_dtype(self) -> str:
        return self._parameters_by_dtype().most_common(1)[0][0]

    def describe(self) -> dict[str, Any]:
        unused = self._unused_tensors
        return {
            "precision": str(self._autocast or self._main_parameter_dtype()),
            "integration_steps": lerobot_loading.integration_steps(self._policy),
            "prediction_horizon": lerobot_loading.prediction_horizon(self._config),
            "execution_horizon": getattr(self._config, "n_action_steps", None),
            "cameras": {_camera_name(key): {"height": h, "width": w} for key, (_, h, w) in self._cameras.items()},
            "state_dim": sum(int(np.prod(shape)) for shape in self._vectors.values()),
            "warnings": [f"{len(unused)} stored tensors are not used, such as {unused[0]}."] if unused else [],
            "action_queue": False,
            "type": self._config.type,
            "parameters_by_dtype": self._parameters_by_dtype(),
            "autocast": self._autocast is not None,
            "observation_steps": self._config.n_obs_steps,
            "compile_model": getattr(self._config, "compile_model", False),
        }

    def reset(self) -> None:
        for part in (self._policy, self._preprocessor, self._postprocessor):
            part.reset()

    def preprocess(self, observation: Observation) -> Any:
        frame: dict[str, np.ndarray] = {}
        for key, (channels, _, _) in self._cameras.items():
            frame[key] = observation["images"][_camera_name(key)][..., :channels]
        state = observation["state"]
        for key, shape in self._vectors.items():
            values, state = np.split(state, [int(np.prod(shape))])
            frame[key] = values.reshape(shape)
        batch = prepare_observation_for_inference(frame, self._device, observation["instruction"])
        return self._preprocessor(batch)

    def infer(self, batch: Any) -> Any:
        with torch.autocast(self._device.type, self._autocast, enabled=self._autocast is not None):
            if self._config.n_obs_steps == 1:
                return self._policy.predict_action_chunk(batch)
            return self._chunk_with_history(batch)

    def _chunk_with_history(self, batch: Any) -> Any:
        """Only `select_action` adds an observation to the history, and it runs the model on an empty queue."""
        queue = self._policy._queues["action"]
        queue.clear()
        first = self._policy.select_action(batch)
        return torch.stack([first, *queue], dim=1)

    def postprocess(self, chunk: Any) -> Any:
        return self._postprocessor(chunk.float())[0]


def _camera_name(key: str) -> str:
    return key.removeprefix("observation.").removeprefix("images.")
