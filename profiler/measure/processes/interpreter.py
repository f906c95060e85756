"""The Python in which the server runs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import message
from vlaprof.protocols.control import PolicyKind

_SERVER_NEEDS = {
    "fastapi": "fastapi",
    "uvicorn": "uvicorn",
    "numpy": "numpy",
    "prometheus_client": "prometheus-client",
}
_POLICY_NEEDS: dict[PolicyKind, dict[str, str]] = {
    "demo": {"torch": "torch", "safetensors": "safetensors"},
    "lerobot": {"lerobot": "lerobot"},
    "file": {},
    "object": {"cloudpickle": "cloudpickle"},
}
# The script drops the working folder from the import path, where a folder named `lerobot` would pass for the package.
_PROBE = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, json
missing = [name for name in sys.argv[1:] if not importlib.util.find_spec(name)]
if importlib.util.find_spec("pydantic"):
    from importlib.metadata import version
    if version("pydantic").startswith("1."):
        missing.append("pydantic")
print(json.dumps([sys.version_info[:2], missing]))
"""
_TORCH_PROBE = """
import sys
del sys.path[0]
import torch
print(torch.__version__, torch.version.cuda, torch.cuda.is_available())
"""


@dataclass(frozen=True)
class TorchBuild:
    version: str
    cuda_version: str | None
    """The CUDA that it was built for, such as 12.4."""
    can_use_gpu: bool


@lru_cache(maxsize=32)
def _probe(python: str, modules: tuple[str, ...]) -> bytes:
    """The answer is cached, since a sweep asks once for every cell."""
    command = [python, "-c", _PROBE, *modules]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True).stdout


def is_a_script(python: str) -> bool:
    with Path(python).open("rb") as program:
        return program.read(2) == b"#!"


def find_interpreter(named: str | None, kind: PolicyKind) -> str:
    """The path of the named Python, or of our own. Refuses one that lacks what the server imports."""
    python = _locate(named) if named else sys.executable
    needs = {**_SERVER_NEEDS, **_POLICY_NEEDS[kind]}
    try:
        version, missing = json.loads(_probe(python, (*needs, "pip")).splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        raise InputError(
            message("{python} does not run as Python 3.10 or later. Check {--python}.", python=python)
        ) from error
    if version < [3, 10]:
        raise InputError(f"{python} is Python {version[0]}.{version[1]}. The server needs 3.10 or later.")
    if "lerobot" in missing:
        raise InputError(
            message(
                "A LeRobot checkpoint needs LeRobot, and {python} has none. Name the environment that has it: "
                "{--python} PATH/TO/bin/python.",
                python=python,
            )
        )
    _refuse_if_lacking(python, needs, missing)
    return python


def require_packages(python: str, needs: dict[str, str]) -> None:
    """`needs` has the name that each package is installed by, under the name that it is imported by."""
    _, missing = json.loads(_probe(python, (*needs, "pip")).splitlines()[-1])
    _refuse_if_lacking(python, needs, missing)


def _refuse_if_lacking(python: str, needs: dict[str, str], missing: list[str]) -> None:
    packages = ["pydantic>=2" if name == "pydantic" else needs[name] for name in missing if name != "pip"]
    if packages:
        install = shlex.join([python, "-m", "pip", "install", *packages])
        # An environment that uv made has no pip.
        if "pip" in missing:
            install = f"{shlex.join([python, '-m', 'ensurepip'])} && {install}"
        raise InputError(f"The server's Python lacks {', '.join(packages)}. Install with: {install}")


def describe_torch(python: str, variables: dict[str, str]) -> TorchBuild:
    environment = {**os.environ, **variables}
    probe = subprocess.run([python, "-c", _TORCH_PROBE], env=environment, capture_output=True, text=True)
    if probe.returncode != 0:
        last_line = probe.stderr.strip().rpartition("\n")[2]
        raise InputError(f"torch does not import in {python}: {last_line}")
    version, cuda_version, is_available = probe.stdout.split()[-3:]
    return TorchBuild(
        version=version,
        cuda_version=None if cuda_version == "None" else cuda_version,
        can_use_gpu=is_available == "True",
    )


def _locate(named: str) -> str:
    found = _find_executable(named)
    if not found:
        raise InputError(
            message("{--python} is '{named}', which is not an interpreter or an environment's folder.", named=named)
        )
    # Links are kept: a virtual environment is known by the path that it is started through.
    return str(Path(found).absolute())


def _find_executable(named: str) -> str | None:
    path = expand_home(named)
    if path.is_dir():
        return shutil.which(path / "bin" / "python")
    if "/" in named:
        return shutil.which(path.absolute())
    return shutil.which(named) or shutil.which(path.absolute())
