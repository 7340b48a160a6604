"""How much of a terminal's row a text takes."""

import unicodedata
from collections.abc import Iterator
from functools import cache


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_cells, text))


def rows(text: str, room: int) -> Iterator[str]:
    """`text` cut into rows of at most `room` cells, with nothing left out."""
    start = used = 0
    for index, cells in enumerate(map(_cells, text)):
        if used + cells > room:
            yield text[start:index]
            start, used = index, 0
        used += cells
    yield text[start:]


def clip(text: str, room: int) -> str:
    return text if width(text) <= room else next(rows(text, room - 1)) + "…"


@cache
def _cells(character: str) -> int:
    if character == "\ufe0f":  # widens the emoji before it
        return 1
    if unicodedata.category(character) in ("Mn", "Me", "Cf") and character != "\xad":
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
