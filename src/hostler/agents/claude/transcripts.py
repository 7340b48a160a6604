"""Claude Code's transcript files. The sandboxed agent can write them, so nothing about them is taken on trust.

A transcript is a tree of rows, one to a line, each after its parent. A rewind leaves the abandoned branch in the file.
"""

import asyncio
import os
import re
import stat
from array import array
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import Struct

from hostler.agents.base import Env
from hostler.agents.claude.frames import Message, parse
from hostler.agents.claude.state import project_directory
from hostler.model.catalog import NativeSession
from hostler.model.errors import TooLarge
from hostler.model.nesting import check_values
from hostler.model.times import timestamp
from hostler.rpc.lines import MAX_LINE

SESSION_ID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")

_STRIDE = 2**18  # bytes to read before the event loop gets a turn
_TAIL = 2**16  # Claude Code keeps a session's title this near the end


class Link(Struct, rename="camel"):
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None  # across a compaction
    is_sidechain: bool = False


class Row(Link, rename="camel"):
    """A row of any type. Each type uses its own few fields."""

    type: str = ""
    cwd: str | None = None
    timestamp: str = ""
    message: Message | None = None
    tool_use_result: Any = None
    attachment: Any = None
    compact_metadata: dict[str, Any] | None = None
    origin: dict[str, Any] | None = None
    permission_mode: str | None = None
    custom_title: str | None = None
    ai_title: str | None = None
    is_meta: bool = False
    is_compact_summary: bool = False
    is_api_error_message: bool = False


@contextmanager
def descend(root: Path, *names: str) -> Iterator[int]:
    """A descriptor for what is at `names` below `root`. It follows no link, and does not wait on a FIFO."""
    with ExitStack() as stack:
        descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        for name in names:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            stack.callback(os.close, descriptor)
        yield descriptor


@contextmanager
def open_file(root: Path, *names: str) -> Iterator[BinaryIO]:
    with descend(root, *names) as descriptor:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"{names[-1]} is not a regular file")
        with open(descriptor, "rb", closefd=False) as file:
            yield file


async def rows(file: BinaryIO, *, sidechain: bool) -> AsyncIterator[tuple[Row, bool]]:
    """Each whole row, and whether it is on the way from the root to the last one. Memory is a few bytes a row."""
    starts = array("Q")
    async for start, _ in _lines(file):
        starts.append(start)
    active, wanted = bytearray(len(starts)), ""  # "" takes whichever row comes next
    for at in reversed(range(len(starts))):
        if at and starts[at] // _STRIDE != starts[at - 1] // _STRIDE:
            await asyncio.sleep(0)
        file.seek(starts[at])
        link = parse(_line(file), Link)
        if not link:
            wanted = ""  # a damaged line may be the very parent
        elif link.uuid and link.is_sidechain == sidechain and wanted in ("", link.uuid):
            active[at] = True
            if not (wanted := link.parent_uuid or link.logical_parent_uuid or ""):
                break
    flags = iter(active)
    async for _, line in _lines(file):
        if (flag := next(flags, None)) is None:  # the session is live, and has grown
            return
        if row := parse(line, Row):
            yield row, bool(flag)


async def sessions(env: Env, cwd: Path, limit: int) -> list[NativeSession]:
    root, files = project_directory(env, cwd), []
    for path in root.glob("*.jsonl"):
        if SESSION_ID.fullmatch(path.stem):
            with suppress(OSError):
                files.append((path.lstat().st_mtime_ns // 10**6, path))
    found: list[NativeSession] = []
    for updated, path in sorted(files, reverse=True):
        if len(found) >= limit:
            break
        await asyncio.sleep(0)
        with suppress(OSError, TooLarge), open_file(root, path.name) as file:
            if await _directory(file) == str(cwd):  # several directories can share the one folder
                found.append(NativeSession(id=path.stem, cwd=str(cwd), title=title(file), updated=timestamp(updated)))
    return found


def title(file: BinaryIO) -> str | None:
    """The name that the user gave the session, else the one that Claude Code did."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
    named = [row for line in file.read(_TAIL).splitlines() if b'Title"' in line and (row := parse(line, Row))][::-1]
    return next(filter(None, [*(row.custom_title for row in named), *(row.ai_title for row in named)]), None)


async def _directory(file: BinaryIO) -> str | None:
    async for _, line in _lines(file):
        if (row := parse(line, Row)) and row.cwd:
            return None if row.is_sidechain else row.cwd
    return None


async def _lines(file: BinaryIO) -> AsyncIterator[tuple[int, bytes]]:
    """Each line that is not blank, with its offset."""
    start = file.seek(0)
    while line := _line(file):
        end = file.tell()
        if not line.isspace():
            yield start, line
        if start // _STRIDE != end // _STRIDE:
            await asyncio.sleep(0)
        start = end


def _line(file: BinaryIO) -> bytes:
    line = file.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise TooLarge(f"Claude Code's transcript has a line of more than {MAX_LINE >> 20} MiB, the limit.")
    check_values(line, "A line of Claude Code's transcript")
    return line.removeprefix(BOM_UTF8)
