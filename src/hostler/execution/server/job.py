"""One process of a session, from its start until its whole tree is gone."""

import asyncio
import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

from hostler.execution.server import limits
from hostler.execution.server.output import Outbox
from hostler.model.errors import StdinClosed, TooLarge
from hostler.process import Process

UNAWAITED_BYTES = 2**20  # of input; past this, a write is answered when the child has read it
FIRST_LOOK_SECONDS, LAST_LOOK_SECONDS = 0.02, 5.0


class Job:
    def __init__(
        self, spawn: AbstractAsyncContextManager[Process], outbox: Outbox, on_finished: Callable[[], None]
    ) -> None:
        self.outbox = outbox
        self.failure: Exception | None = None
        self._child: Process | None = None
        self._tried = asyncio.Event()
        self._line = asyncio.Lock()
        self._terminated = asyncio.Event()
        self._write_ids: dict[str, None] = {}
        self._unread = 0
        self._draining: asyncio.Task[bool] | None = None
        self.task = asyncio.create_task(self._run(spawn, on_finished))

    async def child(self) -> Process | None:
        """Waits for the start, so that calls sent right behind it keep their order. `None` if it failed."""
        async with self._line:  # or one that comes just after the start could pass those that waited for it
            await self._tried.wait()
        return self._child

    def write(self, child: Process, id: str, data: bytes) -> bool:
        """Whether the input was open."""
        if id not in self._write_ids:
            if self._unread > limits.STDIN_BYTES:
                raise TooLarge(
                    f"The process has yet to read {limits.STDIN_BYTES >> 20} MiB of input, the limit. "
                    "Wait for the answers to earlier writes."
                )
            try:
                child.write(data)
            except StdinClosed:
                return False
            self._write_ids[id] = None
            if len(self._write_ids) > limits.WRITE_IDS:
                del self._write_ids[next(iter(self._write_ids))]
            self._unread += len(data)
            if self._unread > UNAWAITED_BYTES and not self._draining:
                self._draining = asyncio.create_task(self._drain(child))
        return True

    async def drained(self) -> bool:
        """Waits while much input is unread. False if the input closed meanwhile."""
        return await asyncio.shield(self._draining) if self._draining else True

    async def terminate(self, child: Process) -> bool:
        try:
            return await child.terminate()
        finally:
            self._terminated.set()
            self.outbox.wake()

    async def _drain(self, child: Process) -> bool:
        try:
            await child.drain()
        except StdinClosed:
            return False
        finally:
            self._unread, self._draining = 0, None
        return True

    async def _run(self, spawn: AbstractAsyncContextManager[Process], on_finished: Callable[[], None]) -> None:
        try:
            async with spawn as child:
                events = child.events()
                self._child = child
                self._tried.set()
                await asyncio.sleep(0)  # the answer to the start goes first
                async for event in events:
                    self.outbox.add(event)
                    while self.outbox.full and not (self.outbox.closed or self._terminated.is_set()):
                        await self.outbox.room()
                await self._outlast_descendants(child)
        except Exception as error:
            if self._child:
                raise
            self.failure = error
        finally:
            self._tried.set()
            on_finished()

    async def _outlast_descendants(self, child: Process) -> None:
        """One that has let go of the output, such as a server under `nohup`, lives on until it is terminated."""
        seconds = FIRST_LOOK_SECONDS
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._terminated.wait()
                    return
            if not await child.started_within(math.inf):
                return
            seconds = min(2 * seconds, LAST_LOOK_SECONDS)
