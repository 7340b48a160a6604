"""The files that a pattern matches now. `*`, `?` and `[ab]` stay within a name, `**` does not, `{a,b}` is either."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice

from hostler.model.errors import SandboxUnavailable, TooLarge

MAX_PATTERN = 4096
MAX_ALTERNATIVES = 64
MAX_ENTRIES = 500_000  # looked at, for one pattern
MAX_MATCHES = 1000  # each is a mount
_CHOICE = re.compile(r"\{([^{}]*)\}")
_WILDCARD = re.compile(r"[*?\[]")


def matches(pattern: str, base: str, max_depth: int | None) -> list[str]:
    """A relative pattern starts at `base`. `max_depth` counts from the first name with a wildcard."""
    if len(pattern) > MAX_PATTERN or "\\" in pattern or "\0" in pattern:
        raise SandboxUnavailable(
            f"The pattern {pattern[:200]!r} is too long, or has an escape. Name the paths instead."
        )
    found = (path for plain in _alternatives(pattern) for path in _scan(plain, base, max_depth))
    if len(paths := list(islice(found, MAX_MATCHES + 1))) > MAX_MATCHES:
        raise TooLarge(f"{pattern} matches more than {MAX_MATCHES} files. Deny their directories instead.")
    return sorted(paths)


def _alternatives(pattern: str) -> list[str]:
    pending, done = [pattern], list[str]()
    while pending:
        if choice := _CHOICE.search(text := pending.pop()):
            pending += (text[: choice.start()] + word + text[choice.end() :] for word in choice[1].split(","))
        else:
            done.append(text)
        if len(pending) + len(done) > MAX_ALTERNATIVES:
            raise TooLarge(f"{pattern} has more than {MAX_ALTERNATIVES} alternatives. Split it.")
    return done


def _scan(pattern: str, base: str, max_depth: int | None) -> Iterator[str]:
    names = [name for name in pattern.replace("[^", "[!").split("/") if name not in ("", ".")]
    fixed = next((index for index, name in enumerate(names) if _WILDCARD.search(name)), len(names))
    top = os.path.normpath(os.path.join("/" if pattern.startswith("/") else base, *names[:fixed]))
    if not (names := names[fixed:]):
        yield top
        return
    if top == "/":
        raise SandboxUnavailable(f"{pattern} could match anywhere on the machine. Begin it with a directory.")
    if names[-1] == "**":
        names.append("*")
    pending, left = [(top, {0}, 1)], MAX_ENTRIES  # with the places in `names` that the next name may take
    while pending:
        directory, places, depth = pending.pop()
        for place in range(len(names)):
            if place in places and names[place] == "**":
                places.add(place + 1)
        for entry in _entries(directory):
            if (left := left - 1) < 0:
                raise TooLarge(f"{pattern} covers more than {MAX_ENTRIES} files. Begin it with a smaller directory.")
            if not entry.is_dir(follow_symlinks=False):
                if len(names) - 1 in places and fnmatchcase(entry.name, names[-1]):
                    yield entry.path
            elif max_depth is None or depth < max_depth:
                ahead = (place for place in places if place < len(names) - 1 and fnmatchcase(entry.name, names[place]))
                if following := {place + (names[place] != "**") for place in ahead}:
                    pending.append((entry.path, following, depth + 1))


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return list(entries)
    except OSError as error:
        if not (os.path.isdir(directory) and os.access(directory, os.X_OK)):
            return []  # nor can a command reach anything in it
        raise SandboxUnavailable(
            f"Cannot look for denied files in {directory}: {error.strerror}. Make it readable, or deny all of it."
        ) from None
