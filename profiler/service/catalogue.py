"""The records in a folder, filtered and sorted. The files are the truth; a cache only saves reading them again."""

import os
import sqlite3
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from vlaprof import __version__
from vlaprof.common.errors import InputError, VlaprofError, printable
from vlaprof.common.sorting import natural_order
from vlaprof.profiler.record.budgets import judge
from vlaprof.profiler.record.files import file_stem, write_atomically
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.store import parse_record, read_record, record_files
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.database import transaction
from vlaprof.profiler.service.job_store import NoRoomError

_READ_BUDGET_S = 0.2
_CLOCK_SLACK = timedelta(hours=1)


@dataclass(frozen=True)
class _File:
    stamp: str
    digest: Digest | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Listing:
    digests: list[Digest]
    """Newest first, each record once."""
    damaged: dict[str, str]
    unread: int


class Catalogue:
    def __init__(self, folder: Path, cache: Path) -> None:
        self.folder, self._cache = folder, cache
        self._lock = threading.RLock()
        self._files = self._read_cache()
        self._paths: dict[str, Path] = {}
        self._listing: Listing | None = None

    def listing(self, budget_s: float = _READ_BUDGET_S) -> Listing:
        """Reads new and changed files, newest first, for as long as the budget lasts."""
        with self._lock:
            stamps, deadline_s = self._scan(), time.monotonic() + budget_s
            stale = [name for name, file in self._files.items() if stamps.get(name) != file.stamp]
            for name in stale:
                del self._files[name]
            read = []
            for name in sorted(stamps.keys() - self._files.keys(), key=stamps.__getitem__, reverse=True):
                self._files[name] = self._read(name, stamps[name])
                read.append(name)
                if time.monotonic() > deadline_s:
                    break
            unread = len(stamps) - len(self._files)
            if stale or read or self._listing is None or self._listing.unread != unread:
                self._write_cache(stale, read)
                self._listing = self._list(unread)
            return self._listing

    def path_of(self, record_id: str) -> Path | None:
        with self._lock:
            self.listing()
            return self._paths.get(record_id)

    def add(self, content: bytes, source: str = "The upload") -> tuple[Record, bool]:
        """Verifies and keeps an upload, byte for byte. Returns it, and whether it is new."""
        record = _plausibly_dated(parse_record(content, source), source)
        with self._lock:
            if self.path_of(record.id):
                return record, False
            try:
                write_atomically(self.folder / f"{file_stem(record.name, record.created)}.json", content)
            except OSError as error:
                raise NoRoomError(f"Cannot keep the upload: {str(error.strerror).lower()}.") from error
        return record, True

    def _scan(self) -> dict[str, str]:
        stamps = {}
        for entry in record_files(self.folder):
            with suppress(OSError):
                stat = entry.stat()
                stamps[entry.name] = f"{stat.st_ctime_ns:020} {stat.st_size} {stat.st_ino} {__version__}"
        return stamps

    def _read(self, name: str, stamp: str) -> _File:
        try:
            return _File(stamp, Digest.of(_plausibly_dated(read_record(self.folder / name), name)))
        # Whatever is wrong with one file, the others must still be listed.
        except Exception as error:
            problem = str(error) if isinstance(error, VlaprofError) else f"{name} cannot be read: {error!r}"
            return _File(stamp, problem=printable(problem.replace(f"{self.folder}{os.sep}", "")))

    def _list(self, unread: int) -> Listing:
        found = {file.digest.id: (file.digest, name) for name, file in self._files.items() if file.digest}
        self._paths = {record_id: self.folder / name for record_id, (_, name) in found.items()}
        digests = sorted((digest for digest, _ in found.values()), key=lambda each: each.created, reverse=True)
        damaged = {printable(name): file.problem for name, file in sorted(self._files.items()) if file.problem}
        return Listing(digests, damaged, unread)

    def _read_cache(self) -> dict[str, _File]:
        try:
            with transaction(self._cache) as cache:
                rows = cache.execute("SELECT * FROM digests").fetchall()
            return {os.fsdecode(name): _File(stamp, Digest.model_validate_json(text)) for name, stamp, text in rows}
        except (sqlite3.Error, ValidationError):
            self._cache.unlink(missing_ok=True)
            return {}

    def _write_cache(self, stale: list[str], read: list[str]) -> None:
        files = {name: self._files[name] for name in read}
        with suppress(sqlite3.Error), transaction(self._cache) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS digests (file BLOB PRIMARY KEY, stamp TEXT, digest TEXT)")
            cache.executemany("DELETE FROM digests WHERE file = ?", [(os.fsencode(name),) for name in stale])
            cache.executemany(
                "INSERT OR REPLACE INTO digests VALUES (?, ?, ?)",
                [
                    (os.fsencode(n), file.stamp, file.digest.model_dump_json())
                    for n, file in files.items()
                    if file.digest
                ],
            )


def _plausibly_dated(record: Record, source: str) -> Record:
    """One from the future would pass for the latest result, and hide every real one after it."""
    if record.created.year < 1970 or record.created > datetime.now(timezone.utc) + _CLOCK_SLACK:
        raise InputError(f"{source} is dated {record.created:%Y-%m-%d %H:%M %z}. Check the clock of its machine.")
    return record


def _searched(digest: Digest) -> str:
    options = (f"{key}={value}" for key, value in digest.options.items())
    return " ".join([digest.name, digest.workload, digest.checkpoint or "", *options]).casefold()


class Selection(BaseModel):
    q: str = Field(default="", description="Words that must all be in the name, checkpoint, options or workload.")
    name: str = ""
    device: str = Field(default="", description="The device's model, as the list gives it.")
    status: Literal["", "complete", "incomplete"] = ""
    max_p95_ms: float | None = Field(default=None, allow_inf_nan=False, description="Only those that meet this budget.")
    max_memory_gib: float | None = Field(default=None, allow_inf_nan=False)
    min_d: float | None = Field(default=None, allow_inf_nan=False)
    sort: Literal["created", "name", "weights_gb", "peak_memory_gib", "load_peak_gib", "latency_p95_ms", "d_score"] = (
        "created"
    )
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(default=100, ge=1, le=10_000)
    offset: int = Field(default=0, ge=0)

    def matching(self, digests: list[Digest]) -> list[Digest]:
        words = self.q.casefold().split()
        limits: dict[Any, float] = self.model_dump(include={"max_p95_ms", "max_memory_gib", "min_d"}, exclude_none=True)
        return [
            digest
            for digest in digests
            if self.name in ("", digest.name)
            and self.device in ("", digest.device)
            and self.status in ("", digest.status)
            and all(word in _searched(digest) for word in words)
            and all(budget.met for budget in judge(limits, digest.summary))
        ]

    def page(self, digests: list[Digest], in_groups: bool = False) -> list[Digest]:
        """Absent figures come last. Figures are ranked within one device model, or one group that is comparable."""
        is_figure = self.sort not in ("created", "name")

        def value(digest: Digest) -> Any:
            if self.sort == "name":
                return natural_order(digest.name.casefold())
            return getattr(digest.summary if is_figure else digest, self.sort)

        present = sorted((each for each in digests if value(each) is not None), key=value, reverse=self.order == "desc")
        ordered = present + [each for each in digests if value(each) is None]
        if in_groups:
            places = {key: place for place, key in enumerate(dict.fromkeys(each.conditions for each in ordered))}
            ordered.sort(key=lambda each: places[each.conditions])
        elif is_figure:
            ordered.sort(key=lambda each: each.device)
        return ordered[self.offset : self.offset + self.limit]
