"""What to run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct


class Command(Struct, frozen=True):
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]  # the whole environment; argv[0] is looked up on its PATH
    stdin: bool = False
    pty: tuple[int, int] | None = None  # rows and columns; a PTY always takes input
    umask: int = -1  # the owner's
    pass_fds: Sequence[int] = ()  # inherited under the same numbers
    arg0: str | None = None  # the name that the program sees, in place of argv[0]
