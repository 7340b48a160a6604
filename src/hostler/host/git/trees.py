"""Which paths of a tree count, and where two trees differ."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct

from hostler.host.git import lfs
from hostler.host.git.run import Git, joined

ABSENT, SUBMODULE = "000000", "160000"  # modes


class Scope(Struct, frozen=True):
    """The files that count. Paths begin at the checkout's top."""

    within: str = "."
    barred: tuple[str, ...] = ()  # with all below them, and any link or file that would stand on the way to them
    filters: Literal["all", "lfs", "none"] = "all"  # whose files count. Of any but LFS, they are taken as on disk.

    async def select(self, git: Git, paths: Iterable[str]) -> dict[str, str | None]:
        """Each with its filter."""
        barred = tuple(f"{path}/" for path in self.barred)
        above = {str(parent) for path in self.barred for parent in Path(path).parents}
        shown = [path for path in paths if not (path in above or f"{path}/".startswith(barred))]
        filters = dict.fromkeys(shown) | await git.filtered(shown)
        counted = (None, lfs.FILTER) if self.filters == "lfs" else (None,)
        return {path: name for path, name in filters.items() if self.filters == "all" or name in counted}


EVERYTHING = Scope()


class Entry(Struct, frozen=True):
    """A path at which two trees differ."""

    old_mode: str
    mode: str
    old_object: str
    object: str

    @property
    def is_deletion(self) -> bool:
        return self.mode == ABSENT


def is_ignore_file(path: str) -> bool:
    return os.path.basename(path) == ".gitignore"


async def differences(git: Git, first: str, second: str, within: str) -> dict[str, Entry]:
    fields = [] if first == second else await git.fields("diff-tree", "-r", "-z", first, second, "--", within)
    return {path: Entry(*line[1:].split()[:4]) for line, path in zip(fields[::2], fields[1::2], strict=True)}


async def enter(git: Git, entries: dict[str, Entry]) -> None:
    lines = joined(f"{entry.mode} {entry.object}\t{path}" for path, entry in entries.items())
    await git.run("update-index", "-z", "--index-info", input=lines)


@contextmanager
def scratch() -> Iterator[Path]:
    """A place for an index or for objects."""
    with tempfile.TemporaryDirectory(prefix="hostler-") as directory:
        yield Path(directory, "scratch")
