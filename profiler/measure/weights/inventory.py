"""The files that make up W: those that the server was seen to load, or else those that were named."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.processes.file_watch import OpenedFiles
from vlaprof.profiler.measure.weights.accounting import Claims
from vlaprof.profiler.measure.weights.artifacts import declare_all, group_into_artifacts
from vlaprof.profiler.measure.weights.caches import Caches, without_doubtful_engines
from vlaprof.profiler.measure.weights.content import is_pickle
from vlaprof.profiler.measure.weights.cross_check import cross_check, has_a_torch_model
from vlaprof.profiler.measure.weights.declared import files_in
from vlaprof.profiler.measure.weights.files import (
    FileId,
    check_whole,
    identity,
    remembered_sha256,
    size_bytes,
    total_bytes,
    version,
)
from vlaprof.profiler.measure.weights.moved_links import find_moved_links, has_an_opened_file
from vlaprof.profiler.measure.weights.observed import find_loaded
from vlaprof.profiler.measure.weights.saved_step import link_target, saved_step
from vlaprof.profiler.measure.weights.selection import Selection, puts_w_in_doubt
from vlaprof.profiler.measure.weights.stored import StoredTensors, stored_tensors
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.profiler.record.weights import SkippedFile, WeightFile, Weights
from vlaprof.protocols.control import HeldTensors

_MOST_SKIPPED_LISTED = 200


@dataclass(frozen=True)
class Inspection:
    """What only our own server can tell."""

    held_tensors: Callable[[], HeldTensors | None] = lambda: None
    weights_are_exact: bool = False
    """The policy says that the counted files hold just what it needs."""
    was_loaded_elsewhere: bool = False
    """True of a policy object, which its caller had loaded."""


class Inventory:
    """Counts before the server starts, to refuse bad input early, and again once the server has loaded."""

    def __init__(self, checkpoints: Sequence[Path], on_hashing: Callable[[Path], None] = lambda _: None) -> None:
        self._checkpoints = list(checkpoints)
        self._first_targets = {checkpoint: checkpoint.resolve() for checkpoint in checkpoints}
        self._on_hashing = on_hashing
        self._hashes: dict[tuple[int, ...], str] = {}
        self._stored: dict[tuple[int, ...], StoredTensors | None] = {}
        self._caches = Caches()

    def count(
        self,
        reported: Sequence[Path] = (),
        opened: OpenedFiles | None = None,
        overwritten: Sequence[Path] = (),
        inspection: Inspection | None = None,
    ) -> Weights:
        """The policy says that it loaded `reported`, and that its checkpoint replaced what was in `overwritten`."""
        opened = opened or OpenedFiles()
        try:
            moved = find_moved_links(self._first_targets, opened)
            return self._count(
                moved.paths_as_loaded(self._checkpoints),
                moved.paths_as_loaded(reported),
                moved.files_as_loaded(opened),
                overwritten,
                inspection or Inspection(),
            )
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def _count(
        self,
        checkpoints: Sequence[Path],
        reported: Sequence[Path],
        opened: OpenedFiles,
        overwritten: Sequence[Path],
        inspection: Inspection,
    ) -> Weights:
        for path in reported:
            if not path.exists():
                raise InputError(f"The policy's describe() names the weights {path}, which do not exist.")
        named = [*checkpoints, *reported]
        policy_lists_weights = bool(reported)
        opened, caches = self._caches.set_aside(opened, named, _identities(named))
        loaded = find_loaded(opened.files, named, policy_lists_weights)
        observed = _without_overwritten(loaded.selection, overwritten, named)
        observed = observed.skipping(caches, "a cache that the server made from the weights")
        saw_loading = opened.complete and not inspection.was_loaded_elsewhere

        saw_the_weights = loaded.includes_a_named_file if named else bool(observed.counted)
        if opened.complete and saw_the_weights:
            observed = self._without_own_copies(observed, loaded.written_by_server, policy_lists_weights)
            observed = without_doubtful_engines(observed, named, reported)
            observed = self._cross_checked(observed, checkpoints, reported, loaded.unnamed_arrays, inspection)
            never_opened = _never_opened(checkpoints, opened) if saw_loading else []
            return _with_unopened(self._describe(observed, main=named[:1], basis="observed"), never_opened)
        if not named:
            return Weights(basis="declared", absent_reason=_why_unnamed_weights_are_absent(observed))
        artifacts = group_into_artifacts(checkpoints, reported)
        declared = _checked_against_loaded(declare_all(artifacts), observed, named[0], saw_every_file=opened.complete)
        if saw_loading and declared.counted and not inspection.weights_are_exact:
            held = inspection.held_tensors()
            if held and has_a_torch_model(held):
                declared = Selection(
                    absent_reason=because(Absence.RUNS_WITHOUT_THE_CHECKPOINT, checkpoint=str(named[0]))
                )
        declared = self._cross_checked(declared, checkpoints, reported, (), inspection)
        never_opened = [str(path) for path in checkpoints or reported] if saw_loading else []
        return _with_unopened(self._describe(declared, main=artifacts[0], basis="declared"), never_opened)

    def _cross_checked(
        self,
        selection: Selection,
        checkpoints: Sequence[Path],
        reported: Sequence[Path],
        unnamed_arrays: Collection[Path],
        inspection: Inspection,
    ) -> Selection:
        if inspection.weights_are_exact or selection.absent_reason:
            return selection
        selection = _without_duplicates(selection)
        stored = {}
        for file in selection.counted:
            check_whole(file)
            tensors = self._tensors_in(file)
            if tensors:
                stored[file] = tensors
        claims = Claims(
            main=_counted_among(selection, reported or checkpoints[:1]),
            listed=_counted_among(selection, [path for path in reported if path.is_file()]),
            named=_counted_among(selection, [path for path in checkpoints if path.is_file()]),
            unnamed_arrays=[file for file in selection.counted if file in unnamed_arrays],
            policy_lists_weights=bool(reported),
        )
        return cross_check(selection, stored, inspection.held_tensors() if stored else None, claims)

    def _without_own_copies(
        self, observed: Selection, written_by_server: frozenset[Path], policy_lists_weights: bool
    ) -> Selection:
        """What the server wrote and read back is either a download, or a copy of weights that count already."""
        originals = [file for file in observed.counted if file not in written_by_server]
        written = [file for file in observed.counted if file in written_by_server]
        if not originals or not written:
            return observed
        selection = observed.skipping(written, "written by the server itself")
        if policy_lists_weights:
            return selection
        original_hashes = {self._sha256(file) for file in originals}
        for file in reversed(written):
            if self._sha256(file) not in original_hashes:
                return replace(selection, absent_reason=because(Absence.LOADED_A_FILE_THAT_IT_WROTE, file=str(file)))
        return selection

    def _describe(self, selection: Selection, main: Sequence[Path], basis: Literal["observed", "declared"]) -> Weights:
        """`main` holds the main artifact's files or folders. If it is empty, every file belongs to that artifact."""
        selection = _without_duplicates(selection)
        for file in selection.counted:
            check_whole(file)
        main_ids = _identities(main)
        files = [
            WeightFile(
                path=str(file),
                bytes=file.stat().st_size,
                sha256=self._sha256(file),
                main=not main or identity(file.stat()) in main_ids,
                is_pickle=is_pickle(file),
                elements=self._elements_in(file),
            )
            for file in selection.counted
        ]
        weights = Weights(
            basis=basis,
            files=sorted(files, key=lambda file: not file.main),
            skipped=_largest_skipped(selection),
            absent_reason=selection.absent_reason,
        )
        # Read with the hashes, since a training run that is still going moves its `last`.
        main_files = [Path(file.path).absolute() for file in files if file.main]
        if not main_files:
            return weights
        target = link_target(main_files)
        return weights.changed(
            saved_step=saved_step(main_files, self._tensors_in), link_target=str(target) if target else None
        )

    def _tensors_in(self, file: Path) -> StoredTensors | None:
        key = version(file.stat())
        if key not in self._stored:
            self._stored[key] = stored_tensors(file)
        return self._stored[key]

    def _elements_in(self, file: Path) -> int | None:
        tensors = self._tensors_in(file)
        return tensors.elements if tensors else None

    def _sha256(self, file: Path) -> str:
        key = version(file.stat())
        if key not in self._hashes:
            self._hashes[key] = remembered_sha256(file, self._on_hashing)
        return self._hashes[key]


def refuse_damaged(opened: OpenedFiles) -> None:
    """Call this after a load has failed. A damaged file is a clearer cause than the loader's own error."""
    loaded = find_loaded(opened.files, checkpoints=[], policy_lists_weights=True)
    for file in loaded.selection.counted:
        check_whole(file)


def _without_overwritten(observed: Selection, overwritten: Sequence[Path], named: Sequence[Path]) -> Selection:
    overwritten_ids = _identities(overwritten) - _identities(named)
    files = [file for file in observed.counted if identity(file.stat()) in overwritten_ids]
    return observed.skipping(files, "loaded only to be overwritten by the checkpoint")


def _never_opened(checkpoints: Sequence[Path], opened: OpenedFiles) -> list[str]:
    return [
        str(path) for path in checkpoints if not has_an_opened_file(path, opened) and not _was_replaced(path, opened)
    ]


def _was_replaced(checkpoint: Path, opened: OpenedFiles) -> bool:
    """Whether the server opened one of its files by a name that leads to another file now."""
    names = set(files_in(checkpoint))
    return any(file.path in names for file in opened.files)


def _with_unopened(weights: Weights, checkpoints: list[str]) -> Weights:
    unopened = [
        SkippedFile(path=path, reason="named, but never opened by the server", is_an_unopened_checkpoint=True)
        for path in checkpoints
    ]
    others = [file for file in weights.skipped if file.path not in checkpoints]
    return weights.changed(skipped=unopened + others)


def _why_unnamed_weights_are_absent(observed: Selection) -> Reason:
    if observed.counted:
        return because(Absence.LOADED_WEIGHTS_NOT_NAMED, file=str(observed.counted[0]))
    return observed.absent_reason or because(Absence.NO_WEIGHTS_NAMED_OR_LOADED)


def _checked_against_loaded(
    declared: Selection, observed: Selection, checkpoint: Path, saw_every_file: bool
) -> Selection:
    """Makes W absent if the server was seen to load large weights that are not among the declared ones."""
    declared_ids = {identity(file.stat()) for file in declared.counted}
    others = [file for file in observed.counted if identity(file.stat()) not in declared_ids]
    if not declared.counted:
        return declared
    if not puts_w_in_doubt(total_bytes(others), total_bytes(declared.counted)):
        return replace(declared, absent_reason=declared.absent_reason or _doubt_about_unknown(observed, declared))
    largest = str(max(others, key=size_bytes))
    if saw_every_file:
        reason = because(Absence.LOADED_OTHER_WEIGHTS_INSTEAD, checkpoint=str(checkpoint), file=largest)
        return Selection(absent_reason=reason)
    return replace(declared, absent_reason=because(Absence.LOADED_OTHER_WEIGHTS_TOO, file=largest))


def _doubt_about_unknown(observed: Selection, declared: Selection) -> Reason | None:
    """The server's files of unknown use matter only if they are large beside the declared weights."""
    reason = observed.absent_reason
    if reason is None:
        return None
    size_mb = reason.values.get("size_mb")
    if isinstance(size_mb, float) and not puts_w_in_doubt(round(size_mb * 1e6), total_bytes(declared.counted)):
        return None
    return reason


def _without_duplicates(selection: Selection) -> Selection:
    """A file that has several names counts once, under the first."""
    first_names: dict[FileId, Path] = {}
    skipped = dict(selection.skipped)
    for file in selection.counted:
        first = first_names.setdefault(identity(file.stat()), file)
        if first != file:
            skipped[file] = f"the same file as {first.name}"
    return replace(selection, counted=list(first_names.values()), skipped=skipped)


def _largest_skipped(selection: Selection) -> list[SkippedFile]:
    # A file that one checkpoint skips may count because another names it.
    files = selection.skipped.keys() - selection.counted
    largest_first = sorted(files, key=lambda file: (-size_bytes(file), file))
    return [
        SkippedFile(path=str(file), reason=selection.skipped[file]) for file in largest_first[:_MOST_SKIPPED_LISTED]
    ]


def _counted_among(selection: Selection, paths: Sequence[Path]) -> set[Path]:
    ids = _identities(paths)
    return {file for file in selection.counted if identity(file.stat()) in ids}


def _identities(paths: Sequence[Path]) -> set[FileId]:
    ids: set[FileId] = set()
    for path in paths:
        ids.update(identity(file.stat()) for file in files_in(path) if file.is_file())
    return ids
