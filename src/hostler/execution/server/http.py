"""The HTTP requests of one connection."""

import asyncio
from contextlib import AbstractAsyncContextManager

from hostler.execution import wire
from hostler.execution.executor import Executor, Request, Response
from hostler.execution.server import limits
from hostler.execution.server.peer import Peer
from hostler.model.errors import Misuse, TimedOut, TooLarge


class HttpCalls:
    def __init__(self, executor: Executor, peer: Peer) -> None:
        self._executor = executor
        self._peer = peer
        self._streams: dict[str, asyncio.Task[None]] = {}

    async def request(self, params: wire.HttpRequest) -> wire.HttpResponse:
        if not params.url.lower().startswith(("http://", "https://")):
            raise Misuse("Only http and https URLs can be requested. Check the URL.")
        if params.timeout_ms == 0:
            raise TimedOut("The request timed out at once. For no time-out, leave timeoutMs out.")
        exchange = self._executor.http(
            Request(
                params.method,
                params.url,
                [(header.name, header.value) for header in params.headers or ()],
                wire.unpack(params.body_base64),
                params.redirect_policy != "stop",
                None if params.timeout_ms is None else params.timeout_ms / 1000,
            )
        )
        if not params.stream_response:
            return await _whole(exchange)
        id = params.request_id
        if id in self._streams:
            raise Misuse(f"The stream {id[:200]} is still running. Choose another requestId.")
        if len(self._streams) >= limits.STREAMS:
            raise TooLarge(f"A connection has at most {limits.STREAMS} HTTP streams. Wait for some to end.")
        head: asyncio.Future[wire.HttpResponse] = asyncio.get_running_loop().create_future()
        self._streams[id] = task = asyncio.create_task(self._stream(id, exchange, head))
        task.add_done_callback(lambda _: self._on_end(id, head))
        return await head

    async def cancel(self, params: wire.OfStream) -> wire.Body:
        if task := self._streams.get(params.request_id):
            task.cancel()
            await asyncio.wait([task])
        return wire.Body()

    async def release(self) -> None:
        for task in self._streams.values():
            task.cancel()
        if self._streams:
            await asyncio.wait(self._streams.values())

    async def _stream(
        self, id: str, exchange: AbstractAsyncContextManager[Response], head: asyncio.Future[wire.HttpResponse]
    ) -> None:
        seq, error = 0, None
        try:
            async with exchange as response:
                head.set_result(_answer(response, b""))
                seq = 1
                await asyncio.sleep(0)  # the answer goes first
                async for chunk in response.body:
                    self._peer.notify(wire.BodyDelta(id, seq, wire.pack(chunk)))
                    seq += 1
                    await self._peer.channel.drain()
        except asyncio.CancelledError:
            error = "The stream was cancelled."
            raise
        except Exception as failure:
            error = wire.to_error(failure, exact=False).message
            if not head.done():
                head.set_exception(failure)
        finally:
            if seq:
                self._peer.notify(wire.BodyDelta(id, seq, wire.NO_BYTES, True, error))

    def _on_end(self, id: str, head: asyncio.Future[wire.HttpResponse]) -> None:
        del self._streams[id]
        if not head.done():
            head.set_exception(ConnectionAbortedError("The stream was cancelled."))


async def _whole(exchange: AbstractAsyncContextManager[Response]) -> wire.HttpResponse:
    async with exchange as response:
        body = bytearray()
        async for chunk in response.body:
            body += chunk
            if len(body) > limits.BODY_BYTES:
                raise TooLarge(f"The response is larger than {limits.BODY_BYTES >> 20} MiB. Ask for it as a stream.")
        return _answer(response, bytes(body))


def _answer(response: Response, body: bytes) -> wire.HttpResponse:
    return wire.HttpResponse(response.status, [wire.Header(*header) for header in response.headers], wire.pack(body))
