"""An HTTP request that a server makes."""

import asyncio
import errno
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import monotonic

from hostler.execution import wire
from hostler.execution.executor import Request, Response
from hostler.execution.remote.backlog import Backlog
from hostler.execution.remote.session import Session
from hostler.model.errors import Disconnected, HostlerError, TimedOut, TooLarge


@asynccontextmanager
async def request(session: Session, wanted: Request) -> AsyncIterator[Response]:
    body = _Body(session, wanted.seconds)
    params = wire.HttpRequest(
        wanted.method,
        wanted.url,
        body.name,
        [wire.Header(*header) for header in wanted.headers],
        wire.pack(wanted.body) if wanted.body else wire.NULL,
        "follow" if wanted.follow_redirects else "stop",
        stream_response=True,
        timeout_ms=None if wanted.seconds is None else math.ceil(wanted.seconds * 1000),
    )
    session.listen(body.name, body)  # the body, even its end, may overtake the head
    try:
        try:
            head = await session.call(wire.HTTP, params, repeat=False)
        except HostlerError as error:
            raise body.explain("The request failed", error) if type(error) is HostlerError else error from None
        body.answered = True
        yield Response(head.status, [(header.name, header.value) for header in head.headers], body)
    finally:
        if not body.ended and session.ours:
            session.background(_cancel(session, body.name))
        body.abandon()


async def _cancel(session: Session, name: str) -> None:
    with suppress(HostlerError):
        await session.call(wire.CANCEL_HTTP, wire.OfStream(name), repeat=False, urgent=False)


class _Body(AsyncIterator[bytes]):
    def __init__(self, session: Session, seconds: float | None) -> None:
        self.name = session.new_name()
        self.backlog = Backlog[bytes](session.reconsider)
        self.answered = self.ended = False
        self._session = session
        self._seconds = seconds
        self._began = monotonic()
        self._early: dict[int, wire.BodyDelta] = {}
        self._seq = 0
        self._end: Exception | None = None
        self._news = asyncio.Event()

    async def __anext__(self) -> bytes:
        while not self.backlog:
            if self._end:
                raise self._end
            self._news.clear()
            await self._news.wait()
        return self.backlog.take()

    def hear(self, notification: wire.BodyDelta) -> None:
        self._early[notification.seq] = notification
        while not self._end and (delta := self._early.pop(self._seq + 1, None)):
            self._seq += 1
            if (data := wire.unpack(delta.delta_base64)) and not self.backlog.put(data, len(data)):
                self.fail(TooLarge("The response was cut short: its reader fell too far behind. Read it sooner."))
            elif delta.error or delta.done:
                self.ended = True
                self.fail(
                    self.explain("The response was cut short", delta.error) if delta.error else StopAsyncIteration()
                )
        self._news.set()

    def resumed(self) -> None:
        if self.answered:
            self.fail(Disconnected("The response was cut short when the connection broke. Make the request again."))

    def fail(self, error: Exception) -> None:
        self._end = self._end or error
        self._session.forget(self.name)
        self._news.set()

    def abandon(self) -> None:
        if self.backlog:
            self.backlog.clear()
            self._end = None
        self.fail(Disconnected("The response was cut short when its block ended. Read it inside the block."))

    def explain(self, failure: str, cause: object) -> Exception:
        """The protocol has only words for it, so the clock says whether it was the time-out."""
        if self._seconds is not None and monotonic() - self._began >= self._seconds:
            return TimedOut(f"The request timed out after {self._seconds} s. Allow it more time.")
        return ConnectionError(errno.EIO, f"{failure}: {str(cause).removeprefix(f'{failure}: ')}")
