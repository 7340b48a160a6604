"""What differs between two trees, file by file."""

import os
import re
import shlex
from collections.abc import Iterator, Set
from typing import Literal

from hostler.host.git.byproducts import Version
from hostler.host.git.lfs import NOT_HELD
from hostler.host.git.run import Git
from hostler.model.changes import Changes, FileChange, Patches
from hostler.model.errors import TooLarge

MAX_FILES = 50_000
MAX_FILE_BYTES = 2**20  # of a patch that is shown
MAX_SHOWN_BYTES = 16 * 2**20
MAX_WHOLE_BYTES = 64 * 2**20

_STATUS: dict[bytes, Literal["added", "deleted", "renamed"]] = {b"A": "added", b"D": "deleted", b"R": "renamed"}
_ENTRY = re.compile(rb":\d+ \d+ (\w+) (\w+) (?:(R)\d+\0([^\0]*)|(\w))\0([^\0]*)\0")
_COUNTS = re.compile(rb"(\d+|-)\t(\d+|-)\t(?:\0[^\0]*\0)?[^\0]*\0")
_HEADER = b"diff --git "


async def between(
    git: Git, first: str, second: str, within: str, patches: Patches, byproducts: Set[Version]
) -> Changes:
    """`first` and `second` are trees or commits. Git takes a file above its threshold for binary, and is quick."""
    forms = {"none": (), "readable": ("--patch",), "whole": ("--patch", "--binary")}[patches]
    settings = ("-c", "core.quotePath=false", "-c", "core.bigFileThreshold=16m", "-c", "diff.suppressBlankEmpty=false")
    command = ("diff-tree", "-r", "-z", "--find-renames", "--raw", "--numstat", *forms, first, second, "--", within)
    git = git.using(GIT_INDEX_FILE="")  # it would read one for nothing
    output = await git.run(*settings, *command, limit=MAX_WHOLE_BYTES + 1)
    if len(output) > MAX_WHOLE_BYTES:
        if patches != "readable" or b"\0\0" + _HEADER not in output:
            raise _too_large(f"The patch holds more than {MAX_WHOLE_BYTES >> 20} MiB", git, first, second)
        output = output[: max(output.rfind(b"\n" + _HEADER) + 1, output.find(b"\0\0" + _HEADER) + 2)]  # whole files
    entries = list(_each(_ENTRY, output, 0))
    if len(entries) > MAX_FILES:
        raise _too_large(f"More than {MAX_FILES:,} files have changed", git, first, second)
    if not entries:
        return Changes(())
    counts = list(_each(_COUNTS, output, entries[-1].end()))
    sections = _sections(output, counts[-1].end() + 1)
    files, room = [], MAX_SHOWN_BYTES
    for entry, count in zip(entries, counts, strict=True):
        old_blob, blob, renamed, old_path, letter, path = entry.groups()
        # A file that became a link, or the reverse, is deleted in one section and made in the next.
        patch: bytes | None = next(sections, b"") + (next(sections, b"") if letter == b"T" else b"")
        if NOT_HELD.keys() & {old_blob.decode(), blob.decode()}:
            continue
        if not patch or (patches == "readable" and len(patch) > min(room, MAX_FILE_BYTES)):
            patch = None
        room -= len(patch or b"")
        text, binary = None if patch is None else patch.decode(errors="replace"), count[1] == b"-"
        files.append(
            FileChange(
                path=path.decode(errors="replace"),
                old_path=old_path.decode(errors="replace") if old_path else None,
                status=_STATUS.get(renamed or letter, "modified"),
                added=0 if binary else int(count[1]),
                removed=0 if binary else int(count[2]),
                binary=binary,
                patch=text,
                exact=patch if text and "\ufffd" in text else None,
                by_check=not renamed and (os.fsdecode(path), blob.decode()) in byproducts,
            )
        )
    return Changes(tuple(files))


def _each(pattern: re.Pattern[bytes], output: bytes, at: int) -> Iterator[re.Match[bytes]]:
    while found := pattern.match(output, at):
        yield found
        at = found.end()


def _sections(output: bytes, at: int) -> Iterator[bytes]:
    while at < len(output):
        end = output.find(b"\n" + _HEADER, at) + 1 or len(output)
        yield output[at:end]
        at = end


def _too_large(why: str, git: Git, first: str, second: str) -> TooLarge:
    objects = f"GIT_ALTERNATE_OBJECT_DIRECTORIES={shlex.quote(git.env['GIT_OBJECT_DIRECTORY'])}"
    return TooLarge(f"{why}. Ask for one turn, or run this in {git.top}:\n  {objects} git diff {first} {second}")
