"""A checkout's files as a tree. The checkout's own index and HEAD are only read."""

import asyncio
import hashlib
import os
import re
import shutil
from collections import deque
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from hostler.agents.catalog import workspace_settings
from hostler.execution.shapes import NOTE, NOTE_TEXT, OPENCODE_NOTE_TEXT, holds_one_of, is_standin
from hostler.host.git import lfs
from hostler.host.git.run import Git, joined
from hostler.host.git.trees import ABSENT, EVERYTHING, Entry, Scope, differences, enter, is_ignore_file, scratch
from hostler.model.errors import GitFailed, TooLarge

MAX_FILES = 20_000  # of those that git does not have yet
MAX_BYTES = 200 * 2**20

_ADDING = ("-c", "core.safecrlf=false", "-c", "core.ignoreStat=false", "-c", "core.looseCompression=1")
_STORED = re.compile(rb"^(?::\d+ )?(?!000000|160000)\d+ \w+ (\w+)", re.MULTILINE)  # in a line of diff-tree or ls-tree
_UPDATE = (*_ADDING, "update-index", "--add", "--remove", "--replace", "-z", "--stdin")
_STATUS = (
    *("-c", "core.untrackedCache=true", "-c", "status.showUntrackedFiles=all", "-c", "core.safecrlf=false"),
    *("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty"),
)


# Digests of indexes that assume no file unchanged. The conversations of a batch all begin from the same one.
_unassuming: deque[bytes] = deque(maxlen=64)


class Snapshot(Struct, frozen=True):
    tree: str
    is_committed: bool  # it has nothing beyond HEAD


async def snapshot(git: Git, scope: Scope = EVERYTHING) -> str:
    """The tree that `git add --all` would make, without stand-ins and untracked repositories. May raise `TooLarge`."""
    with scratch() as index:
        return (await snapshot_with(git, index, scope)).tree


async def snapshot_with(git: Git, index: Path, scope: Scope) -> Snapshot:
    """With an `index` that is the caller's alone, the next snapshot reads only what has changed."""
    git = git.using(GIT_INDEX_FILE=index, GIT_OPTIONAL_LOCKS="1")
    try:
        return await _snapshot(git, index, scope, afresh=False)
    except GitFailed:  # a file changed under git's hands, `git gc` took what only this index knew, or a conflict
        return await _snapshot(git, index, scope, afresh=True)


async def _snapshot(git: Git, index: Path, scope: Scope, *, afresh: bool) -> Snapshot:
    seeded = await _seed(git, index, afresh=afresh)
    if afresh:
        await _take_ours(git)
    if lfs.is_used(git):
        await _untrack_unreadable(git, scope)
    only = () if scope.within == "." else ("--", scope.within)  # with any path, git reads every directory again
    status = await git.fields(*_STATUS, *only)
    # In a conflict, the D of UD is the other side's: the file is still there.
    changes = {line[3:]: "U" if line[0] == "U" else line[1] for line in status if line[1] != " "}
    if not seeded and any(map(is_ignore_file, changes)):
        return await _snapshot(git, index, scope, afresh=True)
    filters = await scope.select(git, changes)
    replaced, whole = await lfs.sort_out(git, [path for path in lfs.among(filters) if changes[path] != "D"])
    plain = {path: changes[path] for path, name in filters.items() if name != lfs.FILTER or changes[path] == "D"}
    if paths := (await asyncio.to_thread(_admit, git.top, plain) if plain else []) + whole:
        # Deletions go by force and first: git would refuse one whose directory has become a link.
        if deleted := [path for path in paths if changes[path] == "D"]:
            await git.run("update-index", "--force-remove", "-z", "--stdin", input=joined(deleted))
        await git.run(*_UPDATE, input=joined(path for path in paths if changes[path] != "D"))
    tree = await (_tree_with(git, index, replaced) if replaced else git.line("write-tree"))
    return Snapshot(tree, is_committed=not (status or only))


async def _take_ours(git: Git) -> None:
    """Git writes no tree while a path has a conflict, even one outside the scope."""
    entries: dict[str, Entry] = {}
    for line in await git.fields("ls-files", "-z", "--unmerged"):
        mode, blob, stage, path = re.split(r"[ \t]", line, maxsplit=3)
        if stage == "2" or path not in entries:
            entries[path] = Entry(ABSENT, mode if stage == "2" else ABSENT, "", blob)
    if entries:
        await enter(git, entries)


async def _untrack_unreadable(git: Git, scope: Scope) -> None:
    """`git status` reads all of a touched file that has kept its size, and nothing of one that it does not track."""
    touched = await git.fields("diff-files", "--name-only", "-z", "--ignore-submodules", "--", scope.within)
    if large := await lfs.too_large_to_read(git, lfs.among(await scope.select(git, touched))):
        ignored = await git.fields("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")  # would vanish
        await git.run("update-index", "--force-remove", "-z", "--stdin", input=joined(large.difference(ignored)))


async def _tree_with(git: Git, index: Path, replaced: dict[str, tuple[str, str]]) -> str:
    """From a copy of `index`: with these modes and blobs in it, git would read each of the files whole, every time."""
    with scratch() as copy:
        with suppress(FileNotFoundError):
            shutil.copy2(index, copy)
        git = git.using(GIT_INDEX_FILE=copy)
        await enter(git, {path: Entry(ABSENT, mode, "", blob) for path, (mode, blob) in replaced.items()})
        return await git.line("write-tree")


async def _seed(git: Git, index: Path, *, afresh: bool) -> bool:
    """Begin again from the checkout's own index if that has changed, since it says which ignored files count."""
    own, note, version = git.directory / "index", index.with_suffix(".seed"), "none"
    index.with_suffix(".lock").unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        status = own.stat()
        version = f"{status.st_ino} {status.st_ctime_ns} {status.st_size}"
    with suppress(FileNotFoundError):
        if not afresh and note.read_text() == version:
            return False
    note.unlink(missing_ok=True)
    index.unlink(missing_ok=True)
    if version != "none":
        shutil.copy2(own, index)  # with its time, by which git knows the entries that it cannot trust
        await _assume_nothing(git, index)
    note.write_text(version)
    return True


async def _assume_nothing(git: Git, index: Path) -> None:
    """Git would not look at a file that is marked `--assume-unchanged`."""
    with index.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    if digest in _unassuming:
        return
    if assumed := re.findall(rb"\0h ([^\0]*)", b"\0" + await git.run("ls-files", "-z", "-v")):
        await git.run("update-index", "--no-assume-unchanged", "-z", "--stdin", input=b"\0".join([*assumed, b""]))
    else:
        _unassuming.append(digest)


def _admit(top: Path, changes: dict[str, str]) -> list[str]:
    sizes: dict[str, int] = {}
    paths = []
    for path, change in changes.items():
        if change == "?" and (path.endswith("/") or _is_standin(top / path)):
            continue
        paths.append(path)
        with suppress(OSError):
            sizes[path] = os.lstat(f"{top}/{path}").st_size
        if len(sizes) > MAX_FILES:
            raise TooLarge(
                f"More than {MAX_FILES:,} files in {top} are new or changed, such as {path}. "
                "Commit them, or list them in .gitignore."
            )
    if sum(sizes.values()) > MAX_BYTES:
        raise TooLarge(
            f"The new and changed files in {top} hold more than {MAX_BYTES >> 20} MiB. "
            f"The largest is {max(sizes, key=sizes.__getitem__)}. Commit it, or list it in .gitignore."
        )
    return paths


def _is_standin(path: Path) -> bool:
    """The baseline is taken while a sandbox starts, so a stand-in's note may still be empty."""
    is_note = path.name == NOTE and any(path.parent.name in each.split("/") for each in workspace_settings())
    return holds_one_of([b"", NOTE_TEXT, OPENCODE_NOTE_TEXT], path) if is_note else is_standin(path)


async def as_before(git: Git, earlier: str, tree: str, time_ns: int) -> str:
    """`tree`, but as in `earlier` wherever a file has changed since `time_ns`."""
    entries = await differences(git, tree, earlier, ".")
    late = await asyncio.to_thread(lambda: [path for path in entries if _changed_at(git.top / path) >= time_ns])
    if not late:
        return tree
    with scratch() as index:
        git = git.using(GIT_INDEX_FILE=index)
        await git.run("read-tree", tree)
        await enter(git, {path: entries[path] for path in late})
        return await git.line("write-tree")


def _changed_at(path: Path) -> int:
    try:
        return path.lstat().st_ctime_ns
    except OSError:
        return _changed_at(path.parent)


async def keep(git: Git, tree: str, commit: str) -> None:
    """Copy what `tree` has beyond `commit` to where `git` is `storing_in`, or the repository's `git gc` may take it."""
    compared = await git.using(GIT_INDEX_FILE="").attempt("diff-tree", "-r", "-t", commit, tree, "--")
    listing = await git.run("ls-tree", "-r", "-t", tree) if compared.returncode else compared.stdout  # no commit yet
    if not listing:
        return
    names = b"\n".join([tree.encode(), *_STORED.findall(listing), b""])
    found = await git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES="").run(
        "cat-file", "--batch-check", "--buffer", input=names
    )
    if borrowed := re.findall(rb"(\w+) missing\n", found):
        pack = f"{git.env['GIT_OBJECT_DIRECTORY']}/pack/pack"
        await git.run("pack-objects", "--quiet", "--window=0", pack, input=b"\n".join([*borrowed, b""]))


async def is_whole(git: Git, tree: str) -> bool:
    return not (
        await git.attempt("rev-list", "--objects", "--missing=allow-promisor", "--quiet", tree, "--")
    ).returncode
