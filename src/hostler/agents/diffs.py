"""Unified diffs, for agents that report an edit in some other form."""

import difflib
import re

from msgspec import Struct

_MAX_COMPARISONS = 4_000_000  # difflib is quadratic. Past this, the text reads as replaced whole.
_NO_NEWLINE = "\n\\ No newline at end of file\n"


class Hunk(Struct, rename="camel"):
    old_start: int
    old_lines: int
    new_start: int
    new_lines: int
    lines: list[str]


def between(path: str, old: str | None, new: str) -> str:
    """`old` is `None` for a file that does not exist."""
    before, after = _lines(old or ""), _lines(new)
    if len(before) * len(after) <= _MAX_COMPARISONS:
        body = list(difflib.unified_diff(before, after))[2:]
    else:
        body = [f"@@ -1,{len(before)} +1,{len(after)} @@\n", *(f"-{x}" for x in before), *(f"+{x}" for x in after)]
    header = f"--- {'/dev/null' if old is None else path}\n+++ {path}\n"
    return header + "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in body)


def of_hunks(path: str, hunks: list[Hunk]) -> str:
    lines = [f"--- {path}", f"+++ {path}"]
    for hunk in hunks:
        lines += [f"@@ -{hunk.old_start},{hunk.old_lines} +{hunk.new_start},{hunk.new_lines} @@", *hunk.lines]
    return "\n".join(lines) + "\n"


def _lines(text: str) -> list[str]:
    """Only a line feed ends a line, unlike in `str.splitlines`."""
    return re.findall(".*\n|.+", text)
