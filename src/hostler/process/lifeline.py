"""The owner's side of a keeper: starts it, and holds the socket whose end stops the tree."""

import asyncio
import errno
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import SourceFileLoader
from typing import Protocol, Self
from weakref import WeakSet

from msgspec import Struct

from hostler.model.errors import SpawnFailed
from hostler.process import keeper, markers
from hostler.process.command import Command
from hostler.process.sockets import drain
from hostler.process.waiting import outlast

# Not a virtual environment's interpreter, which reads a configuration that may lie in a workspace.
INTERPRETER = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
INTERPRETER_ENV = {name: value for name in ["LD_LIBRARY_PATH"] if (value := os.environ.get(name))}
SCRIPT = os.path.realpath(keeper.__file__)
KEEPER_PATHS = (os.path.realpath(sys.base_prefix), INTERPRETER, SCRIPT)
OVERDUE_SECONDS = 5  # beyond its grace, after which a sandbox that was told to end is killed
BUFFER_BYTES = 1024 * 1024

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


class Tenant(Protocol):
    """The tree that a keeper holds."""

    def _on_start(self, failure: str | None) -> None: ...
    def _on_exit(self, code: int) -> None: ...
    def _on_gone(self, empty: bool) -> None: ...


class Lifeline:
    """Starts a keeper: inside a wrapper, as a copy of an idle one, or plainly. The end of its block ends the keeper.

    Given `watched`, it takes one tree after another, until one leaves a trace in those paths. Else it takes one.
    """

    def __init__(self, origin: "Wrapper | Lifeline | None" = None, watched: Sequence[str] | None = None) -> None:
        self.wrapped = isinstance(origin, Wrapper)
        self.gone = asyncio.Event()
        self.forked = asyncio.Event()  # a copy exists, or never will
        self._loop = asyncio.get_running_loop()
        self._watched = None if watched is None else list(watched)
        self._tenant: Tenant | None = None
        self._keeper: subprocess.Popen[bytes] | None = None
        self._wrapper_exit: int | None = None  # a descriptor
        self._grace = 0.0
        self._overdue: asyncio.TimerHandle | None = None
        self.pid: int | None = None
        self._unsent = self._heard = b""
        self._wishes: deque[asyncio.Future[socket.socket]] = deque()
        self._received: deque[socket.socket] = deque()
        self._complaints: list[str] = []
        self._cut = self._empty = False
        try:
            self._socket, theirs = socket.socketpair()
            with theirs, ExitStack() as undo:
                undo.enter_context(self._socket)
                _sockets.add(self._socket)
                self._socket.setblocking(False)
                if isinstance(origin, Lifeline):
                    origin._send_descriptors(keeper.FORK, [theirs.fileno()])
                else:
                    self._launch(origin or Wrapper(()), theirs)
                undo.pop_all()
        except OSError as error:
            raise SpawnFailed(f"Cannot start a process: {error}.") from error
        self._loop.add_reader(self._socket.fileno(), self._on_readable)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self.cut()
        await outlast(self.gone)

    def is_idle(self) -> bool:
        return not (self._tenant or self._cut or self._hung_up())

    def last_words(self) -> str:
        return " ".join(self._complaints) or (f"exit code {self._keeper.returncode}" if self._keeper else "killed")

    def admit(self, tenant: Tenant, descriptors: Sequence[int]) -> None:
        """`descriptors` are the child's three streams, then those to pass. The caller may close them at once."""
        try:
            for first in range(0, len(descriptors), keeper.MAX_DESCRIPTORS):
                self._send_descriptors(keeper.HOLD, descriptors[first : first + keeper.MAX_DESCRIPTORS])
        except OSError:
            self.cut()
            raise
        self._tenant = tenant
        if self.gone.is_set():
            self._loop.call_soon(self._evict, True)

    def run(self, command: Command, marker: str, grace: float) -> None:
        self._grace = grace
        env = {**command.env, markers.VARIABLE: marker}
        name, *arguments = command.argv
        programs = [name] if "/" in name else [os.path.join(directory, name) for directory in os.get_exec_path(env)]
        request = marshal.dumps(
            (
                self._watched,
                grace,
                [0, 1, 2, *command.pass_fds],
                [os.fsencode(program) for program in programs],
                [os.fsencode(word) for word in (name if command.arg0 is None else command.arg0, *arguments)],
                {os.fsencode(key): os.fsencode(value) for key, value in env.items()},
                os.fsencode(command.cwd.absolute()),
                command.umask,
            )
        )
        self._send(keeper.RUN + len(request).to_bytes(4) + request)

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
        self._wake()
        self._cut = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        if self.wrapped and not (self._overdue or self.gone.is_set()):  # its keeper may never have come to life
            self._overdue = self._loop.call_later(self._grace + OVERDUE_SECONDS, self._kill_sandbox)

    def started_within(self, seconds: float) -> list[str]:
        # Read before the scan, whose own time would otherwise push the oldest out of the window.
        since = (time.clock_gettime(time.CLOCK_BOOTTIME) - seconds) * os.sysconf("SC_CLK_TCK")
        tree = keeper.descendants(self.pid) if self.pid else []
        if self.wrapped:
            tree = tree[1:]  # the first below a wrapper is the keeper
        if not tree:
            return []
        live = (fields for fields in tree if fields[keeper.STATE] != b"Z")
        return [os.fsdecode(fields[keeper.NAME]) for fields in live if int(fields[keeper.START_TICKS]) + 1 >= since]

    def _launch(self, wrapper: Wrapper, theirs: socket.socket) -> None:
        # Descriptors are sent without waiting, so the code must fit in ahead of them.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        self._socket.sendall(_CODE)
        self._keeper = subprocess.Popen(
            [*wrapper.argv, INTERPRETER, "-I", "-S", "-c", _BOOT, SCRIPT],  # the last names it in `ps`
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=theirs.fileno(),
            cwd="/",
            env=INTERPRETER_ENV,
            pass_fds=wrapper.fds,
            start_new_session=True,
        )
        self.pid = self._keeper.pid
        if self.wrapped:
            with suppress(AttributeError, OSError):  # Linux has these since 5.3
                self._wrapper_exit = os.pidfd_open(self.pid)
                self._loop.add_reader(self._wrapper_exit, self._on_wrapper_exit)

    def _on_wrapper_exit(self) -> None:
        """If bubblewrap is killed as it starts, its child waits for it for ever, and holds the socket open."""
        if self._wrapper_exit is not None:
            self._loop.remove_reader(self._wrapper_exit)
            os.close(self._wrapper_exit)
            self._wrapper_exit = None
            self._kill_sandbox()

    def _kill_sandbox(self) -> None:
        assert self.pid
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)  # it is not reaped yet, so the group is still its own

    def _wake(self) -> None:
        """Someone may have suspended the keeper."""
        if self.pid and not self._hung_up():  # so the group is still its own
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGCONT)

    def _hung_up(self) -> bool:
        """The kernel knows it before the loop does."""
        if self.gone.is_set():
            return True
        poll = select.poll()
        poll.register(self._socket, select.POLLHUP)
        return bool(poll.poll(0))

    def _send_descriptors(self, order: bytes, descriptors: Sequence[int]) -> None:
        self._wake()
        if not self.gone.is_set():
            with suppress(ConnectionError):  # the keeper is gone, which the reader reports
                socket.send_fds(self._socket, [order], descriptors)

    def _send(self, data: bytes = b"") -> None:
        if self.gone.is_set():
            return
        was_waiting = bool(self._unsent)
        self._unsent += data
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:  # the keeper is gone, which the reader reports
            self._unsent = b""
        if self._unsent:
            self._loop.add_writer(self._socket.fileno(), self._send)
        elif was_waiting:
            self._loop.remove_writer(self._socket.fileno())

    def _on_readable(self) -> None:
        for data, descriptors, _ in drain(self._socket, 4096, 64):
            self._received += (socket.socket(fileno=descriptor) for descriptor in descriptors)
            *lines, self._heard = (self._heard + data).split(b"\n")
            for line in lines:
                self._on_line(line.decode(errors="replace"))
            if not data:
                self._on_end()

    def _on_line(self, line: str) -> None:
        match line.split(" ", 1):
            case ["forked", pid]:
                self.pid = int(pid)
                self.forked.set()
            case ["started"] if self._tenant:
                self._tenant._on_start(None)
            case ["failed", reason] if self._tenant:
                self._tenant._on_start(reason)
            case ["exited", code] if self._tenant:
                self._tenant._on_exit(int(code))
            case ["ready"]:
                self._evict(True)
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
        self._on_wrapper_exit()
        if self._overdue:
            self._overdue.cancel()
        if self._keeper:
            self._keeper.wait()  # only its exit closes the socket, so this is brief
        self.gone.set()
        self.forked.set()
        while self._wishes:
            self._grant(_failure(errno.ESRCH))
        self._evict(self._empty or self.wrapped)

    def _evict(self, empty: bool) -> None:
        tenant, self._tenant = self._tenant, None
        if tenant:
            tenant._on_gone(empty)


def _failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))
