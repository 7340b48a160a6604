"""The input of a process on a server."""

import asyncio

from hostler.execution import wire
from hostler.execution.remote.session import Session
from hostler.model.errors import Disconnected, HostlerError, StdinClosed
from hostler.process.tree import CTRL_D


class Stdin:
    """One write is under way at a time, as a server may take calls in any order. Its id makes it safe to repeat."""

    def __init__(self, session: Session, start: wire.Start) -> None:
        self._session = session
        self._start = start
        self._open = bool(start.tty or start.pipe_stdin)
        self._owes_end = False
        self._buffer = bytearray()
        self._failure: HostlerError | None = None
        self._idle = asyncio.Event()
        self._idle.set()

    def write(self, data: bytes) -> None:
        if not self._open:
            raise self._closed()
        self._buffer += data
        self._wake()

    async def drain(self) -> None:
        await self._idle.wait()
        if self._buffer:
            raise self._failure or self._closed()

    def close(self) -> None:
        if not self._open:
            return
        if self._session.ours:
            self._owes_end = True
        elif self._start.tty:
            self._buffer += CTRL_D
        else:
            self._session.require("end a command's input")
        self._open = False
        self._wake()

    def abort(self, failure: HostlerError | None = None) -> None:
        self._open = False
        self._failure = self._failure or failure

    def _wake(self) -> None:
        if self._idle.is_set():
            self._idle.clear()
            self._session.background(self._send())

    async def _send(self) -> None:
        session, name = self._session, self._start.process_id
        try:
            while piece := bytes(self._buffer[: wire.MAX_BLOCK_BYTES]):
                write = wire.Write(name, wire.pack(piece), session.new_name())
                if (await session.call(wire.WRITE, write, repeat=True, urgent=False)).status != "accepted":
                    return self.abort()
                del self._buffer[: len(piece)]
            if self._owes_end:
                await session.call(wire.CLOSE_STDIN, wire.OfProcess(name), repeat=True, urgent=False)
        except HostlerError as error:
            self.abort(error if isinstance(error, Disconnected) else None)
        finally:
            self._idle.set()

    def _closed(self) -> StdinClosed:
        program = self._start.argv[0]
        return StdinClosed(f"The input of {program} is closed: it was not asked for, or either side has ended it.")
