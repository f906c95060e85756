"""The jobs, kept in SQLite. A change is on disk before it is acknowledged."""

import secrets
import sqlite3
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from vlaprof.profiler.record.privacy import scrub
from vlaprof.profiler.service.database import transaction
from vlaprof.profiler.service.job_request import JobRequest
from vlaprof.protocols.errors import InputError
from vlaprof.protocols.model import Model

State = Literal["queued", "running", "done", "failed", "cancelled", "interrupted"]
MOST_QUEUED = 100
_FORMAT_VERSION = 1


class Job(Model):
    id: str
    state: State
    """`done` means that it has a complete record. Its exit code is 1 if a check or a budget failed."""
    request: JobRequest
    submitted: datetime
    started: datetime | None = None
    finished: datetime | None = None
    device: str | None = None
    progress: str | None = None
    exit_code: int | None = None
    record_id: str | None = None
    error: str | None = None

    def without_secrets(self) -> "Job":
        public = scrub({"policy": self.request.options, "command": [], "error": self.error})
        request = self.request.model_copy(update={"options": public["policy"]})
        return self.model_copy(update={"request": request, "error": public["error"]})


class QueueFullError(Exception):
    pass


def now() -> datetime:
    return datetime.now(timezone.utc)


class JobStore:
    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            # A job's options may hold a secret.
            file.touch(mode=0o600)
            with transaction(file) as database:
                if database.execute("PRAGMA user_version").fetchone()[0] > _FORMAT_VERSION:
                    raise InputError(f"{file} is from a newer vlaprof. Upgrade to use it.")
                database.execute(
                    "CREATE TABLE IF NOT EXISTS jobs (number INTEGER PRIMARY KEY, id TEXT UNIQUE, state TEXT, job TEXT)"
                )
                database.execute("CREATE INDEX IF NOT EXISTS jobs_by_state ON jobs (state)")
                database.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
        except (sqlite3.DatabaseError, OSError) as error:
            raise InputError(f"Cannot open the job database {file}: {error}. Move it away to start anew.") from error

    def add(self, request: JobRequest) -> Job:
        job = Job(id=secrets.token_hex(8), state="queued", request=request, submitted=now())
        with transaction(self._file) as database:
            if database.execute("SELECT count(*) FROM jobs WHERE state = 'queued'").fetchone()[0] >= MOST_QUEUED:
                raise QueueFullError
            database.execute("INSERT INTO jobs VALUES (NULL, ?, ?, ?)", (job.id, job.state, job.model_dump_json()))
        return job

    def move(self, job_id: str, expected: State, state: State, **changes: object) -> Job | None:
        """None, with nothing changed, if the job is not in the expected state."""
        with transaction(self._file) as database:
            row = database.execute("SELECT job FROM jobs WHERE id = ? AND state = ?", (job_id, expected)).fetchone()
            if row is None:
                return None
            stamp = "started" if state == "running" else "finished"
            job = Job.model_validate_json(row["job"]).model_copy(update={"state": state, stamp: now(), **changes})
            job = job if state == "running" else job.without_secrets()
            database.execute("UPDATE jobs SET state = ?, job = ? WHERE id = ?", (state, job.model_dump_json(), job_id))
        return job

    def get(self, job_id: str) -> Job | None:
        return next(iter(self._select("WHERE id = ?", job_id)), None)

    def newest(self, state: State | None = None, limit: int = -1) -> list[Job]:
        return self._select("WHERE ? IN (state, '') ORDER BY number DESC LIMIT ?", state or "", limit)

    def count(self, state: State) -> int:
        with transaction(self._file) as database:
            return int(database.execute("SELECT count(*) FROM jobs WHERE state = ?", (state,)).fetchone()[0])

    def _select(self, clause: str, *values: object) -> list[Job]:
        with transaction(self._file) as database:
            return [
                Job.model_validate_json(row[0]) for row in database.execute(f"SELECT job FROM jobs {clause}", values)
            ]
