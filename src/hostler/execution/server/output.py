"""One process's events on their way to the client: in order, and kept until they are known to have arrived."""

import asyncio
import re
from collections import deque
from contextlib import suppress
from itertools import islice

import pybase64
from msgspec import Struct

from hostler.execution import wire
from hostler.execution.server import limits
from hostler.execution.server.peer import PING_BYTES, Peer
from hostler.model.errors import InvalidState
from hostler.process import Closed, Exited, Gap, Output, ProcessEvent
from hostler.process.events import EVENT_BYTES

LONGEST_WAIT_MS = 2**31
DENIAL = re.compile(rb"operation not permitted|permission denied|read-only file system|network is unreachable")


class _Entry(Struct, frozen=True, gc=False):
    seq: int
    event: Output | Exited | Closed
    start: int  # the cost of all that came before


class Outbox:
    """Events go out as notifications, and `read` gives them to a client that polls.

    Such a client may ignore the notifications, so each poll holds its place for a while. So does a resume, which also
    holds back the notifications: a client catches up by a poll, and Codex's fails if they run far ahead of it.
    """

    def __init__(self, id: str, peer: Peer | None, *, tty: bool, sandboxed: bool) -> None:
        self.closed = False
        self._id = id
        self._peer = peer
        self._tty = tty
        self._sandboxed = sandboxed
        self._opening = b'{"method":"process/output","params":{"processId":%b,"seq":' % wire.encode(id)
        self._entries: deque[_Entry] = deque()
        self._last = self._sent = self._confirmed = self._cost = 0
        self._exit: wire.ProcessExited | None = None
        self._failure: str | None = None
        self._refused: list[str] = []
        self._held: int | None = None  # where the next poll is expected to begin
        self._hold_timer: asyncio.TimerHandle | None = None
        self._catching_up = False
        self._changed = asyncio.Event()

    @property
    def delivered(self) -> bool:
        return self.closed and self._confirmed == self._last

    @property
    def full(self) -> bool:
        """Whether the child should wait."""
        blocked = self._peer is not None and not self._peer.channel.writable
        return blocked or self._cost - self._cost_through(self._settled) > limits.UNCONFIRMED_BYTES

    async def room(self) -> None:
        """Returns when `full` may have changed."""
        if self._peer and not self._peer.channel.writable:
            self._peer.channel.when_writable(self.wake)
        await self._changed.wait()

    def add(self, event: ProcessEvent) -> None:
        if isinstance(event, Gap):
            self._failure = f"{event.missed} pieces of output were lost as the process began."
            return
        self._last += 1
        self._entries.append(_Entry(self._last, event, self._cost))
        self._cost += EVENT_BYTES + (len(event.data) if isinstance(event, Output) else 0)
        if isinstance(event, Exited):
            signal = -event.code if event.code < 0 else None
            code = 128 + signal if signal else event.code
            self._exit = wire.ProcessExited(self._id, self._last, code, bool(code) and self._looks_denied(), signal)
        self.closed = isinstance(event, Closed)
        self._send()
        self.wake()

    def refuse(self, host: str) -> None:
        self._refused.append(host)
        self._tell_refused([host])

    def attach(self, peer: Peer | None) -> None:
        self._peer = peer
        self._sent = self._confirmed
        self._catching_up = peer is not None and self._sent < self._last
        self.let_go()
        if self._catching_up:
            self._hold(self._confirmed)
        self._tell_refused(self._refused)
        self.wake()

    def let_go(self) -> None:
        self._held = None
        if self._hold_timer:
            self._hold_timer.cancel()

    async def read(self, peer: Peer, after: int, max_bytes: int | None, wait_ms: int) -> wire.Polled:
        self._hold(min(after, self._last))
        self._confirm(min(after, self._last))
        if wait_ms and after >= self._last:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wait_ms, LONGEST_WAIT_MS) / 1000):
                    while after >= self._last and not self.closed and self._peer is peer:
                        await self._changed.wait()
        if self._peer is not peer:
            raise InvalidState("The session has moved from this connection. Read on the one that resumed it.")
        after = min(after, self._last)
        self._hold(after)
        polled = self._poll(after, max_bytes)
        if self._catching_up:
            self._catching_up, self._sent = False, max(self._sent, polled.next_seq - 1)
            asyncio.get_running_loop().call_soon(self._caught_up, peer)  # after the answer
        return polled

    def wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    @property
    def _first(self) -> int:
        return self._last + 1 - len(self._entries)

    @property
    def _settled(self) -> int:
        """Nobody needs the events up to this one any more."""
        return self._confirmed if self._held is None else min(self._confirmed, self._held)

    def _cost_through(self, seq: int) -> int:
        return self._entries[max(seq + 1 - self._first, 0)].start if seq < self._last else self._cost

    def _poll(self, after: int, max_bytes: int | None) -> wire.Polled:
        chunks: list[wire.Chunk] = []
        size, end = 0, self._last + 1
        for entry in islice(self._entries, max(after + 1 - self._first, 0), None):
            if isinstance(event := entry.event, Output):
                size += len(event.data)
                if chunks and max_bytes is not None and size > max_bytes:
                    end = entry.seq
                    break
                chunks.append(wire.Chunk(entry.seq, "pty" if self._tty else event.stream, wire.pack(event.data)))
        failure = self._failure
        if after + 1 < self._first:
            failure = f"The output before event {self._first} was delivered as notifications, and is no longer kept."
        closed = self.closed and end > self._last
        if (exit := self._exit) and exit.seq < end:
            return wire.Polled(
                chunks, end, True, exit.exit_code, closed, failure, bool(exit.sandbox_denied), exit.signal
            )
        return wire.Polled(chunks, end, False, None, closed, failure, False)

    def _send(self) -> None:
        while (peer := self._peer) and not self._catching_up and self._sent < self._last:
            self._sent += 1
            event, size = self._entries[self._sent - self._last - 1].event, EVENT_BYTES
            if isinstance(event, Output):
                stream = b"pty" if self._tty else event.stream.encode()
                head = b'%b%d,"stream":"%b","chunk":"' % (self._opening, self._sent, stream)
                peer.channel.send(head, pybase64.b64encode(event.data), b'"}}')
                size += len(event.data)
            elif isinstance(event, Exited) and self._exit:
                peer.notify(self._exit)
            else:
                peer.notify(wire.ProcessClosed(self._id, self._sent))
                # Until this is confirmed, the process keeps its place. But a pong can delay Codex's next request.
                size = PING_BYTES if peer.ours else PING_BYTES // 64
            peer.sent(size, self._confirm, self._sent)

    def _caught_up(self, peer: Peer) -> None:
        if peer is self._peer:
            peer.sent(0, self._confirm, self._sent)
            peer.ping()
            self._send()

    def _confirm(self, seq: int) -> None:
        self._confirmed = max(self._confirmed, seq)
        self._sent = max(self._sent, self._confirmed)
        entries, settled = self._entries, self._settled
        while len(entries) > 1 and entries[0].seq <= settled and self._cost - entries[1].start >= limits.KEPT_BYTES:
            entries.popleft()
        self.wake()

    def _hold(self, seq: int) -> None:
        self.let_go()
        self._held = seq
        self._hold_timer = asyncio.get_running_loop().call_later(limits.POLL_SECONDS, self._stop_holding)

    def _stop_holding(self) -> None:
        self._held, self._catching_up = None, False
        self._send()
        self._confirm(0)

    def _tell_refused(self, hosts: list[str]) -> None:
        if self._peer and self._peer.ours:
            for host in hosts:
                self._peer.notify(wire.ProcessRefused(self._id, host))

    def _looks_denied(self) -> bool:
        """A guess, as in Codex: the kernel tells only the command."""
        outputs = (entry.event.data for entry in self._entries if isinstance(entry.event, Output))
        return self._sandboxed and bool(DENIAL.search(b"".join(outputs).lower()))
