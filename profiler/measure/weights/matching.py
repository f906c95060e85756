"""Tells whether some files are the weights that a record measured. It goes by their bytes, so they may have moved."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import Literal

from vlaprof.common.errors import InputError
from vlaprof.common.model import Model
from vlaprof.profiler.measure.weights.content import Content, content_of
from vlaprof.profiler.measure.weights.declared import files_in
from vlaprof.profiler.measure.weights.files import sha256
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.measure.weights.shards import INDEX_SUFFIX
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.weights import WeightFile, Weights

_FOLDERS_FOR_RESUMING = {"training_state", "train_state"}


class CheckpointMatch(Model):
    status: Literal["same", "different", "unknown"]
    problems: list[str] = []
    """What differs, or why the record cannot tell."""
    remarks: list[str] = []
    """What the answer does not cover."""


class _GivenFiles:
    """They are hashed anew, since whoever checks a record should not have to trust a cache."""

    def __init__(self, checkpoints: Sequence[Path]) -> None:
        self.by_checkpoint = {checkpoint: _files_of(checkpoint) for checkpoint in checkpoints}
        self.all = [file for files in self.by_checkpoint.values() for file in files]
        self.sha256 = cache(sha256)

    def named(self, name: PurePath) -> list[Path]:
        return [file for file in self.all if _ends_with(file, name)]

    def copies_of(self, measured: WeightFile, among: Sequence[Path]) -> list[Path]:
        of_that_size = [file for file in among if file.stat().st_size == measured.bytes]
        return [file for file in of_that_size if self.sha256(file) == measured.sha256]


def match_checkpoint(record: Record, names: Sequence[str]) -> CheckpointMatch:
    try:
        given = _GivenFiles([locate(name) for name in names])
        if record.fault:
            reason = "The run did not finish, so the record does not show which weights ran."
            return CheckpointMatch(status="unknown", problems=[reason])
        if not record.weights.files:
            reason = record.weights.absent or "No weights were named or loaded."
            return CheckpointMatch(status="unknown", problems=[f"The record has no hashes of weights. {reason}"])
        return _match(record, given)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _match(record: Record, given: _GivenFiles) -> CheckpointMatch:
    weights = record.weights
    main = [file for file in weights.files if file.main] or weights.files
    folder = _common_folder(main)
    problems: list[str] = []
    remarks: list[str] = []

    copies = {file.path: given.copies_of(file, given.all) for file in weights.files}
    accounted_for = {copy for found in copies.values() for copy in found}
    copies_of_bases = {copy for file in weights.files if file not in main for copy in copies[file.path]}
    for file in weights.files:
        name = _name_in(folder, file.path)
        namesakes = given.named(name)
        # A base model's file often has the name of one in the checkpoint itself.
        of_another_model = copies_of_bases if file in main else accounted_for
        namesakes = [each for each in namesakes if each not in of_another_model or each in copies[file.path]]
        if namesakes and not given.copies_of(file, namesakes):
            problems.append(f"{namesakes[0]} differs from the {name} that was measured.")
            accounted_for.add(namesakes[0])
        elif copies[file.path]:
            continue
        elif file in main or _another_part_is_given(file, weights, copies):
            problems.append(f"{file.path} was measured, and none of these files has its content.")
        else:
            remarks.append(f"The policy also loaded {file.path}, which was not checked. Name it too, to check it.")

    problems += _strangers(given, accounted_for, weights, folder)
    for sentence, differs in _compare_the_configs(record, given, main, copies):
        if differs:
            problems.append(sentence)
        else:
            remarks.append(sentence)
    if problems:
        return CheckpointMatch(status="different", problems=problems, remarks=remarks)
    doubt = _doubt_about(weights)
    if doubt:
        return CheckpointMatch(status="unknown", problems=[doubt], remarks=remarks)
    if weights.basis == "declared":
        remarks.append("These files were named for the measurement. The server was not seen to load them.")
    return CheckpointMatch(status="same", remarks=remarks)


def _files_of(checkpoint: Path) -> list[Path]:
    try:
        files = files_in(checkpoint)
    except InputError:
        # A shard is missing, which the comparison will say.
        files = [] if checkpoint.name.endswith(INDEX_SUFFIX) else [checkpoint]
    return [file for file in files if file.is_file()]


def _common_folder(files: Sequence[WeightFile]) -> PurePath:
    try:
        return PurePath(os.path.commonpath([PurePath(file.path).parent for file in files]))
    except ValueError:
        # Some are under ~, and some are not.
        return PurePath(files[0].path).parent


def _name_in(folder: PurePath, recorded: str) -> PurePath:
    path = PurePath(recorded)
    if path.is_relative_to(folder):
        return path.relative_to(folder)
    return PurePath(path.name)


def _ends_with(path: PurePath, name: PurePath) -> bool:
    return path.parts[-len(name.parts) :] == name.parts


def _another_part_is_given(file: WeightFile, weights: Weights, copies: dict[str, list[Path]]) -> bool:
    """Of the same base model, which is then being checked, and must be whole."""
    folder = PurePath(file.path).parent
    return any(copies[each.path] for each in weights.files if not each.main and PurePath(each.path).parent == folder)


def _strangers(given: _GivenFiles, accounted_for: set[Path], weights: Weights, folder: PurePath) -> Iterator[str]:
    """A loader may prefer weights that were added later. Those that the record lists as passed over were there."""
    passed_over = [file.path for file in weights.skipped]
    for checkpoint, files in given.by_checkpoint.items():
        if accounted_for.isdisjoint(files):
            yield f"{checkpoint} has none of the weights that were measured."
            continue
        for file in files:
            name = file.relative_to(checkpoint) if file.is_relative_to(checkpoint) else PurePath(file.name)
            if file in accounted_for or _FOLDERS_FOR_RESUMING.intersection(name.parts):
                continue
            if any(
                _ends_with(PurePath(path), name) or _ends_with(file, _name_in(folder, path)) for path in passed_over
            ):
                continue
            if content_of(file) in (Content.WEIGHTS, Content.ARRAYS):
                yield f"{file} holds weights that the record does not list."


def _compare_the_configs(
    record: Record, given: _GivenFiles, main: list[WeightFile], copies: dict[str, list[Path]]
) -> Iterator[tuple[str, bool]]:
    """The configs and code that the policy read from beside its weights. Gives a sentence, and whether one differs."""
    main_folder = _common_folder(main)
    by_folder: dict[PurePath, list[WeightFile]] = {}
    for file in record.weights.files:
        by_folder.setdefault(main_folder if file in main else PurePath(file.path).parent, []).append(file)
    places_by_folder = {folder: _places_of(folder, files, copies) for folder, files in by_folder.items()}
    all_places = {place for places in places_by_folder.values() for place in places}

    for source in record.policy.source_files:
        folders_above = [folder for folder in by_folder if PurePath(source.path).is_relative_to(folder)]
        if source.sha256 is None or not folders_above:
            continue
        folder = max(folders_above, key=lambda each: len(each.parts))
        places = places_by_folder[folder]
        if folder != main_folder and not places:
            continue
        name = _name_in(folder, source.path)
        # Each model has its own config.json, so only the one beside these weights will do.
        namesakes = [file for file in given.named(name) if _without(file, name) in places]
        if not namesakes:
            namesakes = [file for file in given.named(name) if _without(file, name) not in all_places]
        if not namesakes:
            read = name if folder == main_folder else source.path
            yield f"The policy also read {read} from beside its weights. It is not among these files.", False
        elif all(given.sha256(file) != source.sha256 for file in namesakes):
            nearest = min(namesakes, key=lambda file: len(file.parts))
            yield f"{nearest} differs from the {name} that the policy read.", True


def _places_of(folder: PurePath, weights: Sequence[WeightFile], copies: dict[str, list[Path]]) -> set[PurePath]:
    """Where a measured folder is now, going by the copies of its weights."""
    return {_without(copy, _name_in(folder, file.path)) for file in weights for copy in copies[file.path]}


def _without(path: PurePath, name: PurePath) -> PurePath:
    return PurePath(*path.parts[: -len(name.parts)])


def _doubt_about(weights: Weights) -> str | None:
    if weights.basis == "declared" and weights.never_opened():
        return "The record lists these files, but the server never opened them."
    if weights.absent:
        return f"The record lists these files, but they may not be the weights that ran. {weights.absent}"
    return None
