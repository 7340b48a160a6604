"""Codex takes longer to set up its databases than to start, so each new workspace gets a copy of blank ones.

They are taken from the first Codex that made any, before it had a session, and kept where no agent can write.
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from hostler.agents.codex import index


def sow(cache: Path) -> bool:
    """Fill an empty `cache` from the seed. Returns whether a seed should be taken from it instead."""
    if not cache.is_dir() or any(cache.iterdir()):
        return False
    blanks = list(_seed(cache).glob("*.sqlite"))
    for blank in blanks:
        with tempfile.NamedTemporaryFile(dir=cache) as whole, suppress(FileExistsError):  # others may start there too
            shutil.copyfile(blank, whole.name)
            (cache / blank.name).hardlink_to(whole.name)
    return not blanks


def harvest(cache: Path) -> None:
    with index.visiting, suppress(OSError, sqlite3.Error), tempfile.TemporaryDirectory(dir=cache.parent) as scratch:
        (seed := Path(scratch, "seed")).mkdir()
        for database in cache.glob("*.sqlite"):
            with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(seed / database.name)) as blank:
                source.backup(blank)
        seed.rename(_seed(cache))


def _seed(cache: Path) -> Path:
    return cache.with_name("codex-seed")
