"""File calls on a server."""

import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from msgspec import Raw

from hostler.execution import wire
from hostler.execution.executor import Entry, Metadata, Walk, WalkLimits
from hostler.execution.remote.session import Session
from hostler.model.errors import Disconnected, HostlerError

P = TypeVar("P")
R = TypeVar("R")

BLOCK = wire.MAX_BLOCK_BYTES


class RemoteFiles:
    def __init__(self, session: Session, sandbox: Raw) -> None:
        self._session = session
        self._call = session.call
        self._sandbox = sandbox

    async def read(self, path: str, *, follow: bool = True) -> bytes:
        return wire.unpack((await self._call(wire.READ_FILE, self._look(path, follow), repeat=True)).data_base64)

    async def write(self, path: str, data: bytes, *, follow: bool = True) -> None:
        # One long message would pass for a stall on a slow line, and Codex's server drops it. But `open` follows links.
        if len(data) > BLOCK and follow:
            async with self._session.long_writes, self.open(path, replace=True) as file:
                await file.write(0, data)
        else:
            params = wire.WriteFile(
                path=uri(path), data_base64=wire.pack(data), follow_symlinks=follow, sandbox=self._sandbox
            )
            await self._call(wire.WRITE_FILE, params, repeat=False)

    async def metadata(self, path: str, *, follow: bool = True) -> Metadata:
        return await self._call(wire.METADATA, self._look(path, follow), repeat=True)

    async def canonicalize(self, path: str) -> str:
        return wire.to_path((await self._call(wire.CANONICALIZE, self._at(path), repeat=True)).path)

    async def entries(self, path: str) -> list[Entry]:
        return (await self._call(wire.READ_DIRECTORY, self._at(path), repeat=True)).entries

    async def walk(self, path: str, limits: WalkLimits) -> Walk:
        params = wire.StartWalk(path=uri(path), options=limits, sandbox=self._sandbox)
        walked = await self._call(wire.WALK, params, repeat=True)
        return Walk(
            [(wire.to_path(entry.path), entry.kind == "directory") for entry in walked.entries],
            [(wire.to_path(error.path), error.message) for error in walked.errors],
            walked.truncated,
        )

    async def make_directory(self, path: str, *, recursive: bool = True, follow: bool = True) -> None:
        params = wire.CreateDirectory(
            path=uri(path), recursive=recursive, follow_symlinks=follow, sandbox=self._sandbox
        )
        await self._call(wire.CREATE_DIRECTORY, params, repeat=recursive)

    async def remove(self, path: str, *, recursive: bool = True, force: bool = True, follow: bool = True) -> None:
        params = wire.Remove(
            path=uri(path), recursive=recursive, force=force, follow_symlinks=follow, sandbox=self._sandbox
        )
        await self._call(wire.REMOVE, params, repeat=False)

    async def copy(self, source: str, destination: str, *, recursive: bool = False) -> None:
        await self._call(wire.COPY, wire.Copy(uri(source), uri(destination), recursive, self._sandbox), repeat=False)

    @asynccontextmanager
    async def open(self, path: str, *, replace: bool = False) -> AsyncIterator["RemoteFile"]:
        name = self._session.new_name()
        params = wire.Open(path=uri(path), handle_id=name, mode="replace" if replace else None, sandbox=self._sandbox)
        try:
            await self._call(wire.OPEN, params, repeat=False)
            yield RemoteFile(self._session, name, path)
        finally:
            with suppress(HostlerError, OSError):  # it never opened, or went with its connection
                await self._call(wire.CLOSE, wire.Handle(name), repeat=False)

    def _at(self, path: str) -> wire.AtPath:
        return wire.AtPath(path=uri(path), sandbox=self._sandbox)

    def _look(self, path: str, follow: bool) -> wire.Look:
        return wire.Look(path=uri(path), follow_symlinks=follow, sandbox=self._sandbox)


class RemoteFile:
    def __init__(self, session: Session, name: str, path: str) -> None:
        self._session = session
        self._name = name
        self._path = path
        self._connection = session.connections

    async def read(self, offset: int, size: int) -> bytes:
        pieces = []
        for start in range(0, size, BLOCK):
            asked = wire.ReadBlock(self._name, offset + start, min(BLOCK, size - start))
            block = await self._call(wire.READ_BLOCK, asked)
            pieces.append(wire.unpack(block.chunk))
            if block.eof:
                break
        return b"".join(pieces)

    async def write(self, offset: int, data: bytes) -> None:
        for start in range(0, len(data), BLOCK):
            piece = wire.pack(data[start : start + BLOCK])
            await self._call(wire.WRITE_BLOCK, wire.WriteBlock(self._name, offset + start, piece))

    async def _call(self, method: wire.Method[P, R], params: P) -> R:
        try:
            return await self._session.call(method, params, repeat=True)
        except FileNotFoundError:
            if self._session.connections == self._connection:
                raise
            raise Disconnected(
                f"{self._path} was closed when the connection broke, and the outcome of a write is unknown. "
                "Open it again."
            ) from None


def uri(path: str) -> str:
    if not path.startswith("/"):
        raise OSError(errno.EINVAL, "Not an absolute path", path)
    return wire.to_uri(path)
