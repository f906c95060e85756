"""Creates the job database, or brings that of an earlier release up to today's format."""

import json
import sqlite3
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_message
from vlaprof.profiler.service.database import transaction
from vlaprof.profiler.service.job import StoredJob

FORMAT_VERSION = 3


def prepare_database(file: Path) -> None:
    """It is one transaction, so a database is upgraded whole or left as it was."""
    try:
        # A job's options may hold a secret.
        file.touch(mode=0o600)
        with transaction(file) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{file} is from a newer vlaprof. Upgrade to use it.")
            database.execute(
                "CREATE TABLE IF NOT EXISTS jobs (number INTEGER PRIMARY KEY, id TEXT UNIQUE, state TEXT, job TEXT)"
            )
            database.execute("CREATE INDEX IF NOT EXISTS jobs_by_state ON jobs (state)")
            if version < FORMAT_VERSION:
                _upgrade_jobs(database)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    except (sqlite3.OperationalError, OSError) as error:
        raise InputError(f"Cannot write the job database {file}: {error}.") from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot open the job database {file}: {error}. Move it away to start anew.") from error


def _upgrade_jobs(database: sqlite3.Connection) -> None:
    for number, job_id, text in database.execute("SELECT number, id, job FROM jobs").fetchall():
        try:
            job = _from_format_1_or_2(json.loads(text))
        except (ValueError, TypeError, AttributeError):
            # Without its cause, which quotes the job's options.
            raise sqlite3.DatabaseError(f"the job {job_id} is damaged") from None
        database.execute("UPDATE jobs SET job = ? WHERE number = ?", (job.model_dump_json(), number))


def _from_format_1_or_2(document: dict[str, Any]) -> StoredJob:
    """Format 1 only lacks some keys of format 2, and those have defaults."""
    fields = {key: value for key, value in document.items() if key not in ("progress", "step")}
    error = document.get("error")
    fields["error"] = as_message(error) if error else None
    # Format 2 kept this only in the words of the result. Those are released, so they cannot change.
    fields["has_warnings"] = "warning" in (document.get("result") or "")
    return StoredJob.model_validate(fields)
