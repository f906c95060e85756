"""Finds the other files of a model that is split: its shards, or an ONNX graph's data."""

import json
import re
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.weights.content import onnx_data

INDEX_SUFFIX = ".index.json"
_SHARD = re.compile(r"-(?P<number>\d+)-of-(?P<count>\d+)")
_MOST_SHARDS = 20_000


def without_shard_number(name: str) -> str:
    return _SHARD.sub("", name)


def files_named_by(file: Path) -> list[Path]:
    """The shards that an index lists, or the data files of an ONNX graph. Any other file names none."""
    if file.suffix == ".onnx":
        return sorted(onnx_data(file))
    if not file.name.endswith(INDEX_SUFFIX):
        return []
    try:
        weight_map = json.loads(file.read_bytes())["weight_map"]
        return sorted({file.parent / name for name in weight_map.values()})
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []


def whole_model(file: Path) -> list[Path]:
    """All the weight files of the model that this file belongs to. Refuses a model that lacks a shard."""
    if file.name.endswith(INDEX_SUFFIX):
        shards = files_named_by(file)
        if not shards:
            raise InputError(f"Cannot read a list of shards from {file}. Download it again.")
        _check_present(shards, known_from=f"{file.name} lists")
        return shards
    shard = _SHARD.search(file.name)
    if shard:
        shards = _numbered_shards(file, shard)
        _check_present(shards, known_from=f"{file.name} belongs with")
        return shards
    return [file, *onnx_data(file)]


def _numbered_shards(file: Path, shard: re.Match[str]) -> list[Path]:
    """Of N shards, most writers number from 1 to N, some from 0 to N - 1, and a few from 0 to N."""
    count = min(int(shard["count"]), _MOST_SHARDS)
    if not _renumbered(file, shard, 0).exists():
        numbers = range(1, count + 1)
    elif _renumbered(file, shard, count).exists():
        numbers = range(count + 1)
    else:
        numbers = range(count)
    return [_renumbered(file, shard, number) for number in numbers]


def _renumbered(file: Path, shard: re.Match[str], number: int) -> Path:
    start, end = shard.span("number")
    digits = str(number).zfill(end - start)
    return file.with_name(file.name[:start] + digits + file.name[end:])


def _check_present(shards: list[Path], known_from: str) -> None:
    # A broken link is left for `check_whole`, which has better advice for it.
    missing = [shard for shard in shards if not shard.exists() and not shard.is_symlink()]
    if not missing:
        return
    more = f", and so are {len(missing) - 1} more" if len(missing) > 1 else ""
    raise InputError(f"A shard is missing: {known_from} {missing[0]}{more}. Download the checkpoint again.")
