"""One SQLite file: its format, its transactions, and what happens when the disk is full."""

import asyncio
import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from types import TracebackType
from typing import Any

from hostler.model.errors import Closed, HostlerError, StoreFailed

# Format N is what the first N scripts make. A released script never changes.
MIGRATIONS = (
    """
    CREATE TABLE workspaces (id TEXT PRIMARY KEY, path TEXT NOT NULL UNIQUE, record BLOB NOT NULL);
    CREATE TABLE conversations (
        key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, draft INTEGER NOT NULL, record BLOB NOT NULL
    );
    CREATE INDEX drafts ON conversations (key) WHERE draft;
    CREATE TABLE turns (key INTEGER PRIMARY KEY, queued BLOB, started INTEGER, ended INTEGER, position BLOB);
    CREATE INDEX unfinished_turns ON turns (key) WHERE ended IS NULL;
    CREATE TABLE requests (id TEXT PRIMARY KEY, opened INTEGER NOT NULL, outcome TEXT) WITHOUT ROWID;
    CREATE INDEX open_requests ON requests (opened) WHERE outcome IS NULL;
    CREATE TABLE subagents (
        conversation INTEGER, id TEXT, running_since INTEGER, body BLOB NOT NULL, PRIMARY KEY (conversation, id)
    );
    CREATE INDEX running_subagents ON subagents (conversation) WHERE running_since;
    CREATE TABLE events (key INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE spending (
        time TEXT, agent TEXT, workspace TEXT, turns INTEGER, input INTEGER, output INTEGER, cached INTEGER, cost REAL
    );
    """,
    """
    CREATE TABLE tokens (id TEXT PRIMARY KEY, digest BLOB NOT NULL UNIQUE, record BLOB NOT NULL);
    CREATE TABLE devices (key TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE switches (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE schedules (id TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE calls (
        caller TEXT, key TEXT, expires REAL NOT NULL, digest BLOB NOT NULL, outcome BLOB, PRIMARY KEY (caller, key)
    );
    CREATE INDEX expiring_calls ON calls (expires);
    CREATE TABLE search_marks (conversation INTEGER PRIMARY KEY, seq INTEGER NOT NULL);
    CREATE TABLE passages (
        id INTEGER PRIMARY KEY, conversation INTEGER, item TEXT, seq INTEGER, turn INTEGER, role TEXT,
        text TEXT NOT NULL, folded TEXT, UNIQUE (conversation, item)
    );
    CREATE VIRTUAL TABLE words USING fts5 (text, content = '', columnsize = 0, tokenize = 'ascii');
    ALTER TABLE conversations ADD COLUMN updated TEXT;
    ALTER TABLE conversations ADD COLUMN archived INTEGER;
    ALTER TABLE conversations ADD COLUMN restoring INTEGER;
    ALTER TABLE conversations ADD COLUMN workspace TEXT;
    ALTER TABLE conversations ADD COLUMN root TEXT;
    ALTER TABLE conversations ADD COLUMN session TEXT;
    ALTER TABLE conversations ADD COLUMN origin TEXT;
    ALTER TABLE conversations ADD COLUMN ancestor TEXT;
    ALTER TABLE conversations ADD COLUMN parent TEXT;
    ALTER TABLE conversations ADD COLUMN repository TEXT;
    UPDATE conversations SET (updated, archived, restoring, workspace, root, session, origin, ancestor) = (
        SELECT json_extract(old, '$.updated'), json_extract(old, '$.archived') IS 1, 0,
            json_extract(old, '$.workspace'), json_extract(old, '$.root'), json_extract(old, '$.session'),
            json_extract(old, '$.origin'), json_extract(old, '$.ancestor')
        FROM (SELECT CAST(record AS TEXT) AS old)
    );
    CREATE INDEX recent ON conversations (updated, id, archived, draft);
    CREATE INDEX roots ON conversations (root);
    CREATE INDEX restoring ON conversations (key) WHERE restoring;
    CREATE INDEX origins ON conversations (origin) WHERE origin IS NOT NULL;
    CREATE INDEX ancestors ON conversations (ancestor) WHERE ancestor IS NOT NULL;
    CREATE INDEX parents ON conversations (parent) WHERE parent IS NOT NULL;
    CREATE INDEX repositories ON conversations (repository) WHERE repository IS NOT NULL;
    """,
)

RESERVE_BYTES = 2**20

_sync_data = getattr(os, "fdatasync", os.fsync)  # macOS has only the second


class Database:
    """`with database:` is a transaction. Without a `path`, the database is in memory.

    A commit survives the death of the process. After `sync` it survives a power cut too.
    """

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._synced = 0
        self._closed = False
        try:
            self._connection = sqlite3.connect(path or ":memory:", isolation_level=None)
        except sqlite3.Error as error:
            raise self._failure(error) from error
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def _migrate(self) -> None:
        [(found,)] = self.query("PRAGMA user_version")
        if found > len(MIGRATIONS):
            raise StoreFailed(
                f"{self._path} has store format {found}, and this hostler reads up to format {len(MIGRATIONS)}. "
                "Upgrade hostler; nothing was changed."
            )
        self.query("PRAGMA journal_mode = WAL")
        self.query("PRAGMA synchronous = NORMAL")
        self.query("PRAGMA journal_size_limit = 16777216")
        for number, script in enumerate(MIGRATIONS[found:], found + 1):
            try:
                self._connection.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
            except sqlite3.Error as error:
                raise self._failure(error) from error

    def __enter__(self) -> None:
        self.query("BEGIN")

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if error is None:
                self.query("COMMIT")
        finally:
            self._connection.rollback()  # does nothing after a commit

    def query(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    async def query_aside(self, statement: str, *values: object) -> list[Any]:
        """For a read that may be slow. It has a thread and a connection of its own."""

        def read(path: str) -> list[Any]:
            with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as connection:
                return connection.execute(statement, values).fetchall()

        try:
            return await asyncio.to_thread(read, self._path) if self._path else self.query(statement, *values)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def insert_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            self._connection.executemany(statement, rows)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def sync(self) -> None:
        """All that `synchronous = FULL` adds is this call after each commit, and a streamed word does not need it."""
        if not self._path or self._synced == self._connection.total_changes:
            return
        try:
            with open(f"{self._path}-wal", "rb", buffering=0) as log:
                _sync_data(log)
            self._synced = self._connection.total_changes
        except OSError as error:
            raise self._failure(error) from error

    def reserve(self) -> None:
        """Set room aside, to be given up when the disk is full so that the running turns' ends can be written."""
        if not self._path or os.path.exists(self._reserve):
            return
        try:
            self._reserve.write_bytes(os.urandom(RESERVE_BYTES))  # zeros take no room on a compressing file system
        except OSError as error:
            raise self._failure(error) from error

    def drop_cache(self) -> None:
        with suppress(sqlite3.Error):  # it may have been closed meanwhile
            self._connection.execute("PRAGMA shrink_memory")

    def close(self) -> None:
        self._closed = True
        self._connection.close()

    @property
    def _reserve(self) -> Path:
        return Path(f"{self._path}-reserve")

    def _failure(self, error: sqlite3.Error | OSError) -> HostlerError:
        if self._closed:  # under a reader that had fallen behind
            return Closed("The host has shut down.")
        if self._path:
            with suppress(OSError):
                self._reserve.unlink()
        damaged = type(error) is sqlite3.DatabaseError
        fix = "Restore it from a backup, or move it aside" if damaged else "Free some room on its disk and try again"
        return StoreFailed(f"Cannot use the store {self._path}: {error}. {fix}.")
