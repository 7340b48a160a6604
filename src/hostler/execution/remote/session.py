"""One session with a server, carried by one connection after another."""

import asyncio
import itertools
import re
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext, suppress
from time import monotonic
from typing import Any, Protocol, TypeVar

import msgspec

from hostler.execution import wire
from hostler.execution.remote.backlog import Backlog
from hostler.execution.remote.transports import is_websocket, open_channel
from hostler.home import Home
from hostler.model.errors import Closed, Disconnected, HostlerError, Misuse, TooLarge, Unsupported
from hostler.rpc import jsonrpc
from hostler.rpc.channel import Channel
from hostler.rpc.jsonrpc import Message

P = TypeVar("P")
R = TypeVar("R")

HANDSHAKE_SECONDS = 30.0
PING_SECONDS, STALL_SECONDS = 3.0, 12.0
RESUME_SECONDS = 60.0  # with the time to notice a stall, less than the 80 for which a server keeps a session
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 2.0
LONG_WRITES = 16  # at once, since each takes one of the few handles that a server grants
MOST_TRIES = 20  # the call itself may be what breaks the connection

LISTENING = re.compile(rb"ws://[\d.]+:\d+\s*")  # what a server prints when it was not told where to listen

_DECODERS = {name: msgspec.json.Decoder(kind).decode for name, kind in wire.NOTIFICATIONS.items()}


class Listener(Protocol):
    """A process or an HTTP stream."""

    backlog: Backlog[Any]

    def hear(self, notification: Any) -> None: ...
    def resumed(self) -> None: ...
    def fail(self, error: HostlerError) -> None: ...


class Session:
    info: wire.EnvironmentInfo
    ours = False  # the server speaks hostler's extensions
    _resumable = True

    def __init__(self, target: str, token: str | None, home: Home | None = None) -> None:
        self.target = target
        self.connections = 0
        self.holding = False
        self.long_writes = asyncio.Semaphore(LONG_WRITES)
        self._token = token
        self._home = home
        self._id: str | None = None
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._channel: Channel | None = None
        self._failure: HostlerError | None = None
        self._settled = asyncio.Event()  # there is a channel or a failure
        self._waiting: dict[object, asyncio.Future[Message | None]] = {}  # `None` answers for a cut
        self._urgent = 0
        self._listeners: dict[str, Listener] = {}
        self._needs_changed = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def connected(self) -> bool:
        return self._channel is not None

    async def open(self) -> None:
        self._running = self.background(self._run())
        await self._connected()

    async def close(self) -> None:
        self._fail(Closed(f"The connection to {self.target} has been closed. Use it only inside its block."))
        self._running.cancel()  # the others end on the failure
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def background(self, work: Coroutine[Any, Any, R]) -> asyncio.Task[R]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def new_name(self) -> str:
        """Never given twice, so nothing that comes late is taken for another's."""
        return str(next(self._numbers))

    def listen(self, name: str, listener: Listener) -> None:
        self._listeners[name] = listener
        self.reconsider()

    def forget(self, name: str) -> None:
        self._listeners.pop(name, None)
        self.reconsider()

    def reconsider(self) -> None:
        self._needs_changed.set()

    @contextmanager
    def urgently(self) -> Iterator[None]:
        """Meanwhile, no slow reader holds the connection up."""
        self._urgent += 1
        self.reconsider()
        try:
            yield
        finally:
            self._urgent -= 1

    def require(self, ability: str) -> None:
        if not self.ours:
            raise Unsupported(f"The server at {self.target} cannot {ability}. `hostler exec-server` can.")

    async def call(self, method: wire.Method[P, R], params: P, *, repeat: bool, urgent: bool = True) -> R:
        """With `repeat` it is made again after a cut. Unless it is `urgent`, a slow reader may delay its answer."""
        with self.urgently() if urgent else nullcontext():
            for _ in range(MOST_TRIES if repeat else 1):
                if answer := await self._exchange(method, params):
                    return self._result(method, answer)
        raise Disconnected(
            f"The connection to {self.target} broke during {method.name}, so its outcome is unknown. "
            "See whether it took effect before you try again."
        )

    async def _exchange(self, method: wire.Method[P, Any], params: P) -> Message | None:
        channel, number = await self._connected(), next(self._numbers)
        request = wire.request(number, method, params)
        if len(request) > wire.MAX_REQUEST_BYTES:
            raise TooLarge(f"One {method.name} takes at most {wire.MAX_REQUEST_BYTES >> 20} MiB. Send less at a time.")
        self._waiting[number] = self._loop.create_future()
        try:
            channel.send(request)
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    async def _connected(self) -> Channel:
        while not (self._failure or self._channel):
            await self._settled.wait()
        if self._failure:
            raise self._failure
        assert self._channel
        return self._channel

    def _result(self, method: wire.Method[Any, R], answer: Message) -> R:
        if answer.error:
            raise wire.to_exception(answer.error, of_file=method.name.startswith("fs/"))
        try:
            return msgspec.json.decode(answer.result, type=method.result)
        except (ValueError, RecursionError) as error:
            raise self._strange(error) from None

    def _strange(self, fault: object) -> HostlerError:
        return HostlerError(f"{self.target} does not speak as an execution server does ({fault}). Check the target.")

    async def _run(self) -> None:
        cut: Exception | None = None
        deadline, pause = monotonic() + HANDSHAKE_SECONDS, FIRST_PAUSE
        while True:
            before = self.connections
            try:
                await self._carry(min(deadline - monotonic(), HANDSHAKE_SECONDS))
            except Exception as error:
                passing = self._resumable and isinstance(error, Disconnected | wire.StillAttached)
                if passing and self.connections > before:
                    cut, deadline, pause = error, monotonic() + RESUME_SECONDS, FIRST_PAUSE
                elif not (passing and cut) or monotonic() + 2 * pause > deadline:
                    causes = f"{cut}\n{error}" if cut else error
                    lost = Disconnected(f"The session on {self.target} is lost, and cannot be resumed. {causes}")
                    return self._fail(error if isinstance(error, HostlerError) and not self.connections else lost)
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    async def _carry(self, patience: float) -> None:
        """One connection, from its handshake to the error that ends it."""
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(patience):
                    channel = await stack.enter_async_context(open_channel(self.target, self._token, self._home))
                    early = await self._shake_hands(channel)
            except TimeoutError:
                raise Disconnected(f"{self.target} did not answer in time. Check that the server runs.") from None
            stack.callback(self._detach)
            self._attach(channel)
            if self.ours or is_websocket(self.target):
                stack.callback(self.background(self._watch(channel)).cancel)
            for message in early:
                self._dispatch(message)
            while True:
                listener = self._dispatch(self._decode(await channel.receive()))
                if not self.ours:
                    channel.hurry()
                if listener and listener.backlog.crowded:
                    await self._hold()

    async def _shake_hands(self, channel: Channel) -> list[Message]:
        """Returns the notifications that overtook the answer."""
        early = []

        async def ask(method: wire.Method[P, R], params: P) -> R:
            channel.send(wire.request(number := next(self._numbers), method, params))
            while True:
                line = await channel.receive()
                if LISTENING.fullmatch(line):
                    raise Misuse(
                        f"{self.target} began to listen on {line.decode().strip()}, and not on its standard streams. "
                        "Add `--listen stdio`. If ssh started that server, it still runs over there: end it."
                    )
                with suppress(HostlerError):  # a login script may print before the server starts
                    message = self._decode(line)
                    if message.id == number and not message.method:
                        break
                    early.append(message)
            return self._result(method, message)

        hello = await ask(wire.INITIALIZE, wire.Initialize("hostler", self._id, hostler=True))
        channel.send(wire.encode({"method": "initialized", "params": {}}))
        self._id = hello.session_id
        self.info = hello.environment_info or await ask(wire.INFO, wire.Body())
        self.ours = self.info.capabilities.get("hostler", False)
        self._resumable = not self.info.capabilities.get("endsWithConnection")
        return early

    def _attach(self, channel: Channel) -> None:
        self._channel = channel
        self.connections += 1
        self._settled.set()
        for listener in list(self._listeners.values()):
            listener.resumed()

    def _detach(self) -> None:
        self._channel = None
        self._settled.clear()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(None)

    def _fail(self, error: HostlerError) -> None:
        self._failure = self._failure or error
        self._detach()
        self._settled.set()
        for listener in list(self._listeners.values()):
            listener.fail(self._failure)

    def _decode(self, data: bytes) -> Message:
        try:
            return jsonrpc.decode(data)
        except (ValueError, RecursionError) as error:
            raise self._strange(error) from None

    def _dispatch(self, message: Message) -> Listener | None:
        if message.method is None:
            answer = self._waiting.get(message.id)
            if answer and not answer.done():
                answer.set_result(message)
        elif decode := _DECODERS.get(message.method):
            body = decode(message.params)
            if listener := self._listeners.get(getattr(body, "process_id", None) or getattr(body, "request_id", "")):
                listener.hear(body)
                return listener
        return None

    async def _hold(self) -> None:
        """Read nothing, which slows the server's children, for as long as that starves nobody."""
        self.holding = True
        while not self._urgent and self._listeners and all(each.backlog for each in self._listeners.values()):
            self._needs_changed.clear()
            await self._needs_changed.wait()
        self.holding = False
        await asyncio.sleep(0)

    async def _watch(self, channel: Channel) -> None:
        # To give up on a connection that cannot be made again ends the session, so it gets the time of a resume too.
        patience = STALL_SECONDS if self._resumable else STALL_SECONDS + RESUME_SECONDS
        while self.holding or channel.silence() < patience:
            channel.ping()  # also while holding, so that the server knows that we live
            await asyncio.sleep(PING_SECONDS)
        channel.end(Disconnected(f"The connection broke: nothing came for {patience:g} s."))
