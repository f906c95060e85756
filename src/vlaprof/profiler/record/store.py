"""Records as files."""

import json
import os
import re
import secrets
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from vlaprof.profiler.record.schema import SCHEMA_VERSION, Record
from vlaprof.profiler.record.sealing import to_json, verify
from vlaprof.protocols.errors import CheckError, InputError

MAX_RECORD_BYTES = 256 * 2**20


@dataclass(frozen=True)
class RecordSlot:
    """A name for a record, held by its log, which no other run can create as well."""

    record_path: Path
    log_path: Path

    @classmethod
    def reserve(cls, folder: Path, name: str, created: datetime) -> "RecordSlot":
        stem = file_stem(name, created)
        slot = cls(folder / f"{stem}.json", folder / f"{stem}.log")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Written to, because a full disk still lets an empty file be made.
            with slot.log_path.open("x") as log:
                log.write(f"Output of the policy measured in {slot.record_path.name}\n")
        except OSError as error:
            reason = "it is a file" if folder.is_file() else error.strerror
            raise InputError(f"Cannot write to the folder {folder}: {reason}. Choose another with --out.") from error
        return slot

    def write(self, record: Record) -> None:
        write_atomically(self.record_path, f"{to_json(record)}\n".encode())

    def give_up(self) -> None:
        self.log_path.unlink(missing_ok=True)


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
        partial.unlink(missing_ok=True)


def read_record(path: Path) -> Record:
    """Verified, so that nothing is shown or compared that its own readings do not bear out."""
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise InputError(f"{path} is larger than {MAX_RECORD_BYTES // 2**20} MiB, the limit for a record.")
        return parse_record(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a record's .json file.") from error


def parse_record(content: bytes, source: str) -> Record:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not JSON, or is cut short ({error}).") from error
    version = document.get("schema_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{source} is not a vlaprof record: it has no schema_version.")
    if version > SCHEMA_VERSION:
        raise InputError(f"{source} has schema version {version}, from a newer vlaprof. Upgrade to read it.")
    try:
        return verify(document)
    except CheckError as error:
        raise CheckError(f"{source} fails verification: {error}.") from error
