"""The version of each installed package that the server has imported. It imports none itself."""

import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

_METADATA_SUFFIX = ".dist-info"


def imported_versions() -> dict[str, str]:
    versions = {}
    for folder, modules in _imported_by_folder().items():
        unclaimed = set(modules)
        for metadata in _installed_in(folder):
            name, _, version = metadata.name.removesuffix(_METADATA_SUFFIX).partition("-")
            # Most packages are named as their module is, which spares reading their list of files.
            imported = {name} if name in modules else _top_names(metadata) & modules.keys()
            if imported:
                versions[name.lower()] = version
                unclaimed -= imported
        if folder.name.endswith("-packages"):
            for name in unclaimed:
                stated = _own_value(modules[name], "__version__")
                if isinstance(stated, str):
                    versions.setdefault(name.lower(), stated)
    return {name: version for name, version in sorted(versions.items()) if f"{name}{version}".isprintable()}


def _imported_by_folder() -> dict[Path, dict[str, ModuleType]]:
    """The top-level modules, under the folder of the import path that each came from."""
    by_folder: dict[Path, dict[str, ModuleType]] = {}
    for name, module in list(sys.modules.items()):
        # `isinstance` could run the code of a proxy object.
        if "." in name or name == "vlaprof" or not issubclass(type(module), ModuleType):
            continue
        file = _own_value(module, "__file__")
        if not isinstance(file, str):
            continue
        folder = Path(file).parent
        if Path(file).stem == "__init__":
            folder = folder.parent
        by_folder.setdefault(folder, {})[name] = module
    return by_folder


@cache
def _installed_in(folder: Path) -> list[Path]:
    with suppress(OSError, ValueError):
        return [entry for entry in folder.iterdir() if entry.name.endswith(_METADATA_SUFFIX)]
    return []


@cache
def _top_names(metadata: Path) -> set[str]:
    """The top-level modules among the files that a package has installed."""
    names = set()
    with suppress(OSError), (metadata / "RECORD").open(errors="replace") as lines:
        for line in lines:
            names.add(line.partition("/")[0].partition(".")[0])
    return names


def _own_value(module: ModuleType, name: str) -> object:
    """`getattr` would make a lazy module import its contents."""
    return object.__getattribute__(module, "__dict__").get(name)
