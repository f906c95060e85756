"""Episodes in .npz files, and in HDF5 files as ALOHA (one for each file) and robomimic (under data/) keep them."""

import json
import math
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vlaprof.common.sorting import natural_order
from vlaprof.loadgen.npy import NpyHeader, read_npy_header
from vlaprof.loadgen.observations.episodes.dataset import Dataset, decoded_image, library

_INSTRUCTION_KEYS = ("instruction", "language_instruction", "prompt", "task", "language_raw", "lang")
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")
# These are values of NumPy's `dtype.kind`.
_NUMBER_KINDS = "biuf"
_TEXT_KINDS = "SUO"
_PICKLED_KIND = "O"


@dataclass(frozen=True)
class _Survey:
    """What one episode holds. It may hold constants besides the arrays with a row for each step."""

    steps: int
    keys: list[str]
    uneven: dict[str, int]

    @classmethod
    def of(cls, lengths: dict[str, int]) -> "_Survey":
        """The number of steps is the commonest length of an array, and the longer one in a tie."""
        if not lengths:
            raise ValueError("it holds no array with a row for each step")
        counts = Counter(lengths.values())
        steps = max(counts, key=lambda length: (counts[length], length))
        return cls(
            steps=steps,
            keys=[key for key, length in lengths.items() if length == steps],
            uneven={key: length for key, length in lengths.items() if length != steps},
        )


def _instruction_key(keys: Sequence[str]) -> str | None:
    for name in _INSTRUCTION_KEYS:
        for key in keys:
            if _last_part(key) == name:
                return key
    return None


def _last_part(key: str) -> str:
    return key.split("/")[-1]


def _texts(stored: Any, steps: Sequence[int]) -> list[str]:
    """The text for each step, from a text for each step or one for the whole episode."""
    texts = [text.decode() if isinstance(text, bytes) else str(text) for text in np.ravel(stored).tolist()]
    return [texts[min(step, len(texts) - 1)] for step in steps]


class NpzEpisodes(Dataset):
    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self.names = [file.name for file in files]
        first = self._survey(0)
        self.keys = first.keys
        self.uneven = first.uneven

    def _headers(self, episode: int) -> dict[str, NpyHeader]:
        with zipfile.ZipFile(self.files[episode]) as archive:
            return {name.removesuffix(".npy"): read_npy_header(archive.open(name)) for name in archive.namelist()}

    def _survey(self, episode: int) -> _Survey:
        lengths = {}
        for key, header in self._headers(episode).items():
            if header.shape and header.dtype.kind in _NUMBER_KINDS:
                lengths[key] = header.shape[0]
        return _Survey.of(lengths)

    def length(self, episode: int) -> int:
        return self._survey(episode).steps

    def rows(self, episode: int, key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        """Reads row by row, because `np.load` would hold the whole episode in memory."""
        with zipfile.ZipFile(self.files[episode]) as archive, archive.open(f"{key}.npy") as member:
            header = read_npy_header(member)
            if header.column_major:
                # In this order a row's values are spread over the whole file.
                whole = np.frombuffer(member.read(), header.dtype).reshape(header.shape, order="F")
                yield from whole[list(steps)]
                return
            data_start = member.tell()
            row_shape = header.shape[1:]
            row_bytes = math.prod(row_shape) * header.dtype.itemsize
            for step in steps:
                member.seek(data_start + step * row_bytes)
                yield np.frombuffer(member.read(row_bytes), header.dtype).reshape(row_shape)

    def instructions(self, episode: int, steps: Sequence[int]) -> list[str] | None:
        headers = self._headers(episode)
        key = _instruction_key([key for key, header in headers.items() if header.dtype.kind in _TEXT_KINDS])
        if key is None:
            return None
        if headers[key].dtype.kind == _PICKLED_KIND:
            raise ValueError(f"its '{key}' is pickled. Save it as an array of strings")
        with np.load(self.files[episode]) as arrays:
            return _texts(arrays[key], steps)


@dataclass(frozen=True)
class _Hdf5Episode:
    file: Path
    demo: str | None
    """Its group under data/, or None where it is the whole file."""

    @property
    def name(self) -> str:
        return self.file.name if self.demo is None else f"{self.file.name} {self.demo}"

    @property
    def group(self) -> str:
        return "/" if self.demo is None else f"data/{self.demo}"


class Hdf5Episodes(Dataset):
    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self._h5py = library("h5py")
        self._episodes: list[_Hdf5Episode] = []
        for path in files:
            self._episodes.extend(self._episodes_in(path))
        self.names = [episode.name for episode in self._episodes]
        first = self._survey(0)
        self.keys = first.keys
        self.uneven = first.uneven

    def _episodes_in(self, path: Path) -> list[_Hdf5Episode]:
        demos = []
        with self._h5py.File(path, "r") as file:
            if isinstance(file.get("data"), self._h5py.Group):
                demos = [name for name in file["data"] if name.startswith("demo")]
        if not demos:
            return [_Hdf5Episode(path, demo=None)]
        return [_Hdf5Episode(path, demo) for demo in sorted(demos, key=natural_order)]

    @contextmanager
    def _open_group(self, episode: int) -> Iterator[Any]:
        location = self._episodes[episode]
        with self._h5py.File(location.file, "r") as file:
            yield file[location.group]

    def _arrays(self, group: Any) -> dict[str, Any]:
        names: list[str] = []
        group.visit(names.append)
        return {name: group[name] for name in names if isinstance(group[name], self._h5py.Dataset)}

    def _survey(self, episode: int) -> _Survey:
        lengths = {}
        with self._open_group(episode) as group:
            for key, array in self._arrays(group).items():
                if not array.shape or len(array) == 0:
                    continue
                if array.dtype.kind in _NUMBER_KINDS or _is_image_file(array[0]):
                    lengths[key] = len(array)
        return _Survey.of(lengths)

    def length(self, episode: int) -> int:
        return self._survey(episode).steps

    def rows(self, episode: int, key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        with self._open_group(episode) as group:
            array = group[key]
            # ALOHA compresses with OpenCV, which takes its RGB for BGR.
            has_swapped_colours = group.file.attrs.get("compress")
            for step in steps:
                row = array[step]
                if not _is_image_file(row):
                    yield np.asarray(row)
                elif has_swapped_colours:
                    yield decoded_image(bytes(row))[..., ::-1]
                else:
                    yield decoded_image(bytes(row))

    def instructions(self, episode: int, steps: Sequence[int]) -> list[str] | None:
        with self._open_group(episode) as group:
            arrays = self._arrays(group)
            stored = {key: array[()] for key, array in arrays.items() if _last_part(key) in _INSTRUCTION_KEYS}
            # For one name, an array wins over the episode's attribute, and that over its parent's.
            stored = _attributes(group.parent) | _attributes(group) | stored
        key = _instruction_key([key for key, value in stored.items() if np.asarray(value).dtype.kind in _TEXT_KINDS])
        if key is None:
            return None
        return _texts(stored[key], steps)


def _attributes(group: Any) -> dict[str, Any]:
    """A group's attributes, and the values that robomimic and LIBERO keep as JSON inside two of them."""
    attributes = dict(group.attrs)
    for key in ("ep_meta", "problem_info"):
        with suppress(KeyError, ValueError, TypeError):
            attributes = json.loads(group.attrs[key]) | attributes
    return attributes


def _is_image_file(row: Any) -> bool:
    """Whether a row holds the bytes of a JPEG or a PNG."""
    is_byte_array = isinstance(row, np.ndarray) and row.ndim == 1 and row.dtype == np.uint8
    if not is_byte_array and not isinstance(row, bytes):
        return False
    return bytes(row[:4]).startswith(_IMAGE_STARTS)
