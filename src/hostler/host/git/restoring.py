"""A tree as a checkout's files. The checkout's own index and HEAD stay as they are."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hostler.host.git import lfs
from hostler.host.git.run import Git, joined
from hostler.host.git.trees import ABSENT, SUBMODULE, Entry, Scope, differences, enter, is_ignore_file, scratch


async def restore(
    git: Git, present: str, target: str, scope: Scope, *, spare: str | None = None, is_new: bool = False
) -> list[str]:
    """Turn the files from the snapshot `present` into the tree `target`. Whatever is in neither stays.

    `spare` is a later snapshot, for a restore that was cut short: a file that has changed by then stays as it is.
    A checkout that `is_new` has nothing to lose. Returns the files of which LFS lacks a copy: each stays too, or is
    left as its pointer.
    """
    entries = await differences(git, present, target, scope.within)
    changed = await differences(git, present, spare, scope.within) if spare else {}
    filters = await scope.select(git, entries)
    lacking = {path for path in filters if lfs.NOT_HELD.keys() & {entries[path].old_object, entries[path].object}}
    if not is_new:
        doomed = [path for path in filters.keys() - lacking if entries[path].is_deletion]
        only_copies = await lfs.only_copies(git, [path for path in lfs.among(filters) if path not in lacking])
        for path, pointer in only_copies.items():
            entry = entries[path]
            if pointer == entry.old_object:  # the snapshot cannot bring it back either
                lacking.add(path)
            elif pointer == entry.object and entry.mode == entry.old_mode:  # it is already right
                del filters[path]
        lacking.update(await lfs.maybe_renamed(git, doomed, [entry.object for entry in entries.values()]))
    paths = [path for path in filters if path not in lacking and (path not in changed or changed[path].is_deletion)]
    await _write(git, {path: entries[path] for path in paths if is_ignore_file(path)}, scope.within)
    rest = {path: entries[path] for path in paths if not is_ignore_file(path)}
    # A file that the target ignores may well have been there at the time.
    asked = joined(f"./{path}" for path, entry in rest.items() if entry.is_deletion)
    ignored = await git.using(GIT_LITERAL_PATHSPECS="0").attempt(
        "check-ignore", "--no-index", "-z", "--stdin", input=asked
    )
    for path in os.fsdecode(ignored.stdout).split("\0")[:-1]:
        del rest[path.removeprefix("./")]
    written = await _write(git, rest, scope.within)
    return sorted([*lacking, *await lfs.fill_in(git, lfs.among(await git.filtered(written)))])  # by the restored rules


async def _write(git: Git, entries: dict[str, Entry], within: str) -> list[str]:
    """Only what a snapshot holds is removed. Where anything else is in the way, the entry is not written."""
    entries = {path: entry for path, entry in entries.items() if entry.mode != SUBMODULE}
    if not entries:
        return []
    wanted = {path: entry for path, entry in entries.items() if not entry.is_deletion}
    with scratch() as index:
        git = git.using(GIT_INDEX_FILE=index)
        await enter(git, wanted)
        await git.run("write-tree")  # which fails if an object is lost, before any file is touched
        held = [path for path, entry in entries.items() if entry.old_mode != ABSENT]
        await asyncio.to_thread(unlink, git.top, held)
        await asyncio.to_thread(_prune, git.top, [path for path in held if path not in wanted], within)
        free = await asyncio.to_thread(lambda: [path for path in wanted if _make_way(git.top, path)])
        await git.run("checkout-index", "-z", "--stdin", input=joined(free))
    return free


def unlink(top: Path, paths: Iterable[str]) -> None:
    for path in paths:
        if _is_direct(top, path) and not is_directory(top / path):
            (top / path).unlink(missing_ok=True)


def _prune(top: Path, deleted: Iterable[str], within: str) -> None:
    """Remove the directories that have become empty."""
    for path in deleted:
        with suppress(OSError):
            for parent in Path(path).relative_to(within).parents[:-1] if _is_direct(top, path) else ():
                (top / within / parent).rmdir()


def _make_way(top: Path, path: str) -> bool:
    if not _is_direct(top, path):
        return False
    with suppress(OSError):
        (top / path).rmdir()
    return not os.path.lexists(top / path)


def _is_direct(top: Path, path: str) -> bool:
    """Whether no link or file is on the way to `path`. An agent can forge a tree, and name anything in it."""
    if {"..", ".git", ""} & set(path.lower().split("/")):
        return False
    return all(is_directory(top / parent) or not os.path.lexists(top / parent) for parent in Path(path).parents)


def is_directory(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
