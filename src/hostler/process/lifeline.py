"""The owner's side of a keeper: starts it, and holds the socket whose end stops the tree."""

import asyncio
import errno
import marshal
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from weakref import WeakSet

from msgspec import Struct
from msgspec.structs import replace

from hostler.model.errors import SpawnFailed
from hostler.process import keeper, markers
from hostler.process.command import Command

# Not a virtual environment's interpreter, which reads a configuration that may lie in a workspace.
INTERPRETER = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
INTERPRETER_ENV = {name: value for name in ["LD_LIBRARY_PATH"] if (value := os.environ.get(name))}
SCRIPT = os.path.realpath(keeper.__file__)
KEEPER_PATHS = (os.path.realpath(sys.base_prefix), INTERPRETER, SCRIPT)

# The keeper gets its code down its socket, as compiling the script would add a third to each start.
_CODE = marshal.dumps(SourceFileLoader(keeper.__name__, SCRIPT).get_code(keeper.__name__))
_BOOT = f"import _io,marshal;exec(marshal.loads(_io.BufferedReader(_io.FileIO(0,'r',False),1).read({len(_CODE)})))"

NewSocket = Callable[[int], Awaitable[socket.socket]]  # given an address family
Prepare = Callable[[NewSocket], Awaitable[Mapping[str, str]]]

_sockets: WeakSet[socket.socket] = WeakSet()


def _let_go() -> None:
    """A fork of the owner, such as a pool's worker, must not keep its trees alive."""
    for inherited in _sockets:
        inherited.close()


os.register_at_fork(after_in_child=_let_go)


class Wrapper(Struct, frozen=True):
    """A program that runs the keeper as pid 1 of a new namespace, and the descriptors that it needs."""

    argv: Sequence[str]
    fds: Sequence[int] = ()


class KeeperFailed(SpawnFailed):
    """The keeper or its wrapper ended before it could try the command."""

    output = ""


class Lifeline:
    def __init__(
        self,
        command: Command,
        stdio: Sequence[int],
        enclosure: Wrapper | str,
        grace: float,
        on_exit: Callable[[int], None],
        on_gone: Callable[[], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._program = command.argv[0]
        self._command = command
        self._marker = enclosure if isinstance(enclosure, str) else None
        self._stdio = stdio
        self._grace = grace
        self._unsent = b""
        self._wishes: deque[asyncio.Future[socket.socket]] = deque()
        self._received: deque[socket.socket] = deque()
        self._on_exit = on_exit
        self._on_gone = on_gone
        self._heard = b""
        self._complaints: list[str] = []
        self._started = self._empty = False
        self._failure: str | None = None
        self._answered = asyncio.Event()
        self.gone = asyncio.Event()

        wrapper = enclosure if isinstance(enclosure, Wrapper) else Wrapper(())
        self._socket, theirs = socket.socketpair()
        _sockets.add(self._socket)
        with theirs:
            try:
                self._keeper = subprocess.Popen(
                    [*wrapper.argv, INTERPRETER, "-I", "-S", "-c", _BOOT, SCRIPT],  # the last names it in `ps`
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=theirs.fileno(),
                    cwd="/",
                    env=INTERPRETER_ENV,
                    pass_fds=[*stdio, *command.pass_fds, *wrapper.fds],
                    start_new_session=True,
                    umask=command.umask,
                )
            except BaseException:
                self._socket.close()
                raise
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket.fileno(), self._on_readable)
        self._send(_CODE)

    async def start(self, prepare: Prepare | None) -> None:
        command = self._command
        try:
            command = replace(command, env=await prepare(self.new_socket)) if prepare else command
        except Exception:
            if not self.gone.is_set():  # or else the keeper's end is the cause
                raise
        self._send(_request(command, self._stdio, self._marker, self._grace))
        await self._answered.wait()
        if self._failure:
            raise SpawnFailed(f"Cannot start {self._program}: {self._failure}.")
        if not self._started:
            output = " ".join(self._complaints) or f"exit code {self._keeper.returncode}"
            error = KeeperFailed(f"Cannot start {self._program}: its keeper ended early ({output}).")
            error.output = output
            raise error

    def interrupt(self) -> None:
        self._send(keeper.INTERRUPT)

    async def new_socket(self, family: int) -> socket.socket:
        if self.gone.is_set():
            raise _failure(errno.ESRCH)
        wish: asyncio.Future[socket.socket] = self._loop.create_future()
        self._wishes.append(wish)
        self._send(bytes([family]))
        return await wish

    def cut(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        if self._keeper.returncode is None:  # not yet reaped, so the group is still its own
            os.killpg(self._keeper.pid, signal.SIGCONT)  # someone may have suspended the keeper

    def started_within(self, seconds: float) -> list[str]:
        tree = [] if self.gone.is_set() else keeper.descendants(self._keeper.pid)
        if self._marker is None:
            tree = tree[1:]  # the first below a wrapper is the keeper
        if not tree:
            return []
        since = (time.clock_gettime(time.CLOCK_BOOTTIME) - seconds) * os.sysconf("SC_CLK_TCK")
        live = (fields for fields in tree if fields[keeper.STATE] != b"Z")
        return [os.fsdecode(fields[keeper.NAME]) for fields in live if int(fields[keeper.START_TICKS]) + 1 >= since]

    def _send(self, data: bytes = b"") -> None:
        if self.gone.is_set():
            return
        self._unsent += data
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:  # the keeper is gone, which the reader reports
            self._unsent = b""
        if self._unsent:
            self._loop.add_writer(self._socket.fileno(), self._send)
        else:
            self._loop.remove_writer(self._socket.fileno())

    def _on_readable(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, 4096, 64)
        except BlockingIOError:
            return
        except ConnectionError:
            data, descriptors = b"", []
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            self._received.append(socket.socket(fileno=descriptor))
        *lines, self._heard = (self._heard + data).split(b"\n")
        for line in lines:
            self._on_line(line.decode(errors="replace"))
        if not data:
            self._on_end()

    def _on_line(self, line: str) -> None:
        match line.split(" ", 1):
            case ["started"]:
                self._started = True
                self._answered.set()
            case ["failed", reason]:
                self._failure = reason
                self._answered.set()
            case ["exited", code]:
                self._on_exit(int(code))
            case ["empty"]:
                self._empty = True
            case ["socket"]:  # the kernel drops a descriptor for which we have no room
                self._grant(self._received.popleft() if self._received else _failure(errno.EMFILE))
            case ["unmade", number]:
                self._grant(_failure(int(number)))
            case _:
                self._complaints.append(line)

    def _grant(self, outcome: socket.socket | OSError) -> None:
        wish = self._wishes.popleft()
        if isinstance(outcome, OSError):
            if not wish.cancelled():
                wish.set_exception(outcome)
        elif wish.cancelled():
            outcome.close()
        else:
            wish.set_result(outcome)

    def _on_end(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        try:
            self._keeper.wait()  # only its exit closes the socket, so this is brief
            if self._marker and not self._empty:
                markers.end_marked({self._marker})
        finally:
            self._on_gone()
            self._answered.set()
            self.gone.set()
            while self._wishes:
                self._grant(_failure(errno.ESRCH))


def _failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _request(command: Command, stdio: Sequence[int], marker: str | None, grace: float) -> bytes:
    env = {**command.env, markers.VARIABLE: marker} if marker else command.env
    name = command.argv[0]
    programs = [name] if "/" in name else [os.path.join(directory, name) for directory in os.get_exec_path(env)]
    request = marshal.dumps(
        (
            [os.fsencode(program) for program in programs],
            [os.fsencode(argument) for argument in (name if command.arg0 is None else command.arg0, *command.argv[1:])],
            {os.fsencode(key): os.fsencode(value) for key, value in env.items()},
            os.fsencode(command.cwd.absolute()),
            list(stdio),
            list(command.pass_fds),
            grace,
        )
    )
    return keeper.RUN + len(request).to_bytes(4) + request
