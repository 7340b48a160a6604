"""One client's requests: each is decoded, handled and answered, and none holds up another."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import msgspec

from hostler.execution import wire
from hostler.execution.server import codex_config, limits
from hostler.execution.server.files import Encoded, FileCalls
from hostler.execution.server.http import HttpCalls
from hostler.execution.server.machine import Machine
from hostler.execution.server.peer import Peer
from hostler.execution.server.session import Session, Sessions
from hostler.model.errors import Disconnected, HostlerError, InvalidState, Misuse, TooLarge, Unsupported
from hostler.model.nesting import decode_json
from hostler.rpc import jsonrpc

log = logging.getLogger("hostler")

NO_ID = -1
LEADING_ID = re.compile(
    rb'\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[\w./]*"\s*,)*\s*"id"\s*:\s*(0|-?[1-9]\d*|"[ !#-\[\]-~]*")\s*,'
)

P = TypeVar("P")
R = TypeVar("R")
Route = tuple[type[Any], Callable[[Any], Awaitable[object]]]


class Connection:
    """One task reads and handles requests. When a request has to wait, it keeps that task, and a new one reads on."""

    def __init__(self, machine: Machine, sessions: Sessions, peer: Peer) -> None:
        self._machine = machine
        self._sessions = sessions
        self._peer = peer
        self._channel = peer.channel
        self._loop = asyncio.get_running_loop()
        self._files = FileCalls(machine, peer)
        self._http = HttpCalls(machine.executor, peer)
        self._session: Session | None = None
        self._routes: dict[str, Route] = {}  # empty until the handshake ends
        self._tasks: set[asyncio.Task[None]] = set()
        self._reader: asyncio.Task[None] | None = None
        self._read_all = asyncio.Event()

    async def serve(self) -> None:
        try:
            self._start_reader()
            await self._read_all.wait()
            self._detach()
            if self._tasks:  # a client that has only closed its own half still hears the quick answers
                await asyncio.wait(self._tasks, timeout=limits.LAST_WORDS_SECONDS)
        finally:
            self._read_all.set()
            self._detach()
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks)
            await self._http.release()
            await self._files.release()

    def _detach(self) -> None:
        self._peer.part()
        if self._session:
            self._sessions.detach(self._session, self._peer)

    def _start_reader(self) -> None:
        if not self._read_all.is_set():
            self._channel.hurry()
            self._reader = self._loop.create_task(self._read())
            self._tasks.add(self._reader)
            self._reader.add_done_callback(self._tasks.discard)

    async def _read(self) -> None:
        task, channel = self._reader, self._channel
        while task is self._reader:
            if self._peer.swamped:
                await channel.drain()
            try:
                handling = self._handle(await channel.receive())
            except Disconnected:
                self._read_all.set()
                return
            relief = self._loop.call_soon(self._start_reader)  # it runs only if the request waits
            await handling
            relief.cancel()

    async def _handle(self, data: bytes) -> None:
        id: jsonrpc.Id | None = None
        try:
            message = _decode(data)
            id = message.id
            if message.method is None:
                raise InvalidState("This is not a request: it has no method.")
            if id is None:
                self._on_notification(message.method)
                return
            answer = self._call(message.method, message.params)
            del message
            data = b""  # so a request that waits holds only what its handler keeps
            result = await answer
            parts = result if isinstance(result, tuple) else (wire.encode(result),)
            self._channel.send(b'{"id":%b,"result":' % wire.encode(id), *parts, b"}")
        except Exception as error:
            if not isinstance(error, HostlerError | OSError):
                log.exception("A request failed")
            failure = wire.to_error(error, exact=self._peer.ours)
            self._channel.send(wire.encode({"id": _guess_id(data, error) if id is None else id, "error": failure}))

    def _call(self, method: str, params: msgspec.Raw) -> Awaitable[object]:
        if method == wire.INITIALIZE.name:
            shape, handler = _route(wire.INITIALIZE, self._initialize)[1]
        elif not self._routes:
            raise InvalidState("The handshake has not ended. Send `initialize`, and then `initialized`.")
        elif method not in self._routes:
            raise Unsupported(f"This server has no method {method[:200]}.")
        elif self._session and self._session.peer is not self._peer:
            raise InvalidState("The session has moved from this connection. Use the one that resumed it.")
        elif len(self._tasks) > limits.REQUESTS and method != wire.TERMINATE.name:  # which ends what others wait for
            raise TooLarge(f"A connection has at most {limits.REQUESTS} requests in flight. Wait for some answers.")
        else:
            shape, handler = self._routes[method]
        params = params if params != wire.NULL else msgspec.Raw(b"{}")
        return handler(decode_json(params, shape, f"The params of {method} are not valid"))

    async def _initialize(self, params: wire.Initialize) -> wire.Initialized:
        if self._session:
            raise InvalidState("`initialize` may be sent only once on a connection.")
        self._peer.ours = self._channel.takes_any_frame = params.hostler
        self._session = self._sessions.attach(self._peer, params.resume_session_id)
        self._peer.keep_pinging()
        return wire.Initialized(self._session.id, self._machine.info)

    def _on_notification(self, method: str) -> None:
        """One that we do not know asks for no answer, and gets none."""
        self._channel.hurry()
        if method != "initialized":
            return
        if not (session := self._session):
            raise InvalidState("`initialized` came first. Send `initialize` before it.")
        files, http = self._files, self._http
        self._routes = dict(
            [
                _route(wire.INFO, partial(_constant, self._machine.info)),
                _route(wire.STATUS, partial(_constant, wire.Status("ready"))),
                _route(wire.READ_CONFIG, lambda params: asyncio.to_thread(codex_config.read, params)),
                _route(wire.START, session.start),
                _route(wire.READ, partial(session.read, self._peer)),
                _route(wire.WRITE, session.write),
                _route(wire.SIGNAL, session.signal),
                _route(wire.TERMINATE, session.terminate),
                _route(wire.RESIZE, session.resize),
                _route(wire.CLOSE_STDIN, session.close_stdin),
                _route(wire.READ_FILE, files.read),
                _route(wire.WRITE_FILE, files.write),
                _route(wire.METADATA, files.metadata),
                _route(wire.METADATA_BATCH, files.metadata_batch),
                _route(wire.CANONICALIZE, files.canonicalize),
                _route(wire.READ_DIRECTORY, files.entries),
                _route(wire.WALK, files.walk),
                _route(wire.CREATE_DIRECTORY, files.make_directory),
                _route(wire.REMOVE, files.remove),
                _route(wire.COPY, files.copy),
                _route(wire.OPEN, files.open),
                _route(wire.CLOSE, files.close),
                _route(wire.READ_BLOCK, files.read_block),
                _route(wire.WRITE_BLOCK, files.write_block),
                _route(wire.WATCH_MISSING, files.watch_missing),
                _route(wire.HTTP, http.request),
                _route(wire.CANCEL_HTTP, http.cancel),
            ]
        )


def _route(method: wire.Method[P, R], handler: Callable[[P], Awaitable[R | Encoded]]) -> tuple[str, Route]:
    return method.name, (method.params, handler)


async def _constant(value: R, _: wire.Body) -> R:
    return value


def _decode(data: bytes) -> jsonrpc.Message:
    if len(data) > limits.MESSAGE_BYTES:
        raise TooLarge(f"A message is at most {limits.MESSAGE_BYTES >> 20} MiB. Write a large file in blocks.")
    try:
        return decode_json(data, jsonrpc.Message, "This is not a JSON-RPC message")
    except Misuse as error:
        raise InvalidState(str(error)) from None


def _guess_id(data: bytes, error: Exception) -> object:
    """The sender of an oversized request waits for its answer like any other."""
    found = isinstance(error, TooLarge) and LEADING_ID.match(data, endpos=256)
    return msgspec.Raw(found[1]) if found else NO_ID
