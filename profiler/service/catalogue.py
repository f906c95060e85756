"""The records in a folder. The files are the truth, and a cache only saves reading them again."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from pydantic import ValidationError

from vlaprof import __version__
from vlaprof.common.errors import InputError, VlaprofError, printable
from vlaprof.profiler.record.analysis import RULES_VERSION
from vlaprof.profiler.record.files import MAX_SIGNATURE_BYTES, file_stem, signature_path, write_atomically, write_record
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.signatures import SignatureCheck
from vlaprof.profiler.record.store import parse_record, read_record, record_files
from vlaprof.profiler.report import signature_words
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.database import transaction
from vlaprof.profiler.service.errors import NoRoomError
from vlaprof.profiler.service.signatures import SignatureChecker, worth

_READ_BUDGET_S = 0.2
_SIGNATURES_BUDGET_S = 0.3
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
    copies: dict[str, list[Path]]
    """The files of each record, by its id. They may differ in their signatures."""
    damaged: dict[str, str]
    unread: int


@dataclass(frozen=True)
class Upload:
    digest: Digest
    is_new: bool
    signature: SignatureCheck
    """Of the copy that the service shows now, which may be one that was here before."""


class Catalogue:
    def __init__(self, folder: Path, cache: Path, signers_file: Path | None = None) -> None:
        self.folder = folder
        self.signatures = SignatureChecker(signers_file)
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
        copies = self.listing().copies.get(record_id)
        return self._best_signed(copies) if copies else None

    def signatures_of(self, record_ids: Iterable[str]) -> dict[str, SignatureCheck]:
        """For the rows of a page. It is empty without signers. Those that there was no time for are not checked yet."""
        if not self.signatures.has_signers:
            return {}
        copies = (self._listing or self.listing()).copies
        deadline_s = time.monotonic() + _SIGNATURES_BUDGET_S
        checks: dict[str, SignatureCheck] = {}
        for record_id in record_ids:
            if record_id not in copies:
                continue
            # Two are always checked, for a page that compares them.
            if len(checks) < 2 or time.monotonic() <= deadline_s:
                checks[record_id] = self.signatures.of_file(self._best_signed(copies[record_id]))
            elif any(signature_path(path).exists() for path in copies[record_id]):
                checks[record_id] = SignatureCheck(status="not_checked")
            else:
                checks[record_id] = SignatureCheck(status="unsigned")
        return checks

    def _best_signed(self, copies: list[Path]) -> Path:
        if len(copies) == 1:
            return copies[0]
        return max(copies, key=lambda path: worth(self.signatures.of_file(path)))

    def add(self, content: bytes, source: str = "The upload", signature: bytes | None = None) -> Upload:
        """Verifies and keeps an upload, byte for byte. It never takes the place of a file that is here."""
        try:
            record = parse_record(content, source)
            digest = _digest_of(record, source)
        except VlaprofError:
            raise
        # An upload may hold anything, and one that cannot be listed must not be kept.
        except Exception as error:
            raise InputError(_describe_unreadable(source, error)) from error
        offered = self._check_the_offered(content, signature, source)
        with self._lock:
            earlier = self.path_of(record.id)
            if earlier:
                held = self.signatures.of_file(earlier)
                # A stranger's key must not bring other bytes for a record that is here, nor make it look suspect.
                may_vouch = offered.is_trusted or (not self.signatures.has_signers and earlier.read_bytes() == content)
                if worth(offered) <= worth(held) or not may_vouch:
                    return Upload(digest, is_new=False, signature=held)
            try:
                self._keep(record, signature, earlier)
            except OSError as error:
                raise NoRoomError(f"Cannot keep the upload: {str(error.strerror).lower()}.") from error
        return Upload(digest, is_new=earlier is None, signature=offered)

    def _check_the_offered(self, content: bytes, signature: bytes | None, source: str) -> SignatureCheck:
        if signature is None:
            return SignatureCheck(status="unsigned")
        if len(signature) > MAX_SIGNATURE_BYTES:
            raise InputError(f"{source} was not kept, because the file that came with it is too large for a signature.")
        check = self.signatures.of_upload(content, signature)
        if check.key is None:
            raise InputError(f"{source} was not kept. {signature_words.sentence(check)}")
        return check

    def _keep(self, record: Record, signature: bytes | None, earlier: Path | None) -> None:
        content = record.file_content()
        if signature and earlier and not signature_path(earlier).exists() and earlier.read_bytes() == content:
            write_atomically(signature_path(earlier), signature)
        else:
            write_record(self.folder / f"{file_stem(record.name, record.created)}.json", content, signature)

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
        copies: dict[str, list[Path]] = {}
        for name, file in sorted(self._files.items()):
            if file.digest:
                digests[file.digest.id] = file.digest
                copies.setdefault(file.digest.id, []).append(self.folder / name)
        newest_first = sorted(digests.values(), key=lambda digest: digest.created, reverse=True)
        damaged = {printable(name): file.problem for name, file in sorted(self._files.items()) if file.problem}
        return Listing(newest_first, copies, damaged, unread)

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
