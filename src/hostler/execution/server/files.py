"""The file calls of one connection, with its open handles and its watch."""

import asyncio
import errno
import os
from contextlib import AsyncExitStack

import pybase64

from hostler.execution import wire
from hostler.execution.executor import Metadata, OpenFile
from hostler.execution.server import limits
from hostler.execution.server.machine import Machine
from hostler.execution.server.peer import Peer
from hostler.execution.shapes import is_standin
from hostler.execution.wire import to_path, to_uri
from hostler.model.errors import InvalidState, Misuse, NotFound, TooLarge

WATCH_SECONDS = 0.1
STEP_BYTES = 3 * 2**16  # a multiple of three, so that the steps' base64 can be joined

Encoded = tuple[bytes, ...]  # a result that is already JSON, in parts that need not be joined


class _Handle:
    """Its lock keeps its calls in the order in which they were sent, from the open to the close."""

    def __init__(self) -> None:
        self.file: OpenFile | None = None
        self.lock = asyncio.Lock()
        self.stack = AsyncExitStack()

    def opened(self) -> OpenFile:
        if not self.file:
            raise NotFound("There is no such file handle. Open the file on this connection first.")
        return self.file


class FileCalls:
    def __init__(self, machine: Machine, peer: Peer) -> None:
        self._files = machine.files
        self._peer = peer
        self._handles: dict[str, _Handle] = {}
        self._reads = asyncio.Semaphore(limits.READS)
        self._watch_id = 0
        self._watch: asyncio.TimerHandle | None = None

    async def read(self, params: wire.Look) -> Encoded:
        files, path = self._files(params.sandbox), to_path(params.path)
        async with self._reads:
            if self._peer.swamped:
                await self._peer.channel.drain()
            follow = params.follow_symlinks is not False
            text = await files.read_converted(path, pybase64.b64encode, STEP_BYTES, follow=follow)
        return b'{"dataBase64":"', *text, b'"}'

    async def write(self, params: wire.WriteFile) -> wire.Body:
        path = to_path(params.path)
        if params.data_base64 == wire.NULL:  # or a client's slip would empty the file
            raise Misuse("dataBase64 must be a string. For an empty file, send an empty one.")
        try:
            data = wire.unpack(params.data_base64)
        except Misuse as error:  # Codex gives this call another code than the rest
            raise OSError(errno.EINVAL, str(error), path) from None
        await self._files(params.sandbox).write(path, data, follow=params.follow_symlinks is not False)
        return wire.Body()

    async def metadata(self, params: wire.Look) -> Metadata:
        files = self._files(params.sandbox)
        return await files.metadata(to_path(params.path), follow=params.follow_symlinks is not False)

    async def metadata_batch(self, params: wire.Batch) -> wire.Outcomes:
        if len(params.paths) > limits.BATCH_PATHS:
            raise TooLarge(f"A batch holds at most {limits.BATCH_PATHS} paths. Split it.")
        files, follow, results = self._files(params.sandbox), params.follow_symlinks is not False, []
        for uri in params.paths:
            try:
                results.append(wire.Outcome(ok=await files.metadata(to_path(uri), follow=follow)))
            except OSError as error:
                results.append(wire.Outcome(err=wire.to_error(error, exact=self._peer.ours)))
        return wire.Outcomes(results)

    async def canonicalize(self, params: wire.AtPath) -> wire.Canonical:
        return wire.Canonical(to_uri(await self._files(params.sandbox).canonicalize(to_path(params.path))))

    async def entries(self, params: wire.AtPath) -> wire.Entries:
        return wire.Entries(await self._files(params.sandbox).entries(to_path(params.path)))

    async def walk(self, params: wire.StartWalk) -> wire.Walked:
        found = await self._files(params.sandbox).walk(to_path(params.path), params.options)
        return wire.Walked(
            [wire.WalkEntry(to_uri(path), "directory" if below else "file") for path, below in found.entries],
            [wire.WalkError(to_uri(path), wire.as_text(message)) for path, message in found.errors],
            found.truncated,
        )

    async def make_directory(self, params: wire.CreateDirectory) -> wire.Body:
        recursive, follow = params.recursive is not False, params.follow_symlinks is not False
        await self._files(params.sandbox).make_directory(to_path(params.path), recursive=recursive, follow=follow)
        return wire.Body()

    async def remove(self, params: wire.Remove) -> wire.Body:
        recursive, force = params.recursive is not False, params.force is not False
        follow = params.follow_symlinks is not False
        await self._files(params.sandbox).remove(to_path(params.path), recursive=recursive, force=force, follow=follow)
        return wire.Body()

    async def copy(self, params: wire.Copy) -> wire.Body:
        source, destination = to_path(params.source_path), to_path(params.destination_path)
        await self._files(params.sandbox).copy(source, destination, recursive=params.recursive)
        return wire.Body()

    async def open(self, params: wire.Open) -> wire.Handle:
        id = params.handle_id
        if len(id.encode()) > limits.HANDLE_ID_BYTES:
            raise TooLarge(f"A handle's id is at most {limits.HANDLE_ID_BYTES} bytes. Choose a shorter one.")
        if id in self._handles:
            raise InvalidState(f"File handle {id} already exists. Choose another id.")
        if len(self._handles) >= limits.HANDLES:
            raise TooLarge(f"A connection has at most {limits.HANDLES} open files. Close some.")
        opening = self._files(params.sandbox).open(to_path(params.path), replace=params.mode == "replace")
        self._handles[id] = handle = _Handle()
        async with handle.lock:
            try:
                handle.file = await handle.stack.enter_async_context(opening)
            finally:
                if not handle.file and self._handles.get(id) is handle:
                    del self._handles[id]
        return wire.Handle(id)

    async def close(self, params: wire.Handle) -> wire.Body:
        if handle := self._handles.pop(params.handle_id, None):
            async with handle.stack:
                await handle.lock.acquire()
        return wire.Body()

    async def read_block(self, params: wire.ReadBlock) -> wire.Block:
        _check_block(params.len)
        handle = self._handles.get(params.handle_id) or _Handle()
        async with handle.lock:
            data = await handle.opened().read(params.offset, params.len)
        return wire.Block(wire.pack(data), len(data) < params.len)

    async def write_block(self, params: wire.WriteBlock) -> wire.Body:
        _check_block(len(data := wire.unpack(params.chunk)))
        handle = self._handles.get(params.handle_id) or _Handle()
        async with handle.lock:
            await handle.opened().write(params.offset, data)
        return wire.Body()

    async def watch_missing(self, params: wire.WatchMissing) -> wire.Watching:
        """A connection has one watch, which a higher id replaces. It fires once."""
        missing = [to_path(uri) for uri in params.missing]
        present = params.present and to_path(params.present)

        def holds() -> bool:
            found = (path for path in missing if os.path.lexists(path) and not is_standin(path))
            return not any(found) and (not present or os.path.exists(present))

        def look() -> None:
            if holds():
                self._watch = asyncio.get_running_loop().call_later(WATCH_SECONDS, look)
            else:
                self._peer.notify(wire.Watch(params.watch_id))

        if params.watch_id <= self._watch_id:
            return wire.Watching(False)
        self._watch_id = params.watch_id
        self._stop_watching()
        if watching := 0 < len(missing) <= limits.WATCHED_PATHS and holds():
            self._watch = asyncio.get_running_loop().call_later(WATCH_SECONDS, look)
        return wire.Watching(watching)

    async def release(self) -> None:
        self._stop_watching()
        for handle in self._handles.values():
            await handle.stack.aclose()

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.cancel()


def _check_block(size: int) -> None:
    if not 0 < size <= wire.MAX_BLOCK_BYTES:
        raise TooLarge(f"A block is between 1 and {wire.MAX_BLOCK_BYTES} bytes. Use several for more.")
