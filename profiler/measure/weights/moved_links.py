"""A running trainer moves a link such as `checkpoints/last`, perhaps just after the server has loaded it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vlaprof.profiler.measure.processes.file_watch import OpenedFiles
from vlaprof.profiler.measure.weights.declared import files_in
from vlaprof.profiler.measure.weights.files import identity


@dataclass(frozen=True)
class MovedLinks:
    loaded_targets: dict[Path, Path]
    """For each checkpoint that leads elsewhere now, where it led when the server opened it."""

    def path_as_loaded(self, path: Path) -> Path:
        for checkpoint, target in self.loaded_targets.items():
            if path.is_relative_to(checkpoint):
                return target / path.relative_to(checkpoint)
        return path

    def paths_as_loaded(self, paths: Sequence[Path]) -> list[Path]:
        return [self.path_as_loaded(path) for path in paths]

    def files_as_loaded(self, opened: OpenedFiles) -> OpenedFiles:
        if not self.loaded_targets:
            return opened
        return replace(opened, files=tuple(replace(file, path=self.path_as_loaded(file.path)) for file in opened.files))


def find_moved_links(first_targets: dict[Path, Path], opened: OpenedFiles) -> MovedLinks:
    """`first_targets` has where each checkpoint led before the server started."""
    loaded_targets = {}
    for checkpoint, target in first_targets.items():
        has_moved = checkpoint.resolve() != target
        if has_moved and has_an_opened_file(target, opened) and not has_an_opened_file(checkpoint, opened):
            loaded_targets[checkpoint] = target
    return MovedLinks(loaded_targets)


def has_an_opened_file(checkpoint: Path, opened: OpenedFiles) -> bool:
    opened_ids = {identity(file.status) for file in opened.files}
    return any(identity(file.stat()) in opened_ids for file in files_in(checkpoint) if file.is_file())
