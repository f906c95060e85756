"""What a server would start in on this machine: its variables, its Python's packages, and the machine's limits.

Nothing shows which of these a policy depends on, so each counts unless it is known to say nothing of the policy.
"""

import hashlib
import json
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vlaprof.common.privacy import is_secret
from vlaprof.profiler.measure.devices import machine
from vlaprof.profiler.measure.processes import guard

Facts = dict[str, str]
"""A text for each thing that may change, under a name for people such as "the variable OMP_NUM_THREADS"."""

# These differ from one terminal, login or job to the next.
_VARIABLE_OF_THE_SESSION = re.compile(
    r"_|PWD|OLDPWD|SHLVL|PS\d|PROMPT_COMMAND|LS_COLORS|COLUMNS|LINES|(NO_|FORCE_)COLOR|COLORTERM|COLORFGBG|TERM|TERMCAP"
    r"|STY|WINDOW|WINDOWID|TMUX|GPG_TTY|(WAYLAND_)?DISPLAY|XAUTHORITY|SESSION_MANAGER|HOSTNAME|MAIL|MOTD_SHOWN|TMPDIR"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MANAGERPID|WSL_INTEROP|SECURITYSESSIONID|KRB5CCNAME"
    r"|BUILD_(ID|NUMBER|TAG|URL|DISPLAY_NAME)|PYTEST_CURRENT_TEST"
    r"|(SSH|SUDO|TERM|TMUX|ZELLIJ|XDG|DBUS|GNOME|KONSOLE|KITTY|ALACRITTY|WEZTERM|ITERM|WT|VSCODE|JPY|STARSHIP|ATUIN"
    r"|DIRENV|GITHUB|ACTIONS|RUNNER|CI|BUILDKITE|SLURM|SLURMD|PBS|LSB|RAY)_\w+"
)
_PROBE = "import json, sys; print(); print(json.dumps([sys.version, sys.path]))"
_PROBE_TIMEOUT_S = 60
_METADATA_SUFFIXES = (".dist-info", ".egg-info")
_CODE_FILE = re.compile(r"\.(py|pth|dylib|so(\.\d+)*)$")


@dataclass(frozen=True)
class Interpreter:
    path: str
    variables: tuple[tuple[str, str], ...] = ()
    """Those that its command sets, which may change its import path."""


def read_environment(interpreter: Interpreter, folder: Path) -> Facts | None:
    """None if the interpreter does not say where its packages are. The server would start in `folder`."""
    try:
        version, import_path = _ask(interpreter, folder)
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None
    host = machine.describe_host()
    facts = {
        "Python": version,
        "the CPU quota": str(host.cpu_quota_cores),
        "the host's CPU": host.cpu,
        "the kernel": platform.release(),
        "the GPU's driver": machine.nvidia_driver_text(),
    }
    for name, value in os.environ.items():
        # A token that has been renewed changes no figure.
        if name != guard.MARK and not _VARIABLE_OF_THE_SESSION.fullmatch(name) and not is_secret(name, value):
            facts[f"the variable {name}"] = value
    for entry in import_path:
        if entry:
            for package, state in _packages_in(folder / entry):
                name = f"the package {package}"
                facts[name] = facts.get(name, "") + state
    return facts


def _ask(interpreter: Interpreter, folder: Path) -> tuple[str, list[str]]:
    answer = subprocess.run(
        [interpreter.path, "-c", _PROBE],
        env=os.environ | dict(interpreter.variables),
        cwd=folder if folder.is_dir() else None,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_PROBE_TIMEOUT_S,
        check=True,
    )
    version, import_path = json.loads(answer.stdout.splitlines()[-1])
    return version, import_path


def _packages_in(folder: Path) -> Iterator[tuple[str, str]]:
    """A package may be rebuilt or patched under one version, so its files count too.

    Code that is not in a folder of installed packages is the policy's own, and a record has its hashes.
    """
    holds_packages = folder.name.endswith("-packages")
    for entry in _entries(str(folder)):
        if entry.name.endswith(_METADATA_SUFFIXES):
            yield entry.name.partition("-")[0], entry.name
        elif holds_packages:
            states = "\n".join(_code_files(entry))
            if states:
                yield entry.name.partition(".")[0], hashlib.sha256(os.fsencode(states)).hexdigest()


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []


def _code_files(entry: os.DirEntry[str], may_follow_a_link: bool = True) -> Iterator[str]:
    """The path, size and time of each. A package may be a link to a folder, but a link within it could be a loop."""
    if entry.name == "__pycache__":
        return
    try:
        if entry.is_dir(follow_symlinks=may_follow_a_link):
            for inner in _entries(entry.path):
                yield from _code_files(inner, may_follow_a_link=False)
        elif _CODE_FILE.search(entry.name):
            status = entry.stat()
            yield f"{entry.path} {status.st_size} {status.st_mtime_ns}"
    except OSError:
        return
