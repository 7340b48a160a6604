"""A conversation's files in git: as they are now, as they were at each checkpoint, and the way back.

Checkpoints are stored in hostler's home and never in the repository, from which untracked secrets could be pushed.
All work on the files is done one piece at a time, in the order in which it was asked for.
"""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hostler.agents.catalog import expand_user
from hostler.agents.environment import base_environment
from hostler.execution import Access
from hostler.execution.layout import follow
from hostler.host.git import checkpoints, restoring
from hostler.host.git.byproducts import Version
from hostler.host.git.run import Git, find, listed
from hostler.host.git.trees import Scope
from hostler.host.history.recorder import Recorder
from hostler.host.launcher import Launcher
from hostler.host.sandbox import Sandbox
from hostler.host.slot import Slot
from hostler.model.errors import GitFailed, HostlerError, InvalidState, StoreFailed, TimedOut, Unsupported
from hostler.model.events import Notice
from hostler.store.records import Checkpoint

RETRY_SECONDS = 2
MAX_SECONDS = 15
TOO_SLOW = f"Git took more than {MAX_SECONDS} s to read the files. List large directories in .gitignore."

T = TypeVar("T")
Taken = Checkpoint | str


class Span(Struct):
    start: Taken
    end: Taken | None = None  # until the turn has ended


class Ledger(Struct):
    turns: dict[int, Span] = {}  # with the baseline as turn 0
    latest: Taken = ""
    lfs: bool = False  # whether they hold the files of Git LFS, which those from before 0.4.0 do not
    byproducts: set[Version] = set()  # of checks


def _below(top: Path, places: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.relpath(place, top) for place in places if top in Path(place).parents)


class Files:
    def __init__(self, launcher: Launcher, recorder: Recorder, slot: Slot) -> None:
        self._launcher = launcher
        self._recorder = recorder
        self._record = recorder.record
        self._slot = slot
        self._directory = Path(launcher.home.checkpoints, self._record.id)
        self._objects = self._directory / "objects"
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[object]] = set()
        self._retry: asyncio.TimerHandle | None = None  # while the disk refuses the ledger

    @property
    def refusal(self) -> str | None:
        """Why this conversation has no checkpoints."""
        record = self._record
        if not self._launcher.stored:
            return "A host that stores nothing takes no checkpoints. Use `hostler.Host` or the command line."
        if record.on:
            return f"{record.id} works on another machine, where hostler takes no checkpoints. Use git there."
        if record.settings.sandbox == "read-only":
            return f"{record.id} has a read-only sandbox, so it changes no files."
        if not any(os.path.lexists(each / ".git") for each in (Path(record.root), *Path(record.root).parents)):
            return f"{record.root} is not in a git repository, so it has no checkpoints. Run `git init` there."
        return None

    @property
    def has_agent(self) -> bool:
        return self._slot.live is not None

    @cached_property
    def ledger(self) -> Ledger:
        try:
            return msgspec.json.decode((self._directory / "ledger.json").read_bytes(), type=Ledger)
        except FileNotFoundError:
            return Ledger(lfs=True)
        except (OSError, msgspec.DecodeError) as error:
            why = f"The list of checkpoints cannot be read: {error}."
            return Ledger({0: Span(why, why)}, why)

    async def settle(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Git]:
        """The repository, once all that was asked for earlier is done."""
        await self.settle()
        async with self._lock:
            try:
                yield await self.git()
            except OSError as error:
                raise GitFailed(f"Cannot reach {error.filename}: {error.strerror}.") from error

    def at(self, turn: int) -> Checkpoint:
        """At the end of `turn`."""
        return self.usable(self.span(turn).end, turn)

    def span(self, turn: int) -> Span:
        if span := self.ledger.turns.get(turn):
            return span
        raise InvalidState(
            f"Turn {turn} has no checkpoint: it never ran, or not under hostler in this repository, or the disk was "
            "full. Name another."
        )

    def usable(self, taken: Taken | None, turn: int) -> Checkpoint:
        if isinstance(taken, Checkpoint):
            return taken
        when = f"for turn {turn}" if turn else "at the start"
        raise InvalidState(f"No checkpoint could be taken {when}. {taken or 'The host stopped too early.'}")

    def scope(self, top: Path) -> Scope:
        """What the sandbox hides stays out, since a diff would show it, and a merge commit it."""
        record, env = self._record, self._slot.caller or os.environ
        rules = (*record.settings.sandbox_rules.hidden, *self._launcher.catalog().config.sandbox.hidden)
        named = (*self._launcher.home.hidden(), *(expand_user(os.fspath(path), env) for path in rules))
        within = "." if record.worktree else os.path.relpath(record.root, top)
        return Scope(within, _below(top, map(os.path.realpath, named)), "lfs" if self.ledger.lfs else "none")

    def _writable(self, top: Path) -> Scope:
        """An agent can forge a checkpoint through git's index, so a rewind writes only where the agent could."""
        record, scope = self._record, self.scope(top)
        if record.settings.sandbox == "off":
            return scope
        caller = base_environment(self._slot.caller or os.environ)
        rules = Sandbox(self._launcher.catalog(), Path(record.root), record.settings, caller).policy().paths
        routes = [follow(path) for path, access in rules.items() if access is not Access.WRITE]
        guarded = _below(top, (place for route in routes for place in (route.real, *route.links)))
        return replace(scope, within=os.path.relpath(record.root, top), barred=(*scope.barred, *guarded))

    def reading(self, git: Git) -> Git:
        """`git`, with the objects of these checkpoints."""
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        return git.storing_in(self._objects)

    async def present(self, git: Git) -> str:
        """The files as they are now, within `open`."""
        return (await self._snapshot(git)).tree

    async def _snapshot(self, git: Git) -> checkpoints.Snapshot:
        try:
            async with asyncio.timeout(MAX_SECONDS):
                return await checkpoints.snapshot_with(git, self._directory / "index", self.scope(git.top))
        except TimeoutError:
            raise TimedOut(TOO_SLOW) from None

    async def take(self, git: Git) -> Checkpoint:
        now = await self._snapshot(git)
        if self._record.worktree or not now.is_committed:  # a rewind may drop a worktree's commits
            await self.keep(git, now.tree)
        return Checkpoint(now.tree, await git.resolve("HEAD") if self._record.worktree else None)

    async def restore(self, git: Git, *, again: bool = False) -> None:
        """Carry out the last rewind, within `open`. If this is cancelled, the next host does."""
        record, rewind = self._record, self._record.rewinds[-1]
        assert rewind.files and rewind.left_files
        try:
            spare = await self.present(git) if again else None
            self.ledger.latest = rewind.files
            self.save_ledger()
            scope = self._writable(git.top)
            if lacking := await restoring.restore(git, rewind.left_files.tree, rewind.files.tree, scope, spare=spare):
                self._warn(
                    f"These files are not rewound, for want of a copy of one in Git LFS:{listed(lacking)}"
                    "Each is as it was, or holds its pointer, for `git lfs pull`."
                )
            if record.worktree and rewind.files.head:
                git.check_movable(record.worktree.branch)
                head = await git.resolve(rewind.files.head) or record.worktree.base
                await git.run("symbolic-ref", "HEAD", f"refs/heads/{record.worktree.branch}")
                await git.using(GIT_REFLOG_ACTION="hostler rewind").run("reset", "--quiet", "--no-refresh", head, "--")
        except (HostlerError, OSError) as error:
            self._restored()
            raise GitFailed(
                f"{record.id} is rewound, but not all of its files are. {error}\n"
                f"Mend that and rewind again, or run `hostler rewind {record.id} --undo`."
            ) from error
        self._restored()

    async def inherit(self, source: "Files", numbers: Mapping[int, int]) -> None:
        """A fork has the checkpoints of the turns that it has copied, under their new `numbers`."""
        await source.settle()
        spans = {new: source.ledger.turns[old] for old, new in {0: 0, **numbers}.items() if old in source.ledger.turns}
        if spans and not self.refusal:
            with suppress(OSError):  # it then begins with a baseline of its own
                async with source._lock:
                    await asyncio.to_thread(shutil.copytree, source._objects, self._objects, copy_function=os.link)
                self.ledger = replace(source.ledger, turns=spans, latest=spans[max(spans)].end or "")
                self.save_ledger()

    async def close(self) -> None:
        """For good, after one more try to save what the disk has refused."""
        await self.settle()
        if self._retry:
            self.save_ledger()
        self._stop_retrying()

    async def forget(self) -> None:
        await self.settle()
        async with self._lock:
            self._stop_retrying()
            shutil.rmtree(self._directory, ignore_errors=True)

    async def git(self) -> Git:
        """For work that is in the `queue`. Any other uses `open`."""
        if refusal := self.refusal:
            raise Unsupported(refusal)
        if git := await find(self._record.root, self._slot.caller):
            return self.reading(git)
        raise GitFailed(f"{self._record.root} is gone, or its repository is damaged. Run `git status` there.")

    async def finish_rewind(self) -> None:
        """One that a crash cut short."""
        if self._record.restoring:
            try:
                await self.restore(await self.git(), again=True)
            except (HostlerError, OSError) as error:
                self._warn(f"The last rewind could not be finished. {error}")
                with suppress(StoreFailed):  # the next commit saves the record too
                    self._restored()

    def _restored(self) -> None:
        self._record.restoring = False
        self._recorder.store.save(self._record)

    async def keep(self, git: Git, tree: str) -> None:
        if not (isinstance(latest := self.ledger.latest, Checkpoint) and latest.tree == tree):
            await checkpoints.keep(git, tree, self._record.worktree.base if self._record.worktree else "HEAD")

    def queue(self, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        """Nobody may be waiting for `work`, so it must raise nothing."""

        async def in_order() -> T:
            async with self._lock:
                return await work()

        task = asyncio.create_task(in_order())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def save_ledger(self) -> None:
        """Until the disk takes it, the timer keeps this conversation, and so the ledger, in memory."""
        was_refused = self._retry is not None
        self._stop_retrying()
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            (draft := self._directory / "ledger.new").write_bytes(msgspec.json.encode(self.ledger))
            draft.replace(self._directory / "ledger.json")
        except OSError as error:
            self._retry = asyncio.get_running_loop().call_later(RETRY_SECONDS, self.save_ledger)
            if not was_refused:
                self._warn(
                    f"Cannot write to {self._directory}: {error.strerror}. Mend that while this host runs, "
                    "or the turns from here on lose their diff and rewind."
                )

    def _stop_retrying(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._retry = None

    def _warn(self, text: str) -> None:
        self._recorder.log(Notice("warning", text))
