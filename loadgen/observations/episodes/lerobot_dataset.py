"""A LeRobot dataset of version 2 or 3, read without LeRobot. From the hub it fetches only the files needed."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vlaprof.loadgen.observations.episodes.dataset import Dataset, decoded_image, library

# Seeking costs about as much as decoding this many frames.
_SEEK_BEYOND_FRAMES = 10


class LeRobotEpisodes(Dataset):
    def __init__(self, folder: Path, fetch: Callable[[str], Path] | None = None) -> None:
        """`fetch` turns a file's name in the dataset into a local path. By default it looks in the folder."""
        self._fetch = fetch or folder.joinpath
        meta = folder / "meta"
        self._info = json.loads((meta / "info.json").read_bytes())
        self._features = self._info["features"]
        self.keys = [key for key, feature in self._features.items() if _can_be_replayed(feature)]
        self.uneven = {}
        is_version_2 = (meta / "episodes.jsonl").exists()
        if is_version_2:
            self._episodes = _json_lines(meta / "episodes.jsonl")
            tasks = _json_lines(meta / "tasks.jsonl")
        else:
            self._episodes = _parquet_episodes(meta)
            tasks = library("pyarrow.parquet").read_table(meta / "tasks.parquet").to_pylist()
        # Where the tasks' texts were the unnamed index of a pandas table, their column has this name.
        self._tasks = {row["task_index"]: row.get("task", row.get("__index_level_0__")) for row in tasks}
        self.names = [f"episode {row['episode_index']}" for row in self._episodes]
        self.files = sorted(file for file in meta.rglob("*") if file.is_file())

    def length(self, episode: int) -> int:
        return int(self._episodes[episode]["length"])

    def instructions(self, episode: int, steps: Sequence[int]) -> list[str] | None:
        return [str(self._tasks[int(index.item())]) for index in self.rows(episode, "task_index", steps)]

    def task(self, episode: int) -> str:
        """From the dataset's index, so that no file is fetched for it."""
        return str(self._episodes[episode].get("tasks", ""))

    def rows(self, episode: int, key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        if self._features[key]["dtype"] == "video":
            return self._video_frames(self._episodes[episode], key, steps)
        return self._table_rows(self._episodes[episode], key, steps)

    def _table_rows(self, episode: dict[str, Any], key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        arrow = library("pyarrow.dataset")
        table = arrow.dataset(self._file(episode, template="data_path", prefix="data"))
        batches = table.to_batches(
            columns=[key],
            filter=arrow.field("episode_index") == episode["episode_index"],
            batch_size=32,
            batch_readahead=0,
            use_threads=False,
        )
        cells = itertools.chain.from_iterable(batch[0] for batch in batches)
        dtype = self._features[key]["dtype"]
        wanted_steps = set(steps)
        for step, cell in enumerate(cells):
            if step not in wanted_steps:
                continue
            if dtype == "image":
                yield decoded_image(cell.as_py()["bytes"])
            else:
                yield np.asarray(cell.as_py(), dtype)

    def _video_frames(self, episode: dict[str, Any], key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        file = self._file(episode, template="video_path", prefix=f"videos/{key}", video_key=key)
        period_s = 1 / self._info["fps"]
        start_s = episode.get(f"videos/{key}/from_timestamp", 0)
        with library("av").open(str(file)) as video:
            stream = video.streams.video[0]
            frames: Iterator[Any] = iter(())
            reached_s = -math.inf
            for step in steps:
                time_s = start_s + step * period_s
                if time_s - reached_s > _SEEK_BEYOND_FRAMES * period_s:
                    video.seek(int(max(0, time_s - period_s) / stream.time_base), stream=stream)
                    frames = video.decode(stream)
                frame = _advance_to(frames, time_s, tolerance_s=period_s / 2)
                if frame is None:
                    raise ValueError(f"{file.name} has no frame at {time_s:.2f} s")
                reached_s = time_s
                yield frame.to_ndarray(format="rgb24")

    def _file(self, episode: dict[str, Any], template: str, prefix: str, video_key: str = "") -> Path:
        """Fills in one of info.json's templates for paths. Versions 2 and 3 each use some of these fields."""
        name = self._info[template].format(
            video_key=video_key,
            episode_index=episode["episode_index"],
            episode_chunk=episode["episode_index"] // self._info.get("chunks_size", 1000),
            chunk_index=episode.get(f"{prefix}/chunk_index"),
            file_index=episode.get(f"{prefix}/file_index"),
        )
        return self._fetch(name)


def _advance_to(frames: Iterator[Any], time_s: float, tolerance_s: float) -> Any:
    """Decodes up to the frame at that time. Returns None if the video has none there."""
    for frame in frames:
        if frame.time > time_s + tolerance_s:
            return None
        if frame.time > time_s - tolerance_s:
            return frame
    return None


def _can_be_replayed(feature: dict[str, Any]) -> bool:
    if feature["dtype"] in ("string", "language"):
        return False
    if feature["dtype"] != "video":
        return True
    # A depth video holds quantised codes, and not the depths that the robot would send.
    return not _is_marked_as_depth(feature)


def _is_marked_as_depth(feature: dict[str, Any]) -> bool:
    """The mark's name and its place have both changed between versions of the format."""
    for place in ("info", "video_info"):
        marks = feature.get(place) or {}
        if marks.get("is_depth_map") or marks.get("video.is_depth_map"):
            return True
    return False


def _parquet_episodes(meta: Path) -> list[dict[str, Any]]:
    parquet = library("pyarrow.parquet")
    episodes = []
    for file in sorted(meta.glob("episodes/*/*.parquet")):
        columns = [name for name in parquet.read_schema(file).names if not name.startswith("stats/")]
        episodes.extend(parquet.read_table(file, columns=columns).to_pylist())
    return episodes


def _json_lines(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
