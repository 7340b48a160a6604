"""A checkout's files as a tree, and back. The checkout's own index and HEAD are only read."""

import asyncio
import hashlib
import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from hostler.agents.catalog import workspace_settings
from hostler.execution.shapes import NOTE, NOTE_TEXT, OPENCODE_NOTE_TEXT, holds_one_of, is_standin
from hostler.host.git import lfs
from hostler.host.git.run import Git, joined
from hostler.model.errors import GitFailed, TooLarge

MAX_FILES = 20_000  # of those that git does not have yet
MAX_BYTES = 200 * 2**20

_ABSENT, _SUBMODULE = "000000", "160000"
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


class _Entry(Struct, frozen=True):
    """A path at which two trees differ."""

    old_mode: str
    mode: str
    old_object: str
    object: str

    @property
    def is_deletion(self) -> bool:
        return self.mode == _ABSENT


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
    if not seeded and any(map(_is_ignore_file, changes)):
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
    entries: dict[str, _Entry] = {}
    for line in await git.fields("ls-files", "-z", "--unmerged"):
        mode, blob, stage, path = re.split(r"[ \t]", line, maxsplit=3)
        if stage == "2" or path not in entries:
            entries[path] = _Entry(_ABSENT, mode if stage == "2" else _ABSENT, "", blob)
    if entries:
        await _enter(git, entries)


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
        await _enter(git, {path: _Entry(_ABSENT, mode, "", blob) for path, (mode, blob) in replaced.items()})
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
        await _enter(git, {path: entries[path] for path in late})
        return await git.line("write-tree")


def _changed_at(path: Path) -> int:
    try:
        return path.lstat().st_ctime_ns
    except OSError:
        return _changed_at(path.parent)


async def restore(git: Git, present: str, target: str, scope: Scope, *, spare: str | None = None) -> list[str]:
    """Turn the files from the snapshot `present` into the tree `target`. Whatever is in neither stays.

    `spare` is a later snapshot, for a restore that was cut short: a file that has changed by then stays as it is.
    Returns the LFS files of which a copy is lacking: each stays too, or is left as its pointer.
    """
    entries = await differences(git, present, target, scope.within)
    changed = await differences(git, present, spare, scope.within) if spare else {}
    filters = await scope.select(git, entries)
    lacking = {path for path in filters if lfs.NOT_HELD & {entries[path].old_object, entries[path].object}}
    lacking.update(
        await lfs.only_copies(
            git, {path: entries[path].old_object for path in lfs.among(filters) if path not in lacking}
        )
    )
    paths = [path for path in filters if path not in lacking and (path not in changed or changed[path].is_deletion)]
    await _write(git, {path: entries[path] for path in paths if _is_ignore_file(path)}, scope.within)
    rest = {path: entries[path] for path in paths if not _is_ignore_file(path)}
    # A file that the target ignores may well have been there at the time.
    asked = joined(f"./{path}" for path, entry in rest.items() if entry.is_deletion)
    ignored = await git.using(GIT_LITERAL_PATHSPECS="0").attempt(
        "check-ignore", "--no-index", "-z", "--stdin", input=asked
    )
    for path in os.fsdecode(ignored.stdout).split("\0")[:-1]:
        del rest[path.removeprefix("./")]
    written = await _write(git, rest, scope.within)
    return sorted([*lacking, *await lfs.fill_in(git, lfs.among(await git.filtered(written)))])  # by the restored rules


async def _write(git: Git, entries: dict[str, _Entry], within: str) -> list[str]:
    """Only what a snapshot holds is removed. Where anything else is in the way, the entry is not written."""
    entries = {path: entry for path, entry in entries.items() if entry.mode != _SUBMODULE}
    if not entries:
        return []
    wanted = {path: entry for path, entry in entries.items() if not entry.is_deletion}
    with scratch() as index:
        git = git.using(GIT_INDEX_FILE=index)
        await _enter(git, wanted)
        await git.run("write-tree")  # which fails if an object is lost, before any file is touched
        held = [path for path, entry in entries.items() if entry.old_mode != _ABSENT]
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


def _is_ignore_file(path: str) -> bool:
    return os.path.basename(path) == ".gitignore"


async def differences(git: Git, first: str, second: str, within: str) -> dict[str, _Entry]:
    fields = [] if first == second else await git.fields("diff-tree", "-r", "-z", first, second, "--", within)
    return {path: _Entry(*line[1:].split()[:4]) for line, path in zip(fields[::2], fields[1::2], strict=True)}


async def _enter(git: Git, entries: dict[str, _Entry]) -> None:
    lines = joined(f"{entry.mode} {entry.object}\t{path}" for path, entry in entries.items())
    await git.run("update-index", "-z", "--index-info", input=lines)


@contextmanager
def scratch() -> Iterator[Path]:
    """A place for an index or for objects."""
    with tempfile.TemporaryDirectory(prefix="hostler-") as directory:
        yield Path(directory, "scratch")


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
