"""Codex fills a new index of its transcripts before it answers, under a lease that other Codexes wait for.

One that is ended meanwhile keeps the lease for 15 minutes, and every start in that time fails. So hostler dates such a
lease back, and the next Codex goes on from there. If the holder lives after all, the two write the same rows.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hostler.agents import databases
from hostler.agents.base import Launch
from hostler.agents.codex import account

LOOK_SECONDS = 1  # as often as a waiting Codex looks
STALE_SECONDS = 5  # its holder renews it after every 200 transcripts
_HELD = "status = 'running' AND updated_at BETWEEN 1 AND ?"
visiting = threading.Lock()  # the conversations of a workspace share one index


class Index:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._is_users = launch.sessionless or not launch.cache

    async def until(self, answered: asyncio.Event) -> None:
        """Wait for Codex's first answer. A start that takes its usual time opens no database here."""
        while not answered.is_set():
            try:
                await asyncio.wait_for(answered.wait(), LOOK_SECONDS)
            except TimeoutError:
                await asyncio.to_thread(self._free, time.time() - STALE_SECONDS)

    def let_go(self) -> None:
        """After a Codex that never answered, so that the one in the user's terminal can start."""
        if self._is_users:
            self._free(time.time())

    def _free(self, renewed_by: float) -> None:
        for database in self._databases():
            with suppress(OSError, sqlite3.Error, databases.Spoiled):  # Codex is still making it, or will complain
                with self._open(database, write=False) as reader:
                    if not reader.execute(f"SELECT 1 FROM backfill_state WHERE {_HELD}", [renewed_by]).fetchall():
                        continue
                with self._open(database, write=True) as writer, writer:
                    writer.execute(f"UPDATE backfill_state SET updated_at = 0 WHERE {_HELD}", [renewed_by])

    def _databases(self) -> list[Path]:
        launch = self._launch
        if not (self._is_users or launch.settings.persistent):  # then they are new, and only in the sandbox
            return []
        directory = account.sqlite_home(launch.env, launch.cwd) if self._is_users else launch.cache
        return list(directory.glob("state_*.sqlite")) if directory else []

    @contextmanager
    def _open(self, database: Path, write: bool) -> Iterator[sqlite3.Connection]:
        if self._is_users:
            with databases.connect(database, busy_seconds=0.1) as connection:
                yield connection
        else:
            with visiting, databases.visit(database, database.parents[1], write) as connection:
                yield connection
