"""File calls that the kernel holds to a policy, since a helper inside the sandbox makes them.

The helper passes back what it opens, so a file's bytes never cross the socket. Its answers are checked as data.
"""

import asyncio
import errno
import json
import marshal
import os
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from importlib.machinery import SourceFileLoader
from itertools import count
from pathlib import Path
from typing import Any

from msgspec import ValidationError, convert

from hostler.execution import shapes
from hostler.execution.executor import Child
from hostler.execution.files import helper, view
from hostler.execution.files.local import Call
from hostler.execution.policy import Access, Policy
from hostler.model.errors import SandboxUnavailable
from hostler.process import Command
from hostler.process.lifeline import INTERPRETER, INTERPRETER_ENV
from hostler.process.sockets import drain

Spawn = Callable[[Command, Policy], AbstractAsyncContextManager[Child]]

MAX_ANSWER = 256 << 20
MAX_SLOW_CALLS = 32  # each has a thread in the helper
EXPOSED = (Access.READ, Access.WRITE)
FRESH = ("/proc", "/dev", "/dev/pts")  # every sandbox has its own

# Read once, and not at each start: hostler may be installed in a workspace, or where the policy hides it.
_CODE = marshal.dumps(
    [
        (module.__name__, SourceFileLoader(module.__name__, str(module.__file__)).get_code(module.__name__))
        for module in (shapes, view, helper)
    ]
)
_BOOT = """import marshal,sys
for name,code in marshal.loads(sys.stdin.buffer.read()):
 module=sys.modules[name]=type(sys)(name);exec(code,vars(module))
module.serve(int(sys.argv[2]))"""


class HelperEnded(SandboxUnavailable):
    """It will answer no more calls. Those in flight may have been made, in whole or in part."""


@asynccontextmanager
async def open_helper(spawn: Spawn, policy: Policy) -> AsyncIterator[Call]:
    """Its calls make a `LocalFiles`. The sandbox holds `policy` as the file system is now: see `Policy.fingerprint`."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        argv = [INTERPRETER, "-I", "-S", "-B", "-X", "utf8", "-c", _BOOT, "hostler-files", str(theirs.fileno())]
        command = Command(argv, Path("/"), INTERPRETER_ENV, stdin=True, pass_fds=[theirs.fileno()])
        async with spawn(command, policy) as child:
            theirs.close()
            child.write(_CODE)
            child.close_stdin()
            with closing(_Channel(ours)) as channel:
                masked = (str(path) for path, access in policy.paths.items() if access not in EXPOSED)
                channel.send({path: view.nearest(path).st_dev for path in (*FRESH, *masked)})
                yield channel.call


class _Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket = connection
        self._numbers = count()
        self._waiting: dict[int, tuple[asyncio.Future[Any], bool]] = {}  # and whether a descriptor is due
        self._slow = asyncio.Semaphore(MAX_SLOW_CALLS)
        self._unsent, self._heard = bytearray(), bytearray()
        self._descriptors: deque[int | None] = deque()
        self._ended: str | None = None
        connection.setblocking(False)
        self._loop.add_reader(connection.fileno(), self._on_readable)

    async def call(self, name: str, *arguments: object) -> Any:
        if name not in view.SLOW:
            return await self._ask(name, arguments)
        async with self._slow:
            return await self._ask(name, arguments)

    def send(self, message: object) -> None:
        was_idle = not self._unsent
        self._unsent += json.dumps(message).encode() + b"\n"
        if was_idle and not self._flush():
            self._loop.add_writer(self._socket.fileno(), self._on_writable)

    def close(self, why: str = "was closed") -> None:
        if self._ended:
            return
        self._ended = f"The sandbox's file helper {why}, so the call may not have been made. Check, then try again."
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        for descriptor in self._descriptors:
            if descriptor is not None:
                os.close(descriptor)
        for answer, _ in self._waiting.values():
            if not answer.done():
                answer.set_exception(HelperEnded(self._ended))

    async def _ask(self, name: str, arguments: tuple[object, ...]) -> Any:
        if self._ended:
            raise HelperEnded(self._ended)
        number, answer, opens = next(self._numbers), self._loop.create_future(), name == "open"
        self._waiting[number] = answer, opens
        self.send((number, name, *arguments))
        try:
            return await answer
        except asyncio.CancelledError:
            if opens and answer.done() and not answer.cancelled() and not answer.exception():
                os.close(answer.result())
            raise

    def _flush(self) -> bool:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # the helper is gone, which the reader reports
            self._unsent.clear()
        return not self._unsent

    def _on_writable(self) -> None:
        if self._flush():
            self._loop.remove_writer(self._socket.fileno())

    def _on_readable(self) -> None:
        for piece in drain(self._socket, 1 << 16, 1):
            self._on_data(*piece)

    def _on_data(self, data: bytes, descriptors: list[int], flags: int) -> None:
        # The kernel drops a descriptor for which we have no room, and the next one must not take its turn.
        self._descriptors += descriptors or ([None] if flags & socket.MSG_CTRUNC else [])
        self._heard += data
        if not data:
            self.close("ended")
        elif len(self._heard) > MAX_ANSWER:
            self.close(f"answered with more than {MAX_ANSWER >> 20} MiB")
        elif b"\n" in data:
            *lines, self._heard = self._heard.split(b"\n")
            try:
                for line in lines:
                    self._on_answer(*json.loads(line.decode()))
            except (ValueError, TypeError, LookupError, RecursionError, ValidationError):
                self.close("gave an answer that makes no sense")

    def _on_answer(self, number: int, outcome: int, value: Any) -> None:
        answer, opens = self._waiting[number]
        if outcome == helper.FAILED:
            value = OSError(*convert(value, tuple[int | None, str, str | None]))
        elif opens and (value := self._descriptors.popleft()) is None:
            value = OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        del self._waiting[number]
        if isinstance(value, OSError):
            if not answer.cancelled():
                answer.set_exception(value)
        elif not answer.cancelled():
            answer.set_result(value)
        elif opens:
            os.close(value)
