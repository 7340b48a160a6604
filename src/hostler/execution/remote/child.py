"""A process on a server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from hostler.execution import wire
from hostler.execution.remote.backlog import Backlog
from hostler.execution.remote.ordering import Missed, Ordering
from hostler.execution.remote.session import Session
from hostler.execution.remote.stdin import Stdin
from hostler.model.errors import Disconnected, HostlerError, InvalidState, Misuse, SpawnFailed, StdinClosed
from hostler.process import Closed, Exited, Gap, Output, ProcessEvent
from hostler.process.events import EventLog
from hostler.process.tree import CTRL_C

TICK_SECONDS, QUIET_TICKS, MOST_TICKS = 0.1, 5, 30
PACE_SECONDS = 0.4  # well within the time for which our server holds a poll's place
MISSED = Output(0, "stdout", b"")  # how a gap on the server lies in the log


class RemoteChild:
    """`process.Process` says what each method does. Events have numbers of their own, not the server's."""

    def __init__(self, session: Session, start: wire.Start, on_refused: Callable[[str], None] | None) -> None:
        self.backlog = Backlog[Output | Exited](self._on_caught_up)
        self.failure: HostlerError | None = None
        self._session = session
        self._start = start
        self._name = start.process_id
        self._on_refused = on_refused
        self._refused: set[str] = set()
        self._stdin = Stdin(session, start)
        self._ordering = Ordering()
        self._log = EventLog(self._on_room)
        self._last: list[Output | Exited | Closed] = []  # what follows the backlog, however full that is
        self._started = self._closed = False
        self._code: int | None = None
        self._exited = asyncio.Event()
        self._ended = asyncio.Event()
        self._ending: asyncio.Task[bool] | None = None
        self._pacing: asyncio.Task[None] | None = None
        self._taken = asyncio.Event()  # output has reached the log

    async def start(self) -> None:
        keepers = [self._log.read(0)]  # nothing is dropped before the caller can ask for it
        self._starting = self._session.background(self._begin())
        await asyncio.shield(self._starting)
        asyncio.get_running_loop().call_soon(keepers.clear)

    def events(self, after: int = 0) -> AsyncIterator[ProcessEvent]:
        return _Reader(self, self._log.read(after))

    def write(self, data: bytes) -> None:
        if self.failure:
            raise self.failure
        self._stdin.write(data)

    async def drain(self) -> None:
        await self._stdin.drain()

    def close_stdin(self) -> None:
        self._stdin.close()

    def interrupt(self) -> None:
        if self._start.tty and not self._session.ours:
            with suppress(StdinClosed):
                self._stdin.write(CTRL_C)
        else:
            self._tell(wire.SIGNAL, wire.Signal(self._name, "interrupt"), repeat=False)

    def resize(self, rows: int, columns: int) -> None:
        if not self._start.tty:
            raise Misuse("Only a process on a PTY has a size. Start it with `pty=(rows, columns)`.")
        self._session.require("resize a terminal")
        self._tell(wire.RESIZE, wire.Resize(self._name, max(rows, 1), max(columns, 1)), repeat=True)

    async def wait(self) -> int:
        await self._exited.wait()
        if self._code is None:
            raise self.failure or InvalidState("The server ended the process without its exit code.")
        return self._code

    async def terminate(self) -> bool:
        """If cancelled, it goes on in the background."""
        first = not self._ending
        self._ending = self._ending or self._session.background(self._end())
        return await asyncio.shield(self._ending) and first

    def hear(self, notification: Any) -> None:
        if not isinstance(notification, wire.ProcessRefused):
            for event in self._ordering.add(notification):
                self._take(event)
        elif self._on_refused and notification.host not in self._refused:
            self._refused.add(notification.host)
            asyncio.get_running_loop().call_soon(self._on_refused, notification.host)

    def resumed(self) -> None:
        if self._started:
            self._session.background(self._catch_up())

    def fail(self, error: HostlerError) -> None:
        self.failure = error
        self._stdin.abort(error)
        self._close()

    async def _begin(self) -> None:
        session = self._session
        session.listen(self._name, self)
        connections = session.connections
        try:
            await session.call(wire.START, self._start, repeat=True)  # a server refuses an id that it has
        except BaseException as error:
            if not (isinstance(error, InvalidState) and session.connections > connections):
                session.forget(self._name)
                if isinstance(error, SpawnFailed) and not session.ours:
                    place = wire.to_path(self._start.cwd)
                    raise SpawnFailed(f"Cannot start {self._start.argv[0]} in {place}: {error}.") from None
                raise
        self._started = True
        if session.connections > connections:
            self.resumed()

    async def _catch_up(self) -> None:
        try:
            asked = wire.Read(self._name, after_seq=self._ordering.seq, wait_ms=0)
            polled = await self._session.call(wire.READ, asked, repeat=True)
            for event in self._ordering.add_polled(self._name, polled):
                self._take(event)
            if polled.failure:
                raise HostlerError(polled.failure)
            self._begin_pacing()  # the server now waits for a next poll
        except HostlerError as error:
            if not self._closed:
                self.fail(Disconnected(f"The rest of {self._start.argv[0]}'s output is lost. {error}"))

    def _begin_pacing(self) -> None:
        if self._session.ours and (not self._pacing or self._pacing.done()):
            self._pacing = self._session.background(self._pace())

    async def _pace(self) -> None:
        """Our server lets a child run only so far past its last poll, which slows this one and no other."""
        place = self._ordering.seq
        with suppress(HostlerError):
            while not self._closed and (self.backlog or self._taken.is_set()):
                self._taken.clear()
                place = place if self.backlog else self._ordering.seq
                await self._session.call(
                    wire.READ, wire.Read(self._name, place, max_bytes=0), repeat=True, urgent=False
                )
                await _at_most(PACE_SECONDS, self._taken)

    async def _end(self) -> bool:
        await asyncio.wait([self._starting])
        if not self._started:
            return False
        was_running = self._code is None
        ended = await self._session.call(wire.TERMINATE, wire.OfProcess(self._name), repeat=True)
        with self._session.urgently():
            # Codex's server leaves background jobs alone, and they may hold the output for ever.
            await (self._ended if self._session.ours else self._exited).wait()
        self._close()
        return was_running and ended.running

    def _tell(self, method: wire.Method[Any, Any], params: wire.OfProcess, *, repeat: bool) -> None:
        async def tell() -> None:
            with suppress(HostlerError):  # the process or the session has ended, which its events say
                await self._session.call(method, params, repeat=repeat, urgent=False)

        if self._code is None and not self._closed:
            self._session.background(tell())

    def _take(self, event: wire.ProcessOutput | wire.ProcessExited | wire.ProcessClosed | Missed) -> None:
        if self._closed:
            return
        if isinstance(event, wire.ProcessOutput):
            if data := wire.unpack(event.chunk):
                self._deliver(Output(0, "stderr" if event.stream == "stderr" else "stdout", data))
        elif isinstance(event, wire.ProcessExited):
            self._code = -event.signal if event.signal else event.exit_code
            self._stdin.abort()
            if self._session.ours:
                self._announce_exit()
            else:
                self._session.background(self._settle())
        elif isinstance(event, wire.ProcessClosed):
            self._close()
        else:
            self._deliver(MISSED)

    async def _settle(self) -> None:
        """Codex's server tells of an exit before the last output, so wait for the close, or for a pause."""
        ticks = quiet = 0
        while not self._closed and quiet < QUIET_TICKS and ticks < MOST_TICKS:
            seq = self._ordering.seq
            await _at_most(TICK_SECONDS, self._ended)
            if not self._session.holding:
                ticks, quiet = ticks + 1, quiet + 1 if seq == self._ordering.seq else 0
        self._announce_exit()

    def _announce_exit(self) -> None:
        if self._code is not None and not self._exited.is_set():
            self._deliver(Exited(0, self._code))
        self._exited.set()

    def _close(self) -> None:
        if not self._closed:
            self._closed = True
            self._announce_exit()
            self._stdin.abort()
            self._session.forget(self._name)
            self._ended.set()
            self._taken.set()
            self._last.append(Closed(0))
            self._refill()

    def _deliver(self, event: Output | Exited) -> None:
        if not (self._log.full or self.backlog or self._last):
            self._append(event)
            self._taken.set()
        elif self._last or not self.backlog.put(event, len(event.data) if isinstance(event, Output) else 0):
            event = MISSED if isinstance(event, Output) else event
            if self._last[-1:] != [event]:
                self._last.append(event)
        if self.backlog.crowded:
            self._begin_pacing()

    def _on_caught_up(self) -> None:
        self._taken.set()
        self._session.reconsider()

    def _on_room(self) -> None:
        asyncio.get_running_loop().call_soon(self._refill)  # the log is in the middle of a read

    def _refill(self) -> None:
        while self.backlog and not self._log.full:
            self._append(self.backlog.take())
        while self._last and not self.backlog:
            self._append(self._last.pop(0))

    def _append(self, event: Output | Exited | Closed) -> None:
        self._log.append(replace(event, seq=self._log.next_seq))


async def _at_most(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class _Reader(AsyncIterator[ProcessEvent]):
    def __init__(self, child: RemoteChild, events: AsyncIterator[ProcessEvent]) -> None:
        self._child = child
        self._events = events

    async def __anext__(self) -> ProcessEvent:
        event = await anext(self._events, None)
        if isinstance(event, Output):
            return event if event.data else Gap(event.seq, 1)
        if self._child.failure and not isinstance(event, Exited | Gap):
            raise self._child.failure
        if event is None:
            raise StopAsyncIteration
        return event
