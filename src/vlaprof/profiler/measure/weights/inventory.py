"""The files that make up W."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from vlaprof.profiler.measure.weights.files import check_whole, sha256
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.measure.weights.selecting import UNKNOWN_FORMAT, select
from vlaprof.profiler.record.readings import SkippedFile, WeightFile, Weights
from vlaprof.profiler.record.schema import Check
from vlaprof.protocols.errors import InputError

_NOT_NAMED = "Nothing names the policy's weights. Pass --checkpoint PATH."
_KEPT_ELSEWHERE = {
    "fastwam": "its frozen VAE and text encoder",
    "lingbot_va": "its frozen VAE and text encoder",
}


class Inventory:
    """Counts before the server starts, to refuse bad input early, and again once the policy has had its say."""

    def __init__(self, checkpoints: Sequence[Path], on_hashing: Callable[[Path], None] = lambda _: None) -> None:
        self._checkpoints = list(checkpoints)
        self._on_hashing = on_hashing
        self._hashes: dict[tuple[int, ...], str] = {}

    def count(self, reported: Sequence[Path] = ()) -> tuple[Weights, Check]:
        """`reported` are the paths that the policy says it loaded."""
        try:
            return self._count(reported)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def _count(self, reported: Sequence[Path]) -> tuple[Weights, Check]:
        if missing := next((path for path in reported if not path.exists()), None):
            raise InputError(f"The policy's describe() names the weights {missing}, which do not exist.")
        artifacts = _artifacts(self._checkpoints, reported)
        absent = _add_weights_kept_elsewhere(artifacts) if artifacts else _NOT_NAMED
        counted: dict[tuple[int, int], tuple[Path, bool]] = {}
        skipped: dict[Path, str] = {}
        doubts: list[str | None] = []
        for position, paths in enumerate(artifacts):
            for path in paths:
                selection = select(path)
                if not selection.counted:
                    absent = absent or f"No weight file was found in {path}. Name the file with --checkpoint."
                skipped |= selection.skipped
                for file in selection.counted:
                    doubts.append(check_whole(file))
                    first, _ = counted.setdefault((file.stat().st_dev, file.stat().st_ino), (file, position == 0))
                    if first != file:
                        skipped[file] = f"the same file as {first.name}"
        used = {file for file, _ in counted.values()}
        least_bytes = sum(file.stat().st_size for file in used) / 100
        doubts += [
            f"{path.name} is large and was not counted. If inference loads it, add it with --checkpoint."
            for path, why in skipped.items()
            if why == UNKNOWN_FORMAT and path not in used and path.stat().st_size > least_bytes
        ]
        weights = Weights(
            files=[self._describe(file, main) for file, main in counted.values()],
            skipped=[SkippedFile(path=str(path), reason=why) for path, why in skipped.items() if path not in used],
            absent=absent,
        )
        return weights, _check(weights, list(dict.fromkeys(filter(None, doubts))))

    def _describe(self, file: Path, main: bool) -> WeightFile:
        stat = file.stat()
        version = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if version not in self._hashes:
            self._on_hashing(file)
            self._hashes[version] = sha256(file)
        return WeightFile(path=str(file), bytes=stat.st_size, sha256=self._hashes[version], main=main)


def _check(weights: Weights, doubts: list[str]) -> Check:
    if doubts:
        more = f" There are doubts about {len(doubts) - 1} more files." if len(doubts) > 1 else ""
        return Check(name="weight_files", status="warn", detail=doubts[0] + more)
    detail = f"{len(weights.files)} counted, {len(weights.skipped)} skipped."
    return Check(name="weight_files", status="pass", detail=detail)


def _artifacts(checkpoints: list[Path], reported: Sequence[Path]) -> list[list[Path]]:
    """The main artifact first. What the policy reports from inside a named folder stands for that folder."""

    def inside(path: Path, folder: Path) -> bool:
        return path.is_relative_to(folder) or path.resolve().is_relative_to(folder.resolve())

    artifacts = [[path for path in reported if inside(path, named)] or [named] for named in checkpoints]
    return artifacts + [[path] for path in reported if not any(inside(path, named) for named in checkpoints)]


def _add_weights_kept_elsewhere(artifacts: list[list[Path]]) -> str | None:
    """Returns why W is absent, if some are known to exist and cannot be found. A second artifact supplies them."""
    if len(artifacts) > 1 or any(path.name.startswith("model") for path in artifacts[0][1:]):
        return None
    main = artifacts[0][0]
    folder = main if main.is_dir() else main.parent
    kind = _config(folder / "config.json").get("type")
    if isinstance(kind, str) and kind in _KEPT_ELSEWHERE:
        return f"A {kind} checkpoint leaves out {_KEPT_ELSEWHERE[kind]}. Add them with another --checkpoint."
    files = select(main).counted
    if not any(file.name.startswith("adapter_model") for file in files) or any(
        file.name.startswith(("model", "pytorch_model")) for file in files
    ):
        return None
    base = _config(folder / "adapter_config.json").get("base_model_name_or_path")
    if not base:
        return "The checkpoint is an adapter that does not name its base. Add the base with another --checkpoint."
    try:
        artifacts.append([locate(str(base))])
    except InputError:
        return f"The checkpoint is an adapter, and its base '{base}' was not found. Add it with another --checkpoint."
    return None


def _config(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
