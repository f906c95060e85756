"""The records in a folder. The files are the truth, and a cache only saves reading them again."""

import os
import sqlite3
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from pydantic import ValidationError

from vlaprof import __version__
from vlaprof.common.errors import InputError, VlaprofError, printable
from vlaprof.profiler.record.analysis import RULES_VERSION
from vlaprof.profiler.record.files import file_stem, write_atomically
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.store import parse_record, read_record, record_files
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.database import transaction
from vlaprof.profiler.service.errors import NoRoomError

_READ_BUDGET_S = 0.2
_CLOCK_SLACK = timedelta(hours=1)


@dataclass(frozen=True)
class _File:
    stamp: str
    """It changes whenever the file must be read again."""
    digest: Digest | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Listing:
    digests: list[Digest]
    """Newest first, each record once."""
    paths: dict[str, Path]
    """By the record's id."""
    damaged: dict[str, str]
    unread: int


@dataclass(frozen=True)
class Upload:
    digest: Digest
    is_new: bool


class Catalogue:
    def __init__(self, folder: Path, cache: Path) -> None:
        self.folder = folder
        self._cache = cache
        self._lock = threading.RLock()
        self._files = self._read_cache()
        self._listing: Listing | None = None

    def listing(self, budget_s: float = _READ_BUDGET_S) -> Listing:
        """Reads new and changed files, newest first, for as long as the budget lasts."""
        with self._lock:
            stamps = self._scan()
            stale = [name for name, file in self._files.items() if stamps.get(name) != file.stamp]
            for name in stale:
                del self._files[name]
            fresh = self._read_new_files(stamps, budget_s)
            self._files.update(fresh)
            unread = len(stamps) - len(self._files)
            if stale or fresh or self._listing is None or self._listing.unread != unread:
                self._write_cache(stale, fresh)
                self._listing = self._list(unread)
            return self._listing

    def path_of(self, record_id: str) -> Path | None:
        return self.listing().paths.get(record_id)

    def add(self, content: bytes, source: str = "The upload") -> Upload:
        """Verifies and keeps an upload, byte for byte."""
        try:
            record = parse_record(content, source)
            digest = _digest_of(record, source)
        except VlaprofError:
            raise
        # An upload may hold anything, and one that cannot be listed must not be kept.
        except Exception as error:
            raise InputError(_describe_unreadable(source, error)) from error
        with self._lock:
            if self.path_of(record.id):
                return Upload(digest, is_new=False)
            try:
                write_atomically(self.folder / f"{file_stem(record.name, record.created)}.json", content)
            except OSError as error:
                raise NoRoomError(f"Cannot keep the upload: {str(error.strerror).lower()}.") from error
        return Upload(digest, is_new=True)

    def _scan(self) -> dict[str, str]:
        """Each file's stamp, by its name. Stamps sort by time, and a digest depends on the release and its rules."""
        stamps = {}
        for entry in record_files(self.folder):
            with suppress(OSError):
                stat = entry.stat()
                file_version = f"{stat.st_ctime_ns:020} {stat.st_size} {stat.st_ino}"
                stamps[entry.name] = f"{file_version} {__version__} {RULES_VERSION}"
        return stamps

    def _read_new_files(self, stamps: dict[str, str], budget_s: float) -> dict[str, _File]:
        deadline_s = time.monotonic() + budget_s
        files = {}
        for name in sorted(stamps.keys() - self._files.keys(), key=lambda each: stamps[each], reverse=True):
            files[name] = self._read(name, stamps[name])
            if time.monotonic() > deadline_s:
                break
        return files

    def _read(self, name: str, stamp: str) -> _File:
        try:
            record = read_record(self.folder / name, shown_as=name)
            return _File(stamp, digest=_digest_of(record, name))
        except VlaprofError as error:
            return _File(stamp, problem=printable(str(error)))
        # Whatever is wrong with one file, the others must still be listed.
        except Exception as error:
            return _File(stamp, problem=printable(_describe_unreadable(name, error)))

    def _list(self, unread: int) -> Listing:
        digests = {}
        paths = {}
        for name, file in self._files.items():
            if file.digest:
                digests[file.digest.id] = file.digest
                paths[file.digest.id] = self.folder / name
        newest_first = sorted(digests.values(), key=lambda digest: digest.created, reverse=True)
        damaged = {printable(name): file.problem for name, file in sorted(self._files.items()) if file.problem}
        return Listing(newest_first, paths, damaged, unread)

    def _read_cache(self) -> dict[str, _File]:
        try:
            with transaction(self._cache) as cache:
                rows = cache.execute("SELECT * FROM digests").fetchall()
            return {os.fsdecode(name): _File(stamp, Digest.model_validate_json(text)) for name, stamp, text in rows}
        except (sqlite3.Error, ValidationError):
            self._cache.unlink(missing_ok=True)
            return {}

    def _write_cache(self, stale: list[str], fresh: dict[str, _File]) -> None:
        rows = []
        for name, file in fresh.items():
            if file.digest:
                rows.append((os.fsencode(name), file.stamp, file.digest.model_dump_json()))
        with suppress(sqlite3.Error), transaction(self._cache) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS digests (file BLOB PRIMARY KEY, stamp TEXT, digest TEXT)")
            cache.executemany("DELETE FROM digests WHERE file = ?", [(os.fsencode(name),) for name in stale])
            cache.executemany("INSERT OR REPLACE INTO digests VALUES (?, ?, ?)", rows)


def _digest_of(record: Record, source: str) -> Digest:
    # A record from the future would pass for the latest result, and hide every real one after it.
    if record.created.year < 1970 or record.created > datetime.now(timezone.utc) + _CLOCK_SLACK:
        raise InputError(f"{source} is dated {record.created:%Y-%m-%d %H:%M %z}. Check the clock of its machine.")
    return Digest.of(record)


def _describe_unreadable(source: str, error: Exception) -> str:
    return f"{source} cannot be read: {error!r}"
