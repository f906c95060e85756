"""The weights of everything that was named, together: checkpoints, what the policy lists, and an adapter's base."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.json_files import read_json_object
from vlaprof.profiler.measure.weights.declared import declare, files_in
from vlaprof.profiler.measure.weights.files import size_bytes
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.measure.weights.selection import Selection
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import because
from vlaprof.protocols.lerobot_folder import base_of

Artifact = list[Path]
"""The files or folders of one model, such as the policy itself or a separate encoder."""

# LeRobot's types whose checkpoints are known to leave out a frozen encoder.
_TYPES_WITH_SEPARATE_ENCODERS = ("fastwam", "lingbot_va", "flux3", "praxis")


def group_into_artifacts(checkpoints: Sequence[Path], reported: Sequence[Path]) -> list[Artifact]:
    """The main artifact comes first. What the policy reports from inside a checkpoint stands for that checkpoint."""
    artifacts = []
    for checkpoint in checkpoints:
        reported_inside = [path for path in reported if _is_inside(path, checkpoint)]
        artifacts.append(reported_inside or [checkpoint])
    for path in reported:
        if not any(_is_inside(path, checkpoint) for checkpoint in checkpoints):
            artifacts.append([path])
    return artifacts


def _is_inside(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) or path.resolve().is_relative_to(folder.resolve())


def declare_all(artifacts: list[Artifact]) -> Selection:
    paths = [path for artifact in artifacts for path in artifact]
    selection = Selection()
    for path in paths:
        selection = selection.merged_with(declare(path, named_apart=_files_named_inside(path, paths)))
    # A user who names a second artifact is taken to have added what the first leaves out.
    if len(artifacts) == 1 and not selection.absent_reason:
        return _with_weights_kept_elsewhere(selection)
    return selection


def _files_named_inside(folder: Path, named: list[Path]) -> set[Path]:
    files = set()
    for path in named:
        if path != folder and path.is_relative_to(folder):
            files.update(files_in(path))
    return files


def _with_weights_kept_elsewhere(selection: Selection) -> Selection:
    """Adds the weights that the checkpoint is known to leave out, or makes W absent if they cannot be found."""
    largest = max(selection.counted, key=size_bytes)
    policy_type = read_json_object(largest.with_name("config.json")).get("type")
    if policy_type in _TYPES_WITH_SEPARATE_ENCODERS:
        return replace(selection, absent_reason=because(Absence.FROZEN_ENCODERS_LEFT_OUT, policy_type=policy_type))
    if largest.name.startswith("adapter_model"):
        base = _declare_base_of(largest)
        return replace(selection, counted=selection.counted + base.counted, absent_reason=base.absent_reason)
    return selection


def _declare_base_of(adapter: Path) -> Selection:
    base = base_of(adapter.parent)
    if not base:
        return Selection(absent_reason=because(Absence.ADAPTER_BASE_NOT_NAMED))
    try:
        return declare(locate(str(base)))
    except InputError:
        return Selection(absent_reason=because(Absence.ADAPTER_BASE_NOT_FOUND, base=str(base)))
