"""Git LFS without its program: from a file to the pointer that git stores, and back."""

import asyncio
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from hostler.host.git.run import Git

FILTER = "lfs"

_POINTER_BYTES = 1024  # none is longer
_VERSION = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_VERSION) + rb"oid sha256:([0-9a-f]{64})\nsize \d+\n")


async def known_pointers(git: Git, paths: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The mode and blob for each of the LFS files among `paths` whose content was once staged or committed."""
    if not (paths := await git.filtered(paths, only=FILTER)):
        return {}
    algorithm = await git.line("rev-parse", "--show-object-format")
    has_modes = await git.line("config", "--type=bool", "--default=true", "core.fileMode") == "true"
    entries = {}
    for path in paths:
        with suppress(OSError):
            pointer = await asyncio.to_thread(_pointer_for, git.top / path)
            mode = "100755" if has_modes and (git.top / path).stat().st_mode & stat.S_IXUSR else "100644"
            entries[path] = mode, hashlib.new(algorithm, b"blob %d\0%b" % (len(pointer), pointer)).hexdigest()
    asked = "".join(f"{blob}\n" for _, blob in entries.values()).encode()
    known = set((await git.line("cat-file", "--batch-check=%(objectname)", "--buffer", input=asked)).split("\n"))
    return {path: (mode, blob) for path, (mode, blob) in entries.items() if blob in known}


async def fill_in(git: Git, paths: Iterable[str]) -> list[str]:
    """Give the LFS files among `paths` their content in place of a pointer. Returns those that LFS has no copy of."""
    if not (paths := await git.filtered(paths, only=FILTER)):
        return []
    store = git.common / await git.line("config", "--default", "lfs", "lfs.storage") / "objects"
    return [path for path in paths if not await asyncio.to_thread(_fill, git.top / path, store)]


def _fill(path: Path, store: Path) -> bool:
    if path.is_symlink():
        return True
    with _open(path) as file:
        pointer = _POINTER.fullmatch(file.read(_POINTER_BYTES))
    if not pointer:
        return True
    name = pointer[1].decode()
    try:
        content = _open(store / name[:2] / name[2:4] / name)
    except OSError:
        return False
    with content:
        if _pointer_to(content) != pointer[0]:  # an agent can write to the store, and lead it to any file
            return False
        content.seek(0)
        with open(os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW), "wb") as file:
            shutil.copyfileobj(content, file)
    return True


def _pointer_for(path: Path) -> bytes:
    with _open(path) as file:
        return _pointer_to(file)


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
