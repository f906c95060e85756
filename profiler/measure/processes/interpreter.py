"""The Python in which the server runs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from functools import lru_cache
from pathlib import Path

from vlaprof.common.errors import InputError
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
# It drops the working folder from the import path, where a folder named `lerobot` would pass for the package.
_PROBE = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, json
missing = [name for name in sys.argv[1:] if not importlib.util.find_spec(name)]
if importlib.util.find_spec("pydantic"):
    from importlib.metadata import version
    missing += ["pydantic"] if version("pydantic").startswith("1.") else []
print(json.dumps([sys.version_info[:2], missing]))
"""


@lru_cache(maxsize=32)
def _probe(python: str, modules: tuple[str, ...]) -> bytes:
    """Cached, since a sweep asks once for every cell."""
    command = [python, "-c", _PROBE, *modules]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True).stdout


def find_interpreter(named: str | None, kind: PolicyKind) -> str:
    """Its path, once it is known to have what the server imports."""
    python = _locate(named) if named else sys.executable
    needs = {**_SERVER_NEEDS, **_POLICY_NEEDS[kind]}
    try:
        version, missing = json.loads(_probe(python, tuple(needs)).splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        raise InputError(f"{python} does not run as Python 3.10 or later. Check --python.") from error
    if version < [3, 10]:
        raise InputError(f"{python} is Python {version[0]}.{version[1]}. The server needs 3.10 or later.")
    if "lerobot" in missing:
        raise InputError(
            f"A LeRobot checkpoint needs LeRobot, and {python} has none. Name the environment that has it: "
            "--python PATH/TO/bin/python."
        )
    if missing:
        packages = [needs.get(name, f"{name}>=2") for name in missing]
        install = shlex.join([python, "-m", "pip", "install", *packages])
        raise InputError(f"The server's Python lacks {', '.join(packages)}. Install with: {install}")
    return python


def describe_torch(python: str, variables: dict[str, str]) -> tuple[str, str | None, bool]:
    """torch's version there, the CUDA that it was built for, and whether it can use a GPU."""
    script = "import sys; del sys.path[0]; import torch"
    script += "; print(torch.__version__, torch.version.cuda, torch.cuda.is_available())"
    probe = subprocess.run([python, "-c", script], env={**os.environ, **variables}, capture_output=True, text=True)
    if probe.returncode:
        raise InputError(f"torch does not import in {python}: {probe.stderr.strip().rpartition(chr(10))[2]}")
    version, built_for, available = probe.stdout.split()[-3:]
    return version, None if built_for == "None" else built_for, available == "True"


def _locate(named: str) -> str:
    path = Path(named).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path if "/" in named else named)
    if not found and path.is_file():
        found = shutil.which(path.absolute())
    if not found:
        raise InputError(f"--python is '{named}', which is not an interpreter or an environment's folder.")
    # Links are kept: a virtual environment is known by the path that it is started through.
    return str(Path(found).absolute())
