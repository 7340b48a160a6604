"""A running child and all that descends from it."""

import asyncio
import os
import signal
import socket
import termios
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from hostler.model.errors import Misuse, SpawnFailed
from hostler.process.command import Command
from hostler.process.events import Closed, EventLog, Exited, ProcessEvent, Stream
from hostler.process.lifeline import Lifeline, Prepare, Wrapper
from hostler.process.markers import new_marker
from hostler.process.pipes import Sink, Source

GRACE_SECONDS = 1.0
CTRL_C, CTRL_D = b"\x03", b"\x04"


@asynccontextmanager
async def open_process(
    command: Command,
    enclosure: Wrapper | str | None = None,
    *,
    grace: float = GRACE_SECONDS,
    prepare: Prepare | None = None,
) -> AsyncIterator["Process"]:
    """Run `command`. When the block ends, its tree gets SIGTERM, then SIGKILL after `grace` seconds.

    `enclosure` is what holds the tree if its keeper is killed: a wrapper's namespace, or a marker to find it by.
    `prepare` runs before the child does. It may make sockets in the tree's network, and returns the environment.
    """
    if not command.argv:
        raise Misuse("The command is empty. Name a program to run.")
    try:
        process = Process(command, enclosure or new_marker(), grace)
    except OSError as error:
        raise SpawnFailed(f"Cannot start {command.argv[0]}: {error}.") from error
    try:
        await process._lifeline.start(prepare)
        process._watch_outputs()  # no sooner, or output could be dropped before anyone can ask for it
        yield process
    finally:
        await process.terminate()


class Process:
    """Made by `open_process`."""

    def __init__(self, command: Command, enclosure: Wrapper | str, grace: float) -> None:
        self._log = EventLog(self._watch_outputs)
        self._code = -signal.SIGKILL.value  # unless the keeper lives to say otherwise
        self._exited = asyncio.Event()
        self._pty: int | None = None
        self._sources: list[Source] = []
        outputs: dict[Stream, int] = {}
        stdin: int | None
        with ExitStack() as theirs, ExitStack() as ours:
            if command.pty:
                self._pty, terminal = os.openpty()
                outputs["stdout"] = _closing(ours, self._pty)
                stdio = [_closing(theirs, terminal)] * 3
                self.resize(*command.pty)
                stdin = os.dup(self._pty)
            else:
                child_end, stdin = os.pipe() if command.stdin else (os.open(os.devnull, os.O_RDONLY), None)
                stdio = [_closing(theirs, child_end)]
            self._stdin = Sink(stdin, command.argv[0])
            ours.callback(self._stdin.abort)
            if not command.pty:
                for stream in ("stdout", "stderr"):
                    our_end, child_end = os.pipe()
                    outputs[stream] = _closing(ours, our_end)
                    stdio.append(_closing(theirs, child_end))
            self._lifeline = Lifeline(command, stdio, enclosure, grace, self._on_exit, self._on_gone)
            self._descriptors = ours.pop_all()
        self._sources = [Source(fd, stream, self._log, self._close_if_done) for stream, fd in outputs.items()]

    def events(self, after: int = 0) -> AsyncIterator[ProcessEvent]:
        """The events numbered above `after`, up to `Closed`.

        What is no longer kept reads as a `Gap`. From this call until the iterator is dropped nothing more is lost:
        a slow reader slows the child.
        """
        return self._log.read(after)

    def write(self, data: bytes) -> None:
        """Send `data` at once, buffering what does not fit. Raises `StdinClosed`."""
        self._stdin.write(data)
        self._sources[0].expect_reply()

    async def drain(self) -> None:
        """Wait until the buffer is written. Raises `StdinClosed` if it never will be."""
        await self._stdin.drain()

    def close_stdin(self) -> None:
        """End the input after what is buffered. On a PTY, that is Ctrl-D."""
        if self._pty is not None and self._stdin.open:
            self._stdin.write(CTRL_D)
        self._stdin.close()

    def interrupt(self) -> None:
        """Send SIGINT to the child's group, or type Ctrl-C on its PTY."""
        if self._pty is None:
            self._lifeline.interrupt()
        elif not self._exited.is_set():
            with suppress(OSError):
                os.write(self._pty, CTRL_C)

    def resize(self, rows: int, columns: int) -> None:
        if self._pty is None:
            raise Misuse("Only a process on a PTY has a size. Start it with `pty=(rows, columns)`.")
        if not self._exited.is_set():
            termios.tcsetwinsize(self._pty, (rows, columns))

    async def wait(self) -> int:
        """The child's exit code, negative for a signal. Its descendants may live on."""
        await self._exited.wait()
        return self._code

    async def terminate(self) -> bool:
        """End the tree, and say whether the child was still running. Even if cancelled, wait until it is gone."""
        was_running = not self._exited.is_set()
        self._lifeline.cut()
        cancelled = None
        while not self._lifeline.gone.is_set():
            try:
                await self._lifeline.gone.wait()
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled:
            raise cancelled
        return was_running

    async def started_within(self, seconds: float) -> list[str]:
        """The names of the tree's live processes that began in the last `seconds`, or up to a clock tick earlier."""
        return self._lifeline.started_within(seconds)

    async def new_socket(self, family: int) -> socket.socket:
        """A TCP socket in the tree's network, which may be one of its own. Raises `OSError`."""
        return await self._lifeline.new_socket(family)

    def _watch_outputs(self) -> None:
        for source in self._sources:
            source.watch()

    def _on_exit(self, code: int) -> None:
        for source in self._sources:
            source.flush()
        self._stdin.abort()
        self._code = code
        self._exited.set()
        self._log.append(Exited(self._log.next_seq, code))
        self._close_if_done()

    def _on_gone(self) -> None:
        if not self._exited.is_set():
            self._on_exit(self._code)
        for source in self._sources:
            source.flush()
            source.end()  # even if a process outside the tree was handed the pipe
        self._descriptors.close()

    def _close_if_done(self) -> None:
        if self._exited.is_set() and not self._log.closed and all(source.ended for source in self._sources):
            self._log.append(Closed(self._log.next_seq))


def _closing(stack: ExitStack, fd: int) -> int:
    stack.callback(os.close, fd)
    return fd
