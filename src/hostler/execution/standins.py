"""Mount points for read-only paths that do not exist yet.

Removing a mount point detaches it in every sandbox. So each sandbox holds a shared lock on the stand-ins that it
uses, whoever made them, and only one who can take the lock alone removes one.
"""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hostler.execution.layout import guarded_places, open_real
from hostler.execution.policy import Policy, mount_points
from hostler.execution.shapes import MCP_FILE, NOTE, NOTE_TEXT, OPENCODE_NOTE_TEXT, Shape, holds_one_of, is_standin
from hostler.model.errors import SpawnFailed

TRIES, PAUSE_SECONDS = 200, 0.001  # a remover holds its lock for two system calls
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE)  # which may be over when the tree tries


@contextmanager
def held(policy: Policy, markers: Path | None) -> Iterator[None]:
    """Every read-only path of `policy` that the tree could otherwise make exists for the block."""
    places = guarded_places(policy)
    with ExitStack() as stack:
        if markers and places:
            stack.enter_context(_recorded(list(places), markers))
        locks: dict[str, int] = {}
        for path, shape in places.items():
            if (lock := _hold(path, shape)) is not None:
                stack.callback(_release, path, lock)
                locks[path] = lock
        mount_points.append(entry := (policy, locks))
        stack.callback(mount_points.remove, entry)
        yield


def sweep(markers: Path) -> None:
    """Remove the stand-ins of owners that were killed, unless another sandbox uses them."""
    for record in _records(markers).glob("*"):
        for path in reversed(os.fsdecode(record.read_bytes()).split("\0")):
            if path and (lock := _hold(path, Shape.NONE)) is not None:
                _release(path, lock)
        record.unlink()


def _records(markers: Path) -> Path:
    return markers.with_name(f"{markers.name}.standins")


@contextmanager
def _recorded(paths: list[str], markers: Path) -> Iterator[None]:
    record = _records(markers) / os.urandom(8).hex()
    try:
        record.parent.mkdir(0o700, parents=True, exist_ok=True)
        record.write_bytes(os.fsencode("\0".join(paths)))
    except OSError as error:
        raise SpawnFailed(
            f"Cannot record a new process in {record.parent}: {error.strerror}. Run `hostler doctor`."
        ) from error
    try:
        yield
    finally:
        record.unlink(missing_ok=True)


@contextmanager
def _parent_of(path: str) -> Iterator[tuple[int, str]]:
    """Another agent may be at work here, so nothing is made or removed by a path that it could redirect."""
    directory, name = os.path.split(path)
    parent = open_real(directory)
    try:
        yield parent, name
    finally:
        os.close(parent)


@contextmanager
def _excusing(path: str, shape: Shape) -> Iterator[None]:
    """A path that cannot be made needs no guard, unless all that is lacking is room."""
    try:
        yield
    except OSError as error:
        if error.errno in _SHORTAGES and shape is not Shape.NONE:
            raise SpawnFailed(f"Cannot guard {path}: {error.strerror}. Make room, and try again.") from error


def _hold(path: str, shape: Shape) -> int | None:
    """A lock on what is at `path`, made if need be. `None` for a real file, or where nothing can be made."""
    with _excusing(path, shape), _parent_of(path) as (parent, name):
        for _ in range(TRIES):
            if not os.path.lexists(path):
                if shape is Shape.NONE:
                    return None
                with suppress(FileExistsError):
                    _make(parent, name, shape)
            # Any directory is locked, since one that has no note yet may be about to get it.
            if os.path.exists(path) and not (os.path.isdir(path) or is_standin(path)):
                return None
            with suppress(FileNotFoundError, BlockingIOError), ExitStack() as stack:
                lock = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
                stack.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(lock), os.lstat(name, dir_fd=parent)):
                    stack.pop_all()
                    return lock
            time.sleep(PAUSE_SECONDS)
    return None


def _make(parent: int, name: str, shape: Shape) -> None:
    with ExitStack() as stack:
        if isinstance(shape.value, bytes):  # whole or not at all: git stops at an empty `commondir`
            draft = f".hostler-{os.urandom(8).hex()}"
            _write(parent, draft, shape.value)
            stack.callback(os.unlink, draft, dir_fd=parent)
            os.link(draft, name, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False)
        else:
            os.mkdir(name, dir_fd=parent)
            directory = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            stack.callback(os.close, directory)
            try:
                _write(directory, NOTE, OPENCODE_NOTE_TEXT if name == ".opencode" else NOTE_TEXT)
            except OSError:
                os.rmdir(name, dir_fd=parent)  # without its note, it would be taken for the user's
                raise
        # Root must not leave the owner of a workspace something that they cannot change.
        if os.geteuid() == 0 and (owner := os.fstat(parent)).st_uid:
            os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)


def _write(directory: int, name: str, text: bytes) -> None:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory)
    try:
        with open(descriptor, "wb") as file:
            file.write(text)
    except OSError:
        os.unlink(name, dir_fd=directory)
        raise


def _release(path: str, lock: int) -> None:
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_UN)  # first, or two who leave together would each see the other
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.lexists(path):
            path = os.readlink(f"/proc/self/fd/{lock}")  # the user may have moved the workspace
        parent, name = stack.enter_context(_parent_of(path))
        if not os.path.samestat(os.fstat(lock), os.lstat(name, dir_fd=parent)):
            return
        if not os.path.isdir(path):
            if is_standin(path):
                os.unlink(name, dir_fd=parent)
        elif holds_one_of([NOTE_TEXT], NOTE, lock) or is_standin(path):
            os.unlink(NOTE, dir_fd=lock)
            inside = os.listdir(lock)
            if name == MCP_FILE and len(inside) == 1 and not os.path.isdir(f"{path}/{inside[0]}"):
                _give_way(parent, name, lock, inside[0])
            else:
                os.rmdir(name, dir_fd=parent)  # fails if the user has put something there


def _give_way(parent: int, name: str, directory: int, file: str) -> None:
    """The user took the stand-in for a missing file, and `cp`, `mv` or `ln` put theirs inside it."""
    aside = f"{name}.{os.urandom(4).hex()}"  # where it stays if its place is taken meanwhile
    os.rename(file, aside, src_dir_fd=directory, dst_dir_fd=parent)
    os.rmdir(name, dir_fd=parent)
    os.link(aside, name, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False)
    os.unlink(aside, dir_fd=parent)
