"""The service's jobs, kept in SQLite. A job is on disk before it is acknowledged."""

import os
import secrets
import sqlite3
import threading
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from vlaprof.profiler.service.database import transaction
from vlaprof.profiler.service.errors import NoRoomError, QueueFullError
from vlaprof.profiler.service.job import JobRequest, State, StoredJob
from vlaprof.profiler.service.job_database import prepare_database
from vlaprof.profiler.service.job_secrets import without_secrets

MOST_QUEUED = 100
NO_LIMIT = -1
_RESERVE_BYTES = 2**18


class JobStore:
    """A change that the disk refuses is kept in memory, until `save` succeeds."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._reserve = file.with_name("reserve")
        self._lock = threading.RLock()
        self._unsaved: dict[str, StoredJob] = {}
        prepare_database(file)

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
            if not job.is_active:
                job = without_secrets(job).changed(finished=now)
            elif state != expected:
                job = job.changed(started=now)
            self._unsaved[job_id] = job
            if not self.save():
                with suppress(OSError):
                    self._reserve.unlink()
                self.save()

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

    def _select(self, clause: str, *values: object) -> list[StoredJob]:
        with self._lock, transaction(self._file) as database:
            rows = database.execute(f"SELECT job FROM jobs {clause}", values)
            jobs = [StoredJob.model_validate_json(row["job"]) for row in rows]
            return [self._unsaved.get(job.id, job) for job in jobs]
