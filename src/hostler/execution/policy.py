"""The sandbox policy: what a process tree may do with each path."""

import os
from collections.abc import Callable, Hashable, Mapping
from enum import Enum
from functools import cache
from pathlib import Path

from msgspec import Struct

from hostler.execution.shapes import is_standin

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
    missing path is skipped, with two exceptions: a private directory is made, and a read-only path below a writable
    one cannot be made. Its name says what stands in for it meanwhile, and a few names get nothing: see `shapes`.
    """

    paths: Mapping[Path, Access]
    hosts: tuple[str, ...] | None = None  # a network of its own, that leads only to these; `None` is the machine's
    max_memory: int | None = None  # bytes
    max_processes: int | None = None
    unix_sockets: bool = True  # if not, the tree has connected pairs and no other: it can neither connect nor listen

    def having(self, access: Access) -> list[Path]:
        return [path for path, its in self.paths.items() if its is access]

    def in_force(self) -> list[tuple[Path, Access]]:
        """The rules that are not skipped, as the disk is now."""
        private = Access.PRIVATE
        return [(path, access) for path, access in self.paths.items() if access is private or exists(path)]

    def fingerprint(self) -> Hashable:
        """Changes when a path appears, vanishes or is replaced, after which a running sandbox no longer holds it.

        A stand-in counts as missing, so its coming and going changes nothing, unless it is taken from a sandbox.
        """
        present = (path for path, access in self.in_force() if access is not Access.PRIVATE)
        rules = [*self.paths.items()][::-1]  # from the end, as all policies begin with the same hundreds of secrets
        lost = (
            path
            for policy, locks in mount_points
            if policy is self or all(policy.paths.get(path) is access for path, access in rules)
            for path, lock in locks.items()
            if not _is_at(path, lock)
        )
        return *(_identity(path) for path in present if not is_standin(path)), *lost


# For each sandbox of this process, the places that may be stand-ins, and a descriptor of what it mounted there.
mount_points: list[tuple[Policy, dict[str, int]]] = []


def _is_at(path: str, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.fstat(descriptor))
    except OSError:
        return False


def exists(path: Path) -> bool:
    """Most paths of a policy are missing, and `os.path.exists` raises and catches an error for each."""
    return os.access(str(path), os.F_OK, effective_ids=True)


def _identity(path: Path) -> Hashable:
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Inode numbers are reused at once: a file that is replaced twice gets its old one back.
    return path, status.st_dev, status.st_ino, birth_time(path)


def birth_time(path: Path | str) -> bytes:
    return _birth_time_reader()(path)


@cache
def _birth_time_reader() -> Callable[[Path | str], bytes]:
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)

    def read(path: Path | str) -> bytes:
        result = ctypes.create_string_buffer(STATX_SIZE)
        if statx:
            statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, result)
        return result.raw[STATX_BTIME_FIELD]

    return read
