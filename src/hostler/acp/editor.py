"""The connection to the editor: JSON-RPC on standard input and output."""

import asyncio
import logging
import socket
import sys
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, redirect_stdout
from typing import Any, TypeVar

import msgspec

from hostler.model.errors import HostlerError, Misuse, NotFound, NotLoggedIn, TooLarge, Unsupported, from_code
from hostler.model.events import Failure
from hostler.model.nesting import decode_json
from hostler.rpc import jsonrpc
from hostler.rpc.bridge import bridge
from hostler.rpc.calls import Calls
from hostler.rpc.channel import LineChannel
from hostler.rpc.lines import MAX_LINE, LineSplitter

T = TypeVar("T")
Json = dict[str, Any]

INVALID_REQUEST = -32600
INTERNAL_ERROR = -32603
AUTH_REQUIRED = -32000
RESOURCE_NOT_FOUND = -32002
LAST_WORDS_SECONDS = 1

_NUMBERS = (
    (NotLoggedIn, AUTH_REQUIRED),
    (NotFound, RESOURCE_NOT_FOUND),
    ((Misuse, TooLarge, Unsupported), jsonrpc.INVALID_PARAMS),
)

log = logging.getLogger("hostler")


class Editor:
    def __init__(self, channel: LineChannel) -> None:
        self._channel = channel
        self._calls = Calls[jsonrpc.Message]()
        self._room = asyncio.Event()
        self._leaving = False

    async def receive(self) -> jsonrpc.Message:
        """The next request or notification. Raises `Disconnected` at the end of input."""
        while True:
            line = await self._channel.receive()
            if len(line) > MAX_LINE:
                self.refuse(None, INVALID_REQUEST, f"A message may hold {MAX_LINE >> 20} MiB. Send less at once.")
                continue
            try:
                message = decode_json(line.removeprefix(b"\xef\xbb\xbf"), jsonrpc.Message, "That line is not JSON-RPC")
            except (Misuse, TooLarge) as error:
                is_json = isinstance(error, TooLarge) or isinstance(error.__cause__, msgspec.ValidationError)
                self.refuse(None, INVALID_REQUEST if is_json else jsonrpc.PARSE_ERROR, str(error))
            else:
                if message.method is not None:
                    return message
                if message.id is None and not message.error:
                    self.refuse(None, INVALID_REQUEST, "That message has neither a `method` nor an `id`.")
                self._calls.answer(message.id, message)

    def respond(self, call: jsonrpc.Id, result: Json) -> None:
        self._send(jsonrpc.response(call, result))

    def refuse(self, call: jsonrpc.Id | None, number: int, message: str, data: object = None) -> None:
        self._send(jsonrpc.failure(call, jsonrpc.Error(number, message, data)))

    def fail(self, call: jsonrpc.Id, failure: Failure) -> None:
        error = from_code(failure.code, "")
        number = next((number for kinds, number in _NUMBERS if isinstance(error, kinds)), INTERNAL_ERROR)
        facts = {name: value for name, value in msgspec.structs.asdict(failure).items() if value is not None}
        self.refuse(call, number, facts.pop("message"), facts)

    def update(self, session: str, updates: Iterable[Json]) -> None:
        for update in updates if self._channel.writable or not self._leaving else ():
            self._send(jsonrpc.notification("session/update", {"sessionId": session, "update": update}))

    async def drain(self) -> None:
        """While the editor is behind, what it has not read waits in the store."""
        while not (self._channel.writable or self._leaving):
            self._room.clear()
            self._channel.when_writable(self._room.set)
            await self._room.wait()

    def stop_waiting(self) -> None:
        """The editor may never read again, so from now on it is sent only the updates that there is room for."""
        self._leaving = True
        self._room.set()

    async def ask(self, method: str, params: Json, answer: type[T]) -> T | None:
        """`None` if the editor gives an error or nonsense. Cancelling this withdraws the question."""
        asked: list[str] = []

        def send(call: str) -> None:
            asked.append(call)
            self._send(jsonrpc.request(call, method, params))

        try:
            response = await self._calls.make(send)
            if response.error:
                raise HostlerError(response.error.message)
            return decode_json(response.result, answer)
        except asyncio.CancelledError:
            self._send(jsonrpc.notification("$/cancel_request", {"requestId": asked[0]}))
            raise
        except HostlerError as error:
            log.warning("The editor did not answer %s: %s", method, error)
            return None

    def _send(self, line: bytes) -> None:
        self._channel.send(line[:-1])


@asynccontextmanager
async def on_stdio() -> AsyncIterator[Editor]:
    ours, theirs = socket.socketpair()
    copying = threading.Thread(target=bridge, args=[theirs], daemon=True)
    copying.start()
    _, channel = await asyncio.get_running_loop().connect_accepted_socket(
        lambda: LineChannel(LineSplitter("The editor", clip=True)), ours
    )
    try:
        with redirect_stdout(sys.stderr):  # a stray `print` must not reach the editor
            yield Editor(channel)
    finally:
        channel.hang_up()
        await asyncio.to_thread(copying.join, LAST_WORDS_SECONDS)
        channel.close()
