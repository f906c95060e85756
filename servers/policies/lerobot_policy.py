"""Runs a LeRobot checkpoint so that every request computes a fresh chunk."""

from collections import Counter
from contextlib import nullcontext
from typing import Any

import torch
from lerobot.policies.utils import prepare_observation_for_inference

from vlaprof.common.errors import PolicyError
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import Camera, precision_name
from vlaprof.servers.policies import lerobot_loading, lerobot_tf32
from vlaprof.servers.policies.initialisers import without_random_initialisers
from vlaprof.servers.policies.lerobot_inputs import RobotInputs
from vlaprof.servers.policies.lerobot_weights import load_model
from vlaprof.servers.policies.loading import TORCH_DTYPE_NAMES, Settings, check_settings


class LeRobotPolicy:
    def __init__(self, settings: Settings, cameras: dict[str, Camera] | None) -> None:
        check_settings(settings, known_options=["skip_random_init", "tf32", "trust_remote_code"])
        folder = str(settings.checkpoint)
        config = lerobot_loading.load_config(folder, settings)
        self._config = config
        lerobot_tf32.apply(settings.options.get("tf32"))
        skips_random_init = settings.options.get("skip_random_init", "").lower() == "true"
        with without_random_initialisers() if skips_random_init else nullcontext():
            self._loaded = load_model(folder, config, settings.checkpoints[1:])
        self.policy = self._loaded.policy
        self._preprocessor, self._postprocessor = lerobot_loading.load_processors(folder, config)
        self._device = torch.device(settings.device)
        if self._device.type not in {parameter.device.type for parameter in self.policy.parameters()}:
            raise PolicyError(f"LeRobot did not put the policy on {settings.device}.")
        self._autocast = self._apply_precision(settings.precision)
        if config.type == "tdmpc":
            _add_camera_key_for_tdmpc(self.policy)
        if config.type == "lingbot_vla_v2":
            _keep_image_dtype_for_lingbot(self.policy)
        self._inputs = RobotInputs(config, self._preprocessor, cameras)

    def _apply_precision(self, asked: str | None) -> torch.dtype | None:
        """Returns the dtype to autocast to, if any. Cast weights would break policies that make float32 tensors."""
        if asked == "fp32":
            self.policy.float()
            return None
        if asked is None:
            # LeRobot's own control loop does the same.
            return torch.float16 if self._config.use_amp and self._device.type == "cuda" else None
        if asked == self._main_parameter_dtype():
            return None
        dtype: torch.dtype = getattr(torch, TORCH_DTYPE_NAMES[asked])
        return dtype

    def _parameters_by_dtype(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for parameter in self.policy.parameters():
            counts[precision_name(str(parameter.dtype))] += parameter.numel()
        return counts

    def _main_parameter_dtype(self) -> str:
        return self._parameters_by_dtype().most_common(1)[0][0]

    def describe(self) -> dict[str, Any]:
        unused = self._loaded.unused_tensors
        return {
            "precision": str(self._autocast or self._main_parameter_dtype()),
            "integration_steps": lerobot_loading.integration_steps(self._config),
            "prediction_horizon": lerobot_loading.prediction_horizon(self._config),
            "execution_horizon": None if self._keeps_history() else getattr(self._config, "n_action_steps", None),
            **self._inputs.describe(),
            "warnings": [f"{len(unused)} stored tensors are not used, such as {unused[0]}."] if unused else [],
            "overwritten_weights": self._loaded.overwritten_folders,
            # Loading has shown that the files gave every tensor its values.
            "weights_are_exact": not unused,
            "action_queue": False,
            "type": self._config.type,
            "parameters_by_dtype": self._parameters_by_dtype(),
            "autocast": self._autocast is not None,
            "tf32_matmul": lerobot_tf32.is_on_for_matmul(),
            "observation_steps": self._config.n_obs_steps,
            "compile_model": getattr(self._config, "compile_model", False),
        }

    def reset(self) -> None:
        for part in (self.policy, self._preprocessor, self._postprocessor):
            part.reset()

    def preprocess(self, observation: Observation) -> Any:
        frame = self._inputs.frame(observation)
        batch = prepare_observation_for_inference(frame, self._device, observation["instruction"])
        return self._preprocessor(self._inputs.with_robot_keys(batch))

    def infer(self, batch: Any) -> Any:
        try:
            with torch.autocast(self._device.type, self._autocast, enabled=self._autocast is not None):
                return self._fresh_chunk(batch)
        except KeyError as error:
            missing_cameras = self._config.image_features.keys() - batch.keys()
            if not error.args or error.args[0] not in missing_cameras:
                raise
            raise PolicyError(
                f"LeRobot's '{self._config.type}' policy needs all its cameras, and was not sent {error}. "
                "Add it to the protocol's cameras, or leave them out."
            ) from error

    def _fresh_chunk(self, batch: Any) -> Any:
        policy = self.policy
        if self._keeps_history():
            # Only `select_action` adds an observation to the history, and it runs the model on an empty queue.
            queue = policy._queues["action"]
            queue.clear()
            return torch.stack([policy.select_action(batch), *queue], dim=1)
        if self._config.type == "lingbot_va":
            return self._fresh_lingbot_chunk(batch)
        try:
            return _actions_in(policy.predict_action_chunk(batch))
        except NotImplementedError:
            return _actions_in(policy.select_action(batch)).unsqueeze(1)

    def _fresh_lingbot_chunk(self, batch: Any) -> Any:
        """This policy collects frames as it hands out a chunk's actions, so each action must be asked for."""
        actions = [_actions_in(self.policy.select_action(batch))]
        while self.policy._action_queue:
            actions.append(_actions_in(self.policy.select_action(batch)))
        # An episode's first chunk is shorter than the others.
        while len(actions) < self._config.chunk_size:
            actions.append(actions[-1])
        return torch.stack(actions, dim=1)

    def _keeps_history(self) -> bool:
        queues = getattr(self.policy, "_queues", None) or {}
        return "action" in queues and len(queues) > 1

    def postprocess(self, chunk: Any) -> Any:
        return self._postprocessor(chunk.float())[0]


def _add_camera_key_for_tdmpc(policy: Any) -> None:
    """TD-MPC keeps its image as `observation.image`, and its encoder then looks under the camera's own name."""

    def rename(_: Any, arguments: tuple[dict[str, Any]]) -> dict[str, Any]:
        batch = arguments[0]
        return dict.fromkeys(policy.config.image_features, batch["observation.image"]) | batch

    policy.model._encoder.register_forward_pre_hook(rename)


def _keep_image_dtype_for_lingbot(policy: Any) -> None:
    """LeRobot 0.7.1 adds fp32 positions to the image's patches, and its bf16 layers then refuse the sum."""

    def cast(block: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return (arguments[0].to(block.norm1.weight.dtype), *arguments[1:])

    policy.model.qwenvl_with_expert.qwenvl.model.visual.blocks[0].register_forward_pre_hook(cast)


def _actions_in(output: Any) -> Any:
    """From LeRobot 0.7, a policy may return other predictions beside its actions."""
    return output["action"] if isinstance(output, dict) else output
