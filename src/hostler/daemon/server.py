"""The daemon's sockets. A connection is greeted with the version, then carries one JSON-RPC call at a time.

Whoever reaches the main socket is the user. On the one for sidecars, the first line must be a token.
"""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from hostler.client.answers import answer, failure
from hostler.client.dial import ACCEPTED, GREETING
from hostler.client.director import director_tools
from hostler.daemon import outsiders
from hostler.daemon.core import Daemon
from hostler.daemon.link import DaemonLink
from hostler.daemon.sidecars import Sidecars
from hostler.home import Home, at_socket
from hostler.host.service import open_service
from hostler.model.errors import Disconnected, HostlerError, StoreFailed
from hostler.rpc.lines import LineSplitter
from hostler.rpc.stream import LineStream

LAST_WORDS_SECONDS = 1


async def serve(home: Home, *, on_demand: bool) -> None:
    """Serve until asked to stop, by a client or a signal, or if `on_demand`, until there is nothing to serve."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    daemon: Daemon | None = None

    def on_idle() -> None:
        if daemon:
            daemon.check_idle()

    async with AsyncExitStack() as last, AsyncExitStack() as stack:
        opening = open_service(home, on_idle=on_idle, face=director_tools)
        service = await stack.enter_async_context(opening)
        service.core.spares.enabled = True  # no other host lives long enough to gain
        daemon = Daemon(service, stopping, on_demand=on_demand)
        last.push_async_callback(_hang_up, daemon)  # so that clients hear how their turns ended
        stack.push_async_callback(daemon.listeners.stop)
        await daemon.listeners.resume()
        await stack.enter_async_context(_listening(daemon, home.socket))
        daemon.sidecars = Sidecars(service.core.launcher, daemon.tokens, partial(_listening, daemon, home.token_socket))
        stack.push_async_callback(daemon.sidecars.stop)
        stack.push_async_callback(daemon.remote.stop)
        daemon.remote.resume()
        service.core.resume_queues()
        stack.push_async_callback(daemon.scheduler.stop)
        daemon.scheduler.start()
        await daemon.sidecars.apply_config()
        daemon.check_idle()
        await stopping.wait()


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


@asynccontextmanager
async def _listening(daemon: Daemon, path: str) -> AsyncIterator[None]:
    def accept() -> LineStream:
        stream = LineStream(LineSplitter("A client"))
        daemon.clients.add(asyncio.create_task(_converse(daemon, stream, needs_token=path != daemon.home.socket)))
        return stream

    server = await asyncio.get_running_loop().create_unix_server(accept, sock=_listen(path), backlog=1024)
    try:
        yield
    finally:
        server.close()


async def _hang_up(daemon: Daemon) -> None:
    deadline = asyncio.get_running_loop().time() + LAST_WORDS_SECONDS
    while daemon.answering and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(0.005)
    for task in daemon.clients:
        task.cancel()
    await asyncio.gather(*daemon.clients, return_exceptions=True)


async def _converse(daemon: Daemon, stream: LineStream, *, needs_token: bool) -> None:
    task = asyncio.current_task()
    assert task
    daemon.check_idle()
    try:
        await stream.made
        await stream.write(GREETING)
        grant = None
        if needs_token:
            [token] = await stream.read(one=True)
            grant = daemon.tokens.grant_of(token.decode(errors="replace"))
            await stream.write(ACCEPTED)
        link = DaemonLink(daemon, grant)
        while True:
            [line] = await stream.read(one=True)
            if not grant and outsiders.is_greeting(line):
                return await outsiders.serve(daemon.service.core, stream, line)
            daemon.answering.add(task)
            await stream.write(await answer(link, stream, line))
            daemon.answering.discard(task)
    except Disconnected:
        pass
    except HostlerError as error:
        with suppress(Disconnected):
            await stream.write(failure(None, error))
    finally:
        stream.close()
        daemon.answering.discard(task)
        daemon.clients.remove(task)
        daemon.check_idle()
