"""The fixed observations of a run."""

import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.loadgen.observations.examples import VariedFootage, example_instruction, spread_place
from vlaprof.loadgen.observations.frames import FolderFootage, Footage, GeneratedFootage, random_bytes
from vlaprof.protocols.observation import IMAGES, Frame, Observation, nested
from vlaprof.protocols.protocol import MAX_REQUESTS, Camera, Input, Protocol

_FRAME_CACHE_BYTES = 256 * 2**20
_Draw = Callable[[Footage, Frame, int], Frame]
"""Gives a frame from its footage, its noise, and how many control steps ago it was."""


class FixedInputs:
    """Observations as a pure function of the protocol and an index.

    Noise and states are windows into seeded streams that move on with the index, so no two requests are alike.
    Untimed requests have a part of each stream to themselves.
    """

    def __init__(self, protocol: Protocol) -> None:
        self.inputs = protocol.inputs()
        self.instructions = protocol.instructions()
        self.seed = protocol.seed
        self.requests = protocol.requests or 0
        self.executed = 1
        """The control steps from one request to the next."""
        self.episode_requests = MAX_REQUESTS

        source = np.random.PCG64(protocol.seed)
        cameras = protocol.cameras or {}
        self._cameras = dict(sorted(cameras.items()))
        self._footage = {
            f"{IMAGES}.{name}": _footage(protocol.frames, name, camera, source, _FRAME_CACHE_BYTES // len(cameras))
            for name, camera in self._cameras.items()
        }
        counts = [footage.count for footage in self._footage.values() if isinstance(footage, FolderFootage)]
        self.own_frames = max(counts, default=0)
        """How many frames the user gave for a camera, at most."""
        self._has_history = any(each.history for each in self.inputs.values())
        self._width = sum(math.prod(each.shape) for key, each in self.inputs.items() if key not in self._footage)
        largest = max((camera.height * camera.width * 3 for camera in cameras.values()), default=0)
        self._noise = random_bytes(source, 2 * MAX_REQUESTS + largest)
        self._values = random_bytes(source, 2 * (2 * MAX_REQUESTS + self._width)).view("<i2")

    def divide_into_episodes(self, executed: int, episode_steps: int) -> None:
        """Call it once the first reply has shown how many actions a robot executes."""
        self.executed = executed
        self.episode_requests = math.ceil(episode_steps / executed)

    def prepare(self, requests: int, advance: Callable[[int, int], None]) -> None:
        """Call it before the timed requests, with their number."""
        self.requests = requests

    def most_ready_at_once(self) -> int | None:
        """How many of the prepared observations can be held, or None if all of them can."""
        return None

    def timed_instructions(self) -> list[str]:
        """The different ones that the timed requests will carry. Call it after `prepare`."""
        episodes = math.ceil(self.requests / self.episode_requests)
        return list(dict.fromkeys(self.instructions[:episodes]))

    def timed(self, index: int) -> Observation:
        """The user's frames are unaltered the first time round."""
        # Frames of the user's own are one request apart, whatever the horizon.
        stride = self.executed if self._has_history and not self.own_frames else 1
        place = self._place_in_the_footage(index, stride)

        def frame(footage: Footage, noise: Frame, ago: int) -> Frame:
            is_new = isinstance(footage, FolderFootage) and index < footage.count
            return footage.frame(place - ago, None if is_new else noise)

        episode, inside = divmod(index, self.episode_requests)
        instruction = self.instructions[episode % len(self.instructions)]
        at = index * stride % MAX_REQUESTS
        return self._observation(frame, at, at, instruction, steps_before=inside * stride)

    def _place_in_the_footage(self, index: int, stride: int) -> int:
        """A last, partial round of the user's frames is spread over them all."""
        frames = self.own_frames
        if not 0 < frames < self.requests:
            return index * stride
        in_the_last_round = self.requests % frames
        if not self.requests - in_the_last_round <= index < self.requests:
            return index * stride
        inside = index % frames
        return index - inside + inside * frames // in_the_last_round

    def begins_episode(self, index: int) -> bool:
        return index % self.episode_requests == 0

    def warmup(self, index: int) -> Observation:
        index = MAX_REQUESTS + index % MAX_REQUESTS
        return self._observation(lambda footage, noise, ago: footage.frame(index - ago, noise), index, index)

    def example(self, number: int) -> Observation:
        """One of a series of unlike observations, on which actions are compared. It depends on the seed alone."""
        source = np.random.PCG64([self.seed, number])
        noise_at, values_at = (MAX_REQUESTS + int(word) % MAX_REQUESTS for word in source.random_raw(2))
        scenes = {
            self._footage[f"{IMAGES}.{name}"]: VariedFootage(camera, source) for name, camera in self._cameras.items()
        }

        def frame(footage: Footage, noise: Frame, ago: int) -> Frame:
            if isinstance(footage, FolderFootage) and number < footage.count:
                return footage.frame(max(0, spread_place(number, footage.count, self.seed) - ago), noise)
            return scenes[footage].frame(number - ago, noise)

        return self._observation(frame, noise_at, values_at, example_instruction(self.instructions, number))

    def recorded_examples(self) -> int:
        """So many of the first examples are the user's own. The others are generated."""
        return self.own_frames

    def contrast(self, index: int | None, view: bool, state: bool = False) -> Observation:
        """One of two very different views, with one of two states. Without an index it has no noise."""
        values_at = 2 * MAX_REQUESTS
        if state:
            values_at -= self._width % MAX_REQUESTS + 1
        return self._observation(
            lambda footage, noise, _: footage.contrast(view, None if index is None else noise),
            noise_at=MAX_REQUESTS + (index or 0) % MAX_REQUESTS,
            values_at=values_at,
        )

    def sha256(self) -> str:
        """Of everything that the observations are made from, so it does not depend on their number."""
        digest = hashlib.sha256(json.dumps([self.instructions, self.inputs], sort_keys=True).encode())
        footage_digests = (footage.digest() for footage in self._footage.values())
        for part in (*footage_digests, self._noise.tobytes(), self._values.tobytes()):
            digest.update(part)
        return digest.hexdigest()

    def _observation(
        self,
        frame: _Draw,
        noise_at: int,
        values_at: int,
        instruction: str | None = None,
        steps_before: int = MAX_REQUESTS,
    ) -> Observation:
        """Where the episode has too few steps before this one, a history repeats its first."""
        arrays = {}
        for key, wanted in self.inputs.items():
            steps = []
            for wanted_ago in reversed(range(wanted.history or 1)):
                ago = min(wanted_ago, steps_before, noise_at)
                if key in self._footage:
                    noise = _window(self._noise, noise_at - ago, (*wanted.shape[:2], 3))
                    steps.append(_as_camera(frame(self._footage[key], noise, ago), wanted))
                else:
                    steps.append(_as_values(_window(self._values, values_at - ago, wanted.shape), wanted.dtype))
            if key not in self._footage:
                values_at += math.prod(wanted.shape)
            arrays[key] = np.stack(steps) if wanted.history else steps[0]
        return nested(arrays, self.instructions[-1] if instruction is None else instruction)


def _footage(frames: str | None, name: str, camera: Camera, source: np.random.PCG64, cache_bytes: int) -> Footage:
    if frames and camera.is_rgb:
        return FolderFootage(Path(frames), name, camera, cache_bytes)
    if frames and Path(frames, name).exists():
        raise InputError(
            message(
                "A folder of frames holds 8-bit RGB, and the camera '{name}' does not. Take `frames` out of the "
                "protocol, and give recordings with {--episodes}.",
                name=name,
            )
        )
    return GeneratedFootage(camera, source)


def _window(stream: np.ndarray, start: int, shape: tuple[int, ...]) -> np.ndarray:
    return stream[start : start + math.prod(shape)].reshape(shape)


def _as_camera(frame: Frame, wanted: Input) -> np.ndarray:
    """Floats run from 0 to 1. Wider integers run from 300 to about 4,000, as a depth in millimetres does."""
    channels = wanted.shape[2]
    if channels != 3:
        frame = frame[..., np.arange(channels) % 3].copy()
    if wanted.dtype == "uint8":
        return frame
    converted = frame / np.float32(255) if wanted.dtype.startswith("float") else frame.astype(np.int32) * 15 + 300
    return converted.astype(wanted.dtype)


def _as_values(values: np.ndarray, dtype: str) -> np.ndarray:
    if dtype.startswith("float"):
        return np.asarray(values / np.float32(2**15), dtype)
    return np.asarray(values % (2 if dtype == "bool" else 100), dtype)
