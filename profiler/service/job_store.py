"""The service's jobs, kept in SQLite. A job is on disk before it is acknowledged."""

import os
import secrets
import sqlite3
import threading
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue, create_model

from vlaprof.common.errors import InputError
from vlaprof.common.model import Model
from vlaprof.common.privacy import Redactor
from vlaprof.profiler.compare.verdict import Verdict
from vlaprof.profiler.measure.progress import Step
from vlaprof.profiler.service.database import transaction
from vlaprof.profiler.spec.rules import Rules
from vlaprof.profiler.spec.run import SETTINGS, Spec
from vlaprof.profiler.spec.setting import Settings
from vlaprof.profiler.spec.values import Text

State = Literal["queued", "running", "done", "failed", "cancelled", "interrupted"]
MOST_QUEUED = 100
_FORMAT_VERSION = 2
_RESERVE_BYTES = 2**18

_FIELDS: dict[str, Any] = {
    **{key: (field.annotation, field) for key, field in Spec.model_fields.items() if SETTINGS[key].for_jobs},
    **{key: (field.annotation, field) for key, field in Rules.model_fields.items()},
    "policy": (Text, Field(examples=["demo"])),
    "new": (
        dict[str, JsonValue] | None,
        Field(None, description="Makes it an `ab`: the settings in which NEW differs. The others are OLD's."),
    ),
}
JobRequest: Any = create_model(
    "JobRequest",
    __base__=Settings,
    __doc__="The settings of `vlaprof run` or `ab`. Paths are relative to the service's policies folder.",
    **_FIELDS,
)


class Job(Model):
    id: str
    state: State
    """`done` means that it has a complete record. Its exit code is that of the command."""
    request: JobRequest
    submitted: datetime
    started: datetime | None = None
    finished: datetime | None = None
    device: str | None = None
    progress: str | None = None
    step: Step | None = None
    """The same as `progress`, with its numbers apart."""
    exit_code: int | None = None
    record_id: str | None = None
    old_record_id: str | None = None
    verdict: Verdict | None = None
    result: str | None = None
    """In a few words, such as "A budget is not met"."""
    error: str | None = None
    logs: list[str] = []
    """Their names in the records folder."""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    def without_secrets(self) -> "Job":
        given = self.request.model_dump()
        redactor = Redactor(given["options"].items())
        public = {key: redactor.publish(given[key]) for key in ("options", "name", "new")}
        return self.changed(request=self.request.changed(**public), error=redactor.publish(self.error))


class QueueFullError(Exception):
    pass


class NoRoomError(Exception):
    """The disk is full or read-only."""


class JobStore:
    """A change that the disk refuses is kept in memory, until `save` succeeds."""

    def __init__(self, file: Path) -> None:
        self._file, self._reserve = file, file.with_name("reserve")
        self._lock = threading.RLock()
        self._unsaved: dict[str, Job] = {}
        try:
            # A job's options may hold a secret.
            file.touch(mode=0o600)
            with transaction(file) as database:
                if (version := database.execute("PRAGMA user_version").fetchone()[0]) > _FORMAT_VERSION:
                    raise InputError(f"{file} is from a newer vlaprof. Upgrade to use it.")
                database.execute(
                    "CREATE TABLE IF NOT EXISTS jobs (number INTEGER PRIMARY KEY, id TEXT UNIQUE, state TEXT, job TEXT)"
                )
                database.execute("CREATE INDEX IF NOT EXISTS jobs_by_state ON jobs (state)")
                if version != _FORMAT_VERSION:
                    database.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
        except (sqlite3.OperationalError, OSError) as error:
            raise InputError(f"Cannot write the job database {file}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot open the job database {file}: {error}. Move it away to start anew.") from error

    def add(self, request: JobRequest) -> Job:
        job = Job(id=secrets.token_hex(8), state="queued", request=request, submitted=datetime.now(timezone.utc))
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
            if (job := self.get(job_id)) is None or job.state != expected:
                return
            if state != expected:
                changes["started" if state == "running" else "finished"] = datetime.now(timezone.utc)
            job = job.changed(state=state, **changes)
            self._unsaved[job_id] = job if job.is_active else job.without_secrets()
            if not self.save():
                with suppress(OSError):
                    self._reserve.unlink()
                self.save()

    def save(self) -> bool:
        with self._lock, suppress(sqlite3.OperationalError):
            if rows := [(job.state, job.model_dump_json(), job.id) for job in self._unsaved.values()]:
                with transaction(self._file) as database:
                    database.executemany("UPDATE jobs SET state = ?, job = ? WHERE id = ?", rows)
            self._unsaved.clear()
            return True
        return False

    def hold_reserve(self) -> None:
        """Room for storing how a job ended, should it fill the disk. Raises OSError if there is none."""
        if not self._reserve.exists() or self._reserve.stat().st_size < _RESERVE_BYTES:
            self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))

    def get(self, job_id: str) -> Job | None:
        return next(iter(self._select("WHERE id = ?", job_id)), None)

    def newest(self, state: State | None = None, limit: int = -1) -> list[Job]:
        with self._lock:
            stored_states = (state, "queued", "running") if self._unsaved and state else (state,) * 3
            jobs = self._select(
                "WHERE ?1 IS NULL OR state IN (?, ?, ?) ORDER BY number DESC LIMIT ?", state, *stored_states, limit
            )
        return [job for job in jobs if state in (None, job.state)]

    def _select(self, clause: str, *values: object) -> list[Job]:
        with self._lock, transaction(self._file) as database:
            jobs = [
                Job.model_validate_json(row[0]) for row in database.execute(f"SELECT job FROM jobs {clause}", values)
            ]
            return [self._unsaved.get(job.id, job) for job in jobs]
