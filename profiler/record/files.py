"""Naming a result's file, and writing it so that nobody ever sees half of it."""

import os
import re
import secrets
from contextlib import suppress
from datetime import datetime
from pathlib import Path

SIGNATURE_SUFFIX = ".sig"
SIGNATURE_START = b"-----BEGIN SSH SIGNATURE-----"
MAX_SIGNATURE_BYTES = 64 * 2**10


def file_stem(name: str, created: datetime) -> str:
    safe_name = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip("-.") or "policy"
    return f"{safe_name}-{created:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"


def signature_path(record_path: Path) -> Path:
    return record_path.with_name(record_path.name + SIGNATURE_SUFFIX)


def read_signature(record_path: Path) -> bytes | None:
    """None if there is none. One that cannot be read comes back empty, and so fits no record."""
    path = signature_path(record_path)
    # Unlike Path.is_file, this takes a name that is too long.
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    with suppress(OSError), path.open("rb") as file:
        return file.read(MAX_SIGNATURE_BYTES)
    return b""


def write_record(path: Path, content: bytes, signature: bytes | None) -> None:
    """The signature is written first, so that nobody sees a signed record without it."""
    if signature is not None:
        write_atomically(signature_path(path), signature)
    write_atomically(path, content)


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
