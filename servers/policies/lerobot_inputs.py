"""What a robot sends to a LeRobot checkpoint.

A fine-tuned checkpoint's config still lists the inputs of its base model. Its preprocessor knows the robot's own:
the statistics have the real widths, and `rename_map` has the real cameras.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import Camera


@dataclass(frozen=True)
class _Image:
    key: str
    """The policy's name for it."""
    size: Camera
    channels: int


class RobotInputs:
    def __init__(self, config: Any, preprocessor: Any, asked_cameras: dict[str, Camera] | None) -> None:
        self._robot_keys = _robot_keys(preprocessor)
        statistics = _statistics(preprocessor)
        self._vector_shapes = _vector_shapes(config, statistics)
        all_images = _images(config)
        trained_with = [image for image in all_images if image.key in self._robot_keys or image.key in statistics]
        self._images: dict[str, _Image] = {}
        for image in trained_with or all_images:
            robot_key = self._robot_keys.get(image.key, image.key)
            self._images[_camera_name(robot_key)] = image
        if asked_cameras:
            self._images = self._asked_images(asked_cameras, all_images) or self._images

    def _asked_images(self, asked: dict[str, Camera], all_images: list[_Image]) -> dict[str, _Image] | None:
        """Returns None if the policy cannot take these cameras, which may have the robot's names or the policy's."""
        by_name = {_camera_name(image.key): image for image in all_images} | self._images
        chosen = {}
        for name, size in asked.items():
            image = by_name.get(name)
            if image is None:
                return None
            # The config has only the base model's size for a camera that was renamed, so any size is accepted.
            if image.size != size and image.key not in self._robot_keys:
                return None
            chosen[name] = _Image(image.key, size, image.channels)
        return chosen

    def describe(self) -> dict[str, Any]:
        return {
            "cameras": {name: image.size.model_dump() for name, image in self._images.items()},
            "state_dim": sum(int(np.prod(shape)) for shape in self._vector_shapes.values()),
        }

    def frame(self, observation: Observation) -> dict[str, np.ndarray]:
        frame: dict[str, np.ndarray] = {
            image.key: observation["images"][name][..., : image.channels] for name, image in self._images.items()
        }
        state = observation["state"]
        for key, shape in self._vector_shapes.items():
            values, state = np.split(state, [int(np.prod(shape))])
            frame[key] = values.reshape(shape)
        return frame

    def with_robot_keys(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The preprocessor expects the robot's keys, and changes them back to the policy's."""
        return {self._robot_keys.get(key, key): value for key, value in batch.items()}


def _robot_keys(preprocessor: Any) -> dict[str, str]:
    """The robot's key for each of the policy's inputs that was renamed."""
    robot_keys = {}
    for step in preprocessor.steps:
        rename_map = getattr(step, "rename_map", None) or {}
        for robot_key, policy_key in rename_map.items():
            robot_keys[policy_key] = robot_key
    return robot_keys


def _statistics(preprocessor: Any) -> dict[str, Any]:
    statistics: dict[str, Any] = {}
    for step in preprocessor.steps:
        statistics.update(getattr(step, "stats", None) or {})
    return statistics


def _images(config: Any) -> list[_Image]:
    images = []
    for key in config.image_features:
        # The policy pads its "empty" cameras itself, and a robot does not send them.
        if "empty_camera" not in key:
            channels, height, width = config.input_features[key].shape[:3]
            images.append(_Image(key, Camera(height=height, width=width), channels))
    return images


def _vector_shapes(config: Any, statistics: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for key, feature in config.input_features.items():
        if key not in config.image_features:
            shapes[key] = _shape_in_statistics(statistics.get(key, {}), config) or tuple(feature.shape)
    return shapes


def _shape_in_statistics(statistics: dict[str, Any], config: Any) -> tuple[int, ...] | None:
    """Returns None if there are no statistics, or if they were padded to the most that the model takes."""
    padded_shape = (getattr(config, "max_state_dim", None),)
    for name in ("mean", "min", "q01"):
        if name in statistics:
            shape = np.shape(statistics[name])
            return None if shape == padded_shape else shape
    return None


def _camera_name(key: str) -> str:
    return key.removeprefix("observation.").removeprefix("images.")
