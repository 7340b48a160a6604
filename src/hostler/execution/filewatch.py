"""Acts when files change, and causes no wake-up while they do not.

The kernel watches an inode and not a name, so all is armed afresh after each change. That also finds a file that was
replaced by a rename, a link that leads elsewhere now, and a directory that has only just been made.
"""

import asyncio
import ctypes
import os
import select
import struct
import sys
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from hostler.execution.layout import follow, parents

SETTLE_SECONDS = 0.1  # a program that saves in place first empties the file
UNWATCHED_SECONDS = 1  # between looks while the kernel refuses, as when an editor has used up the user's watches

_Place = tuple[str, str]  # a directory and a name in it, a file and "", or a directory and _ITS_MOVE
_ITS_MOVE = "/"
_Watch = Callable[[str, str, asyncio.Event], AbstractContextManager[None]]


async def on_changes(
    paths: Collection[Path],
    act: Callable[[], Awaitable[object]],
    *,
    pause: float = SETTLE_SECONDS,
    changed: asyncio.Event | None = None,
) -> None:
    """Call `act` now, and `pause` seconds after each change, until cancelled. Setting `changed` counts as one.

    The paths may be missing. A change by another machine, on a network's file system, goes unseen.
    """
    changed = changed or asyncio.Event()
    with _watcher() as watch:
        while True:
            changed.clear()
            with ExitStack() as armed:
                try:
                    for place in (places := _places(paths)):
                        armed.enter_context(watch(*place, changed))
                    if _places(paths) != places:
                        changed.set()
                except OSError:
                    armed.callback(asyncio.get_running_loop().call_later(UNWATCHED_SECONDS, changed.set).cancel)
                await act()
                await changed.wait()
            await asyncio.sleep(pause)


def _places(paths: Collection[Path]) -> list[_Place]:
    """Each name on which a path depends, in the nearest directory that exists; all above; and the file itself."""
    places = []
    for route in map(follow, paths):
        for path in *route.links, route.real:
            while not os.path.isdir(os.path.dirname(path)):
                path = os.path.dirname(path)
            places.append(os.path.split(path))
            places += ((above, _ITS_MOVE) for above in parents(os.path.dirname(path)) if os.access(above, os.R_OK))
        if os.path.isfile(route.real):
            places.append((route.real, ""))
    return places


if sys.platform == "linux":
    _MODIFY, _ATTRIB, _MOVE, _CREATE, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x2, 0x4, 0xC0, 0x100, 0x200, 0x400, 0x800
    _MASK_ADD = 0x20000000
    _OF_A_FILE = _MODIFY | _ATTRIB
    _OF_A_DIRECTORY = _MOVE | _CREATE | _DELETE | _ATTRIB | _DELETE_SELF | _MOVE_SELF  # and no write to a neighbour
    _EVENT = struct.Struct("i8xI")  # the watch, and the length of the name that follows
    _OVERFLOW = -1
    _libc = ctypes.CDLL(None, use_errno=True)

    class _Inotify:
        """One serves a whole event loop, as a user may have only 128."""

        def __init__(self) -> None:
            self.users = 0
            self._descriptor: int | None = None
            self._waiting: dict[int, list[tuple[bytes, asyncio.Event]]] = {}

        @contextmanager
        def watch(self, path: str, name: str, changed: asyncio.Event) -> Iterator[None]:
            if self._descriptor is None:
                self._descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
                asyncio.get_running_loop().add_reader(self._descriptor, self._read, self._descriptor)
            mask = _MASK_ADD | {"": _OF_A_FILE, _ITS_MOVE: _MOVE_SELF}.get(name, _OF_A_DIRECTORY)
            number = _checked(_libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask))
            (waiting := self._waiting.setdefault(number, [])).append(waiter := (os.fsencode(name), changed))
            try:
                yield
            finally:
                waiting.remove(waiter)
                if not waiting:
                    del self._waiting[number]
                    _libc.inotify_rm_watch(self._descriptor, number)  # which fails if the file is gone

        def close(self, loop: asyncio.AbstractEventLoop) -> None:
            if self._descriptor is not None:
                loop.remove_reader(self._descriptor)
                threading.Thread(target=os.close, args=[self._descriptor]).start()  # it blocks for milliseconds

        def _read(self, descriptor: int) -> None:
            with suppress(BlockingIOError):
                data, at = os.read(descriptor, 2**16), 0
                while at < len(data):
                    number, length = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + length
                    self._tell(number, data[at - length : at].rstrip(b"\0"))

        def _tell(self, number: int, name: bytes) -> None:
            for each in self._waiting if number == _OVERFLOW else [number]:
                for awaited, changed in self._waiting.get(each, ()):
                    if name in (awaited, b""):
                        changed.set()

    def _checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    _shared: dict[asyncio.AbstractEventLoop, _Inotify] = {}

    @contextmanager
    def _watcher() -> Iterator[_Watch]:
        loop = asyncio.get_running_loop()
        inotify = _shared.setdefault(loop, _Inotify())
        inotify.users += 1
        try:
            yield inotify.watch
        finally:
            inotify.users -= 1
            if not inotify.users:
                _shared.pop(loop).close(loop)

else:

    @contextmanager
    def _kqueue(path: str, name: str, changed: asyncio.Event) -> Iterator[None]:
        """It does not say which name in a directory has changed, so any counts."""
        loop = asyncio.get_running_loop()
        notes = select.KQ_NOTE_WRITE | select.KQ_NOTE_ATTRIB | select.KQ_NOTE_DELETE | select.KQ_NOTE_RENAME
        notes = select.KQ_NOTE_RENAME if name == _ITS_MOVE else notes

        def report() -> None:
            loop.remove_reader(queue.fileno())
            changed.set()

        with ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(path, os.O_EVTONLY | os.O_NONBLOCK))
            stack.callback((queue := select.kqueue()).close)
            queue.control([select.kevent(descriptor, select.KQ_FILTER_VNODE, select.KQ_EV_ADD, notes)], 0)
            loop.add_reader(queue.fileno(), report)
            stack.callback(loop.remove_reader, queue.fileno())
            yield

    @contextmanager
    def _watcher() -> Iterator[_Watch]:
        yield _kqueue
