"""The service's jobs, kept in SQLite. A job is on disk before it is acknowledged."""

import os
import secrets
import sqlite3
import threading
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from vlaprof.profiler.record.store import keep
from vlaprof.profiler.service.database import transaction
from vlaprof.profiler.service.errors import NoRoomError, QueueFullError
from vlaprof.profiler.service.job import JobRequest, State, StoredJob
from vlaprof.profiler.service.job_database import prepare_database
from vlaprof.profiler.service.job_rescue import rescued_files
from vlaprof.profiler.service.job_secrets import without_secrets

MOST_QUEUED = 100
NO_LIMIT = -1
_RESERVE_BYTES = 2**18
_NOTE_SUFFIX = ".ended-job"


class JobStore:
    """A change that the disk refuses is kept in memory, until `save` succeeds.

    If it is how a job ended, it is also kept in a note on another disk, which the next start reads.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._reserve = file.with_name("reserve")
        self._lock = threading.RLock()
        self._unsaved: dict[str, StoredJob] = {}
        self._notes: list[Path] = []
        prepare_database(file)
        self._read_notes()

    def _read_notes(self) -> None:
        for note in [*self._file.parent.glob(f"*{_NOTE_SUFFIX}"), *rescued_files(f"*{_NOTE_SUFFIX}")]:
            with suppress(OSError, ValueError):
                ended = StoredJob.model_validate_json(note.read_bytes())
                stored = self.get(ended.id)
                # Any other is another service's.
                if stored and stored.is_active:
                    self._unsaved[ended.id] = ended
                    self._notes.append(note)
        self.save()

    def _write_note(self, job: StoredJob) -> None:
        note, _ = keep(self._file.with_name(job.id + _NOTE_SUFFIX), job.model_dump_json().encode())
        if note:
            self._notes.append(note)

    def _delete_notes(self) -> None:
        for note in self._notes:
            with suppress(OSError):
                note.unlink()
                if note.parent != self._file.parent:
                    note.parent.rmdir()
        self._notes.clear()

    def add(self, request: JobRequest) -> StoredJob:
        job = StoredJob(id=secrets.token_hex(8), state="queued", request=request, submitted=datetime.now(timezone.utc))
        with self._lock:
            if len(self.newest("queued")) >= MOST_QUEUED:
                raise QueueFullError(f"The queue is full, at {MOST_QUEUED} jobs. Try again later.")
            try:
                with transaction(self._file) as database:
                    row = (job.id, job.state, job.model_dump_json())
                    database.execute("INSERT INTO jobs VALUES (NULL, ?, ?, ?)", row)
            except sqlite3.OperationalError as error:
                raise NoRoomError(f"Cannot store the job: {error}.") from error
        return job

    def move(self, job_id: str, expected: State, state: State, **changes: object) -> None:
        """Changes nothing unless the job is in the expected state."""
        with self._lock:
            job = self.get(job_id)
            if job is None or job.state != expected:
                return
            job = job.changed(state=state, **changes)
            now = datetime.now(timezone.utc)
            has_just_ended = state != expected and not job.is_active
            if has_just_ended:
                job = without_secrets(job).changed(finished=now)
            elif state != expected:
                job = job.changed(started=now)
            self._unsaved[job_id] = job
            if not self.save():
                with suppress(OSError):
                    self._reserve.unlink()
                if not self.save() and has_just_ended:
                    self._write_note(job)

    def save(self) -> bool:
        """Returns whether every change is now on disk."""
        with self._lock:
            if not self._unsaved:
                return True
            rows = [(job.state, job.model_dump_json(), job.id) for job in self._unsaved.values()]
            try:
                with transaction(self._file) as database:
                    database.executemany("UPDATE jobs SET state = ?, job = ? WHERE id = ?", rows)
            except sqlite3.OperationalError:
                return False
            self._unsaved.clear()
            self._delete_notes()
            return True

    def hold_reserve(self) -> None:
        """Holds room for storing how a job ended, should it fill the disk. Raises OSError if there is none."""
        if not self._reserve.exists() or self._reserve.stat().st_size < _RESERVE_BYTES:
            self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))

    def get(self, job_id: str) -> StoredJob | None:
        jobs = self._select("WHERE id = ?", job_id)
        return jobs[0] if jobs else None

    def newest(self, state: State | None = None, limit: int = NO_LIMIT) -> list[StoredJob]:
        if state is None:
            return self._select("ORDER BY number DESC LIMIT ?", limit)
        with self._lock:
            # On disk, a job with an unsaved change is still queued or running.
            condition = "state IN (?, 'queued', 'running')" if self._unsaved else "state = ?"
            jobs = self._select(f"WHERE {condition} ORDER BY number DESC LIMIT ?", state, limit)
        return [job for job in jobs if job.state == state]

    def with_rescued_files(self) -> list[StoredJob]:
        with self._lock:
            stored = self._select("WHERE json_array_length(job, '$.rescued_files') > 0")
            by_id = {job.id: job for job in stored} | self._unsaved
        return [job for job in by_id.values() if job.rescued_files]

    def _select(self, clause: str, *values: object) -> list[StoredJob]:
        with self._lock, transaction(self._file) as database:
            rows = database.execute(f"SELECT job FROM jobs {clause}", values)
            jobs = [StoredJob.model_validate_json(row["job"]) for row in rows]
            return [self._unsaved.get(job.id, job) for job in jobs]
