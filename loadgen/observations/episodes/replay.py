"""Recorded episodes as a run's observations.

They are decoded into a file before the timing begins. Between two requests there is then only a read, so decoding
neither competes with the policy nor idles its device, and our memory does not grow with the dataset.
"""

import bisect
import hashlib
import itertools
import json
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from vlaprof.common.errors import InputError
from vlaprof.common.folders import cache_folder
from vlaprof.loadgen.observations.episodes.choice import EpisodeChoice
from vlaprof.loadgen.observations.episodes.dataset import channels_last
from vlaprof.loadgen.observations.episodes.opening import Episodes
from vlaprof.loadgen.observations.examples import spread_place
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.observation import IMAGES, Observation, nested
from vlaprof.protocols.protocol import DEFAULT_INSTRUCTION, MAX_REQUESTS, Input, Protocol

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
        self.episodes = episodes
        self._sources = episodes.sources(self.inputs)
        self._stated = protocol.instructions()
        self._has_own_instructions = protocol.instruction != DEFAULT_INSTRUCTION
        self.places: list[Place] = []
        """Of the timed requests, the first time round."""
        self._spool: IO[bytes] | None = None
        self._spooled = range(0)
        self._texts: list[str] = []
        self._lengths: dict[int, int] = {}
        self._lock = threading.Lock()
        self._size_bytes = sum(each.size_bytes for each in self.inputs.values())
        length = self._length(0)
        steps = sorted({number * length // _UNTIMED_OBSERVATIONS for number in range(_UNTIMED_OBSERVATIONS)})
        self._untimed = list(self._decode(0, steps))
        self.instructions = [self._untimed[0][1]]

    def resized(self) -> list[str]:
        """The cameras that were recorded at another size."""
        names = []
        for key, source in self._sources.items():
            if key.startswith(IMAGES):
                recorded = channels_last(self.episodes.first_step[source])
                if recorded.shape[:2] != self.inputs[key].shape[:2]:
                    names.append(key.partition(".")[2])
        return names

    def divide_into_episodes(self, executed: int, episode_steps: int) -> None:
        """The episodes have their own lengths. Untimed requests are reset as often as the first would be."""
        self.executed = executed
        self.episode_requests = self._requests_in(0)

    def choice(self) -> EpisodeChoice:
        requests = [self._requests_in(episode) for episode in range(len(self.episodes.dataset.names))]
        return EpisodeChoice(requests, self._tasks)

    def prepare(self, requests: int, advance: Callable[[int, int], None]) -> None:
        self.requests = requests
        episodes = self.choice().episodes_for(requests)
        self.episode_requests = self._requests_in(episodes[0])
        self.places = list(itertools.islice(self._places_in(episodes), requests))
        self._fill_spool(0, advance)

    def most_ready_at_once(self) -> int | None:
        if len(self._spooled) < len(self.places):
            return len(self._spooled)
        return None

    def timed_instructions(self) -> list[str]:
        texts = []
        for episode, places in itertools.groupby(self.places, lambda each: each.episode):
            with self.episodes.reading(episode):
                texts += self._instructions_at(episode, [place.step for place in places])
        return list(dict.fromkeys(texts))

    @cached_property
    def _tasks(self) -> list[str]:
        tasks = []
        for episode in range(len(self.episodes.dataset.names)):
            with self.episodes.reading(episode):
                if self._has_own_instructions:
                    tasks.append(self._stated[episode % len(self._stated)])
                else:
                    tasks.append(self.episodes.dataset.task(episode))
        return tasks

    def _requests_in(self, episode: int) -> int:
        return math.ceil(self._length(episode) / self.executed)

    def _places_in(self, episodes: Sequence[int]) -> Iterator[Place]:
        for episode in episodes:
            for step in range(0, self._length(episode), self.executed):
                yield Place(episode, step)

    def place(self, index: int) -> Place:
        return self.places[index % len(self.places)]

    def begins_episode(self, index: int) -> bool:
        return self.place(index).step == 0

    def timed(self, index: int) -> Observation:
        with self._lock:
            position = index % len(self.places)
            if position not in self._spooled:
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

    def example(self, number: int) -> Observation:
        """They are spread over every step of every episode, whichever of these were timed."""
        if number >= self.recorded_examples():
            return super().example(number)
        place = spread_place(number, self.recorded_examples(), self.seed)
        episode = bisect.bisect_right(self._episode_starts, place) - 1
        ((arrays, text),) = self._decode(episode, [place - self._episode_starts[episode]])
        return nested(self._altered(arrays, -1 - place), text)

    def recorded_examples(self) -> int:
        return self._episode_starts[-1]

    @cached_property
    def _episode_starts(self) -> list[int]:
        """In steps from the start of the dataset. The last entry is its end."""
        lengths = (self._length(episode) for episode in range(len(self.episodes.dataset.names)))
        return list(itertools.accumulate(lengths, initial=0))

    def sha256(self) -> str:
        stated = [self.inputs, self._sources, self._stated, self._has_own_instructions]
        return hashlib.sha256(self.episodes.digest() + json.dumps(stated, sort_keys=True).encode()).hexdigest()

    def close(self) -> None:
        if self._spool:
            # Closing flushes, which fails again on a disk that has filled up.
            with suppress(OSError):
                self._spool.close()

    def _altered(self, arrays: _Arrays, index: int) -> _Arrays:
        """By too little to matter, so that an exact cache cannot answer."""
        altered = {key: array.copy() for key, array in arrays.items()}
        # Untimed requests have negative indices, and the second half of the noise to themselves.
        noise_at = index % MAX_REQUESTS
        if index < 0:
            noise_at += MAX_REQUESTS
        for key, array in altered.items():
            start = array.reshape(-1)[:4096]
            bits = np.resize(self._noise[noise_at : noise_at + 4096] & 1, start.size)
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
            self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            self._texts = []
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
        if episode not in self._lengths:
            with self.episodes.reading(episode):
                self._lengths[episode] = self.episodes.dataset.length(episode)
        return self._lengths[episode]

    def _instructions_at(self, episode: int, steps: Sequence[int]) -> list[str]:
        recorded = None if self._has_own_instructions else self.episodes.dataset.instructions(episode, steps)
        return recorded or [self._stated[episode % len(self._stated)]] * len(steps)

    def _decode(self, episode: int, steps: Sequence[int]) -> Iterator[tuple[_Arrays, str]]:
        with self.episodes.reading(episode):
            streams = {key: self._stream(episode, key, wanted, steps) for key, wanted in self.inputs.items()}
            for text in self._instructions_at(episode, steps):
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
    height, width, channels = wanted.shape
    image = channels_last(image)
    if image.shape[:2] == (height, width):
        return image
    if image.dtype == np.uint8 and channels == 3:
        return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
    # Depths must not be blended across an edge.
    rows = np.arange(height) * image.shape[0] // height
    columns = np.arange(width) * image.shape[1] // width
    return np.asarray(image[rows][:, columns])
