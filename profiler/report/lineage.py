"""Which training run and step a record is of, and what else the records on one line of a trend must share."""

import hashlib
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Literal

from vlaprof.common.model import Model
from vlaprof.profiler.compare.environment import environment_of
from vlaprof.profiler.compare.labels import checkpoint_of
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report import step_names
from vlaprof.profiler.report.step_names import Reading, Unit

StepSource = Literal["stated", "metadata", "path", "name"]

_MODEL_FILE = re.compile(r"/(?:model\.safetensors|pytorch_model\.bin|adapter_model\.safetensors)$")
_EMA = re.compile(r"(?<![a-z])ema(?![a-z])", re.I)
# The default name of a LeRobot checkpoint ends in its folder's, with links followed.
_LEROBOT_NAME = re.compile(r".+-([0-9]{6,9})")
# These differ between the workers of one service, or between releases that measure alike.
_NO_DIFFERENCE = ("vlaprof", "client_python", "CUDA_VISIBLE_DEVICES", "the system")


class TrainingStep(Model):
    run: str
    """As it was stated, or else what the run's checkpoints have in common, with * where they differ."""
    number: int
    unit: Unit
    epoch: int | None
    source: StepSource
    metadata: str | None
    """Where in the checkpoint the step was read."""


class Lineage(Model):
    step: TrainingStep | None
    stated_run: str | None
    checkpoint: str | None
    """With links followed."""
    setup: dict[str, str]
    """What the user chose, besides the checkpoint and the conditions for comparing."""
    software: dict[str, str]
    """What changes with time: the policy's code, the packages and the machine."""

    @property
    def run(self) -> str | None:
        return self.step.run if self.step else self.stated_run

    @classmethod
    def of(cls, record: Record) -> "Lineage":
        checkpoint = _checkpoint_of(record)
        step = _training_step(record, checkpoint or "")
        return cls(
            step=step,
            stated_run=record.training.run,
            checkpoint=checkpoint,
            setup=_setup(record, checkpoint or "", step),
            software=_software(record, step),
        )


def _checkpoint_of(record: Record) -> str | None:
    """A link's target, unless only the link's own name gives the step."""
    named, target = checkpoint_of(record), record.weights.link_target
    if named and target and (step_names.read_path(target) or not step_names.read_path(named)):
        return target
    return named


def _training_step(record: Record, checkpoint: str) -> TrainingStep | None:
    found = _best_reading(record, checkpoint)
    if found is None:
        return None
    reading, source = found
    saved = record.weights.saved_step
    return TrainingStep(
        run=record.training.run or _run(record, checkpoint, reading, source),
        number=reading.number,
        unit=reading.unit,
        epoch=reading.epoch,
        source=source,
        metadata=saved.source if saved and source == "metadata" else None,
    )


def _best_reading(record: Record, checkpoint: str) -> tuple[Reading, StepSource] | None:
    if record.training.step is not None:
        return Reading(record.training.step, "step"), "stated"
    if record.weights.saved_step:
        return Reading(record.weights.saved_step.step, "step"), "metadata"
    in_the_path = step_names.read_path(checkpoint)
    if in_the_path:
        return in_the_path, "path"
    default_name = _LEROBOT_NAME.fullmatch(record.name)
    if default_name and record.policy.kind == "lerobot" and "/checkpoints/last/" in checkpoint:
        return Reading(int(default_name[1]), "step"), "name"
    in_the_name = step_names.read_name(record.name)
    if in_the_name:
        return in_the_name, "name"
    return None


def _run(record: Record, checkpoint: str, reading: Reading, source: StepSource) -> str:
    # One file or several shards are the same checkpoint.
    run_of_path = _MODEL_FILE.sub("", step_names.run_of_path(checkpoint, reading.number))
    if "*" in run_of_path or (run_of_path and source != "name"):
        return run_of_path
    return f"{step_names.run_of_name(record.name)} {run_of_path}".strip()


def _setup(record: Record, checkpoint: str, step: TrainingStep | None) -> dict[str, str]:
    policy = record.policy
    paths = _paths_of_the_checkpoint(record)
    setup = {"kind of policy": policy.kind}
    if policy.kind == "server":
        launch = [word for word in _launch_command(record).split() if not _names(word, paths)]
        setup["server"] = " ".join([policy.source, *launch])
    elif policy.kind != "lerobot":
        setup["policy"] = PurePosixPath(policy.source).name.removesuffix(":load")
    for key, value in policy.options.items():
        if not _names(value, paths):
            setup[f"option {key}"] = value
    others = [file for file in record.weights.files if not file.main and not _is_of_the_step(file.path, step)]
    if others:
        largest = PurePosixPath(max(others, key=lambda file: file.bytes).path)
        fingerprint = _fingerprint(file.sha256 for file in others)
        setup["base model"] = f"{largest.parent.name}/{largest.name} {fingerprint}"
    if any(_EMA.search(part) for part in PurePosixPath(checkpoint).parts[-2:]):
        setup["weights"] = "EMA"
    return setup


def _launch_command(record: Record) -> str:
    for word, following in pairwise([*record.command, ""]):
        if word == "--launch":
            return following
        if word.startswith("--launch="):
            return word.removeprefix("--launch=")
    return ""


def _paths_of_the_checkpoint(record: Record) -> list[PurePosixPath]:
    return [PurePosixPath(path) for path in (checkpoint_of(record), record.weights.link_target) if path]


def _names(text: str, checkpoint_paths: list[PurePosixPath]) -> bool:
    """Whether an option's value or a command's word is the path of the checkpoint, or of its folder."""
    value = text.partition("=")[2] if text.startswith("-") else text
    named = PurePosixPath(value.strip("'\"")).parts
    looks_like_a_path = len(named) > 1 or bool(PurePosixPath(value).suffix) or bool(step_names.read_path(value))
    if not looks_like_a_path:
        return False
    places = [place for path in checkpoint_paths for place in (path, path.parent, path.parent.parent)]
    return any(place.parts[-len(named) :] == named for place in places)


def _is_of_the_step(path: str, step: TrainingStep | None) -> bool:
    reading = step_names.read_path(path)
    return step is not None and reading is not None and reading.number == step.number


def _software(record: Record, step: TrainingStep | None) -> dict[str, str]:
    facts = {
        "policy file": (record.policy.file_sha256 or "")[:8],
        "policy's other files": _other_files(record, step),
        **environment_of(record),
    }
    # The file of a policy object is a pickle of it, with its weights.
    if record.policy.kind == "object":
        del facts["policy file"]
    return {name: str(value) for name, value in facts.items() if value not in (None, "") and name not in _NO_DIFFERENCE}


def _other_files(record: Record, step: TrainingStep | None) -> str | None:
    """Its modules and configs, without those that were saved with the checkpoint."""
    has_one_file = len([file for file in record.weights.files if file.main]) == 1
    folders = [path.parent if has_one_file else path for path in _paths_of_the_checkpoint(record)]
    hashes = []
    for file in record.policy.source_files:
        path = PurePosixPath(file.path)
        is_beside_the_weights = path.suffix != ".py" and any(path.is_relative_to(folder) for folder in folders)
        is_the_policy_file = file.sha256 == record.policy.file_sha256
        if not (is_beside_the_weights or is_the_policy_file or _is_of_the_step(file.path, step)):
            hashes.append(file.sha256 or "changed")
    return _fingerprint(hashes) if hashes else None


def _fingerprint(hashes: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(hashes)).encode()).hexdigest()[:8]
