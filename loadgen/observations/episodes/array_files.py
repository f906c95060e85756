"""Episodes in .npz files, and in HDF5 files as ALOHA (one for each file) and robomimic (under data/) keep them."""

import json
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from vlaprof.common.sorting import natural_order
from vlaprof.loadgen.observations.episodes.dataset import Dataset, decoded_image, library

_INSTRUCTION_KEYS = ("instruction", "language_instruction", "prompt", "task", "language_raw", "lang")
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")


def _stepped(lengths: dict[str, int]) -> tuple[int, list[str], dict[str, int]]:
    """The number of steps, the arrays that have as many rows, and the others. An episode may hold constants too."""
    if not lengths:
        raise ValueError("it holds no array with a row for each step")
    steps = max(Counter(lengths.values()).items(), key=lambda each: each[::-1])[0]
    uneven = {key: length for key, length in lengths.items() if length != steps}
    return steps, [key for key in lengths if key not in uneven], uneven


def _instruction_key(keys: Sequence[str]) -> str | None:
    return next((key for name in _INSTRUCTION_KEYS for key in keys if key.rpartition("/")[2] == name), None)


def _texts(stored: Any, steps: Sequence[int]) -> list[str]:
    texts = [each.decode() if isinstance(each, bytes) else str(each) for each in np.ravel(stored).tolist()]
    return [texts[min(step, len(texts) - 1)] for step in steps]


class NpzEpisodes(Dataset):
    def __init__(self, files: list[Path]) -> None:
        self.files, self.names = files, [file.name for file in files]
        _, self.keys, self.uneven = self._survey(0)

    def _headers(self, episode: int) -> dict[str, tuple[tuple[int, ...], bool, np.dtype[Any]]]:
        with zipfile.ZipFile(self.files[episode]) as archive:
            return {name.removesuffix(".npy"): _header(archive.open(name)) for name in archive.namelist()}

    def _survey(self, episode: int) -> tuple[int, list[str], dict[str, int]]:
        headers = self._headers(episode).items()
        return _stepped({key: shape[0] for key, (shape, _, dtype) in headers if shape and dtype.kind in "biuf"})

    def length(self, episode: int) -> int:
        return self._survey(episode)[0]

    def rows(self, episode: int, key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        """Not np.load, which would hold the whole episode."""
        with zipfile.ZipFile(self.files[episode]) as archive, archive.open(f"{key}.npy") as member:
            shape, column_major, dtype = _header(member)
            start, size = member.tell(), int(np.prod(shape[1:])) * dtype.itemsize
            if column_major:
                yield from np.frombuffer(member.read(), dtype).reshape(shape, order="F")[list(steps)]
            for step in () if column_major else steps:
                member.seek(start + step * size)
                yield np.frombuffer(member.read(size), dtype).reshape(shape[1:])

    def instructions(self, episode: int, steps: Sequence[int]) -> list[str] | None:
        headers = self._headers(episode)
        if (key := _instruction_key([key for key in headers if headers[key][2].kind in "SUO"])) is None:
            return None
        if headers[key][2].kind == "O":
            raise ValueError(f"its '{key}' is pickled. Save it as an array of strings")
        with np.load(self.files[episode]) as arrays:
            return _texts(arrays[key], steps)


def _header(member: IO[bytes]) -> Any:
    npy = np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0)(member)


class Hdf5Episodes(Dataset):
    def __init__(self, files: list[Path]) -> None:
        self.files, self._h5py = files, library("h5py")
        self._places: list[tuple[Path, str]] = []
        for path in files:
            with self._h5py.File(path, "r") as file:
                demos = file["data"] if isinstance(file.get("data"), self._h5py.Group) else {}
                groups = [f"data/{name}" for name in sorted(demos, key=natural_order) if name.startswith("demo")]
                self._places += [(path, group) for group in groups or ["/"]]
        self.names = [f"{path.name} {group.removeprefix('data/').strip('/')}".strip() for path, group in self._places]
        _, self.keys, self.uneven = self._survey(0)

    @contextmanager
    def _episode(self, episode: int) -> Iterator[Any]:
        path, group = self._places[episode]
        with self._h5py.File(path, "r") as file:
            yield file[group]

    def _arrays(self, group: Any) -> dict[str, Any]:
        names: list[str] = []
        group.visit(names.append)
        return {name: group[name] for name in names if isinstance(group[name], self._h5py.Dataset)}

    def _survey(self, episode: int) -> tuple[int, list[str], dict[str, int]]:
        with self._episode(episode) as group:
            arrays = {key: each for key, each in self._arrays(group).items() if each.shape and each.shape[0]}
            return _stepped(
                {key: len(each) for key, each in arrays.items() if each.dtype.kind in "biuf" or _image_bytes(each[0])}
            )

    def length(self, episode: int) -> int:
        return self._survey(episode)[0]

    def rows(self, episode: int, key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        with self._episode(episode) as group:
            # ALOHA compresses with OpenCV, which takes its RGB for BGR.
            array, order = group[key], -1 if group.file.attrs.get("compress") else 1
            for row in (array[step] for step in steps):
                yield decoded_image(content)[..., ::order] if (content := _image_bytes(row)) else np.asarray(row)

    def instructions(self, episode: int, steps: Sequence[int]) -> list[str] | None:
        with self._episode(episode) as group:
            stored = {key: each[()] for key, each in self._arrays(group).items() if _instruction_key([key])}
            for attributes in (group.attrs, group.parent.attrs):
                stored = dict(attributes) | stored
                # Robomimic and LIBERO keep it inside JSON.
                for key in ("ep_meta", "problem_info"):
                    with suppress(KeyError, ValueError, TypeError):
                        stored = json.loads(attributes[key]) | stored
        found = _instruction_key([key for key, value in stored.items() if np.asarray(value).dtype.kind in "SUO"])
        return _texts(stored[found], steps) if found else None


def _image_bytes(row: Any) -> bytes | None:
    is_bytes = isinstance(row, bytes) or (isinstance(row, np.ndarray) and row.ndim == 1 and row.dtype == np.uint8)
    return bytes(row) if is_bytes and bytes(row[:4]).startswith(_IMAGE_STARTS) else None
