"""Records as files."""

import json
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from vlaprof.common.errors import CheckError, InputError, VlaprofError
from vlaprof.common.folders import cache_folder, expand_home
from vlaprof.common.messages import message
from vlaprof.control_loop.result import SUFFIX as LOOP_SUFFIX
from vlaprof.profiler.record.files import file_stem, write_atomically
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import SCHEMA_VERSION
from vlaprof.profiler.record.verification import verify

DEFAULT_FOLDER = "records"
MAX_RECORD_BYTES = 256 * 2**20
_RESCUE_PREFIX = "vlaprof-rescued-"


@dataclass(frozen=True)
class RecordSlot:
    """A name for a record, held by its log, which no other run can create as well."""

    record_path: Path
    log_path: Path

    @classmethod
    def reserve(cls, out: str | None, name: str, created: datetime) -> "RecordSlot":
        stem = file_stem(name, created)
        folder = expand_home(out or DEFAULT_FOLDER)
        slot = cls(folder / f"{stem}.json", folder / f"{stem}.log")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Written to, because a full disk still lets an empty file be made.
            with slot.log_path.open("x") as log:
                log.write(f"Output of the policy measured in {slot.record_path.name}\n")
        except OSError as error:
            slot.give_up()
            reason = "it is a file" if folder.is_file() else str(error.strerror).lower()
            raise InputError(
                message(
                    "Cannot write to the folder {folder}: {reason}. Choose another with {--out}.",
                    folder=folder,
                    reason=reason,
                )
            ) from error
        return slot

    def give_up(self) -> None:
        with suppress(OSError):
            self.log_path.unlink()


def keep(path: Path, content: bytes, what: str = "record") -> tuple[Path | None, str | None]:
    """Writes a result that must not be lost. Returns where it is, and a message unless that is where it was to go."""
    try:
        write_atomically(path, content)
    except OSError as error:
        problem = f"Cannot write to the folder {path.parent}: {str(error.strerror).lower()}."
    else:
        return path, None
    for place in _rescue_places():
        with suppress(OSError):
            rescued = _write_in_a_new_folder(place, path.name, content)
            return rescued, f"{problem} The {what} is kept at {rescued} instead."
    return None, f"{problem} No other folder could take the {what}, so it is not saved."


def _rescue_places() -> tuple[Path, ...]:
    """Each of these may be on another disk, and the last is in memory."""
    return cache_folder(), Path(os.environ.get("TMPDIR", "/tmp")), Path("/var/tmp"), Path("/dev/shm")


def rescue_folders() -> set[Path]:
    """Those in which `keep` has put something that its own folder could not take."""
    folders: set[Path] = set()
    for place in _rescue_places():
        with suppress(OSError):
            folders.update(place.glob(f"{_RESCUE_PREFIX}*"))
    return folders


def _write_in_a_new_folder(place: Path, name: str, content: bytes) -> Path:
    place.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=_RESCUE_PREFIX, dir=place))
    try:
        write_atomically(folder / name, content)
    except OSError:
        folder.rmdir()
        raise
    return folder / name


def read_record(path: Path, shown_as: str | None = None) -> Record:
    """Verified, so that nothing is shown or compared that its own readings do not bear out."""
    source = shown_as or str(path)
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise InputError(f"{source} is larger than {MAX_RECORD_BYTES // 2**20} MiB, the limit for a record.")
        record = parse_record(path.read_bytes(), source)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}. Name a record's .json file.") from error
    record.carry_signature(path)
    return record


def record_files(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        return [each for each in entries if _may_be_a_record(each.name) and each.is_file()]
    return []


def _may_be_a_record(name: str) -> bool:
    return name.endswith(".json") and not name.endswith(LOOP_SUFFIX) and not name.startswith(".")


def read_folder(folder: Path) -> tuple[list[Record], dict[str, str]]:
    """The records, newest first, and what is wrong with each file that is not one."""
    records, damaged = [], {}
    for path in sorted(map(Path, record_files(folder))):
        try:
            records.append(read_record(path, shown_as=path.name))
        except VlaprofError as error:
            damaged[path.name] = str(error)
    return sorted(records, key=lambda record: record.created, reverse=True), damaged


def parse_record(content: bytes, source: str) -> Record:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not JSON, or is cut short ({error}).") from error
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(document, dict) and "loop_format" in document:
        raise InputError(f"{source} is a control loop's recording. Open it with show or report, or on the Loops page.")
    if not isinstance(version, int):
        raise InputError(f"{source} is not a vlaprof record: it has no schema_version.")
    if version > SCHEMA_VERSION:
        raise InputError(f"{source} has schema version {version}, from a newer vlaprof. Upgrade to read it.")
    try:
        return verify(document, content)
    except CheckError as error:
        raise CheckError(f"{source} fails verification: {error}.") from error
