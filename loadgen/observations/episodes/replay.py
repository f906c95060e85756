"""Recorded episodes as a run's observations.

They are decoded into a file before the timing begins. Between two requests there is then only a read, so decoding
neither competes with the policy nor idles its device, and our memory does not grow with the dataset.
"""

import hashlib
import itertools
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from vlaprof.common.errors import InputError
from vlaprof.common.folders import cache_folder
from vlaprof.loadgen.observations.episodes.dataset import channels_last
from vlaprof.loadgen.observations.episodes.opening import Episodes
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.observation import IMAGES, Observation, nested
from vlaprof.protocols.protocol import DEFAULT_INSTRUCTION, Input, Protocol

_MOST_SPOOL_BYTES = 8 * 2**30
_UNTIMED_OBSERVATIONS = 3
_Arrays = dict[str, np.ndarray]


class Place(NamedTuple):
    episode: int
    step: int


class RecordedInputs(FixedInputs):
    """The probes for a queue still use generated views, which are sure to differ."""

    def __init__(self, protocol: Protocol, episodes: Episodes) -> None:
        super().__init__(protocol)
        self.episodes, self._sources = episodes, episodes.sources(self.inputs)
        self._stated = protocol.instructions()
        self._has_own_instructions = protocol.instruction != DEFAULT_INSTRUCTION
        self.places: list[Place] = []
        """Of the timed requests, the first time round."""
        self._spool: IO[bytes] | None = None
        self._spooled, self._texts, self._lock = range(0), list[str](), threading.Lock()
        self._size_bytes = sum(each.size_bytes for each in self.inputs.values())
        length = self._length(0)
        steps = sorted({number * length // _UNTIMED_OBSERVATIONS for number in range(_UNTIMED_OBSERVATIONS)})
        self._untimed = list(self._decode(0, steps))
        self.instructions = [self._untimed[0][1]]

    def resized(self) -> list[str]:
        cameras = ((key, source) for key, source in self._sources.items() if key.startswith(IMAGES))
        first = self.episodes.first_step
        return [
            key.partition(".")[2]
            for key, source in cameras
            if channels_last(first[source]).shape[:2] != self.inputs[key].shape[:2]
        ]

    def whole_episodes(self, least_requests: int) -> int:
        """The fewest requests from that number up that end with an episode, or else those of the whole dataset."""
        count = 0
        for episode in range(len(self.episodes.dataset.names)):
            if (count := count + len(range(0, self._length(episode), self.executed))) >= least_requests:
                break
        return count

    def prepare(self, advance: Callable[[int, int], None]) -> None:
        every = (
            Place(episode, step)
            for episode in range(len(self.episodes.dataset.names))
            for step in range(0, self._length(episode), self.executed)
        )
        self.places = list(itertools.islice(every, self.requests))
        self._fill_spool(0, advance)

    def place(self, index: int) -> Place:
        return self.places[index % len(self.places)]

    def begins_episode(self, index: int) -> bool:
        return self.place(index).step == 0

    def timed(self, index: int) -> Observation:
        with self._lock:
            if (position := index % len(self.places)) not in self._spooled:
                self._fill_spool(position, lambda *_: None)
            assert self._spool
            self._spool.seek((position - self._spooled.start) * self._size_bytes)
            arrays = {key: np.empty(each.sent_shape, each.dtype) for key, each in self.inputs.items()}
            for array in arrays.values():
                self._spool.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
            text = self._texts[position - self._spooled.start]
        return nested(arrays if index < len(self.places) else self._altered(arrays, index), text)

    def warmup(self, index: int) -> Observation:
        arrays, text = self._untimed[index % len(self._untimed)]
        return nested(self._altered(arrays, -1 - index), text)

    def example(self, number: int, count: int) -> Observation:
        return self.warmup(number + 3 * 10**5)

    def sha256(self) -> str:
        stated = [self.inputs, self._sources, self._stated, self._has_own_instructions]
        return hashlib.sha256(self.episodes.digest() + json.dumps(stated, sort_keys=True).encode()).hexdigest()

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def _altered(self, arrays: _Arrays, index: int) -> _Arrays:
        """By too little to matter, so that an exact cache cannot answer."""
        altered = {key: array.copy() for key, array in arrays.items()}
        for key, array in altered.items():
            start = array.reshape(-1)[:4096]
            bits = np.resize(self._noise[index % 10**6 + 10**6 * (index < 0) :][:4096] & 1, start.size)
            if array.dtype.kind == "f":
                start[bits == 1] = np.nextafter(start[bits == 1], np.inf, dtype=array.dtype)
            elif key.startswith(IMAGES):
                start ^= bits.astype(array.dtype)
        return altered

    def _fill_spool(self, first: int, advance: Callable[[int, int], None]) -> None:
        self.close()
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            folder = str(cache_folder()) if os.access(cache_folder(), os.W_OK) else tempfile.gettempdir()
            room_bytes = min(_MOST_SPOOL_BYTES, shutil.disk_usage(folder).free // 2)
            self._spooled = range(first, min(len(self.places), first + max(1, room_bytes // (self._size_bytes or 1))))
            self._spool, self._texts = tempfile.TemporaryFile(dir=folder), []  # noqa: SIM115
            for episode, places in itertools.groupby(
                self.places[first : self._spooled.stop], lambda each: each.episode
            ):
                for arrays, text in self._decode(episode, [place.step for place in places]):
                    self._spool.writelines(array.tobytes() for array in arrays.values())
                    self._texts.append(text)
                    advance(len(self._texts), len(self._spooled))
            self._spool.flush()
        except OSError as error:
            raise InputError(f"Cannot keep the decoded episodes in {cache_folder()}: {error.strerror}.") from error

    def _length(self, episode: int) -> int:
        with self.episodes.reading(episode):
            return self.episodes.dataset.length(episode)

    def _decode(self, episode: int, steps: Sequence[int]) -> Iterator[tuple[_Arrays, str]]:
        with self.episodes.reading(episode):
            own = self._stated[episode % len(self._stated)]
            recorded = None if self._has_own_instructions else self.episodes.dataset.instructions(episode, steps)
            streams = {key: self._stream(episode, key, wanted, steps) for key, wanted in self.inputs.items()}
            for text in recorded or [own] * len(steps):
                yield {key: next(stream) for key, stream in streams.items()}, text

    def _stream(self, episode: int, key: str, wanted: Input, steps: Sequence[int]) -> Iterator[np.ndarray]:
        if key not in self._sources:
            yield from itertools.repeat(np.zeros(wanted.sent_shape, wanted.dtype))
        windows = [[max(0, step - ago) for ago in reversed(range(wanted.history or 1))] for step in steps]
        needed = sorted({step for window in windows for step in window})
        rows = zip(needed, self.episodes.dataset.rows(episode, self._sources[key], needed), strict=True)
        held: dict[int, np.ndarray] = {}
        for window in windows:
            held = {step: row for step, row in held.items() if step in window}
            while window[-1] not in held:
                step, row = next(rows)
                held[step] = _fitted(row, wanted) if key.startswith(IMAGES) else row.reshape(wanted.shape)
            yield np.stack([held[step] for step in window]).reshape(wanted.sent_shape).astype(wanted.dtype)


def _fitted(image: np.ndarray, wanted: Input) -> np.ndarray:
    (height, width, channels), image = wanted.shape, channels_last(image)
    if image.shape[:2] == (height, width):
        return image
    if image.dtype == np.uint8 and channels == 3:
        return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
    # Depths must not be blended across an edge.
    rows, columns = (np.arange(side) * own // side for side, own in zip((height, width), image.shape, strict=False))
    return np.asarray(image[rows][:, columns])
