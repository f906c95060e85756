"""A weight file's identity, size and hash, and whether it is whole."""

import hashlib
import os
import time
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from vlaprof.common.errors import InputError
from vlaprof.common.folders import cache_folder
from vlaprof.profiler.measure.weights.content import (
    WEIGHT_SUFFIXES,
    is_lfs_pointer,
    is_safetensors,
    onnx_data,
    read_head,
)

FileId = tuple[int, int]
"""A file's device and inode, which are the same under every name and link."""

_WORTH_REMEMBERING_BYTES = 2**20
# A file that was written more recently may change again without its timestamps changing.
_SETTLED_NS = 2 * 10**9
_SHA256_DIGITS = 64


def identity(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


def version(status: os.stat_result) -> tuple[int, ...]:
    """A value that changes when the file is replaced or written to."""
    return *identity(status), status.st_size, status.st_mtime_ns


def size_bytes(file: Path) -> int:
    """0 for what is not a regular file, such as a broken link."""
    return file.stat().st_size if file.is_file() else 0


def total_bytes(files: Iterable[Path]) -> int:
    return sum(size_bytes(file) for file in files)


def check_whole(file: Path) -> None:
    """Refuses a weight file that is missing, a mere pointer, or cut short."""
    _check_exists(file)
    head = read_head(file)
    if is_lfs_pointer(head):
        raise InputError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.")
    if not head and file.suffix in WEIGHT_SUFFIXES:
        raise InputError(f"{file} is empty. Download or save it again.")
    if head.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(file):
        raise InputError(f"{file} is cut short. Download or save it again.")
    _check_onnx_data(file)
    if is_safetensors(head):
        _check_safetensors(file)


def _check_exists(file: Path) -> None:
    if file.is_file():
        return
    if file.exists():
        raise InputError(f"{file} is not a regular file.")
    if file.is_symlink():
        raise InputError(
            f"{file} is a broken link. Download it again; a container needs the whole hub cache, not one snapshot."
        )
    raise InputError(f"The weight file {file} does not exist.")


def _check_onnx_data(graph: Path) -> None:
    for data_file, needed_bytes in onnx_data(graph).items():
        found_bytes = size_bytes(data_file)
        if data_file.is_file() and found_bytes < needed_bytes:
            raise InputError(
                f"{data_file} is cut short: it has {found_bytes:,} bytes, and {graph.name} refers to "
                f"{needed_bytes:,}. Download or export it again."
            )


def _check_safetensors(file: Path) -> None:
    try:
        with safe_open(file, "numpy"):
            pass
    except SafetensorError as error:
        raise InputError(f"{file} is cut short or damaged ({error}). Download or save it again.") from error


def sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(2**22):
            digest.update(block)
    return digest.hexdigest()


def remembered_sha256(file: Path, on_hashing: Callable[[Path], None] = lambda _: None) -> str:
    """The file's hash. That of a large file is kept between runs, for as long as the file stays the same."""
    entry = cache_entry(file, "hashes")
    status = file.stat()
    with suppress(OSError):
        remembered = entry.read_text()
        if len(remembered) == _SHA256_DIGITS:
            return remembered
    on_hashing(file)
    is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
    digest = sha256(file)
    with suppress(OSError):
        is_unchanged = cache_entry(file, "hashes") == entry
        if status.st_size >= _WORTH_REMEMBERING_BYTES and is_settled and is_unchanged:
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.write_text(digest)
    return digest


def cache_entry(file: Path, folder: str) -> Path:
    """Where to keep what is known of a file for as long as it stays the same."""
    status = file.stat()
    # The key includes the change time because no program can set that back, unlike the modification time.
    key = repr((str(file.resolve()), version(status), status.st_ctime_ns))
    return cache_folder() / folder / hashlib.sha256(key.encode(errors="replace")).hexdigest()
