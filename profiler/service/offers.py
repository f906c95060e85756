"""What the form offers from the policies folder. These are only suggestions, so a file may be judged by its name."""

import ast
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

from vlaprof.common.errors import InputError, printable
from vlaprof.common.sorting import natural_order
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import read_mapping

_MOST_FOLDERS = 20_000
_MOST_OFFERED = 2000
_MOST_WEIGHTS_PER_FOLDER = 50
_LARGEST_SOURCE_BYTES = 2**19
_WEIGHTS = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".onnx", ".engine", ".gguf", ".msgpack", ".npz", ".npy")
_EPISODES = (".npz", ".hdf5", ".h5")
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "yaml"}
_NOT_ENTERED = ("__pycache__", "node_modules", "site-packages", "training_state")


@dataclass(frozen=True)
class Offers:
    policies: list[str] = field(default_factory=list)
    checkpoints: list[str] = field(default_factory=list)
    protocols: list[str] = field(default_factory=list)
    episodes: list[str] = field(default_factory=list)


def find_offers(root: Path | None) -> Offers:
    if root is None:
        return Offers()
    policies = []
    checkpoints = []
    protocols = []
    episodes = []
    for folder, files in islice(_walk(root), _MOST_FOLDERS):
        if folder / "policy_preprocessor.json" in files:
            policies.append(folder)
        else:
            checkpoints += _checkpoints_in(folder, files, root)
        if (folder / "meta/info.json").exists() or any(file.suffix in _EPISODES for file in files):
            episodes.append(folder)
        policies += [file for file in files if file.suffix == ".py" and _is_offered(file, root)]
        protocols += [file for file in files if file.suffix in (".yaml", ".yml") and _is_offered(file, root)]
    return Offers(
        policies=_names(policies, root),
        checkpoints=_names(checkpoints, root),
        protocols=_names(protocols, root),
        episodes=_names(episodes, root),
    )


def _names(paths: list[Path], root: Path) -> list[str]:
    names = [printable(str(path.relative_to(root))) for path in paths]
    return sorted(names, key=natural_order)[:_MOST_OFFERED]


def _walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder with its files. Hidden ones are left out, and so is whatever is below a Python environment."""
    for folder, subfolders, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in subfolders
        if is_environment:
            subfolders.clear()
        else:
            subfolders[:] = [name for name in _visible(subfolders) if name not in _NOT_ENTERED]
        yield Path(folder), [Path(folder, name) for name in _visible(names)]


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def _checkpoints_in(folder: Path, files: list[Path], root: Path) -> list[Path]:
    weights = [file for file in files if file.suffix in _WEIGHTS][:_MOST_WEIGHTS_PER_FOLDER]
    is_orbax_checkpoint = folder / "_CHECKPOINT_METADATA" in files
    if (weights or is_orbax_checkpoint) and folder != root:
        return [folder, *weights]
    return weights


def _is_offered(file: Path, root: Path) -> bool:
    try:
        return file.resolve().is_relative_to(root) and _is_usable(file, file.stat().st_mtime_ns)
    # A loop of links raises RuntimeError.
    except (OSError, RuntimeError):
        return False


@lru_cache(maxsize=50_000)
def _is_usable(file: Path, _modified_ns: int) -> bool:
    """Whether it is a valid protocol, or a Python file that has a `load`. Nothing is run."""
    try:
        if file.suffix == ".py":
            return _has_load(file)
        return bool(Protocol.model_validate(read_mapping(file)).model_fields_set)
    except (InputError, ValueError, SyntaxError, RecursionError):
        return False


def _has_load(file: Path) -> bool:
    if file.stat().st_size > _LARGEST_SOURCE_BYTES:
        return False
    source = file.read_bytes()
    return b"load" in source and any(_defines_load(statement) for statement in ast.parse(source).body)


def _defines_load(statement: ast.stmt) -> bool:
    match statement:
        case ast.FunctionDef(name="load") | ast.Assign(targets=[ast.Name(id="load")]):
            return True
        case ast.ImportFrom(module=module, names=names):
            package, _, _ = (module or "").partition(".")
            return package not in _LIBRARIES and any((each.asname or each.name) == "load" for each in names)
    return False
