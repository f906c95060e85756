"""The user's home folder, and the cache in it."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vlaprof"


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Unlike `Path.expanduser`, this does not raise for an unknown user, as in the mistyped `~models/act`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
