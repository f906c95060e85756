"""Looks into a weight file without loading it."""

import hashlib
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open

from vlaprof.protocols.errors import InputError

_PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".tar")


def check_whole(file: Path) -> str | None:
    """Refuses a file that is not the weights it stands for, and returns any doubt about one that may be."""
    if not file.exists():
        raise InputError(
            f"{file} is a broken link. Download it again; a container needs the whole hub cache, not one snapshot."
            if file.is_symlink()
            else f"The weight file {file} does not exist."
        )
    if not file.is_file():
        raise InputError(f"{file} is not a regular file.")
    with file.open("rb") as stream:
        head = stream.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.")
    if not head and file.suffix in (".safetensors", *_PICKLE_SUFFIXES):
        raise InputError(f"{file} is empty. Download or save it again.")
    if file.suffix == ".safetensors":
        return _check_safetensors(file, head)
    if head.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(file):
        raise InputError(f"{file} is cut short. Download or save it again.")
    if file.suffix in _PICKLE_SUFFIXES:
        return f"{file.name} is a pickle and counts whole, with any optimizer state or EMA copy inside it."
    return None


def _check_safetensors(file: Path, head: bytes) -> str | None:
    if head[8:9] != b"{":
        return f"{file.name} has no safetensors header, so it counts whole and unchecked."
    try:
        with safe_open(file, "numpy"):
            return None
    except SafetensorError as error:
        raise InputError(f"{file} is cut short or damaged ({error}). Download or save it again.") from error


def sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(2**22):
            digest.update(block)
    return digest.hexdigest()
