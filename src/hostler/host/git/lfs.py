"""Git LFS without its program: from a file to the pointer that git stores, and back.

Such files can be of any size, and must neither slow a snapshot nor fail it. So a tree has one of three blobs for
each: its pointer, its content, or a mark which says that the file was there, about how large, and is not held.
"""

import asyncio
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from hostler.host.git.run import Git

FILTER = "lfs"
MAX_READ_BYTES = 256 * 2**20  # in one snapshot, to find their pointers
MAX_HELD_BYTES = 16 * 2**20  # in one snapshot, of content that LFS does not have
LEAST_BYTES = 16 * 2**10  # what a smaller file counts as, which bounds their number too

_MARK = b"hostler holds no copy of this file, whose size has %d bits.\n"
_POINTER_BYTES = 1024  # none is longer
_VERSION = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_VERSION) + rb"oid sha256:([0-9a-f]{64})\nsize \d+\n")


def _blob(content: bytes, algorithm: str) -> str:
    return hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest()


NOT_HELD = {_blob(_MARK % bits, algorithm): bits for bits in range(64) for algorithm in ("sha1", "sha256")}


def among(filters: Mapping[str, str | None]) -> list[str]:
    return [path for path, name in filters.items() if name == FILTER]


def is_used(git: Git) -> bool:
    """Many have the filter in their own settings, and so in every repository."""
    return FILTER in git.filters and os.path.isdir(git.common / "lfs")


async def too_large_to_read(git: Git, paths: list[str]) -> set[str]:
    files = await asyncio.to_thread(_plain_files, git.top, paths) if paths else {}
    return {path for path in files.keys() - _smallest(files, MAX_READ_BYTES) if files[path].st_size > _POINTER_BYTES}


async def sort_out(git: Git, paths: list[str]) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """The mode and blob for each that gets its pointer or the mark, and the others, to be stored as they are."""
    if not (files := await asyncio.to_thread(_plain_files, git.top, paths) if paths else {}):
        return {}, paths
    blobs = await _known_pointers(git, _smallest(files, MAX_READ_BYTES))
    unknown = {path: status for path, status in files.items() if path not in blobs}
    too_large = {path: files[path].st_size.bit_length() for path in unknown.keys() - _smallest(unknown, MAX_HELD_BYTES)}
    marks = {bits: await git.line("hash-object", "-w", "--stdin", input=_MARK % bits) for bits in {*too_large.values()}}
    blobs |= {path: marks[bits] for path, bits in too_large.items()}
    has_modes = await git.line("config", "--type=bool", "--default=true", "core.fileMode") == "true"
    modes = {path: "100755" if has_modes and files[path].st_mode & stat.S_IXUSR else "100644" for path in blobs}
    return {path: (modes[path], blobs[path]) for path in blobs}, [path for path in paths if path not in blobs]


def _plain_files(top: Path, paths: Iterable[str]) -> dict[str, os.stat_result]:
    files = {}
    for path in paths:
        with suppress(OSError):
            if stat.S_ISREG((status := os.lstat(top / path)).st_mode):
                files[path] = status
    return files


def _smallest(files: Mapping[str, os.stat_result], room: int) -> Iterator[str]:
    for path in sorted(files, key=lambda path: files[path].st_size):
        if (room := room - max(files[path].st_size, LEAST_BYTES)) >= 0:
            yield path


async def _known_pointers(git: Git, paths: Iterable[str]) -> dict[str, str]:
    """The blob of each whose content was once staged or committed, and is still in the store."""
    store, algorithm = await _store(git), await git.line("rev-parse", "--show-object-format")
    blobs = await asyncio.to_thread(
        lambda: {
            path: _blob(pointer, algorithm)
            for path, pointer in _pointers(git.top, paths)
            if os.path.isfile(_place(store, pointer))
        }
    )
    asked = "".join(f"{blob}\n" for blob in blobs.values()).encode()
    known = set((await git.line("cat-file", "--batch-check=%(objectname)", "--buffer", input=asked)).split("\n"))
    return {path: blob for path, blob in blobs.items() if blob in known}


async def maybe_renamed(git: Git, paths: Iterable[str], missed: Iterable[str]) -> list[str]:
    """The files that are about as large as one that is `missed`, of which a tree has only the mark."""
    sizes = {NOT_HELD[blob] for blob in missed if blob in NOT_HELD}
    files = await asyncio.to_thread(_plain_files, git.top, paths) if sizes else {}
    return [path for path, status in files.items() if status.st_size.bit_length() in sizes]


async def only_copies(git: Git, paths: list[str]) -> dict[str, str]:
    """The files whose content the store lacks, each with the blob of its pointer."""
    if not paths:
        return {}
    store, algorithm = await _store(git), await git.line("rev-parse", "--show-object-format")
    return await asyncio.to_thread(
        lambda: {
            path: _blob(pointer, algorithm)
            for path, pointer in _pointers(git.top, paths)
            if not os.path.isfile(_place(store, pointer))
        }
    )


async def fill_in(git: Git, paths: list[str]) -> list[str]:
    """Give each its content in place of a pointer. Returns those that the store has no copy of."""
    if not paths:
        return []
    store = await _store(git)
    return [path for path in paths if not await asyncio.to_thread(_fill, git.top / path, store)]


def _fill(path: Path, store: Path) -> bool:
    if path.is_symlink():
        return True
    with _open(path) as file:
        if not _POINTER.fullmatch(pointer := file.read(_POINTER_BYTES)):
            return True
    try:
        content = _open(_place(store, pointer))
    except OSError:
        return False
    with content:
        if _pointer_to(content) != pointer:  # an agent can write to the store, and lead it to any file
            return False
        content.seek(0)
        with open(os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW), "wb") as file:
            shutil.copyfileobj(content, file)
    return True


async def _store(git: Git) -> Path:
    return git.common / await git.line("config", "--default", "lfs", "lfs.storage") / "objects"


def _place(store: Path, pointer: bytes) -> Path:
    name = _POINTER.findall(pointer)[0].decode()
    return Path(store, name[:2], name[2:4], name)


def _pointers(top: Path, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        with suppress(OSError), _open(top / path) as file:
            yield path, _pointer_to(file)


def _pointer_to(file: BufferedReader) -> bytes:
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    return _VERSION + f"oid sha256:{digest}\nsize {file.tell()}\n".encode()


def _open(path: Path) -> BufferedReader:
    """Only a plain file: a pipe or a device would never end."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(f"{path} is not a file.")
    return file
