"""The service's SQLite files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path


@contextmanager
def transaction(file: Path) -> Iterator[sqlite3.Connection]:
    """It has a connection of its own, so any thread may use it. Its changes are on disk when the block ends."""
    with closing(sqlite3.connect(file, timeout=30)) as connection, connection:
        connection.row_factory = sqlite3.Row
        # A job's secrets must leave the file when the job ends.
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("BEGIN")
        yield connection
