"""The file calls themselves. They block, and they also run in a sandbox, so results are plain data.

Only the standard library and `shapes` can be imported here, and a helper's first call waits for each import.
"""

import errno
import os
import stat
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from hostler.execution.shapes import NOTE, is_standin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SLOW = frozenset({"entries", "walk", "remove", "copy"})  # their time grows with what is on the disk
SEARCH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class View:
    """The machine's files, without stand-ins.

    `masks` are the devices that exist only in this sandbox. What is read there is false and what is written there
    is lost, so calls on them are refused. That is for honesty: what keeps a call inside the policy is the kernel.
    """

    def __init__(self, masks: Collection[int] = ()) -> None:
        self._masks = masks

    def call(self, name: str, *arguments: object) -> "Any":
        """Fails only with `OSError`."""
        try:
            return getattr(self, name)(*arguments)
        except (ValueError, OverflowError) as error:  # a name that no file can have
            raise OSError(errno.EINVAL, str(error)) from None
        except RecursionError:
            raise _error(errno.ENAMETOOLONG, str(arguments[0])) from None

    def open(self, path: str, writing: bool, follow: bool = True) -> int:
        """A descriptor of a regular file. One for writing is made if need be, and not yet emptied."""
        self._admit(path)
        if not writing:
            _require_real(path)
        with suppress(FileNotFoundError):  # merely to open a FIFO or a device has effects
            mode = os.stat(path).st_mode
            if not (writing and stat.S_ISDIR(mode)):
                _require_regular(mode, path)
        flags = (os.O_WRONLY | os.O_CREAT if writing else os.O_RDONLY) | os.O_NONBLOCK | os.O_NOCTTY
        with _place(path, follow) as (directory, name):
            descriptor = os.open(name, flags if follow else flags | os.O_NOFOLLOW, 0o666, dir_fd=directory)
        try:
            status = os.fstat(descriptor)
            _require_regular(status.st_mode, path)
            self._refuse_mask(status, path)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def metadata(self, path: str, follow: bool) -> tuple[bool, bool, bool, int, int, int]:
        self._admit(path)
        _require_real(path)
        with _place(path, follow) as (directory, name):
            status = os.lstat(name, dir_fd=directory)
        if is_link := stat.S_ISLNK(status.st_mode):
            if not follow:
                raise _is_a_link(path)
            status = os.stat(path)
        born, changed = int(getattr(status, "st_birthtime", 0) * 1000), status.st_mtime_ns // 1_000_000
        return stat.S_ISREG(status.st_mode), stat.S_ISDIR(status.st_mode), is_link, status.st_size, born, changed

    def canonicalize(self, path: str) -> str:
        self._admit(path)
        _require_real(path)
        os.stat(path)  # `realpath` lets `file/..` pass
        return os.path.realpath(path, strict=True)

    def entries(self, path: str) -> list[tuple[str, bool, bool]]:
        """A link counts as what it points at, and is left out if that is missing."""
        found = []
        for entry in self._list(path):
            with suppress(OSError):
                if entry.is_symlink():
                    entry.stat()
                found.append((entry.name, entry.is_file(), entry.is_dir()))
        return found

    def walk(
        self, root: str, max_depth: int, max_directories: int, max_entries: int, follow: bool
    ) -> tuple[list[tuple[str, bool]], list[tuple[str, str]], bool]:
        """Breadth first. Links to files are left out, and a directory is entered once, by the first way to it."""
        found: list[tuple[str, bool]] = []
        errors: list[tuple[str, str]] = []
        _, is_directory, is_link, *_ = self.metadata(root, True)
        pending = deque([(root, 0)] if is_directory and (follow or not is_link) else [])
        entered, looked_at, truncated = {_identity(os.stat(root))}, 0, False
        while pending:
            directory, depth = pending.popleft()
            try:
                entries = self._list(directory)
            except OSError as error:
                errors.append((directory, str(error.strerror)))
                continue
            for entry in entries:
                if (looked_at := looked_at + 1) > max_entries:
                    return found, errors, True
                try:
                    if entry.is_file(follow_symlinks=False):
                        found.append((entry.path, False))
                    elif entry.is_dir(follow_symlinks=follow):
                        found.append((entry.path, True))
                        if depth < max_depth and (identity := _identity(entry.stat())) not in entered:
                            if len(entered) < max_directories:
                                entered.add(identity)
                                pending.append((entry.path, depth + 1))
                            else:
                                truncated = True
                except OSError as error:
                    errors.append((entry.path, str(error.strerror)))
        return found, errors, truncated

    def make_directory(self, path: str, recursive: bool, follow: bool = True) -> None:
        self._admit(path)
        if is_standin(path):  # without its note it is a real directory; a sandbox that guards it refuses this
            with _place(f"{path}/{NOTE}", follow) as (directory, name):
                os.unlink(name, dir_fd=directory)
        elif not recursive:
            with _place(path, follow) as (directory, name):
                os.mkdir(name, dir_fd=directory)
        elif follow:
            os.makedirs(path, exist_ok=True)
        else:
            os.close(_descend(path, make=True))
        self._admit(path)  # a missing directory and `..` may have led elsewhere

    def remove(self, path: str, recursive: bool, force: bool, follow: bool = True) -> None:
        path = path.rstrip("/") or path  # with a slash, a link would mean its target
        self._admit(path, follow=False)
        with ExitStack() as stack:
            try:
                _require_real(path)
                directory, name = stack.enter_context(_place(path, follow))
                mode = os.lstat(name, dir_fd=directory).st_mode
            except FileNotFoundError:
                if force:
                    return
                raise
            if stat.S_ISLNK(mode) and not follow:
                raise _is_a_link(path)
            if not stat.S_ISDIR(mode):
                os.unlink(name, dir_fd=directory)
            elif recursive:
                import shutil

                shutil.rmtree(name, dir_fd=directory)
            else:
                os.rmdir(name, dir_fd=directory)

    def copy(self, source: str, destination: str, recursive: bool) -> None:
        self._admit(source, follow=False)
        _require_real(source)
        mode = os.lstat(source).st_mode
        if stat.S_ISLNK(mode):
            self._admit(destination, follow=False)
            os.symlink(os.readlink(source), destination)
        elif not stat.S_ISDIR(mode):
            self._copy_file(source, destination)
        elif recursive:
            self._copy_directory(source, destination)
        else:
            raise OSError(errno.EINVAL, "It is a directory, so the copy must be recursive", source)

    def _copy_file(self, source: str, destination: str) -> None:
        with open(self.open(source, False), "rb") as old, open(self.open(destination, True), "wb") as new:
            status = os.fstat(old.fileno())
            if os.path.samestat(status, os.fstat(new.fileno())):
                raise OSError(errno.EINVAL, "A file cannot be copied onto itself", source)
            os.fchmod(new.fileno(), status.st_mode & 0o777)  # first, as the content may be a secret
            new.truncate(0)
            while block := old.read(1 << 20):
                new.write(block)

    def _copy_directory(self, source: str, destination: str) -> None:
        if os.path.join(os.path.realpath(destination), "").startswith(os.path.join(os.path.realpath(source), "")):
            raise OSError(errno.EINVAL, "A directory cannot be copied into itself", source)
        entries = self._list(source)
        is_new = not os.path.lexists(destination)
        self.make_directory(destination, True)
        if is_new:  # no more open than its source, whose files may rely on that
            os.chmod(destination, os.stat(source).st_mode & 0o777 | 0o700)
        for entry in entries:
            if entry.is_symlink() or entry.is_file() or entry.is_dir():
                self.copy(entry.path, os.path.join(destination, entry.name), True)

    def _list(self, path: str) -> list[os.DirEntry[str]]:
        self._admit(path)
        _require_real(path)
        with os.scandir(path) as entries:
            real = [entry for entry in entries if entry.is_symlink() or not is_standin(entry.path)]
        return sorted(real, key=lambda entry: entry.name)

    def _admit(self, path: str, follow: bool = True) -> None:
        if not os.path.isabs(path):
            raise OSError(errno.EINVAL, "The path must be absolute", path)
        if self._masks:
            self._refuse_mask(nearest(path, follow), path)

    def _refuse_mask(self, status: os.stat_result, path: str) -> None:
        if status.st_dev in self._masks:
            raise OSError(errno.EACCES, "Permission denied: the sandbox keeps this place from file calls", path)


def nearest(path: str, follow: bool = True) -> os.stat_result:
    """The status of `path`, or failing that of the nearest directory above it."""
    while True:
        try:
            return os.stat(path, follow_symlinks=follow)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG or path == os.path.dirname(path):
                raise
            path, follow = os.path.dirname(path), True


def _require_regular(mode: int, path: str) -> None:
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "It is not a regular file", path)


def _require_real(path: str) -> None:
    directory, name = os.path.split(path)
    if is_standin(directory if name == NOTE else path) and not os.path.islink(path):
        raise _error(errno.ENOENT, path)


@contextmanager
def _place(path: str, follow: bool) -> Iterator[tuple[int | None, str]]:
    """A `dir_fd`, and a name in it. Without `follow`, no link leads there."""
    if follow:
        yield None, path
        return
    parent, name = os.path.split(path.rstrip("/"))
    directory = _descend(parent)
    try:
        yield directory, name or "."
    finally:
        os.close(directory)


def _descend(path: str, make: bool = False) -> int:
    """A descriptor of a directory that is reached by no link."""
    directory = os.open("/", SEARCH)
    for step in filter(None, path.split("/")):
        try:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=directory)
            below = os.open(step, SEARCH, dir_fd=directory)
        finally:
            os.close(directory)
        directory = below
    return directory


def _is_a_link(path: str) -> OSError:
    return OSError(errno.EINVAL, "It is a symbolic link", path)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
