"""Opens what the user named as episodes, and matches its arrays with a protocol's inputs."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from vlaprof.common.errors import InputError, shortened
from vlaprof.common.sorting import natural_order
from vlaprof.loadgen.observations.episodes.array_files import Hdf5Episodes, NpzEpisodes
from vlaprof.loadgen.observations.episodes.dataset import Dataset, channels_last
from vlaprof.loadgen.observations.episodes.lerobot_dataset import LeRobotEpisodes
from vlaprof.protocols.observation import IMAGES, STATE
from vlaprof.protocols.protocol import Array, Camera, Input, Protocol

HUB_DATASET = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_READERS: dict[str, Callable[[list[Path]], Dataset]] = {".npz": NpzEpisodes, ".hdf5": Hdf5Episodes, ".h5": Hdf5Episodes}
_OBSERVED = re.compile(r"obs(ervations?)?[./]")
_NOT_OBSERVED = re.compile(r"(actions?|rewards?|dones?|timestamps?|success|next\w*|is_\w+|\w*index)([./]|$)")
_FLAT_STATE = ("state", "qpos")
_HASHED_FILES, _HASHED_BYTES = 100, 2**22


class Episodes:
    def __init__(self, named: str) -> None:
        self.named = named
        with self.reading():
            self.dataset = _open(named)
            if not self.dataset.names:
                raise ValueError("it has no episodes")

    @contextmanager
    def reading(self, episode: int | None = None) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        # Arrow, FFmpeg, HDF5, zipfile and the hub each have errors of their own.
        except Exception as error:
            where = self.named + ("" if episode is None else f", {self.dataset.names[episode]}")
            cause = f"it has no {error}" if isinstance(error, KeyError) else shortened(str(error)).rstrip(".")
            raise InputError(f"Cannot read the episodes in {where}: {cause}.") from error

    @cached_property
    def first_step(self) -> dict[str, np.ndarray]:
        with self.reading(0):
            return {key: next(self.dataset.rows(0, key, [0])) for key in self.dataset.keys}

    def own_inputs(self) -> Protocol:
        """What the robot observed, under the shortest names that tell the arrays apart."""
        keys = [key for key in self.first_step if _OBSERVED.match(key)]
        keys = keys or [key for key in self.first_step if not _NOT_OBSERVED.match(key)]
        names = [re.split(r"[./]", key)[-1] for key in keys]
        names = [name if names.count(name) == 1 else key for name, key in zip(names, keys, strict=True)]
        cameras, vectors, arrays = {}, {}, {}
        for name, row in ((name, self.first_step[key]) for name, key in zip(names, keys, strict=True)):
            is_image = row.ndim == 3 or (row.ndim == 2 and (row.dtype.kind == "u" or "depth" in name))
            if is_image and min((image := channels_last(row)).shape[:2]) >= 8 and image.shape[2] <= 4:
                row = image
                cameras[name] = Camera(
                    height=row.shape[0], width=row.shape[1], channels=row.shape[2], dtype=row.dtype.name
                )
            elif row.ndim <= 1:
                vectors[name] = row.size
            else:
                arrays[name] = Array(shape=row.shape, dtype=row.dtype.name)
        flat = next((vectors[name] for name in _FLAT_STATE if name in vectors), None if vectors else 0)
        return Protocol(cameras=cameras, arrays=arrays or None, state_dim=flat, state=vectors if flat is None else None)

    def sources(self, inputs: dict[str, Input]) -> dict[str, str]:
        """The dataset's key for each input."""
        found = {key: self._find(key, wanted) for key, wanted in inputs.items() if 0 not in wanted.shape}
        if lacking := [key for key, source in found.items() if source is None]:
            wanted = ", ".join(f"{key} ({each.dtype} {list(each.shape)})" for key, each in inputs.items())
            stored = ", ".join(f"{key} ({row.dtype} {list(row.shape)})" for key, row in self.first_step.items())
            steps, others = self.dataset.length(0), list(self.dataset.uneven.items())[:10]
            uneven = "".join(f" {key} has {rows} rows for {steps} steps." for key, rows in others)
            raise InputError(
                f"The episodes have nothing that fits {' and '.join(lacking)}. The protocol and the policy ask for "
                f"{wanted}. The episodes have {stored}.{uneven}"
            )
        return {key: str(source) for key, source in found.items()}

    def _find(self, key: str, wanted: Input) -> str | None:
        for name in _FLAT_STATE if key == STATE else (key.partition(".")[2],):
            named = [each for each in self.first_step if re.search(rf"(^|[./]){re.escape(name)}$", each)]
            for source in sorted(named, key=lambda each: (not _OBSERVED.match(each), len(each))):
                row = self.first_step[source]
                if key.startswith(IMAGES):
                    row = channels_last(row)
                    if row.shape[2:] == wanted.shape[2:] and row.dtype == wanted.dtype:
                        return source
                elif np.atleast_1d(row).shape == wanted.shape:
                    return source
        return None

    def digest(self) -> bytes:
        """Of a bounded part, since a dataset may be larger than anything that a run reads."""
        digest = hashlib.sha256(str(len(self.dataset.names)).encode())
        with self.reading():
            for path in self.dataset.files[:_HASHED_FILES]:
                with path.open("rb") as file:
                    digest.update(b"%d" % path.stat().st_size + file.read(_HASHED_BYTES))
                    file.seek(max(file.tell(), path.stat().st_size - _HASHED_BYTES))
                    digest.update(file.read())
        for row in self.first_step.values():
            digest.update(row.tobytes())
        return digest.digest()


def _open(named: str) -> Dataset:
    path = Path(named).expanduser()
    if (path / "meta/info.json").exists():
        return LeRobotEpisodes(path)
    if not path.exists():
        if path.suffix in _READERS or not (hub := HUB_DATASET.fullmatch(named)):
            raise InputError(f"The episodes '{named}' do not exist, and that is not a Hugging Face id.")
        return _from_the_hub(hub["repo"], hub["revision"])
    files = sorted(path.rglob("[!.]*") if path.is_dir() else [path], key=lambda file: natural_order(str(file)))
    readers = {_READERS[file.suffix] for file in files if file.suffix in _READERS}
    if len(readers) != 1:
        raise InputError(f"{path} must be a LeRobot dataset, or hold either .npz files or HDF5 files.")
    return readers.pop()([file for file in files if file.suffix in _READERS])


def _from_the_hub(repo: str, revision: str | None) -> Dataset:
    import huggingface_hub as hub

    try:
        folder = Path(hub.snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns="meta/*"))
    except Exception as error:
        raise ValueError(
            f"it is not a path here, and Hugging Face did not supply it ({type(error).__name__})"
        ) from error
    return LeRobotEpisodes(
        folder, lambda name: Path(hub.hf_hub_download(repo, name, repo_type="dataset", revision=folder.name))
    )
