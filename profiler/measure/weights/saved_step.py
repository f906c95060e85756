"""The training step that a trainer saved with a checkpoint. Metadata that cannot be read counts as none."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vlaprof.profiler.measure.weights.stored import StoredTensors, saved_numbers
from vlaprof.profiler.record.weights import MOST_TRAINING_STEPS, SavedStep

# Transformers keeps its whole log in trainer_state.json.
_MOST_METADATA_BYTES = 50_000_000
# Lightning and openpi use the first, and DeepSpeed the second.
_KEYS_OF_THE_STEP = ("global_step", "global_steps", "train_step", "training_step")
# Beside an epoch, these may count from the start of that epoch.
_KEYS_WITHOUT_AN_EPOCH = ("step", "iteration", "iter")
_ORBAX_METADATA = "_CHECKPOINT_METADATA"


def link_target(main_files: Sequence[Path]) -> Path | None:
    """Where the checkpoint really is, if it was reached through a link such as `checkpoints/last`."""
    named = Path(os.path.commonpath(main_files))
    real = _followed(named)
    return None if real == named else real


def _followed(checkpoint: Path) -> Path:
    real = checkpoint.resolve()
    # A file in a hub's cache is a link to a blob, whose name and folder say nothing.
    if checkpoint.is_file() and real.suffix != checkpoint.suffix:
        return checkpoint.parent.resolve() / checkpoint.name
    return real


def saved_step(main_files: Sequence[Path], tensors_in: Callable[[Path], StoredTensors | None]) -> SavedStep | None:
    checkpoint = _followed(Path(os.path.commonpath(main_files)))
    folder = checkpoint
    if checkpoint.is_file():
        folder = checkpoint.parent
        tensors = tensors_in(checkpoint)
        in_the_file = _step_among(tensors.numbers if tensors else {}, "the weight file")
        if in_the_file:
            return in_the_file
        # A folder's metadata is about the model that its trainer saved, and not about any file that was put there.
        if not checkpoint.name.startswith(("model.", "pytorch_model.", "adapter_model.")):
            return None
    for read in (_from_lerobot, _from_transformers, _from_openpi_torch, _from_orbax):
        try:
            found = read(folder)
        except (OSError, ValueError, RecursionError):
            continue
        if found:
            return found
    return None


def _from_lerobot(folder: Path) -> SavedStep | None:
    if folder.name not in ("pretrained_model", "pretrained_model_ema"):
        return None
    name = "training_state/training_step.json"
    return _checked(_read_object(folder.parent / name).get("step"), name)


def _from_transformers(folder: Path) -> SavedStep | None:
    name = "trainer_state.json"
    state = _read_object(folder / name)
    step = state.get("global_step")
    # A run's own folder has the state of its last step, but may have the weights of its best.
    if state.get("best_model_checkpoint") and folder.name != f"checkpoint-{step}":
        return None
    return _checked(step, name)


def _from_openpi_torch(folder: Path) -> SavedStep | None:
    file = folder / "metadata.pt"
    if not _is_a_small_file(file):
        return None
    return _step_among(saved_numbers(file), file.name)


def _from_orbax(folder: Path) -> SavedStep | None:
    """Orbax keeps the step only as the name of the folder that its metadata is in. `params` is inside that."""
    for step_folder in (folder, folder.parent):
        if step_folder.name.isdecimal() and (step_folder / _ORBAX_METADATA).is_file():
            return _checked(int(step_folder.name), "the Orbax folder")
    return None


def _step_among(numbers: Mapping[str, int], source: str) -> SavedStep | None:
    keys: tuple[str, ...] = _KEYS_OF_THE_STEP
    if "epoch" not in numbers:
        keys += _KEYS_WITHOUT_AN_EPOCH
    for key in keys:
        if key in numbers:
            return _checked(numbers[key], f"{key} in {source}")
    return None


def _checked(step: object, source: str) -> SavedStep | None:
    if type(step) is not int or not 0 <= step <= MOST_TRAINING_STEPS:
        return None
    return SavedStep(step=step, source=source)


def _read_object(file: Path) -> dict[str, Any]:
    if not _is_a_small_file(file):
        return {}
    document = json.loads(file.read_bytes())
    return document if isinstance(document, dict) else {}


def _is_a_small_file(file: Path) -> bool:
    return file.is_file() and file.stat().st_size <= _MOST_METADATA_BYTES
