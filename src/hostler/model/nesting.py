"""Reading JSON from outside: how deep it may go, and how many values it may hold."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Raw, json

from hostler.model.errors import Misuse, TooLarge

MAX_DEPTH = 100  # of a schema or of a call's arguments; an agent's own parser gives up soon after
MAX_VALUES = 2_000_000  # once parsed each takes up to 100 bytes, however short its text
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

_STEP = 2**16

T = TypeVar("T")


def decode_json(
    text: bytes | str | Raw, shape: type[T], complaint: str = "Bad JSON", hook: Callable[[type, Any], Any] | None = None
) -> T:
    """Raises `TooLarge` for too many values, and for any other fault a `Misuse` that begins with `complaint`.

    A `Raw` is not counted again: it is part of a text that was, or a line from a `LineSplitter`.
    """
    if len(text) > MAX_VALUES and not isinstance(text, Raw):
        check_values(text, "The message")
    try:
        return json.decode(text, type=shape, dec_hook=hook)
    except ValueError as error:
        raise Misuse(f"{complaint}: {error!s:.1000}.") from error
    except RecursionError:
        raise Misuse(f"{complaint}: it is {TOO_DEEP}.") from None


def too_deep(value: object) -> bool:
    """What parses at one depth of the stack may not at another, so this is checked."""
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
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
    """For text that is bound for another parser."""
    if len(text) > MAX_VALUES:
        check_count(count_values(text), what)


def check_count(values: int, what: str) -> None:
    if values > MAX_VALUES:
        raise TooLarge(
            f"{what} holds more than {MAX_VALUES:,} JSON values, the limit. Put such data in a string or a file."
        )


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
