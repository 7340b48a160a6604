"""The sandbox policy: what a process tree may do with each path."""

import os
from collections.abc import Callable, Hashable, Mapping
from enum import Enum
from functools import cache
from pathlib import Path

from msgspec import Struct

AT_FDCWD, STATX_BTIME, STATX_SIZE, STATX_BTIME_FIELD = -100, 0x800, 256, slice(80, 92)


class Access(Enum):
    READ = "read"
    WRITE = "write"
    HIDDEN = "hidden"  # reads as empty, and refuses writes
    PRIVATE = "private"  # a directory that starts empty, takes writes and ends with the tree
    COPY = "copy"  # a file in a private directory that starts as a copy; unlike a mount, it can be renamed over


class Policy(Struct, frozen=True):
    """Everything is read-only but for `paths`, where the rule on the longest path wins.

    A rule holds for the place that its path leads to, and of two rules for one place the later wins. A rule for a
    missing path is skipped, but a missing private directory is made.
    """

    paths: Mapping[Path, Access]
    hosts: tuple[str, ...] | None = (
        None  # `None` is the machine's network; else one of its own, that leads only to these
    )
    max_memory: int | None = None  # bytes
    max_processes: int | None = None

    def fingerprint(self) -> Hashable:
        """Changes when a path appears, vanishes or is replaced, after which a running sandbox no longer holds it."""
        return tuple(_identity(p) for p, access in self.paths.items() if exists(p) and access is not Access.PRIVATE)


def exists(path: Path) -> bool:
    """Most paths of a policy are missing, and `os.path.exists` raises and catches an error for each."""
    return os.access(str(path), os.F_OK, effective_ids=True)


def _identity(path: Path) -> Hashable:
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Inode numbers are reused at once: a file that is replaced twice gets its old one back.
    return path, status.st_dev, status.st_ino, _birth_time_reader()(path)


@cache
def _birth_time_reader() -> Callable[[Path], bytes]:
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)

    def birth_time(path: Path) -> bytes:
        result = ctypes.create_string_buffer(STATX_SIZE)
        if statx:
            statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, result)
        return result.raw[STATX_BTIME_FIELD]

    return birth_time
