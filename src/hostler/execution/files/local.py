"""`Files` on this machine. A view finds and opens them, and the bytes move here."""

import asyncio
import errno
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from msgspec import convert
from msgspec.structs import astuple

from hostler.execution.executor import Entry, Metadata, OpenFile, Walk, WalkLimits
from hostler.execution.files.view import SLOW, View
from hostler.model.errors import TooLarge

T = TypeVar("T")
Call = Callable[..., Awaitable[Any]]  # `View.call`, wherever it runs
Change = Callable[[bytes], bytes]

MAX_READ = 512 << 20
MAX_OFFSET = 2**63 - 1
MAX_WALK = WalkLimits()
ON_THE_LOOP = 1 << 20  # up to this many bytes, the hop to a thread costs more than the call


async def _call_here(name: str, *arguments: object) -> Any:
    if name in SLOW:
        return await asyncio.to_thread(View().call, name, *arguments)
    return View().call(name, *arguments)


class LocalFiles:
    """`call` says whose view of the files it has: this process's, or that of a helper in a sandbox."""

    def __init__(self, call: Call = _call_here) -> None:
        self._call = call

    async def read(self, path: str, *, follow: bool = True) -> bytes:
        return b"".join(await self.read_converted(path, bytes, MAX_READ + 1, follow=follow))

    async def read_converted(self, path: str, change: Change, step: int, *, follow: bool = True) -> list[bytes]:
        """What `change` makes of each `step` bytes. To hold the file itself too would take nearly twice as long."""
        descriptor = await self._call("open", path, False, follow)
        try:
            size = os.fstat(descriptor).st_size
            # A file may hold more than its size says, as those in /proc do.
            for room in (size, ON_THE_LOOP - 1, MAX_READ) if size <= MAX_READ else ():
                if room >= size and (blocks := await _move(room, _read_all, descriptor, room, change, step)):
                    return blocks
        finally:
            os.close(descriptor)
        raise TooLarge(f"{path} is larger than {MAX_READ >> 20} MiB. Open it, and read it in blocks.")

    async def write(self, path: str, data: bytes, *, follow: bool = True) -> None:
        descriptor = await self._call("open", path, True, follow)
        try:
            await _move(len(data) + os.fstat(descriptor).st_size, _replace, descriptor, data)
        finally:
            os.close(descriptor)

    async def metadata(self, path: str, *, follow: bool = True) -> Metadata:
        return Metadata(*convert(await self._call("metadata", path, follow), tuple[bool, bool, bool, int, int, int]))

    async def canonicalize(self, path: str) -> str:
        return convert(await self._call("canonicalize", path), str)

    async def entries(self, path: str) -> list[Entry]:
        """Bytes of a name that are not UTF-8 are replaced, as they are over the wire."""
        found = convert(await self._call("entries", path), list[tuple[str, bool, bool]])
        return [Entry(os.fsencode(name).decode(errors="replace"), *kind) for name, *kind in found]

    async def walk(self, path: str, limits: WalkLimits) -> Walk:
        if limits.max_depth < 0 or limits.max_directories < 1 or limits.max_entries < 1:
            raise OSError(errno.EINVAL, "The limits of a walk must be above zero", path)
        if any(asked > most for asked, most in zip(astuple(limits)[:3], astuple(MAX_WALK), strict=False)):
            raise TooLarge(
                f"A walk takes at most {MAX_WALK.max_depth} levels, {MAX_WALK.max_directories} directories "
                f"and {MAX_WALK.max_entries} entries. Lower its limits."
            )
        found = await self._call("walk", path, *astuple(limits))
        return Walk(*convert(found, tuple[list[tuple[str, bool]], list[tuple[str, str]], bool]))

    async def make_directory(self, path: str, *, recursive: bool = True, follow: bool = True) -> None:
        await self._call("make_directory", path, recursive, follow)

    async def remove(self, path: str, *, recursive: bool = True, force: bool = True, follow: bool = True) -> None:
        await self._call("remove", path, recursive, force, follow)

    async def copy(self, source: str, destination: str, *, recursive: bool = False) -> None:
        await self._call("copy", source, destination, recursive)

    @asynccontextmanager
    async def open(self, path: str, *, replace: bool = False) -> AsyncIterator[OpenFile]:
        file = _OpenFile(await self._call("open", path, replace))
        try:
            if replace:
                await _move(os.fstat(file.descriptor).st_size, _replace, file.descriptor, b"")
            yield file
        finally:
            file.close()


class _OpenFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    async def read(self, offset: int, size: int) -> bytes:
        _check_range(offset, size)
        if size > MAX_READ:
            raise TooLarge(f"A block is at most {MAX_READ >> 20} MiB. Read smaller ones.")
        return await _move(size, _read, self.descriptor, offset, size)

    async def write(self, offset: int, data: bytes) -> None:
        _check_range(offset, len(data))
        await _move(len(data), _write, self.descriptor, offset, data)

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1  # its number will soon be another file's
        os.close(descriptor)


def _check_range(offset: int, size: int) -> None:
    if offset < 0 or size < 0 or offset + size > MAX_OFFSET:
        raise OSError(errno.EINVAL, f"No file has {size} bytes at offset {offset}")


async def _move(size: int, work: Callable[..., T], descriptor: int, *arguments: object) -> T:
    if size <= ON_THE_LOOP:
        return work(descriptor, *arguments)
    own = os.dup(descriptor)  # a caller that is cancelled closes its own while the thread goes on

    def run() -> T:
        try:
            return work(own, *arguments)
        finally:
            os.close(own)

    return await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, run))


def _read(descriptor: int, offset: int, size: int) -> bytes:
    parts = []
    while size and (part := os.pread(descriptor, size, offset)):
        parts.append(part)
        offset, size = offset + len(part), size - len(part)
    return b"".join(parts)


def _read_all(descriptor: int, room: int, change: Change, step: int) -> list[bytes] | None:
    """`None` if the file holds more than `room` bytes."""
    blocks = []
    for offset in range(0, room + 1, step):
        block = _read(descriptor, offset, size := min(step, room + 1 - offset))
        blocks.append(change(block))
        if len(block) < size:
            return blocks
    return None


def _write(descriptor: int, offset: int, data: bytes) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)


def _replace(descriptor: int, data: bytes) -> None:
    """It is cut last, since ext4 goes to the disk when a file that was emptied and written is closed."""
    _write(descriptor, 0, data)
    os.ftruncate(descriptor, len(data))
