"""A LeRobot dataset of version 2 or 3, read without LeRobot. From the hub it fetches only the files needed."""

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
        self._fetch, meta = fetch or folder.joinpath, folder / "meta"
        self._info = json.loads((meta / "info.json").read_bytes())
        self._features = self._info["features"]
        self.keys = [
            key
            for key, feature in self._features.items()
            # A depth video holds quantised codes, and not the depths that the robot would send.
            if feature["dtype"] not in ("string", "language")
            and not (
                feature["dtype"] == "video"
                and any(
                    "depth" in name and is_on for name, is_on in (feature.get("info") or {}).items() if is_on is True
                )
            )
        ]
        if (meta / "episodes.jsonl").exists():
            self._episodes, tasks = (_json_lines(meta / name) for name in ("episodes.jsonl", "tasks.jsonl"))
        else:
            parquet, self._episodes = library("pyarrow.parquet"), []
            for file in sorted(meta.glob("episodes/*/*.parquet")):
                columns = [name for name in parquet.read_schema(file).names if not name.startswith("stats/")]
                self._episodes += parquet.read_table(file, columns=columns).to_pylist()
            tasks = parquet.read_table(meta / "tasks.parquet").to_pylist()
        self._tasks = {row["task_index"]: row.get("task", row.get("__index_level_0__")) for row in tasks}
        self.names = [f"episode {row['episode_index']}" for row in self._episodes]
        self.files = sorted(file for file in meta.rglob("*") if file.is_file())

    def length(self, episode: int) -> int:
        return int(self._episodes[episode]["length"])

    def instructions(self, episode: int, steps: Sequence[int]) -> list[str] | None:
        return [str(self._tasks[int(index.item())]) for index in self.rows(episode, "task_index", steps)]

    def rows(self, episode: int, key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        row, dtype = self._episodes[episode], self._features[key]["dtype"]
        if dtype == "video":
            yield from self._frames(self._file("video_path", row, f"videos/{key}", key), row, key, steps)
            return
        arrow, wanted = library("pyarrow.dataset"), set(steps)
        batches = arrow.dataset(self._file("data_path", row, "data")).to_batches(
            columns=[key],
            filter=arrow.field("episode_index") == row["episode_index"],
            batch_size=32,
            batch_readahead=0,
            use_threads=False,
        )
        for step, cell in enumerate(cell for batch in batches for cell in batch[0]):
            if step in wanted:
                yield decoded_image(cell.as_py()["bytes"]) if dtype == "image" else np.asarray(cell.as_py(), dtype)

    def _file(self, template: str, row: dict[str, Any], prefix: str, key: str = "") -> Path:
        name = self._info[template].format(
            video_key=key,
            episode_index=row["episode_index"],
            episode_chunk=row["episode_index"] // self._info.get("chunks_size", 1000),
            chunk_index=row.get(f"{prefix}/chunk_index"),
            file_index=row.get(f"{prefix}/file_index"),
        )
        return self._fetch(name)

    def _frames(self, file: Path, row: dict[str, Any], key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        period_s, start_s = 1 / self._info["fps"], row.get(f"videos/{key}/from_timestamp", 0)
        with library("av").open(str(file)) as video:
            stream, reached_s = video.streams.video[0], -math.inf
            for time_s in (start_s + step * period_s for step in steps):
                if time_s - reached_s > _SEEK_BEYOND_FRAMES * period_s:
                    video.seek(int(max(0, time_s - period_s) / stream.time_base), stream=stream)
                    frames = video.decode(stream)
                frame = next((each for each in frames if each.time > time_s - period_s / 2), None)
                if frame is None or frame.time > time_s + period_s / 2:
                    raise ValueError(f"{file.name} has no frame at {time_s:.2f} s")
                reached_s = time_s
                yield frame.to_ndarray(format="rgb24")


def _json_lines(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
