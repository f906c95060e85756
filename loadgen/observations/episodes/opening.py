"""Opens what the user named as episodes, and matches its arrays with a protocol's inputs."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from vlaprof.common.errors import InputError, shortened
from vlaprof.common.folders import expand_home
from vlaprof.common.sorting import natural_order
from vlaprof.loadgen.observations.episodes.array_files import Hdf5Episodes, NpzEpisodes
from vlaprof.loadgen.observations.episodes.dataset import MOST_CHANNELS, Dataset, channels_last
from vlaprof.loadgen.observations.episodes.lerobot_dataset import LeRobotEpisodes
from vlaprof.protocols.observation import IMAGES, STATE
from vlaprof.protocols.protocol import LEAST_SIDE_PX, Array, Camera, Input, Protocol

HUB_DATASET = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_READERS: dict[str, Callable[[list[Path]], Dataset]] = {".npz": NpzEpisodes, ".hdf5": Hdf5Episodes, ".h5": Hdf5Episodes}
_OBSERVED = re.compile(r"obs(ervations?)?[./]")
_NOT_OBSERVED = re.compile(r"(actions?|rewards?|dones?|timestamps?|success|next\w*|is_\w+|\w*index)([./]|$)")
_FLAT_STATE = ("state", "qpos")
_HASHED_FILES = 100
_HASHED_BYTES = 2**22
_MOST_UNEVEN_SHOWN = 10


class Episodes:
    def __init__(self, named: str) -> None:
        self.named = named
        with self.reading():
            self.dataset = _open(named)
            if not self.dataset.names:
                raise ValueError("it has no episodes")

    @contextmanager
    def reading(self, episode: int | None = None) -> Iterator[None]:
        """Turns any failure inside it into an InputError that names the dataset and the episode."""
        try:
            yield
        except InputError:
            raise
        # Arrow, FFmpeg, HDF5, zipfile and the hub each have errors of their own.
        except Exception as error:
            where = self.named
            if episode is not None:
                where += f", {self.dataset.names[episode]}"
            cause = f"it has no {error}" if isinstance(error, KeyError) else shortened(str(error)).rstrip(".")
            raise InputError(f"Cannot read the episodes in {where}: {cause}.") from error

    @cached_property
    def first_step(self) -> dict[str, np.ndarray]:
        with self.reading(0):
            return {key: next(self.dataset.rows(0, key, [0])) for key in self.dataset.keys}

    def own_inputs(self) -> Protocol:
        """What the robot observed, under the shortest names that tell the arrays apart."""
        cameras = {}
        vector_widths = {}
        arrays = {}
        keys = self._observed_keys()
        for name, key in zip(_short_names(keys), keys, strict=True):
            row = self.first_step[key]
            camera = _camera_of(name, row)
            if camera is not None:
                cameras[name] = camera
            elif row.ndim <= 1:
                vector_widths[name] = row.size
            else:
                arrays[name] = Array(shape=row.shape, dtype=row.dtype.name)
        for name in _FLAT_STATE:
            if name in vector_widths:
                return Protocol(cameras=cameras, arrays=arrays or None, state_dim=vector_widths[name], state=None)
        if vector_widths:
            return Protocol(cameras=cameras, arrays=arrays or None, state_dim=None, state=vector_widths)
        return Protocol(cameras=cameras, arrays=arrays or None, state_dim=0, state=None)

    def _observed_keys(self) -> list[str]:
        """The keys that the dataset marks as observations, or else all but actions, rewards and the like."""
        marked = [key for key in self.first_step if _OBSERVED.match(key)]
        if marked:
            return marked
        return [key for key in self.first_step if not _NOT_OBSERVED.match(key)]

    def sources(self, inputs: dict[str, Input]) -> dict[str, str]:
        """The dataset's key for each input that is not empty."""
        sources = {}
        missing = []
        for key, wanted in inputs.items():
            if 0 in wanted.shape:
                continue
            source = self._find(key, wanted)
            if source is None:
                missing.append(key)
            else:
                sources[key] = source
        if missing:
            raise self._nothing_fits(missing, inputs)
        return sources

    def _nothing_fits(self, missing: list[str], inputs: dict[str, Input]) -> InputError:
        wanted = ", ".join(f"{key} ({each.dtype} {list(each.shape)})" for key, each in inputs.items())
        stored = ", ".join(f"{key} ({row.dtype} {list(row.shape)})" for key, row in self.first_step.items())
        sentences = [
            f"The episodes have nothing that fits {' and '.join(missing)}.",
            f"The protocol and the policy ask for {wanted}.",
            f"The episodes have {stored}.",
        ]
        steps = self.dataset.length(0)
        for key, rows in list(self.dataset.uneven.items())[:_MOST_UNEVEN_SHOWN]:
            sentences.append(f"{key} has {rows} rows for {steps} steps.")
        return InputError(" ".join(sentences))

    def _find(self, key: str, wanted: Input) -> str | None:
        _, _, own_name = key.partition(".")
        names = _FLAT_STATE if key == STATE else (own_name,)
        for name in names:
            for source in self._keys_ending_in(name):
                if _fits(self.first_step[source], key, wanted):
                    return source
        return None

    def _keys_ending_in(self, name: str) -> list[str]:
        """Keys that are marked as observations come first, and short keys before long ones."""
        keys = [key for key in self.first_step if key == name or key.endswith((f".{name}", f"/{name}"))]
        return sorted(keys, key=lambda key: (not _OBSERVED.match(key), len(key)))

    def digest(self) -> bytes:
        """A hash of only the first files' starts and ends, since a dataset may be far larger than a run reads."""
        digest = hashlib.sha256(str(len(self.dataset.names)).encode())
        with self.reading():
            for path in self.dataset.files[:_HASHED_FILES]:
                digest.update(_size_start_and_end(path))
        for row in self.first_step.values():
            digest.update(row.tobytes())
        return digest.digest()


def _size_start_and_end(path: Path) -> bytes:
    size_bytes = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_HASHED_BYTES)
        file.seek(max(len(start), size_bytes - _HASHED_BYTES))
        end = file.read()
    return str(size_bytes).encode() + start + end


def _short_names(keys: list[str]) -> list[str]:
    """The last part of each key, or the whole key where two would otherwise be alike."""
    last_parts = [re.split(r"[./]", key)[-1] for key in keys]
    return [part if last_parts.count(part) == 1 else key for part, key in zip(last_parts, keys, strict=True)]


def _camera_of(name: str, row: np.ndarray) -> Camera | None:
    """None unless the row looks like an image."""
    is_one_channel_image = row.ndim == 2 and (row.dtype.kind == "u" or "depth" in name)
    if row.ndim != 3 and not is_one_channel_image:
        return None
    height, width, channels = channels_last(row).shape
    if min(height, width) < LEAST_SIDE_PX or channels > MOST_CHANNELS:
        return None
    return Camera(height=height, width=width, channels=channels, dtype=row.dtype.name)


def _fits(row: np.ndarray, key: str, wanted: Input) -> bool:
    if key.startswith(IMAGES):
        # An image of another size fits too, since it can be resized.
        return channels_last(row).shape[2:] == wanted.shape[2:] and row.dtype == wanted.dtype
    return np.atleast_1d(row).shape == wanted.shape


def _open(named: str) -> Dataset:
    path = expand_home(named)
    if (path / "meta/info.json").exists():
        return LeRobotEpisodes(path)
    if path.exists():
        return _open_array_files(path)
    hub_id = HUB_DATASET.fullmatch(named)
    if hub_id is None or path.suffix in _READERS:
        raise InputError(f"The episodes '{named}' do not exist, and that is not a Hugging Face id.")
    return _from_the_hub(hub_id["repo"], hub_id["revision"])


def _open_array_files(path: Path) -> Dataset:
    candidates = path.rglob("[!.]*") if path.is_dir() else [path]
    files = [file for file in candidates if file.suffix in _READERS]
    files.sort(key=lambda file: natural_order(str(file)))
    readers = {_READERS[file.suffix] for file in files}
    if len(readers) != 1:
        raise InputError(f"{path} must be a LeRobot dataset, or hold either .npz files or HDF5 files.")
    reader = readers.pop()
    return reader(files)


def _from_the_hub(repo: str, revision: str | None) -> Dataset:
    import huggingface_hub as hub

    try:
        folder = Path(hub.snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns="meta/*"))
    except Exception as error:
        raise ValueError(
            f"it is not a path here, and Hugging Face did not supply it ({type(error).__name__})"
        ) from error

    def fetch(name: str) -> Path:
        # A snapshot's folder is named after its commit, so every file comes from the same one.
        return Path(hub.hf_hub_download(repo, name, repo_type="dataset", revision=folder.name))

    return LeRobotEpisodes(folder, fetch)
