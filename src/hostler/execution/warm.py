"""What an open `LocalExecutor` keeps between calls, and when a sandbox can no longer stand for a new one."""

import asyncio
import os
import select
import stat
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from hostler.execution import files, standins
from hostler.execution.layout import follow, parents
from hostler.execution.policy import Access, Policy, birth_time
from hostler.execution.pool import Kept, Pool
from hostler.execution.shapes import is_standin
from hostler.process import Command, Process
from hostler.process.lifeline import Lifeline

Spawn = Callable[[Command, Policy], AbstractAsyncContextManager[Process]]
Launch = Callable[[Policy, Sequence[str]], Lifeline]  # given what to watch
Lease = tuple[Lifeline, Callable[[], None]]

MAX_FORKS = 32  # on order at once, well within what a socket holds

# All that a tree can leave in a sandbox that has no private path. One that does is the last to run there.
TRACES = (
    *("/dev", "/dev/shm", "/dev/pts", "/dev/pts/ptmx", "/dev/mqueue"),
    *("/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/sysvipc/msg"),
)
TRAFFIC = "/proc/net/dev"  # a closed connection holds its port for a minute


class Warm:
    def __init__(self, markers: Path | None) -> None:
        self._markers = markers
        self._pool = Pool()
        self._fork_server: Lifeline | None = None
        self._forks = asyncio.Semaphore(MAX_FORKS)

    async def close(self) -> None:
        try:
            await self._pool.close()
        finally:
            if self._fork_server:
                await self._fork_server.close()

    @staticmethod
    def can_keep(policy: Policy) -> bool:
        private = any(access in (Access.PRIVATE, Access.COPY) for access in policy.paths.values())
        return not (private or policy.max_memory or policy.max_processes)

    @asynccontextmanager
    async def keeper(self) -> AsyncIterator[Lease]:
        await self._pool.clear_the_way()  # a `mkdir .git` that the sandbox refused is often tried again outside it
        async with self._pool.use("keeper", self._forked) as lease:
            yield lease

    def sandbox(self, policy: Policy, launch: Launch) -> AbstractAsyncContextManager[Lease]:
        @asynccontextmanager
        async def make() -> AsyncIterator[Kept[Lifeline]]:
            with self._grounds(policy) as (unchanged, in_the_way):
                async with launch(policy, TRACES if policy.hosts is None else (*TRACES, TRAFFIC)) as keeper:
                    yield Kept(keeper, keeper.is_idle, unchanged, in_the_way)

        return self._pool.use(("sandbox", *_key(policy)), make)

    @asynccontextmanager
    async def helper(self, spawn: Spawn, policy: Policy) -> AsyncIterator[files.Call]:
        @asynccontextmanager
        async def make() -> AsyncIterator[Kept[files.Call]]:
            started: list[Process] = []

            @asynccontextmanager
            async def noted(command: Command, policy: Policy) -> AsyncIterator[Process]:
                async with spawn(command, policy) as process:
                    started.append(process)
                    yield process

            with self._grounds(policy) as (unchanged, in_the_way):
                async with files.open_helper(noted, policy) as helper:
                    yield Kept(helper, lambda: started[0].running, unchanged, in_the_way)

        async with self._pool.use(("helper", *_key(policy)), make, shared=True) as (helper, _):
            yield helper

    @asynccontextmanager
    async def _forked(self) -> AsyncIterator[Kept[Lifeline]]:
        async with AsyncExitStack() as stack:
            async with self._forks:
                for _ in range(2):  # the fork server may die with the order unread
                    if not (self._fork_server and self._fork_server.is_idle()):
                        dead, self._fork_server = self._fork_server, Lifeline()
                        if dead:
                            await dead.close()
                    keeper = await stack.enter_async_context(Lifeline(self._fork_server, watched=()))
                    await keeper.forked.wait()
                    if keeper.is_idle():
                        break
            yield Kept(keeper, keeper.is_idle)

    @contextmanager
    def _grounds(self, policy: Policy) -> Iterator[tuple[Callable[[], bool], bool]]:
        """For a sandbox about to start: a test that its mounts still hold `policy`, and whether it has stand-ins.

        Unlike `Policy.fingerprint`, this is taken with the stand-ins in place, so the test reads no file.
        """
        with ExitStack() as stack:
            mounts = select.poll()
            if sys.platform == "linux":
                stack.enter_context(standins.held(policy, self._markers))
                # A disk that is mounted later shows in a running sandbox, and is writable there.
                mounts.register(stack.enter_context(open("/proc/self/mounts", "rb", buffering=0)), select.POLLPRI)
            routes = [follow(path) for path in policy.paths]
            ends = {place for route in routes for place in (route.real, *route.links)}
            places = list(ends.union(*map(parents, ends)))
            before = list(map(_identity, places))
            yield lambda: not mounts.poll(0) and list(map(_identity, places)) == before, any(map(is_standin, ends))


def _key(policy: Policy) -> tuple[object, ...]:
    """Two dictionaries are equal in any order, but of two rules for one place the later wins."""
    return policy, *policy.paths


def _identity(path: str) -> object:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    # Inode numbers are reused at once.
    return status.st_dev, status.st_ino, birth_time(path) if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
