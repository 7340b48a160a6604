"""Opening an agent's SQLite databases: the user's own, and those that a sandbox can write. Every call here blocks."""

import os
import sqlite3
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection

BUSY_SECONDS = 10
CPU_SECONDS = 10  # for one visit to a sandbox's database
_PASSING = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_CANTOPEN)


class Spoiled(Exception):
    """The sandbox's database is not one that the agent wrote, so no later attempt would do better."""


def connect(database: str | Path, busy_seconds: float = BUSY_SECONDS) -> closing[Connection]:
    return closing(
        sqlite3.connect(database, timeout=busy_seconds, isolation_level=None, check_same_thread=False, uri=True)
    )


@contextmanager
def visit(database: Path, scratch: Path, write: bool = False) -> Iterator[Connection]:
    """Within a transaction. SQLite gets hard links below `scratch`, so it meets no symlink, pipe or forged journal.

    It maps the -shm file into memory, where a cut would kill this process. So a reader makes its own.
    Visits to one database must take turns: SQLite would lend that -shm to a writer here, which then ruins the log.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as directory:
        for name in database.name, f"{database.name}-wal", *[f"{database.name}-shm"] * write:
            with suppress(FileNotFoundError, PermissionError):  # the latter for a directory
                os.link(database.with_name(name), Path(directory, name), follow_symlinks=False)
        files = {file.name: file.lstat().st_mode for file in Path(directory).iterdir()}
        if database.name not in files or not all(map(stat.S_ISREG, files.values())):
            raise Spoiled("it is missing, or is no plain file")
        deadline = time.thread_time() + CPU_SECONDS
        try:
            with connect(f"{Path(directory, database.name).as_uri()}?mode={'rw' if write else 'ro'}") as copy:
                copy.set_progress_handler(lambda: time.thread_time() > deadline, 1000)
                copy.set_authorizer(_no_views_or_triggers)
                copy.execute("PRAGMA trusted_schema = OFF")
                copy.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield copy
        except (sqlite3.Error, ValueError, TypeError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (*_PASSING, sqlite3.SQLITE_BUSY):
                raise
            raise Spoiled(error) from error


def _no_views_or_triggers(action: int, a: str | None, b: str | None, schema: str | None, within: str | None) -> int:
    return sqlite3.SQLITE_DENY if within else sqlite3.SQLITE_OK
