"""The weights in a checkpoint, for when it was not seen which files were loaded. A folder must hold a single model."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from vlaprof.profiler.measure.weights.content import (
    WEIGHT_SUFFIXES,
    Content,
    content_of,
    is_lfs_pointer,
    orbax_folder,
    read_head,
)
from vlaprof.profiler.measure.weights.files import check_whole, identity, size_bytes, total_bytes
from vlaprof.profiler.measure.weights.locating import current_revision, listed
from vlaprof.profiler.measure.weights.selection import Selection, puts_w_in_doubt
from vlaprof.profiler.measure.weights.shards import INDEX_SUFFIX, files_named_by, whole_model, without_shard_number
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import Reason, because

_MOST_FILES = 20_000
# Only the exact names that Transformers, LeRobot and openpi give to what they save for resuming.
_TRAINING_STATE = re.compile(
    r"(^|/)(train(ing)?_state/.*|(optimizer|scheduler|scaler|metadata)\.(pt|bin)|rng_state(_\d+)?\.pth"
    r"|training_args\.bin)$"
)
_TRANSFORMERS_STEM = re.compile(r"(pytorch|tf|flax|rust)_model")
_LEROBOT_STATISTICS = re.compile(r"policy_(pre|post)processor_step_\d+")


@dataclass(frozen=True)
class _Model:
    """One set of weights in a folder."""

    name: Path
    """An Orbax checkpoint's folder, or a pattern such as `model.*` for files in any format."""
    files: list[Path]
    """Its files in the format that a loader prefers. An index or an ONNX graph comes before what it names."""
    other_formats: list[Path]

    @property
    def path(self) -> Path:
        """The folder or file by which a user would name the model."""
        return self.name if self.name.is_dir() else self.files[0]

    def weight_files(self) -> list[Path]:
        return self.files if self.name.is_dir() else whole_model(self.files[0])

    def is_downloaded(self) -> bool:
        try:
            return not is_lfs_pointer(read_head(self.files[0]))
        except OSError:
            return False


@dataclass(frozen=True)
class _FolderContents:
    models: list[_Model]
    unclear: list[Path]
    """The files that may or may not hold weights."""

    def largest_model_bytes(self) -> int:
        return max((total_bytes(model.files) for model in self.models), default=0)


def files_in(checkpoint: Path) -> list[Path]:
    """The files under a folder, through links and without hidden ones. A single file stands for its whole model.

    The list stops one file beyond the limit, so that the caller can tell that there are too many.
    """
    if not checkpoint.is_dir():
        return whole_model(checkpoint)
    files: list[Path] = []
    visited = set()
    for folder, children, names in os.walk(current_revision(checkpoint), followlinks=True):
        folder_id = identity(Path(folder).stat())
        if folder_id in visited:
            children.clear()
            continue
        visited.add(folder_id)
        children[:] = sorted(child for child in children if not child.startswith("."))
        files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        if len(files) > _MOST_FILES:
            break
    return files[: _MOST_FILES + 1]


def declare(checkpoint: Path, named_apart: Collection[Path] = ()) -> Selection:
    """Selects the checkpoint's weights, and refuses a damaged model.

    `named_apart` are files in it that the user also named by themselves, and so are not taken for a second model.
    """
    if checkpoint.is_dir():
        selection = _declare_folder(checkpoint, named_apart)
    else:
        selection = Selection(counted=whole_model(checkpoint))
    for file in selection.counted:
        check_whole(file)
    return selection


def _declare_folder(folder: Path, named_apart: Collection[Path]) -> Selection:
    all_files = files_in(folder)
    if len(all_files) > _MOST_FILES:
        return Selection(absent_reason=because(Absence.TOO_MANY_FILES, folder=str(folder), most_files=_MOST_FILES))
    files = [file for file in all_files if file not in named_apart]
    selection = _select(folder, files)
    holds_a_named_file = len(files) < len(all_files)
    if selection.counted or selection.absent_reason or holds_a_named_file:
        return selection
    return replace(selection, absent_reason=because(Absence.NO_WEIGHT_FILE, folder=str(folder)))


def _select(folder: Path, files: list[Path]) -> Selection:
    skipped = {file: "training state" for file in files if _TRAINING_STATE.search(file.relative_to(folder).as_posix())}
    contents = _sort_into_models([file for file in files if file not in skipped])
    for model in contents.models:
        preferred_name = model.files[0].name.removesuffix(INDEX_SUFFIX)
        skipped |= dict.fromkeys(model.other_formats, f"another format of {preferred_name}")
    doubt = _doubt_about(folder, contents)
    if doubt:
        return Selection(skipped=skipped, absent_reason=doubt)
    counted = []
    for model in contents.models:
        counted += model.weight_files()
    return Selection(counted=list(dict.fromkeys(counted)), skipped=skipped)


def _doubt_about(folder: Path, contents: _FolderContents) -> Reason | None:
    """Why the folder alone does not show which files are loaded, if it does not."""
    largest_bytes = contents.largest_model_bytes()
    main_models = [model for model in contents.models if _may_be_the_main_model(model, largest_bytes)]
    if len(main_models) > 1 and any(model.is_downloaded() for model in main_models):
        names = [os.path.relpath(model.path, folder) for model in main_models]
        return because(Absence.SEVERAL_MODELS, folder=str(folder), count=len(names), names=listed(names))
    if puts_w_in_doubt(total_bytes(contents.unclear), largest_bytes):
        largest_file = max(contents.unclear, key=size_bytes)
        return because(Absence.LARGE_UNKNOWN_FILE_IN_CHECKPOINT, file=str(largest_file))
    return None


def _may_be_the_main_model(model: _Model, largest_bytes: int) -> bool:
    if _LEROBOT_STATISTICS.match(model.name.name):
        return False
    # A small file beside the model holds statistics or a head. One that was never downloaded has no known size.
    return total_bytes(model.files) > largest_bytes / 100 or not model.is_downloaded()


def _sort_into_models(files: list[Path]) -> _FolderContents:
    parts_of = {file: files_named_by(file) for file in files}
    all_parts = set().union(*parts_of.values())
    files_by_name_and_format: dict[Path, dict[str, list[Path]]] = {}
    unclear = []
    for file in files:
        if file in all_parts:
            continue
        content = content_of(file) if size_bytes(file) else Content.OTHER
        orbax = orbax_folder(file)
        if orbax is not None:
            files_by_format = files_by_name_and_format.setdefault(orbax, {})
            files_by_format.setdefault("", []).append(file)
        elif _is_a_model_file(file, content, parts_of[file]):
            files_by_format = files_by_name_and_format.setdefault(_model_name(file), {})
            files_by_format.setdefault(_without_index_suffix(file).suffix, []).extend([file, *parts_of[file]])
        elif content != Content.OTHER:
            unclear.append(file)
    models = [_in_preferred_format(name, by_format) for name, by_format in files_by_name_and_format.items()]
    return _FolderContents(models, unclear)


def _is_a_model_file(file: Path, content: Content, parts: list[Path]) -> bool:
    if content in (Content.WEIGHTS, Content.ARRAYS) or _TRANSFORMERS_STEM.fullmatch(file.stem):
        return True
    if _without_index_suffix(file).suffix not in WEIGHT_SUFFIXES:
        return False
    # An empty file or a broken link is taken too, so that it is refused as damaged and not passed over.
    return bool(parts) or size_bytes(file) == 0


def _model_name(file: Path) -> Path:
    """The name that all the shards and formats of one model share."""
    stem = without_shard_number(_without_index_suffix(file).stem)
    if _TRANSFORMERS_STEM.fullmatch(stem):
        stem = "model"
    return file.with_name(f"{stem}.*")


def _without_index_suffix(file: Path) -> Path:
    return file.with_name(file.name.removesuffix(INDEX_SUFFIX) or file.name)


def _in_preferred_format(name: Path, files_by_format: dict[str, list[Path]]) -> _Model:
    known_formats = [suffix for suffix in WEIGHT_SUFFIXES if suffix in files_by_format]
    preferred = known_formats[0] if known_formats else min(files_by_format)
    other_formats = []
    for suffix, files in files_by_format.items():
        if suffix != preferred:
            other_formats += [file for file in files if file.suffix != ".json"]
    return _Model(name, files_by_format[preferred], other_formats)
