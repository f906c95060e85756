"""Naming a result's file, and writing it so that nobody ever sees half of it."""

import os
import re
import secrets
from contextlib import suppress
from datetime import datetime
from pathlib import Path


def file_stem(name: str, created: datetime) -> str:
    safe_name = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip("-.") or "policy"
    return f"{safe_name}-{created:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"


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
