"""Imports a policy's file as its own project would: as a script, or as a module of the package that it is in."""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


@dataclass(frozen=True)
class _Imports:
    relative_level: int
    """The most leading dots in any import."""
    top_names: frozenset[str]
    """The first part of the name in each absolute import."""


def import_file(file: Path) -> ModuleType:
    """A file that imports nothing through its package is run alone, since an `__init__.py` may load much else."""
    imports = _imports_of(file)
    package = _package_imported_by_name(file, imports)
    if imports.relative_level:
        return _import_from_package(file, _top_package(file, imports.relative_level, package))
    if package:
        sys.path.append(str(package.parent))
    name = "vlaprof_user_policy" if file.stem in sys.modules or "." in file.stem else file.stem
    return _run(name, file)


def _imports_of(file: Path) -> _Imports:
    level = 0
    names = []
    for node in _nodes_that_must_run(ast.parse(file.read_bytes(), str(file))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level:
            level = max(level, node.level)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.append(node.module)
    return _Imports(level, frozenset(name.partition(".")[0] for name in names))


def _nodes_that_must_run(node: ast.AST) -> Iterator[ast.AST]:
    """Without imports that are only for a type checker, or that the file has a fallback for."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        children = list(node.orelse)
    elif isinstance(node, ast.Try) and any(_imports_something(handler) for handler in node.handlers):
        children = [*node.handlers, *node.orelse, *node.finalbody]
    for child in children:
        yield from _nodes_that_must_run(child)


def _imports_something(handler: ast.ExceptHandler) -> bool:
    return any(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(handler))


def _package_imported_by_name(file: Path, imports: _Imports) -> Path | None:
    """The nearest folder above the file that it imports, unless that name already stands for something else."""
    for folder in file.parents:
        if folder.name in imports.top_names and _is_free_for(folder):
            return folder
    return None


def _is_free_for(folder: Path) -> bool:
    """Whether importing the folder's name finds nothing, or finds this folder."""
    if not folder.name.isidentifier() or folder.name in sys.modules:
        return False
    found = importlib.util.find_spec(folder.name)
    if found is None:
        return True
    return any(Path(place).resolve() == folder.resolve() for place in found.submodule_search_locations or ())


def _top_package(file: Path, relative_level: int, imported_by_name: Path | None) -> Path:
    folders = list(file.parents)
    height = min(relative_level, len(folders)) - 1
    if imported_by_name:
        return folders[max(height, folders.index(imported_by_name))]
    if (folders[height] / "__init__.py").is_file():
        while height + 1 < len(folders) and (folders[height + 1] / "__init__.py").is_file():
            height += 1
        return folders[height]
    # Nothing marks the top, so it is the folder that `python -m` would start from.
    roots = {Path(entry).resolve() for entry in [*sys.path, "."]}
    for folder in folders[height:]:
        if not folder.name.isidentifier():
            break
        if folder.parent.resolve() in roots:
            return folder
    return folders[height]


def _import_from_package(file: Path, top: Path) -> ModuleType:
    top_name = top.name
    if _is_free_for(top):
        sys.path.append(str(top.parent))
    else:
        top_name = "vlaprof_user_package"
        _make_package(top_name, top)
    package = ".".join([top_name, *file.parent.relative_to(top).parts])
    if file.stem == "__init__":
        return importlib.import_module(package)
    if "." in file.stem:
        return _run(f"{package}.vlaprof_user_policy", file)
    return importlib.import_module(f"{package}.{file.stem}")


def _make_package(name: str, folder: Path) -> None:
    if (folder / "__init__.py").is_file():
        _run(name, folder / "__init__.py")
        return
    spec = ModuleSpec(name, loader=None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[name] = importlib.util.module_from_spec(spec)


def _run(name: str, file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module
