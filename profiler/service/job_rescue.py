"""Finds what a job had to keep elsewhere while the records folder could not take it, and brings it in."""

import glob
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vlaprof.profiler.record.files import write_atomically
from vlaprof.profiler.record.store import rescue_folders


def rescued_files(pattern: str) -> list[Path]:
    """Those that `record.store.keep` has rescued under such a name. Anyone can write to /tmp, so only our own count."""
    found = []
    for folder in rescue_folders():
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid():
                found += [file for file in folder.glob(pattern) if file.suffix != ".partial"]
    return found


def rescued_beside(logs: Iterable[str]) -> list[Path]:
    """A record, its signature, its trace, and a search's report and settings are all named after their log."""
    files = []
    for log in logs:
        files += rescued_files(f"{glob.escape(Path(log).stem)}.*")
    # A record comes last, so that it is never seen without its signature.
    return sorted(files, key=lambda file: file.suffix == ".json")


def copy_in(files: Iterable[Path], records: Path) -> list[Path]:
    """Returns those that are gone. Raises OSError while the folder still cannot take them."""
    gone = []
    for file in files:
        if (records / file.name).exists():
            continue
        if file.exists():
            write_atomically(records / file.name, file.read_bytes())
        else:
            gone.append(file)
    return gone
