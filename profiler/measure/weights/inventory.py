"""The files that make up W: those that the server was seen to load, or else those that were named."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.processes.file_watch import OpenedFiles
from vlaprof.profiler.measure.weights.declared import Selection, declare, files_in, matters, size_of
from vlaprof.profiler.measure.weights.files import check_whole, identity, is_pickle, remembered_sha256, version
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.measure.weights.observed import Loaded, find_loaded
from vlaprof.profiler.record.readings import SkippedFile, WeightFile, Weights

_NOT_NAMED = "Nothing names the policy's weights, and it was not seen to load any. Pass --checkpoint PATH."
_MOST_SKIPPED_LISTED = 200
# LeRobot's types whose checkpoints are known to leave out a frozen encoder.
_KEPT_ELSEWHERE = ("fastwam", "lingbot_va", "flux3", "praxis")


class Inventory:
    """Counts before the server starts, to refuse bad input early, and again once the server has loaded."""

    def __init__(self, checkpoints: Sequence[Path], on_hashing: Callable[[Path], None] = lambda _: None) -> None:
        self._checkpoints = list(checkpoints)
        self._on_hashing = on_hashing
        self._hashes: dict[tuple[int, ...], str] = {}

    def count(
        self, reported: Sequence[Path] = (), opened: OpenedFiles | None = None, overwritten: Sequence[Path] = ()
    ) -> Weights:
        """The policy says that it loaded `reported`, and that its checkpoint replaced what was in `overwritten`."""
        if missing := next((path for path in reported if not path.exists()), None):
            raise InputError(f"The policy's describe() names the weights {missing}, which do not exist.")
        try:
            return self._count(reported, opened or OpenedFiles(), overwritten)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def _count(self, reported: Sequence[Path], opened: OpenedFiles, overwritten: Sequence[Path]) -> Weights:
        named = [*self._checkpoints, *reported]
        loaded = find_loaded(opened.files, named, bool(reported)) if opened.files else Loaded()
        replaced = _identities(overwritten) - _identities(named)
        for file in [file for file in loaded.counted if identity(file.stat()) in replaced]:
            loaded.counted.remove(file)
            loaded.skipped[file] = "loaded only to be overwritten by the checkpoint"
        if opened.complete and (loaded.includes_a_named_file or (loaded.counted and not named)):
            self._settle_own_writing(loaded, bool(reported))
            return self._describe(loaded, named[:1], "observed")
        artifacts = _artifacts(self._checkpoints, reported)
        selection = _declare_all(artifacts) if artifacts else Selection(absent=loaded.absent or _NOT_NAMED)
        declared = {identity(file.stat()) for file in selection.counted}
        others = [file for file in loaded.counted if identity(file.stat()) not in declared]
        if selection.counted and matters(size_of(others), size_of(selection.counted)):
            largest = max(others, key=lambda file: file.stat().st_size)
            if opened.complete:
                problem = f"The server opened none of the weights in {named[0]}, and loaded {largest} instead."
                selection = Selection(absent=f"{problem} Name the checkpoint that it really loads.")
            else:
                selection.absent = f"The server has also loaded {largest}. Add it with another --checkpoint."
        elif not artifacts and others:
            selection.absent = f"Nothing names the server's weights. Pass --checkpoint; it has loaded {others[0]}."
        return self._describe(selection, artifacts[0] if artifacts else [], "declared")

    def _settle_own_writing(self, loaded: Loaded, policy_lists_weights: bool) -> None:
        """What the server wrote and read back is either a download, or a copy of weights that count already."""
        originals = [file for file in loaded.counted if file not in loaded.written_by_server]
        for file in [file for file in loaded.counted if originals and file not in originals]:
            loaded.counted.remove(file)
            loaded.skipped[file] = "written by the server itself"
            if not policy_lists_weights and self._sha256(file) not in map(self._sha256, originals):
                loaded.absent = (
                    f"The server wrote {file} and then loaded it, so it may be a download or a converted copy. "
                    'List the weights in describe()["weights"]. If it was a download, it is enough to run again.'
                )

    def _describe(self, selection: Selection, main: Sequence[Path], basis: Literal["observed", "declared"]) -> Weights:
        counted: dict[tuple[int, int], Path] = {}
        for file in selection.counted:
            if (first := counted.setdefault(identity(file.stat()), file)) != file:
                selection.skipped[file] = f"the same file as {first.name}"
        for file in counted.values():
            check_whole(file)
        main_files = _identities(main)
        files = [
            WeightFile(
                path=str(file),
                bytes=file.stat().st_size,
                sha256=self._sha256(file),
                main=not main or key in main_files,
                is_pickle=is_pickle(file),
            )
            for key, file in counted.items()
        ]
        skipped = sorted(selection.skipped.keys() - counted.values(), key=lambda file: (-size_of([file]), file))
        return Weights(
            basis=basis,
            files=sorted(files, key=lambda file: not file.main),
            skipped=[SkippedFile(path=str(f), reason=selection.skipped[f]) for f in skipped[:_MOST_SKIPPED_LISTED]],
            absent=selection.absent,
        )

    def _sha256(self, file: Path) -> str:
        if (key := version(file.stat())) not in self._hashes:
            self._hashes[key] = remembered_sha256(file, self._on_hashing)
        return self._hashes[key]


def _identities(paths: Sequence[Path]) -> set[tuple[int, int]]:
    return {identity(file.stat()) for path in paths for file in files_in(path) if file.is_file()}


def refuse_damaged(opened: OpenedFiles) -> None:
    """After a load that failed. A damaged file is a clearer cause than the loader's own error."""
    for file in find_loaded(opened.files, [], policy_lists_weights=True).counted:
        check_whole(file)


def _artifacts(checkpoints: list[Path], reported: Sequence[Path]) -> list[list[Path]]:
    """The main artifact first. What the policy reports from inside a named folder stands for that folder."""

    def inside(path: Path, folder: Path) -> bool:
        return path.is_relative_to(folder) or path.resolve().is_relative_to(folder.resolve())

    artifacts = [[path for path in reported if inside(path, named)] or [named] for named in checkpoints]
    return artifacts + [[path] for path in reported if not any(inside(path, named) for named in checkpoints)]


def _declare_all(artifacts: list[list[Path]]) -> Selection:
    paths = [path for artifact in artifacts for path in artifact]
    whole = Selection()
    for path in paths:
        inner = [other for other in paths if other != path and other.is_relative_to(path)]
        part = declare(path, named_apart={file for other in inner for file in files_in(other)})
        whole = Selection(whole.counted + part.counted, whole.skipped | part.skipped, whole.absent or part.absent)
    if len(artifacts) == 1 and not whole.absent:
        _add_weights_kept_elsewhere(whole)
    return whole


def _add_weights_kept_elsewhere(selection: Selection) -> None:
    """Or says why W is absent, where some are known to exist and cannot be found."""
    largest = max(selection.counted, key=lambda file: file.stat().st_size)
    if (kind := _config(largest.with_name("config.json")).get("type")) in _KEPT_ELSEWHERE:
        selection.absent = (
            f"A {kind} checkpoint leaves out its frozen encoders, such as a VAE. Add them with another --checkpoint."
        )
    elif largest.name.startswith("adapter_model"):
        base = _config(largest.with_name("adapter_config.json")).get("base_model_name_or_path")
        try:
            found = declare(locate(str(base or "")))
            selection.counted, selection.absent = selection.counted + found.counted, found.absent
        except InputError:
            which = f"its base '{base}' was not found" if base else "it does not name its base"
            selection.absent = f"The checkpoint is an adapter, and {which}. Add the base with another --checkpoint."


def _config(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
