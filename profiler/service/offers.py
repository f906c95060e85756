"""What the form offers from the policies folder. These are only suggestions, so a file may be judged by its name."""

import ast
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

from pydantic import ValidationError

from vlaprof.common.errors import InputError, printable
from vlaprof.common.sorting import natural_order
from vlaprof.profiler.service.policy_folder import target_inside
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import read_mapping

_MOST_FOLDERS = 20_000
_MOST_OFFERED = 2000
_MOST_NAMED = 20
_MOST_PARSED_BYTES = 2**19
_MOST_READ_BYTES = 2**24
_LOOKS_LIKE_LOAD = re.compile(rb"^(def +load\b|load *=|from .* import .*\bload\b)", re.MULTILINE)
_SOURCES = {".py": "policies", ".yaml": "protocols", ".yml": "protocols"}
_WEIGHTS = (
    ".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".onnx", ".engine", ".gguf", ".msgpack", ".npz", ".npy",
    ".pkl", ".pt2", ".jit", ".tflite", ".plan", ".trt", ".keras",
)  # fmt: skip
_EPISODES = (".npz", ".hdf5", ".h5")
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "yaml"}
_NOT_ENTERED = ("__pycache__", "node_modules", "site-packages", "training_state")


@dataclass(frozen=True)
class Offers:
    policies: list[str] = field(default_factory=list)
    checkpoints: list[str] = field(default_factory=list)
    protocols: list[str] = field(default_factory=list)
    episodes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """A sentence for each thing that someone may look for in vain."""


@dataclass(frozen=True)
class _Folder:
    path: Path
    files: list[Path] = field(default_factory=list)
    subfolders: list[Path] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)


def find_offers(root: Path | None) -> Offers:
    if root is None:
        return Offers()
    found: dict[str, list[Path]] = {"policies": [], "checkpoints": [], "protocols": [], "episodes": []}
    left_out: dict[Path, str] = {}
    limits = []
    for count, folder in enumerate(_walk(root)):
        if count == _MOST_FOLDERS:
            limits.append(f"Only the first {_MOST_FOLDERS:,} folders are searched. Type any other path.")
            break
        left_out |= folder.left_out
        for kind, path in _offers_in(folder, root):
            found[kind].append(path)
        for file in folder.files:
            if file.suffix in _SOURCES:
                judgement = _judge(file)
                if judgement.is_offered:
                    found[_SOURCES[file.suffix]].append(file)
                elif judgement.why_not:
                    left_out[file] = judgement.why_not
    names = {}
    for kind, paths in found.items():
        names[kind] = sorted((_name(path, root) for path in paths), key=natural_order)[:_MOST_OFFERED]
        if len(paths) > _MOST_OFFERED:
            limits.append(f"Only {_MOST_OFFERED:,} of the {len(paths):,} {kind} are listed. Type any other path.")
    return Offers(**names, left_out=[*limits, *_sentences(left_out, root)])


def _name(path: Path, root: Path) -> str:
    return printable(str(path.relative_to(root)))


def _sentences(left_out: dict[Path, str], root: Path) -> Iterator[str]:
    names_by_reason = defaultdict(list)
    for path, reason in left_out.items():
        names_by_reason[reason].append(_name(path, root))
    for reason, names in list(names_by_reason.items())[:_MOST_NAMED]:
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        yield f"{', '.join(names[:_MOST_NAMED])}{more}: {reason}"
    if len(names_by_reason) > _MOST_NAMED:
        yield f"Others are left out for {len(names_by_reason) - _MOST_NAMED:,} more reasons."


def _walk(root: Path) -> Iterator[_Folder]:
    """Links come last, so that they cannot crowd out the folders themselves."""
    waiting = deque([root])
    while waiting:
        folder = _read_folder(waiting.popleft(), root)
        for subfolder in folder.subfolders:
            if not subfolder.is_symlink():
                waiting.appendleft(subfolder)
            elif not _leads_back_up(subfolder):
                waiting.append(subfolder)
        yield folder


def _leads_back_up(link: Path) -> bool:
    target = link.resolve()
    return any(above.resolve().is_relative_to(target) for above in link.parents)


def _read_folder(path: Path, root: Path) -> _Folder:
    """Without what is hidden, and without the folders of a Python environment."""
    folder = _Folder(path)
    try:
        with os.scandir(path) as listing:
            entries = sorted((entry for entry in listing if not entry.name.startswith(".")), key=attrgetter("name"))
        is_environment = any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)
        for entry in entries:
            if entry.is_symlink() and not target_inside(Path(entry), root):
                folder.left_out[Path(entry)] = "A job cannot follow a link that is broken or leads out of the folder."
            elif entry.is_file():
                folder.files.append(Path(entry))
            elif entry.is_dir() and not is_environment and entry.name not in _NOT_ENTERED:
                folder.subfolders.append(Path(entry))
    except OSError as error:
        folder.left_out[path] = f"The service cannot read it: {str(error.strerror).lower()}."
    return folder


def _offers_in(folder: _Folder, root: Path) -> Iterator[tuple[str, Path]]:
    names = {file.name for file in folder.files}
    weights = [file for file in folder.files if file.suffix.lower() in _WEIGHTS]
    if "policy_preprocessor.json" in names:
        yield "policies", folder.path
        yield "checkpoints", folder.path
    else:
        is_orbax_checkpoint = "_CHECKPOINT_METADATA" in names
        if (weights or is_orbax_checkpoint) and folder.path != root:
            yield "checkpoints", folder.path
        for file in weights:
            yield "checkpoints", file
    if _is_a_lerobot_dataset(folder) or any(file.suffix in _EPISODES for file in folder.files):
        yield "episodes", folder.path


def _is_a_lerobot_dataset(folder: _Folder) -> bool:
    try:
        return (folder.path / "meta/info.json").exists()
    except OSError:
        return False


@dataclass(frozen=True)
class _Judgement:
    is_offered: bool
    why_not: str | None = None


def _judge(file: Path) -> _Judgement:
    try:
        return _judge_version(file, file.stat().st_mtime_ns)
    except OSError as error:
        return _Judgement(False, f"The service cannot read it: {str(error.strerror).lower()}.")


@lru_cache(maxsize=50_000)
def _judge_version(file: Path, _modified_ns: int) -> _Judgement:
    """Whether it is a valid protocol, or a Python file that has a `load`. Nothing is run."""
    if file.suffix != ".py":
        return _judge_protocol(file)
    if _has_load(file):
        return _Judgement(True)
    return _Judgement(False, "It has no load function. For another, type FILE.py:FUNCTION in “Unlisted policy”.")


def _judge_protocol(file: Path) -> _Judgement:
    try:
        values = read_mapping(file)
    except (InputError, ValueError, RecursionError):
        return _Judgement(False, "It is not a valid YAML map, so it is no protocol.")
    if not values.keys() & Protocol.model_fields.keys():
        return _Judgement(False, "It has none of a protocol's keys.")
    try:
        Protocol.model_validate(values)
    except ValidationError as error:
        # Only the keys, since a training run's file may hold secrets.
        keys = dict.fromkeys(str(problem["loc"][0]) for problem in error.errors() if problem["loc"])
        return _Judgement(False, f"It is not a valid protocol. Check {', '.join(list(keys)[:3]) or 'its values'}.")
    return _Judgement(True)


def _has_load(file: Path) -> bool:
    with file.open("rb") as opened:
        source = opened.read(_MOST_READ_BYTES)
    if b"load" not in source:
        return False
    if len(source) <= _MOST_PARSED_BYTES:
        with suppress(SyntaxError, ValueError, RecursionError):
            return any(_defines_load(statement) for statement in ast.parse(source).body)
    # The policy's own Python may be newer than ours. If it is not, the job says what is wrong, and on which line.
    return bool(_LOOKS_LIKE_LOAD.search(source))


def _defines_load(node: ast.AST) -> bool:
    match node:
        case ast.FunctionDef(name="load") | ast.ClassDef(name="load") | ast.AnnAssign(target=ast.Name(id="load")):
            return True
        case ast.Assign(targets=targets):
            return any(isinstance(target, ast.Name) and target.id == "load" for target in targets)
        case ast.ImportFrom(module=module, names=names):
            package, _, _ = (module or "").partition(".")
            return package not in _LIBRARIES and any((each.asname or each.name) == "load" for each in names)
        case ast.If() | ast.Try() | ast.ExceptHandler() | ast.With():
            return any(_defines_load(inner) for inner in ast.iter_child_nodes(node))
    return False
