"""Serving many calls and streams at once over one connection, whatever carries its messages. See docs/http.md."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from hostler import protocol as ops
from hostler.client.links import Link
from hostler.model.errors import Disconnected, HostlerError, Misuse, TooLarge
from hostler.model.nesting import check_values, decode_json
from hostler.rpc.calls import detach

log = logging.getLogger("hostler")

R = TypeVar("R")

MAX_CALLS = 256
HOPS = 2  # the tasks that the host may hand a call through before it acts


class _Message(Struct, frozen=True):
    id: int | None = None
    method: str = ""
    params: Raw = Raw(b"{}")
    key: str | None = None
    cancel: int | None = None


class KeyedLink(Link):
    @abstractmethod
    async def call(self, operation: ops.Operation[R], key: str | None = None) -> R:
        """A call that is repeated with the same `key` acts only once."""


def as_daemon_error(error: Exception) -> HostlerError:
    """A fault of hostler's own goes to the log, and its caller is only told where to look."""
    if isinstance(error, HostlerError):
        return error
    log.error("A call failed", exc_info=error)
    return HostlerError("The daemon failed. `hostler daemon logs` says why.")


def described(error: HostlerError) -> dict[str, object]:
    return {"error": {"code": error.code, "message": str(error).encode(errors="replace").decode()}}


class Multiplexer:
    """Each message is one JSON text. `send` waits while the reader is behind, or raises `Disconnected`."""

    def __init__(self, link: KeyedLink, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._link = link
        self._send = send
        self._sending = asyncio.Lock()  # so that streams take turns, each with one page at most
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._watching: set[asyncio.Task[None]] = set()  # waits and streams, which end when nobody listens

    async def serve(self, receive: Callable[[], Awaitable[bytes]]) -> None:
        """Until `receive` raises `Disconnected`. Calls start in the order of their messages."""
        try:
            with suppress(Disconnected):
                while True:
                    await self._take(await receive())
                    for _ in range(HOPS):  # or the next call could overtake it
                        await asyncio.sleep(0)
        finally:
            for task in self._watching:
                task.cancel()
            await asyncio.gather(*self._watching, return_exceptions=True)

    async def _take(self, text: bytes) -> None:
        try:
            message = decode_json(Raw(text), _Message, "That message is not a call")  # `_start` counts its values
        except Misuse as error:
            await self._answer(None, described(error))
            return
        if message.cancel is not None:
            if self._calls.get(message.cancel) in self._watching:
                self._calls.pop(message.cancel).cancel()
        elif message.method == "ping":
            await self._answer(message.id, {"result": None})
        else:
            try:
                self._start(message, text)
            except Exception as error:
                await self._answer(message.id, described(as_daemon_error(error)))

    def _start(self, message: _Message, text: bytes) -> None:
        if (call := message.id) is None or call in self._calls:
            raise Misuse("A call needs an `id`: a whole number that no other call under way has.")
        if len(self._calls) >= MAX_CALLS:
            raise TooLarge(f"A connection may have {MAX_CALLS} calls under way. Wait for one, or cancel it.")
        check_values(text, "The call")
        operation = ops.decode(message.method, message.params)
        task = self._calls[call] = detach(self._run(call, operation, message.key))
        if isinstance(operation, ops.Streaming | ops.Wait):
            self._watching.add(task)
            task.add_done_callback(self._watching.discard)

    async def _run(self, call: int, operation: ops.Operation[Any], key: str | None) -> None:
        try:
            outcome: dict[str, object] = {"result": await self._perform(call, operation, key)}
        except Exception as error:
            outcome = described(as_daemon_error(error))
        try:
            with suppress(Disconnected):
                await self._answer(call, outcome)
        finally:
            self._calls.pop(call, None)

    async def _perform(self, call: int, operation: ops.Operation[Any], key: str | None) -> object:
        if not isinstance(operation, ops.Streaming):
            return await self._link.call(operation, key)
        async with aclosing(self._link.stream(operation)) as pages:
            async for page in pages:
                async with self._sending:
                    await self._send(b'{"id":%d,"page":[%b]}' % (call, b",".join(page)))
        return None

    async def _answer(self, call: int | None, outcome: dict[str, object]) -> None:
        async with self._sending:
            try:
                await self._send(msgspec.json.encode({"id": call, **outcome}))
            except TooLarge as error:  # or its caller would wait for ever
                await self._send(msgspec.json.encode({"id": call, **described(error)}))
