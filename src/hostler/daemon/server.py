"""The daemon's sockets. A connection is greeted with the version, then carries one JSON-RPC call at a time.

Whoever reaches the main socket is the user. On the one for sidecars, the first line must be a token.
"""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Any

import msgspec

from hostler import protocol as ops
from hostler.client.dial import ACCEPTED, GREETING
from hostler.daemon.scopes import permitted
from hostler.daemon.sidecars import Sidecars
from hostler.daemon.tokens import Tokens
from hostler.home import Home, at_socket
from hostler.host.service import Service, open_service
from hostler.model.errors import Disconnected, HostlerError, Misuse, StoreFailed
from hostler.process.supervisor import services
from hostler.rpc import jsonrpc
from hostler.rpc.lines import LineSplitter
from hostler.rpc.stream import LineStream
from hostler.version import __version__

log = logging.getLogger("hostler")

IDLE_SECONDS = 300
LAST_WORDS_SECONDS = 1


async def serve(home: Home, *, on_demand: bool) -> None:
    """Serve until asked to stop, by a client or a signal, or if `on_demand`, until there is nothing to serve."""
    loop = asyncio.get_running_loop()
    daemon = Daemon(home, on_demand)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, daemon.stopping.set)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(daemon.hang_up)  # last, so that clients hear how their turns ended
        service = await stack.enter_async_context(open_service(home, on_idle=daemon.check_idle))
        await stack.enter_async_context(daemon.listening(service, home.socket))
        daemon.sidecars = Sidecars(
            service.core.launcher, daemon.tokens, lambda: daemon.listening(service, home.token_socket)
        )
        stack.push_async_callback(daemon.sidecars.stop)
        daemon.service = service
        service.core.resume_queues()
        await daemon.sidecars.apply_config()
        daemon.check_idle()
        await daemon.stopping.wait()


def _listen(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        with suppress(FileNotFoundError):
            os.unlink(path)
        at_socket(path, listener.bind)
    except OSError as error:
        listener.close()
        raise StoreFailed(f"Cannot listen on {path}: {error}. Set HOSTLER_HOME to a local directory.") from error
    return listener


class Daemon:
    def __init__(self, home: Home, on_demand: bool) -> None:
        self.service: Service | None = None
        self.sidecars: Sidecars | None = None
        self.tokens = Tokens()
        self.stopping = asyncio.Event()
        self._home = home
        self._on_demand = on_demand
        self._connections: dict[asyncio.Task[None], LineStream] = {}
        self._answering: set[LineStream] = set()
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def _may_exit(self) -> bool:
        return self._on_demand and not (self.sidecars and self.sidecars.tables)

    @asynccontextmanager
    async def listening(self, service: Service, path: str) -> AsyncIterator[None]:
        def accept() -> LineStream:
            stream = LineStream(LineSplitter("A client"))
            task = asyncio.create_task(self._converse(service, stream, needs_token=path != self._home.socket))
            self._connections[task] = stream
            return stream

        server = await asyncio.get_running_loop().create_unix_server(accept, sock=_listen(path), backlog=1024)
        try:
            yield
        finally:
            server.close()

    def check_idle(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._may_exit and self.service and not self.service.core.active and not self._connections:
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.stopping.set)

    async def hang_up(self) -> None:
        deadline = asyncio.get_running_loop().time() + LAST_WORDS_SECONDS
        while self._answering and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.005)
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _converse(self, service: Service, stream: LineStream, *, needs_token: bool) -> None:
        task = asyncio.current_task()
        assert task
        self.check_idle()
        try:
            await stream.made
            await stream.write(GREETING)
            token = None
            if needs_token:
                [token] = await stream.read(one=True)
                self.tokens.grant_of(token)
                await stream.write(ACCEPTED)
            while True:
                [line] = await stream.read(one=True)
                self._answering.add(stream)
                await stream.write(await self._answer(service, stream, line, token))
                self._answering.discard(stream)
        except Disconnected:
            pass
        except HostlerError as error:
            with suppress(Disconnected):
                await stream.write(_failure(None, error))
        finally:
            stream.close()
            self._answering.discard(stream)
            del self._connections[task]
            self.check_idle()

    async def _answer(self, service: Service, stream: LineStream, line: bytes, token: bytes | None) -> bytes:
        try:
            message = jsonrpc.decode(line)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return _failure(None, Misuse(f"That line is not a JSON-RPC request: {error}."), jsonrpc.PARSE_ERROR)
        try:
            operation = ops.decode(message.method or "", message.params)
            if token is not None:
                operation = permitted(service.core, self.tokens.grant_of(token), operation)
            return jsonrpc.response(message.id, await self._perform(service, stream, operation))
        except HostlerError as error:  # if it is this caller that has left, the write of the answer says so again
            return _failure(message.id, error)
        except Exception as error:
            log.exception("%s failed", message.method)
            return _failure(message.id, HostlerError(f"The daemon failed: {error!r}. See {self._home.log}."))

    async def _perform(self, service: Service, stream: LineStream, operation: ops.Operation[Any]) -> object:
        match operation:
            case ops.Events() | ops.ServeTools():
                with stream.cancelling_on_loss():
                    async with aclosing(service.stream(operation)) as pages:
                        async for page in pages:
                            await stream.write(b"\n".join([*page, b""]))
                return None
            case ops.Wait():
                with stream.cancelling_on_loss():
                    return await service.call(operation)
            case ops.DaemonStatus(stay):
                self._on_demand &= not stay
                if stay and self.sidecars:
                    await self.sidecars.apply_config()
                live = len(service.core.active)
                return ops.DaemonInfo(os.getpid(), __version__, self._home.path, self._may_exit, live, services())
            case ops.DaemonStop(only_if_idle):
                if only_if_idle and (len(self._answering) > 1 or any(each.busy for each in service.core.active)):
                    return False
                self.stopping.set()
                return True
            case _:  # it is carried out even if its caller leaves
                return await service.call(operation)


def _failure(call: jsonrpc.Id | None, error: HostlerError, number: int = jsonrpc.APPLICATION_ERROR) -> bytes:
    return jsonrpc.failure(call, jsonrpc.Error(number, str(error), {"code": error.code}))
