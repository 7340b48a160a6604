"""A machine, as those who run things on it see it: processes, files and HTTP.

Paths are absolute and the machine's own. A file call fails with the `OSError` that the system gave.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import PurePath
from typing import Protocol

from msgspec import Struct

from hostler.execution.policy import Policy
from hostler.process import Command, ProcessEvent


class Child(Protocol):
    """A running command. `process.Process` says what each method does."""

    def events(self, after: int = 0) -> AsyncIterator[ProcessEvent]: ...
    def write(self, data: bytes) -> None: ...
    async def drain(self) -> None: ...
    def close_stdin(self) -> None: ...
    def interrupt(self) -> None: ...
    def resize(self, rows: int, columns: int) -> None: ...
    async def wait(self) -> int: ...
    async def terminate(self) -> bool: ...


class Metadata(Struct, frozen=True, rename="camel"):
    is_file: bool
    is_directory: bool
    is_symlink: bool
    size: int
    created_at_ms: int
    modified_at_ms: int


class Entry(Struct, frozen=True, rename="camel"):
    file_name: str
    is_file: bool
    is_directory: bool


class WalkLimits(Struct, frozen=True, rename="camel"):
    max_depth: int = 64
    max_directories: int = 10_000
    max_entries: int = 50_000
    follow_directory_symlinks: bool = False


class Walk(Struct, frozen=True):
    entries: list[tuple[str, bool]]  # a path, and whether it is a directory
    errors: list[tuple[str, str]]  # a path, and why it could not be read
    truncated: bool


class OpenFile(Protocol):
    """It stays the file that was opened, even if its path is replaced."""

    async def read(self, offset: int, size: int) -> bytes: ...
    async def write(self, offset: int, data: bytes) -> None: ...


class Files(Protocol):
    """Only regular files are read or written. Without `follow`, a link at any step of the path is an error."""

    async def read(self, path: str, *, follow: bool = True) -> bytes: ...
    async def write(self, path: str, data: bytes, *, follow: bool = True) -> None: ...
    async def metadata(self, path: str, *, follow: bool = True) -> Metadata: ...
    async def canonicalize(self, path: str) -> str: ...
    async def entries(self, path: str) -> list[Entry]: ...
    async def walk(self, path: str, limits: WalkLimits) -> Walk: ...
    async def make_directory(self, path: str, *, recursive: bool = True, follow: bool = True) -> None: ...
    async def remove(self, path: str, *, recursive: bool = True, force: bool = True, follow: bool = True) -> None: ...
    async def copy(self, source: str, destination: str, *, recursive: bool = False) -> None: ...
    def open(self, path: str, *, replace: bool = False) -> AbstractAsyncContextManager[OpenFile]: ...


class Request(Struct, frozen=True):
    method: str
    url: str
    headers: Sequence[tuple[str, str]] = ()
    body: bytes = b""
    follow_redirects: bool = True
    seconds: float | None = None


class Response(Struct, frozen=True):
    status: int
    headers: Sequence[tuple[str, str]]
    body: AsyncIterator[bytes]  # if it is cut short, it raises


class Executor(Protocol):
    path_flavour: type[PurePath]  # of the machine that it runs commands on

    async def resolve(self, directory: str) -> str:
        """Where an absolute path leads. Raises `Misuse` unless that is a directory."""

    def spawn(
        self, command: Command, policy: Policy | None = None, on_refused: Callable[[str], None] | None = None
    ) -> AbstractAsyncContextManager[Child]:
        """Run `command`, in a sandbox if there is a policy. Leaving the block, in any way, ends its whole tree.

        `on_refused` hears once of each host that the policy keeps it from, written as the pattern that would allow it.
        """

    def files(self, policy: Policy | None = None) -> Files:
        """File calls that the kernel holds to `policy`."""

    def http(self, request: Request) -> AbstractAsyncContextManager[Response]: ...
