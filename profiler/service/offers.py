"""What the form offers from the policies folder. These are only suggestions, so names may guide them."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

from vlaprof.common.errors import InputError, printable
from vlaprof.common.sorting import natural_order
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import read_mapping

_MOST_FOLDERS, _MOST_OFFERED, _LARGEST_SOURCE_BYTES = 20_000, 2000, 2**19
_WEIGHTS = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".onnx", ".engine", ".gguf", ".msgpack", ".npz", ".npy")
_NOT_ENTERED = ("__pycache__", "node_modules", "site-packages", "training_state")


@dataclass
class Offers:
    policies: list[str] = field(default_factory=list)
    checkpoints: list[str] = field(default_factory=list)
    protocols: list[str] = field(default_factory=list)
    episodes: list[str] = field(default_factory=list)


def find_offers(root: Path | None) -> Offers:
    offers = Offers()
    for folder, names in islice(_walk(root), _MOST_FOLDERS) if root else ():
        assert root
        here, files = folder.relative_to(root), [folder / name for name in names]
        weights = [file for file in files if file.suffix in _WEIGHTS]
        if "policy_preprocessor.json" in names:
            offers.policies.append(str(here))
        elif weights or "_CHECKPOINT_METADATA" in names:
            offers.checkpoints += [str(here)] * (folder != root) + [str(here / file.name) for file in weights[:50]]
        if (folder / "meta/info.json").exists() or any(file.suffix in (".npz", ".hdf5", ".h5") for file in files):
            offers.episodes.append(str(here))
        for file in (file for file in files if file.suffix in (".py", ".yaml", ".yml")):
            with suppress(OSError):
                if file.resolve().is_relative_to(root) and _is_usable(file, file.stat().st_mtime_ns):
                    (offers.policies if file.suffix == ".py" else offers.protocols).append(str(here / file.name))
    return Offers(*(sorted(map(printable, each), key=natural_order)[:_MOST_OFFERED] for each in vars(offers).values()))


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    for folder, inner, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in inner
        inner[:] = (
            [] if is_environment else sorted(name for name in inner if name[0] != "." and name not in _NOT_ENTERED)
        )
        yield Path(folder), sorted(name for name in names if name[0] != ".")


@lru_cache(maxsize=50_000)
def _is_usable(file: Path, _version: int) -> bool:
    """A protocol that is valid, or a Python file that has a `load`. Nothing is run."""
    with suppress(InputError, ValueError, SyntaxError, RecursionError):
        if file.suffix != ".py":
            return bool(Protocol.model_validate(read_mapping(file)).model_fields_set)
        source = file.read_bytes() if file.stat().st_size <= _LARGEST_SOURCE_BYTES else b""
        return b"load" in source and any(map(_defines_load, ast.parse(source).body))
    return False


def _defines_load(statement: ast.stmt) -> bool:
    match statement:
        case ast.FunctionDef(name="load") | ast.Assign(targets=[ast.Name(id="load")]):
            return True
        case ast.ImportFrom(module=module, names=names):
            is_a_library = (module or "").partition(".")[0] in {*sys.stdlib_module_names, "torch", "numpy", "yaml"}
            return not is_a_library and any((each.asname or each.name) == "load" for each in names)
    return False
