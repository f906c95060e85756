"""The fixed observations of a run."""

import hashlib
import json
from pathlib import Path

import numpy as np

from vlaprof.protocols.frames import generate_frame, random_bytes, read_frames
from vlaprof.protocols.observation import Frame, Observation
from vlaprof.protocols.protocol import MAX_REQUESTS, Protocol

_GENERATED_FRAMES = 8


class FixedInputs:
    """Observations as a pure function of the protocol and an index.

    Each is a frame from a small pool with its lowest bits flipped, as sensor noise would. The flips are a
    window into one seeded stream that moves on with the index, so no two requests are alike and making one
    costs a single pass over its pixels. Warm-up has a part of the stream to itself.
    """

    def __init__(self, protocol: Protocol) -> None:
        source = np.random.PCG64(protocol.seed)
        self._instruction = protocol.instruction
        self._state_dim = protocol.state_dim or 0
        self._pools = {
            name: read_frames(Path(protocol.frames), name, camera)
            if protocol.frames
            else [generate_frame(camera, source) for _ in range(_GENERATED_FRAMES)]
            for name, camera in sorted((protocol.cameras or {}).items())
        }
        self._camera_order = list(protocol.cameras or {})
        largest = max((pool[0].size for pool in self._pools.values()), default=0)
        self._flips = random_bytes(source, 2 * MAX_REQUESTS + largest) & np.uint8(1)
        self._states = random_bytes(source, 2 * (2 * MAX_REQUESTS + self._state_dim)).view("<i2")

    def timed(self, index: int) -> Observation:
        return self._observation(index)

    def warmup(self, index: int) -> Observation:
        return self._observation(MAX_REQUESTS + index % MAX_REQUESTS)

    def sha256(self) -> str:
        """Of everything that the observations are made from, so it does not depend on their number."""
        shapes = {name: pool[0].shape for name, pool in self._pools.items()}
        digest = hashlib.sha256(json.dumps([self._instruction, self._state_dim, shapes]).encode())
        for array in (*(frame for pool in self._pools.values() for frame in pool), self._flips, self._states):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def _observation(self, index: int) -> Observation:
        state = self._states[index : index + self._state_dim].astype(np.float32) / np.float32(2**15)
        images = {name: self._frame(self._pools[name], index) for name in self._camera_order}
        return {"images": images, "state": state, "instruction": self._instruction}

    def _frame(self, pool: list[Frame], index: int) -> Frame:
        frame = pool[index % len(pool)]
        return frame ^ self._flips[index : index + frame.size].reshape(frame.shape)
