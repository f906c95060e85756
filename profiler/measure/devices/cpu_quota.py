"""The CPU time that a container, or any other control group, lets this process use."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_VERSION_1 = "cgroup"
_VERSION_2 = "cgroup2"


def cpu_quota_cores(root: Path) -> float | None:
    """The lowest limit of the process's group and of those around it, as far up as they are mounted."""
    quotas_cores = []
    for folder in _group_folders(root):
        quota_cores = _quota_cores(folder)
        if quota_cores is not None:
            quotas_cores.append(quota_cores)
    return min(quotas_cores, default=None)


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def _own_groups(root: Path) -> dict[str, PurePosixPath]:
    """The process's group in each hierarchy that can limit the CPU, by the type of its file system."""
    groups = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers:
            groups[_VERSION_2] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            groups[_VERSION_1] = PurePosixPath(path)
    return groups


def _group_folders(root: Path) -> Iterator[Path]:
    groups = _own_groups(root)
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        group = groups.get(file_system.partition(" ")[0])
        if group is None:
            continue
        if file_system.startswith(f"{_VERSION_1} ") and "cpu" not in file_system.split()[-1].split(","):
            continue
        # A container may have only its own part of the hierarchy mounted.
        mounted_group, mount_point = (_unescaped(field) for field in mount.split()[3:5])
        if ".." in group.parts or not group.is_relative_to(mounted_group):
            continue
        inner = group.relative_to(mounted_group)
        for level in (inner, *inner.parents):
            yield root / mount_point.lstrip("/") / level


def _unescaped(field: str) -> str:
    """The kernel writes a space or a backslash in a mount's path as three octal digits."""
    return re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), field)


def _quota_cores(folder: Path) -> float | None:
    words = _text(folder / "cpu.max").split()
    if not words:
        words = _text(folder / "cpu.cfs_quota_us").split() + _text(folder / "cpu.cfs_period_us").split()
    # No limit is written as `max` in version 2, and as -1 in version 1.
    if len(words) != 2 or not words[0].isdecimal():
        return None
    quota_us, period_us = words
    return int(quota_us) / int(period_us)
