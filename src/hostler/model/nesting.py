"""How deep JSON from outside may go, and how many values it may hold."""

from typing import Any

from hostler.model.errors import TooLarge

MAX_DEPTH = 100  # of a schema or of a call's arguments; an agent's own parser gives up soon after
MAX_VALUES = 2_000_000  # once parsed each takes up to 100 bytes, however short its text

_STEP = 2**16


def too_deep(value: dict[str, Any]) -> bool:
    """What parses at one depth of the stack may not at another, so this is checked."""
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in (dict, list)
        ]
        if not level:
            return False
    return True


def check_values(text: bytes | str, what: str) -> None:
    """Call it before parsing."""
    if too_many_values(text):
        raise TooLarge(
            f"{what} holds more than {MAX_VALUES:,} JSON values, the limit. Put such data in a string or a file."
        )


def too_many_values(text: bytes | str) -> bool:
    return len(text) > MAX_VALUES and count_values(text) > MAX_VALUES


def count_values(text: bytes | str) -> int:
    """The commas, colons and opening brackets outside strings, since one comes before each inner value and each key."""
    count, in_string, escape = 0, False, b""
    for start in range(0, len(text), _STEP):
        step = text[start : start + _STEP]
        piece = escape + (step.encode(errors="replace") if isinstance(step, str) else step)
        if b"\\" in piece:  # `in` is far faster than `replace` or `split`, and a large message is mostly base64
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"') if b'"' in piece else [piece]
        bare = b"".join(parts[in_string::2])
        count += len(bare) - len(bare.translate(None, b",:[{"))
        in_string ^= len(parts) % 2 == 0
    return count
