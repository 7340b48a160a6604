"""One sandbox's own data directory. Every call here blocks.

Rows in OpenCode's database and entries in its logins make it run programs, so a sandbox never gets the user's.
A replica is a directory under `hostler/` in the user's data directory:

    share/opencode/   all that the sandbox can write; `share` is its XDG_DATA_HOME
    ledger            see `Ledger`
    auth.json, ...    the logins that both sides last held
    lock              held during each exchange; the directory itself is locked while its process lives
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection

import msgspec

from hostler.agents.databases import Spoiled, connect, visit
from hostler.agents.files import replace_file
from hostler.agents.opencode import tokens, transcripts
from hostler.agents.opencode.transcripts import Change, Ledger
from hostler.process.locks import locked

DATABASE = "opencode.db"
_SLACK = 1000  # milliseconds between a row's time and its commit


class Replica:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = path / "share/opencode"
        self._users = path.parents[1]
        self._ledger = path / "ledger"

    def fill(self, ledger: Ledger, session: str | None, source: str | None, listing: bool) -> None:
        """Before the spawn. The sandbox may change `session`, and read `source` and the list of sessions."""
        if os.path.isfile(ledger.database):
            with (
                locked(self._users, fcntl.LOCK_SH),
                connect(ledger.database) as own,
                connect(self.data / DATABASE) as copy,
            ):
                own.execute("BEGIN")
                if transcripts.has_tables(own):
                    copy.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; BEGIN")
                    transcripts.copy_schema(own, copy)
                    ledger.owned = transcripts.family(own, [session or ""])
                    ledger.owned |= transcripts.ids(own, "SELECT id FROM account")
                    ledger.note(found := list(transcripts.changes(own, ledger.owned, {})))
                    if source:
                        ledger.lent = {source}
                        found += transcripts.changes(own, ledger.lent, {})
                    transcripts.give(copy, found)
                    if listing:
                        ledger.lent = transcripts.copy_list(own, copy, ledger.directory)
                    copy.commit()
                    copy.execute("PRAGMA journal_mode = WAL")
        ledger.read_at = _now()
        self._save(ledger)
        self.exchange_logins()

    def found(self) -> None:
        """Give a user who has no database the one that OpenCode has just made. Nothing else may have run yet."""
        with self._turn() as ledger, locked(self._users):  # the lock of `first_start_alone`
            if not ledger or not ledger.database:
                return
            with connect(ledger.database) as own:
                if not transcripts.has_tables(own):
                    with self._visit() as copy:
                        own.executescript("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE")
                        transcripts.copy_schema(copy, own)
                        own.commit()

    @contextmanager
    def standing_by(self) -> Iterator[None]:
        """The last to close a database locks it for a moment, and an `opencode` that starts just then fails."""
        with self._turn() as ledger:
            database = ledger and ledger.database
        with connect(database or ":memory:") as own:
            transcripts.has_tables(own)
            yield

    def exchange_logins(self) -> None:
        with suppress(FileNotFoundError), locked(self.path / "lock", flags=os.O_CREAT):
            for name in tokens.FILES:
                tokens.exchange(self._users / name, self.data / name, self.path / name)

    def push(self) -> None:
        """Bring the user's database up to date."""
        with self._turn() as ledger:
            if ledger and ledger.database:
                self._push(ledger)

    def pull(self, lend: str | None = None, adopt: str | None = None) -> None:
        """Give the running OpenCode what the terminal has changed, and one more session to read or to change."""
        with self._turn() as ledger:
            if not (ledger and os.path.isfile(ledger.database)):
                return
            with connect(ledger.database) as own:
                own.execute("BEGIN")
                lent = transcripts.family(own, [lend or ""])
                ledger.owned |= transcripts.family(own, [*ledger.owned, adopt or ""])
                ledger.lent = (ledger.lent | lent) - ledger.owned
                found = list(transcripts.changes(own, ledger.owned, ledger.seen))
                ledger.note(found)
                found += transcripts.changes(own, lent, {})
            if found:
                with self._visit(write=True) as copy:
                    transcripts.give(copy, found)
                    copy.commit()
                self._save(ledger)

    def holds(self, directory: str) -> bool:
        with self._turn() as ledger:
            return ledger is not None and ledger.directory == directory

    def retire(self) -> None:
        """If this raises, the replica stays, and a later start tries again."""
        self.exchange_logins()
        with self._turn() as ledger:
            if ledger and os.path.isfile(ledger.database):
                with suppress(Spoiled):
                    self._push(ledger)
            self._ledger.unlink(missing_ok=True)
            shutil.rmtree(self.path, ignore_errors=True)

    def logins(self) -> list[Path]:
        """The user's and the sandbox's."""
        return [directory / name for directory in (self._users, self.data) for name in tokens.FILES]

    def stamp(self) -> list[int]:
        """Changes when the database does."""
        return [file.lstat().st_mtime_ns for file in self.data.glob(f"{DATABASE}-wal")]

    def _push(self, ledger: Ledger) -> None:
        began = _now()
        found = self._gather(ledger)
        if not found:
            return
        with connect(ledger.database) as own:
            own.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE")
            if transcripts.claim(own, found, ledger):
                self._save(ledger)  # or after a crash, the new session would pass for another's
            found = [change for change in found if change.owner in ledger.owned]
            transcripts.take(own, found, ledger)
            own.commit()
        ledger.note(found)
        ledger.read_at = began - _SLACK
        self._save(ledger)

    def _gather(self, ledger: Ledger) -> list[Change]:
        """The reader shares no locks with OpenCode, so it reads again if a checkpoint came between."""
        for _ in range(5):
            before = self._checkpoint()
            try:
                with self._visit() as copy:
                    found = transcripts.gather(copy, ledger)
                if self._checkpoint() == before:
                    return found
            except Spoiled:
                if self._checkpoint() == before:
                    raise
        raise BlockingIOError("OpenCode's database keeps changing")

    def _checkpoint(self) -> object:
        with suppress(OSError):
            written = (self.data / DATABASE).lstat().st_mtime_ns
            with _descriptor(self.data / f"{DATABASE}-wal", os.O_NOFOLLOW | os.O_NONBLOCK) as log:
                return written, os.pread(log, 32, 0)  # its header, which changes when it starts over
        return None

    def _visit(self, write: bool = False) -> AbstractContextManager[Connection]:
        return visit(self.data / DATABASE, self.path, write)

    @contextmanager
    def _turn(self) -> Iterator[Ledger | None]:
        """None before it is filled, and once it is retired."""
        if not self.path.exists():
            yield None
            return
        with locked(self.path / "lock", flags=os.O_CREAT):
            yield msgspec.json.decode(self._ledger.read_bytes(), type=Ledger) if self.is_filled() else None

    def is_filled(self) -> bool:
        return self._ledger.exists()

    def _save(self, ledger: Ledger) -> None:
        replace_file(self._ledger, msgspec.json.encode(ledger))


@contextmanager
def _descriptor(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _now() -> int:
    return time.time_ns() // 1_000_000
