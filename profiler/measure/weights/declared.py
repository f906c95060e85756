"""The weights in a checkpoint's folder, for when nobody saw which were loaded. It answers only for a single model."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.weights.files import (
    WEIGHT_SUFFIXES,
    Content,
    check_whole,
    content_of,
    identity,
    onnx_data,
    orbax_folder,
)
from vlaprof.profiler.measure.weights.locating import current_revision, listed

_MOST_FILES = 20_000
_LARGE_BYTES = 2**20
# Only the exact names that Transformers, LeRobot and openpi give to what they save for resuming.
_TRAINING_STATE = re.compile(
    r"(^|/)(train(ing)?_state/.*|(optimizer|scheduler|scaler|metadata)\.(pt|bin)|rng_state(_\d+)?\.pth"
    r"|training_args\.bin)$"
)
_SHARD = re.compile(r"-(\d+)-of-(\d+)")
_TRANSFORMERS_STEM = re.compile(r"(pytorch|tf|flax|rust)_model")
_LEROBOT_STATISTICS = re.compile(r"policy_(pre|post)processor_step_\d+")


@dataclass
class Selection:
    counted: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)
    absent: str | None = None
    """Why the counted files may not be all the weights."""


def matters(size_bytes: int, weights_bytes: int) -> bool:
    """Whether a file of unclear use is large enough to put W in doubt."""
    return size_bytes >= max(_LARGE_BYTES, weights_bytes / 100)


def size_of(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.is_file())


def files_in(checkpoint: Path) -> list[Path]:
    """Through links, without hidden files, and no more than one beyond the limit. A file stands for its model."""
    if not checkpoint.is_dir():
        return _with_its_parts(checkpoint)
    files: list[Path] = []
    visited = set()
    for folder, children, names in os.walk(current_revision(checkpoint), followlinks=True):
        if (key := identity(Path(folder).stat())) in visited:
            children.clear()
            continue
        visited.add(key)
        children[:] = sorted(child for child in children if not child.startswith("."))
        files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        if len(files) > _MOST_FILES:
            break
    return files[: _MOST_FILES + 1]


def declare(checkpoint: Path, named_apart: Collection[Path] = ()) -> Selection:
    """Refuses a damaged model. `named_apart` are files that count anyway, and so are no rivals."""
    selection, files = Selection(), files_in(checkpoint)
    if not checkpoint.is_dir():
        selection.counted = files
    elif len(files) > _MOST_FILES:
        selection.absent = f"{checkpoint} has over {_MOST_FILES:,} files. Name the checkpoint's own folder."
    else:
        _select(checkpoint, [file for file in files if file not in named_apart], selection)
        if not selection.counted and not selection.absent and not set(files) & set(named_apart):
            selection.absent = f"No weight file was found in {checkpoint}. Name the file with --checkpoint."
    for file in selection.counted:
        check_whole(file)
    return selection


def _select(folder: Path, files: list[Path], selection: Selection) -> None:
    selection.skipped = {
        file: "training state" for file in files if _TRAINING_STATE.search(file.relative_to(folder).as_posix())
    }
    models, unclear = _group([file for file in files if file not in selection.skipped], selection)
    sizes = {name: size_of(parts) for name, parts in models.items()}
    largest_bytes = max(sizes.values(), default=0)
    # A small file beside the model holds statistics or a head. One that was never downloaded has no known size.
    rivals = [
        name
        for name, parts in models.items()
        if not _LEROBOT_STATISTICS.match(name.name) and (sizes[name] > largest_bytes / 100 or not _is_here(parts[0]))
    ]
    if len(rivals) > 1 and any(_is_here(models[name][0]) for name in rivals):
        names = [os.path.relpath(name if name.is_dir() else models[name][0], folder) for name in rivals]
        selection.absent = (
            f"{folder} holds {len(rivals)} sets of weights ({listed(names)}), and the server was not seen to load "
            "any of them. Name each one that it loads with its own --checkpoint."
        )
    elif matters(size_of(unclear), largest_bytes):
        selection.absent = (
            f"{max(unclear, key=lambda file: size_of([file]))} is large, and it is not known whether it holds weights "
            "that the server loads. Name each weight file with its own --checkpoint."
        )
    else:
        whole = [parts if name.is_dir() else _with_its_parts(parts[0]) for name, parts in models.items()]
        selection.counted = list(dict.fromkeys(file for parts in whole for file in parts))


def _group(files: list[Path], selection: Selection) -> tuple[dict[Path, list[Path]], list[Path]]:
    """The files of each model, with an index or an ONNX graph first; and the files of unclear use."""
    led = {file: _named_by(file) for file in files if file.name.endswith((".index.json", ".onnx"))}
    followers = {part for parts in led.values() for part in parts}
    formats: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    unclear = []
    for file in (file for file in files if file not in followers):
        weights = file.with_name(file.name.removesuffix(".index.json") or file.name)
        content = content_of(file) if size_of([file]) else Content.OTHER
        if (orbax := orbax_folder(file)) is not None:
            formats[orbax][""].append(file)
        elif (
            content in (Content.WEIGHTS, Content.ARRAYS)
            or (weights.suffix in WEIGHT_SUFFIXES and (led.get(file) or not size_of([file])))
            or _TRANSFORMERS_STEM.fullmatch(file.stem)
        ):
            stem = _SHARD.sub("", weights.stem)
            name = file.with_name(f"{'model' if _TRANSFORMERS_STEM.fullmatch(stem) else stem}.*")
            formats[name][weights.suffix] += [file, *led.get(file, [])]
        elif content != Content.OTHER:
            unclear.append(file)
    models = {}
    for name, copies in formats.items():
        preferred = next((suffix for suffix in WEIGHT_SUFFIXES if suffix in copies), min(copies))
        models[name] = copies.pop(preferred)
        for file in (file for copy in copies.values() for file in copy if file.suffix != ".json"):
            selection.skipped[file] = f"another format of {models[name][0].name.removesuffix('.index.json')}"
    return models, unclear


def _is_here(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return not stream.read(64).startswith(b"version https://git-lfs")
    return False


def _named_by(file: Path) -> list[Path]:
    """The shards of an index, or the data files of an ONNX graph."""
    if file.suffix == ".onnx":
        return sorted(onnx_data(file))
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        return sorted({file.parent / name for name in json.loads(file.read_bytes())["weight_map"].values()})
    return []


def _with_its_parts(file: Path) -> list[Path]:
    if file.name.endswith(".index.json"):
        if not (shards := _named_by(file)):
            raise InputError(f"Cannot read a list of shards from {file}. Download it again.")
        return _all_present(shards, f"{file.name} lists")
    if shard := _SHARD.search(file.name):
        count = min(int(shard[2]), _MOST_FILES)
        first = 0 if _renumbered(file, shard, 0).exists() else 1
        last = count - 1 if first == 0 and not _renumbered(file, shard, count).exists() else count
        shards = [_renumbered(file, shard, number) for number in range(first, last + 1)]
        return _all_present(shards, f"{file.name} belongs with")
    return [file, *onnx_data(file)]


def _renumbered(file: Path, shard: re.Match[str], number: int) -> Path:
    return file.with_name(f"{file.name[: shard.start(1)]}{number:0{len(shard[1])}d}{file.name[shard.end(1) :]}")


def _all_present(shards: list[Path], known_from: str) -> list[Path]:
    if missing := [shard for shard in shards if not shard.exists() and not shard.is_symlink()]:
        more = f", and so are {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(f"A shard is missing: {known_from} {missing[0]}{more}. Download the checkpoint again.")
    return shards
