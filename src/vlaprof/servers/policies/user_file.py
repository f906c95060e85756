"""Imports a user's policy file as Python would run it: with the modules beside it in reach."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from vlaprof.protocols.errors import PolicyError
from vlaprof.servers.policies.settings import Settings


def load_from_file(path: str, function: str, settings: Settings) -> Any:
    file = Path(path)
    clashes = _hidden_neighbours(file)
    sys.path.insert(0, str(file.parent))
    sys.argv = [path]
    try:
        module = _import(file)
        if not callable(getattr(module, function, None)):
            raise PolicyError(
                f"{file.name} has no function {function}(settings). Define it, or name another as {file.name}:FUNCTION."
            )
        return getattr(module, function)(settings)
    except (ImportError, AttributeError) as error:
        if clash := next((name for name in clashes if f"'{name}'" in str(error)), None):
            raise PolicyError(
                f"The policy's own module '{clash}' has the name of one that the server had already imported, "
                f"so the policy got the wrong one ({error}). Rename yours."
            ) from error
        raise


def _import(file: Path) -> ModuleType:
    name = "vlaprof_user_policy" if file.stem in sys.modules or "." in file.stem else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _hidden_neighbours(file: Path) -> list[str]:
    names = [module.stem for module in file.parent.glob("*.py")]
    names += [marker.parent.name for marker in file.parent.glob("*/__init__.py")]
    return [name for name in names if name in sys.modules]
