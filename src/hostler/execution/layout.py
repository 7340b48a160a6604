"""Turns a policy into the mounts that enforce it, on the file system as it is now.

Paths here are strings, as `pathlib` would take longer than the sandbox takes to start.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from hostler.execution.policy import Access, Policy
from hostler.execution.shapes import Shape, is_standin, shape_for

MASKS = (Access.HIDDEN, Access.PRIVATE)
MAX_LINKS = 40  # as in the kernel


class Route(Struct, frozen=True):
    """Where a path leads, and the real places of the symlinks on the way."""

    real: str
    links: list[str]


class Layout(Struct, frozen=True):
    mounts: dict[str, Access]  # real paths, each after those above it
    links: dict[str, str]  # symlinks that a mask covers but a rule needs, and their targets


Follow = Callable[[Path | str], Route]


def _link_at(path: str) -> str | None:
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None


def follower() -> Follow:
    """`follow` for the many paths of one moment. It looks only once at the directories that they share."""
    return partial(follow, link_at=cache(_link_at))


def follow(path: Path | str, link_at: Callable[[str], str | None] = _link_at) -> Route:
    real, text = "", str(path)
    links: list[str] = []
    pending = (text if text.startswith("/") else f"{os.getcwd()}/{text}").split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{real}/{name}"
            if (target := link_at(step)) and len(links) < MAX_LINKS:
                links.append(step)
                pending += target.split("/")[::-1]
                real = "" if target.startswith("/") else real
            else:
                real = step
    return Route(real or "/", links)


def parents(path: str) -> Iterator[str]:
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def inside(path: str, directories: Collection[str]) -> bool:
    return any(parent in directories for parent in parents(path))


def inherited(path: str, rules: Mapping[str, Access]) -> Access:
    """The access to `path` if it had no rule of its own."""
    return next((rules[parent] for parent in parents(path) if parent in rules), Access.READ)


def writable_places(policy: Policy, follow: Follow = follow) -> set[str]:
    return {follow(path).real for path in policy.having(Access.WRITE)}


def open_real(path: str) -> int:
    """A descriptor for what is at a real path. Raises `OSError` if a link has since been put anywhere on the way."""
    descriptor = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        os.close(descriptor)
        raise OSError(errno.ELOOP, "It was replaced", path)
    return descriptor


def guarded_places(policy: Policy) -> dict[str, Shape]:
    """The real places that may be stand-ins, each after those above it, and what to make if nothing is there."""
    follow = follower()
    rules = resolve(policy, follow)[0]
    places: dict[str, Shape] = {}
    for path in policy.having(Access.READ):
        real = follow(path).real
        if inherited(real, rules) is Access.WRITE and rules.get(real, Access.READ) is Access.READ:
            places[real] = shape = shape_for(path.name)
            if shape is not Shape.NONE:
                places |= dict.fromkeys(takewhile(lambda parent: parent not in rules, parents(real)), Shape.DIRECTORY)
        elif is_standin(real):  # left by a crash, perhaps
            places.setdefault(real, Shape.NONE)
    for path in policy.having(Access.WRITE):  # the tree could not make these itself
        if str(path.parent) in places and policy.paths.get(path.parent) is Access.READ:
            places[str(path)] = Shape.DIRECTORY
    return dict(sorted(places.items()))


def lay_out(policy: Policy, needed: Iterable[str]) -> Layout:
    """`needed` are real paths that must be readable, and no more, whatever lies above them."""
    rules, links = resolve(policy)
    for path in needed:
        rules.setdefault(path, Access.READ)

    mounts = {"/": rules.pop("/", Access.READ), "/dev": Access.PRIVATE, "/proc": Access.PRIVATE}
    for path, access in sorted(rules.items()):
        around = inherited(path, mounts)
        if path in mounts or (access is around and access in (Access.READ, Access.HIDDEN)):
            continue
        if access is Access.COPY:
            if around is Access.PRIVATE:  # anywhere else, the copy would be written over the file itself
                mounts[path] = access
            continue
        if access is Access.PRIVATE and around not in MASKS:
            with suppress(OSError):
                os.makedirs(path, 0o700)
        if not (_mountable(path) or (access is Access.PRIVATE and around in MASKS)):
            continue
        if around is Access.WRITE:
            # A mount point cannot be renamed, but a directory above it could be, and a forgery put in its place.
            for parent in parents(path):
                if parent in mounts:
                    break
                mounts[parent] = Access.WRITE
        mounts[path] = access
    covered = {link: follow(link).real for link in links if inherited(link, mounts) in MASKS}
    return Layout(dict(sorted(mounts.items())), covered)


def resolve(policy: Policy, follow: Follow | None = None) -> tuple[dict[str, Access], set[str]]:
    """The rules by real path, and the symlinks that lead to what they expose."""
    follow = follow or follower()
    writable = writable_places(policy, follow)
    rules: dict[str, Access] = {}
    links: set[str] = set()
    suspect: list[tuple[str, Access]] = []
    for path, access in policy.in_force():
        route = follow(path.parent if access is Access.COPY else path)
        if access is Access.COPY:  # it stands in the place of a link, not of the link's target
            route = Route(os.path.join(route.real, path.name), route.links)
        if route.links and any(inside(link, writable) for link in route.links):
            suspect.append((route.real, access))
        else:
            rules[route.real] = access
            if access is not Access.HIDDEN:
                links.update(link for link in route.links if not link.startswith(("/dev/", "/proc/")))
    # An agent may have planted these links, so their rules can only take access away.
    for real, access in suspect:
        if access in MASKS:
            rules[real] = Access.HIDDEN
        elif access is Access.READ and rules.get(real, inherited(real, rules)) is Access.WRITE:
            rules[real] = Access.READ
    return rules, links


def _mountable(path: str) -> bool:
    """Devices are left alone: a history file is often a link to /dev/null."""
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return False
    return not (stat.S_ISCHR(mode) or stat.S_ISLNK(mode))
