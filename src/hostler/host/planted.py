"""Finds what no mount could keep an agent from leaving in a workspace, for git or another agent to run later.

A change shows in a file's ctime, which no process can set. So nothing is recorded before a turn.
"""

import os
import re
import stat
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from hostler.agents.catalog import workspace_settings
from hostler.execution import Access, Policy, gitconfig, repository
from hostler.execution.defaults import CLAUDE_WORKTREES
from hostler.execution.layout import inherited, inside, resolve
from hostler.execution.shapes import NOTE, Shape, is_standin, shape_for
from hostler.model.events import Notice

SCAN_SECONDS = 5
SETTLED_NS = 10**9  # a directory that changed more lately could change again within one tick of its clock
MAX_NAMED = 20

# The settings that git writes in everyday use, and that run nothing.
HARMLESS = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)"
    r"|user\.(name|email)|branch\..*\.(remote|merge|rebase|vscode-merge-base)|remote\..*\.(url|fetch)"
    r"|submodule\..*\.(url|active)"
)
REBASE_STEPS = "rebase-merge/git-rebase-todo"  # `git rebase --continue` runs its `exec` lines
GIT_NAMES = (".git", "HEAD")
UNCHECKED = Notice(
    "warning", "The workspace is on another machine, and is checked for planted settings when its agent next starts."
)


class Listing(Struct, frozen=True):
    changed: int
    directories: list[str]
    watched: list[str]


class Watch:
    """Reports each change once. Its methods block, and may run in any thread."""

    def __init__(self, root: str) -> None:
        self.since = time.time_ns()
        self._root = root
        self._settings: list[str] = []
        self._listings: dict[str, Listing] = {}
        self._reported: set[tuple[str, int]] = set()
        self._busy = threading.Lock()

    def warm_up(self) -> None:
        with self._busy:
            self._walk()

    def check(self, policy: Policy | None, holds: bool, env: Mapping[str, str]) -> list[Notice]:
        """While the sandbox `holds`, a change to what its policy guards is the user's own."""
        with self._busy:
            rules = resolve(policy)[0] if policy else {}
            writable = {self._root, *(path for path, access in rules.items() if access is Access.WRITE)}
            watched, complete = self._walk()
            outside = (path for path in writable if not inside(path, writable) and os.path.exists(f"{path}/HEAD"))
            watched += (f"{git}/HEAD" for git in outside)
            places = {place for path in watched for place in _places(path, Path(self._root, ".git"), env)}
            names = set()
            for place in places:
                for path, changed in _changes(place, writable):
                    guarded = holds and rules and rules.get(path, inherited(path, rules)) is not Access.WRITE
                    if guarded and shape_for(os.path.basename(path)) is not Shape.NONE:
                        continue
                    if changed >= self.since and (path, changed) not in self._reported and not _is_harmless(path):
                        self._reported.add((path, changed))
                        names.add(os.path.relpath(place, self._root))
        slow = f"The workspace is too large to check in {SCAN_SECONDS} seconds for new repositories and agent settings."
        return [*([_notice(sorted(names))] if names else []), *([] if complete else [Notice("warning", slow)])]

    def _walk(self) -> tuple[list[str], bool]:
        """The paths with a watched name, and whether those are all. Only directories that changed are read again."""
        deadline, settled = time.monotonic() + SCAN_SECONDS, time.time_ns() - SETTLED_NS
        if (settings := workspace_settings()) != self._settings:  # as when a plug-in is installed
            self._settings, self._listings = settings, {}
        names = {os.path.basename(name) for path in (*GIT_NAMES, *settings) for name in (path, path.lower())}
        known, listings = self._listings, {}
        pending, watched = [self._root], list[str]()
        while pending and time.monotonic() < deadline:
            path = pending.pop()
            try:
                changed = os.lstat(path).st_ctime_ns
                listing = known.get(path)
                if not listing or listing.changed != changed:
                    listing = _list(path, changed, names)
            except OSError:
                continue
            if changed < settled:
                listings[path] = listing
            pending += listing.directories
            watched += listing.watched
        self._listings = known | listings if pending else listings
        return [path for path in watched if self._is_meant(path)], not pending

    def _is_meant(self, path: str) -> bool:
        """Not every `hooks` is `.tool/hooks`."""
        return path.lower().endswith(tuple(f"/{each.lower()}" for each in (*GIT_NAMES, *self._settings)))


def _list(directory: str, changed: int, names: Collection[str]) -> Listing:
    """`names` has each in lower case, and as it is usually spelt."""
    try:
        with os.scandir(directory) as found:
            entries = list(found)
    except PermissionError:  # it may still be entered
        return Listing(changed, [], [path for name in names if os.path.lexists(path := f"{directory}/{name}")])
    return Listing(
        changed,
        [entry.path for entry in entries if entry.is_dir(follow_symlinks=False) and entry.name != ".git"],
        [entry.path for entry in entries if entry.name.lower() in names],
    )


def _places(path: str, own: Path, env: Mapping[str, str]) -> Iterator[str]:
    """Those that a watched name makes git or an agent read. `own` is the workspace's git directory."""
    directory, name = os.path.split(path)
    if name.lower() == "head":  # git takes any directory with these for a repository
        if os.path.exists(f"{directory}/refs") or os.path.exists(f"{directory}/commondir"):
            yield from _git_places(Path(directory), None, env)
    elif name.lower() == ".git":
        git = Path(path) if os.path.isdir(path) else repository.pointed_at(Path(path))
        is_worktree = git.parent == own / "worktrees" and repository.pointed_at(git / "commondir") == own
        if os.path.islink(path) or not (os.path.isdir(path) or is_worktree):
            yield path
        if is_worktree:  # a relative hooks path is now also one in this checkout
            yield from _git_places(own, Path(directory), env)
        yield from _git_places(git, Path(directory), env)
    elif "/node_modules/" not in path:  # many packages are published with their authors' settings
        yield path


def _git_places(git: Path, checkout: Path | None, env: Mapping[str, str]) -> Iterator[str]:
    for directory in repository.git_directories(git):
        yield from (str(path) for path, _ in repository.sources(directory, checkout if directory == git else None, env))
        yield f"{directory}/{REBASE_STEPS}"
        for entry in repository.entries(directory / "worktrees"):
            yield from (f"{entry}/commondir", f"{entry}/config.worktree", f"{entry}/{REBASE_STEPS}")


def _changes(place: str, writable: set[str]) -> Iterator[tuple[str, int]]:
    """The real path and ctime of `place`, of all below it and of all that it links to, where an agent can write."""
    pending, seen = [place], set[str]()
    while pending:
        directory, name = os.path.split(pending.pop())
        path = os.path.normpath(os.path.join(os.path.realpath(directory), name))
        if path in seen or not inside(path, writable) or path.endswith(f"/{CLAUDE_WORKTREES}") or name == NOTE:
            continue
        seen.add(path)
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                pending += [] if path.endswith("/.git") else [os.path.realpath(path)]
            elif is_standin(path):
                continue
            yield path, status.st_ctime_ns
            if stat.S_ISDIR(status.st_mode):
                pending += (f"{path}/{below}" for below in os.listdir(path) if not below.endswith(".sample"))


def _is_harmless(path: str) -> bool:
    directory, name = os.path.split(path)
    if path.endswith(REBASE_STEPS):
        steps = gitconfig.read(path)
        return len(os.fsencode(steps)) < gitconfig.MAX_BYTES and not re.search(r"(?m)^[ \t\r]*(x|exec)\s", steps)
    if os.path.islink(path) or not (os.path.isfile(path) and os.path.isfile(f"{directory}/HEAD")):
        return False
    if name == "commondir":  # as in any linked worktree
        return Path(directory).parent == repository.pointed_at(Path(path)) / "worktrees"
    return name == "config" and all(re.fullmatch(HARMLESS, key) for key, _ in gitconfig.parse(gitconfig.read(path)))


def _notice(names: list[str]) -> Notice:
    shown = [name if name.isprintable() else ascii(name) for name in names[:MAX_NAMED]]
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return Notice(
        "planted",
        f"New or changed where the agent can write: {', '.join(shown)}{more}. Git or an agent may run what is there, "
        "so read it before you use either outside the sandbox.",
    )
