"""When a sandboxed OpenCode's replica and the user's own data are brought in step. All of it is off the loop."""

import asyncio
import fcntl
import logging
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from hostler.agents.base import Launch
from hostler.agents.databases import Spoiled
from hostler.agents.opencode.replica import DATABASE, Replica
from hostler.agents.opencode.transcripts import Ledger
from hostler.agents.opencode.trust import project_directories
from hostler.agents.opencode.user import User
from hostler.agents.signals import Emit, Finished, Signal
from hostler.execution.filewatch import SETTLE_SECONDS, on_changes
from hostler.execution.policy import Access
from hostler.model.errors import AgentFailed
from hostler.model.events import Notice
from hostler.process.locks import locked

log = logging.getLogger(__name__)

PUSH_SECONDS = 1  # from a change of the database to its copy, and from a failure to the next attempt
_UNUSED_SECONDS = 3600  # after which a replica that was never filled is not about to be
_FAILURES = (OSError, ValueError, sqlite3.Error, Spoiled)


class Mirror:
    """The driver holds `starting`, then `following` while the process lives, and sends its signals through `emit`."""

    def __init__(self, launch: Launch, emit: Emit, has_database: bool) -> None:
        self._launch = launch
        self._emit = emit
        self._user = User(launch.env)
        self._database = self._user.database() if has_database else None
        self._directory = os.path.realpath(launch.cwd)
        self._replica = Replica(self._user.data / "hostler" / secrets.token_hex(8))
        self._alive = ExitStack()
        self._has_begun = self._is_followed = self._has_tables = False
        self._last: asyncio.Future[None] | None = None  # the newest piece of work
        self._pushed: list[int] = []
        self._warned = False
        self.env = {"XDG_DATA_HOME": str(self._replica.data.parent)}
        self.env["OPENCODE_DB"] = DATABASE if self._database else ":memory:"

    def paths(self) -> dict[Path, Access]:
        users, data = self._user.data, self._replica.data
        for directory in users, self._replica.path.parent, data:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for other in users.parent.iterdir():  # a command that inherits XDG_DATA_HOME still finds its own
            if other != users:
                (data.parent / other.name).symlink_to(other)
        paths = {users: Access.HIDDEN, data.parent: Access.READ, data: Access.WRITE}
        if self._database and not (plans := users / "plans").is_symlink():  # plan mode's, outside a repository
            plans.mkdir(exist_ok=True)
            (data / "plans").symlink_to(plans)
            paths[plans] = Access.WRITE
        return paths

    def clear_up(self) -> None:
        """Once `starting` has begun, the replica may hold work, and only its retirement removes it."""
        if not self._has_begun:
            shutil.rmtree(self._replica.path, ignore_errors=True)

    @asynccontextmanager
    async def starting(self) -> AsyncIterator[None]:
        self._has_begun = True
        try:
            self._alive.enter_context(locked(self._replica.path))
            await self._must(self._fill)
            yield
        finally:
            if not self._is_followed:
                await self._end()

    async def found(self) -> None:
        """Once OpenCode has made its tables, and before it loads the workspace."""
        await self._must(self._replica.found)
        await self._must(lambda: self._alive.enter_context(self._replica.standing_by()))
        self._has_tables = True

    @asynccontextmanager
    async def following(self, wanted: asyncio.Event) -> AsyncIterator[None]:
        """A spare has no sessions to copy until it is `wanted`, but it may refresh a login."""

        async def follow_database() -> None:
            await wanted.wait()
            await self._follow([self._replica.data / f"{DATABASE}-wal"], self._push_news, PUSH_SECONDS)

        self._is_followed = True
        followers = [
            asyncio.create_task(self._follow(self._replica.logins(), self._replica.exchange_logins, SETTLE_SECONDS)),
            asyncio.create_task(follow_database()),
        ]
        try:
            yield
        finally:
            for follower in followers:
                follower.cancel()
            await self._end()

    def emit(self, signals: Sequence[Signal]) -> None:
        if any(isinstance(signal, Finished) for signal in signals):
            self._begin(self._replica.push).add_done_callback(self._warn)
        self._emit(signals)

    async def push(self) -> None:
        await self._must(self._replica.push)

    async def before_prompt(self) -> None:
        await self._try(self._replica.exchange_logins, self._replica.pull)

    async def pull(self, *, lend: str | None = None, adopt: str | None = None) -> None:
        await self._must(lambda: self._replica.pull(lend, adopt))

    def _fill(self) -> None:
        launch = self._launch
        for path in self._replica.path.parent.iterdir():
            try:
                self._catch_up(Replica(path), bool(launch.session or launch.fork or launch.sessionless))
            except _FAILURES as error:
                log.warning("Cannot save the sessions in %s: %s", path, error)
        worktree = project_directories(Path(self._directory))[-1]
        ledger = Ledger(str(self._database or ""), self._directory, str(worktree))
        self._replica.fill(ledger, launch.session, launch.fork.session if launch.fork else None, launch.sessionless)

    def _catch_up(self, other: Replica, needs_sessions: bool) -> None:
        """With what a crash left behind, and with the newest of a neighbour that still runs."""
        with suppress(FileNotFoundError), ExitStack() as held:
            if other.is_filled() or time.time() - other.path.stat().st_mtime > _UNUSED_SECONDS:
                try:
                    held.enter_context(locked(other.path, fcntl.LOCK_EX | fcntl.LOCK_NB))
                except BlockingIOError:
                    if needs_sessions and other.holds(self._directory):
                        other.push()
                else:
                    other.retire()

    async def _follow(self, paths: Sequence[Path], work: Callable[[], None], pause: float) -> None:
        changed = asyncio.Event()

        async def act() -> None:
            if isinstance(await self._try(work), OSError | sqlite3.Error):  # such as a full disk, or a busy database
                await asyncio.sleep(PUSH_SECONDS)
                changed.set()

        await on_changes(paths, act, pause=pause, changed=changed)

    def _push_news(self) -> None:
        """A push links the files, which a watch takes for a change."""
        if (stamp := self._replica.stamp()) != self._pushed and self._has_tables:
            self._replica.push()
            self._pushed = stamp

    async def _end(self) -> None:
        def end() -> None:
            with self._alive:
                self._replica.retire()

        await self._try(end)

    def _begin(self, *work: Callable[[], None]) -> asyncio.Future[None]:
        """In a thread, after all that was begun before. No cancellation stops it."""
        loop, before = asyncio.get_running_loop(), self._last

        def run() -> None:
            for each in work:
                each()

        async def later(before: asyncio.Future[None]) -> None:
            await asyncio.wait([before])
            await loop.run_in_executor(None, run)

        self._last = (
            loop.create_task(later(before)) if before and not before.done() else loop.run_in_executor(None, run)
        )
        return self._last

    async def _try(self, *work: Callable[[], None]) -> BaseException | None:
        (done := self._begin(*work)).add_done_callback(self._warn)
        await asyncio.wait([done])
        return done.exception()

    async def _must(self, work: Callable[[], None]) -> None:
        try:
            await asyncio.shield(self._begin(work))
        except _FAILURES as error:
            raise AgentFailed(f"{self._problem(error)} Check that `opencode session list` works.") from error

    def _warn(self, done: asyncio.Future[None]) -> None:
        if not done.cancelled() and (error := done.exception()) and not self._warned:
            self._warned = True
            log.warning("%s", self._problem(error))
            self._emit([Notice("warning", f"{self._problem(error)} Your terminal may lack the latest turns.")])

    def _problem(self, error: BaseException) -> str:
        return f"Cannot copy between the sandbox's OpenCode data and yours in {self._user.data}: {error}."
