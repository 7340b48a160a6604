"""Attaches a process to this command's stdin, stdout and stderr.

The process never holds one of those itself. It has pipes or a terminal of its own, so it cannot type into the user's.
"""

import asyncio
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from hostler.cli import keyboard
from hostler.cli.text import defuse
from hostler.execution.executor import Child
from hostler.model.errors import Disconnected, HostlerError, Unsupported
from hostler.process import Exited, Gap, Output

CHUNK = 2**16


def pty_size() -> tuple[int, int] | None:
    """For `Command.pty`. A terminal merges and translates its streams, so one that is redirected rules it out."""
    return _size() if keyboard.available() and os.isatty(1) and os.isatty(2) else None


async def attach(process: Child, *, on_pty: bool, interrupt: Callable[[], None] | None = None) -> int:
    """Relay until the process exits, and return its code as a shell would."""
    loop, events, whole = asyncio.get_running_loop(), process.events(), True
    with ExitStack() as stack:
        handlers: dict[int, Callable[[], None]] = {signal.SIGINT: interrupt or process.interrupt}
        if on_pty:
            handlers[signal.SIGWINCH] = lambda: _resize(process)
            stack.enter_context(_raw_mode())
        for number, handler in handlers.items():
            loop.add_signal_handler(number, handler)
            stack.callback(loop.remove_signal_handler, number)
        stack.callback(asyncio.create_task(_feed(process)).cancel)
        async for event in events:
            if isinstance(event, Output):
                await _write(1 if event.stream == "stdout" else 2, event.data)
            elif isinstance(event, Gap):
                whole = False
            elif isinstance(event, Exited):
                break
    code = await process.wait()
    if not whole:
        raise Disconnected(f"The command exited with {code}, but its server lost part of the output during a cut.")
    return code if code >= 0 else 128 - code


def interject(message: str) -> None:
    """A line of hostler's own amid the process's output. A terminal in raw mode needs the carriage return."""
    print(f"hostler: {defuse(message)}", end="\r\n" if os.isatty(2) else "\n", file=sys.stderr, flush=True)


async def until_killed(work: Awaitable[int]) -> int:
    """`kill` or a closed terminal cancels `work`, so that it puts back what it changed."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    received: list[int] = []

    def cancel(number: int) -> None:
        received.append(number)
        task.cancel()

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`
            loop.add_signal_handler(number, cancel, number)
    try:
        return await task
    except asyncio.CancelledError:
        if not received:
            raise
        return 128 + received[0]


def _size() -> tuple[int, int]:
    return termios.tcgetwinsize(1)


def _resize(process: Child) -> None:
    with suppress(Unsupported):
        process.resize(*_size())


@contextmanager
def _raw_mode() -> Iterator[None]:
    saved = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        with suppress(termios.error):  # the terminal has been closed
            termios.tcsetattr(0, termios.TCSAFLUSH, saved)  # drops its answers to the process's queries


async def _feed(process: Child) -> None:
    loop = asyncio.get_running_loop()
    with suppress(HostlerError, OSError):
        while True:
            await _ready(0, loop.add_reader, loop.remove_reader)
            if os.isatty(0) and not keyboard.available():  # a job in the background would be suspended for reading
                await asyncio.sleep(0.2)
            elif data := os.read(0, CHUNK):
                process.write(data)
                await process.drain()
            else:
                break
    try:
        process.close_stdin()
    except Unsupported as error:
        interject(str(error))


async def _write(descriptor: int, data: bytes) -> None:
    """The descriptor is shared, so it stays blocking. One that has room takes `PIPE_BUF` bytes at once."""
    loop, rest = asyncio.get_running_loop(), memoryview(data)
    while rest:
        if not select.select([], [descriptor], [], 0)[1]:
            await _ready(descriptor, loop.add_writer, loop.remove_writer)
        with suppress(BlockingIOError):
            rest = rest[os.write(descriptor, rest[: select.PIPE_BUF]) :]


async def _ready(descriptor: int, watch: Callable[..., None], unwatch: Callable[[int], bool]) -> None:
    ready = asyncio.Event()
    try:
        watch(descriptor, ready.set)
    except OSError:  # a file, which is always ready
        return await asyncio.sleep(0)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
