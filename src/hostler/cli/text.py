"""Text from agents and users stays text: whatever would command a terminal is spelled out instead."""

import re

# Patterns are compiled on first use, since the quick queries seldom need one.
_BIDI = "\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
_COMMANDS = f"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f{_BIDI}\ud800-\udfff]|\r(?!\n)"
_RAW_IN_JSON = f"[\x7f-\x9f\u2028\u2029{_BIDI}]"
_BLANK_LETTERS = "\u034f\u115f\u1160\u2800\u3164\uffa0"  # printable, says Unicode, yet nothing shows


def defuse(text: str) -> str:
    """For prose. Tabs and line breaks stay, and so do the joiners that emoji and some scripts need."""
    return text if text.isprintable() else re.sub(_COMMANDS, lambda found: _spell(found[0]), text)


def reveal(line: str) -> str:
    """For what the user is asked to approve. Every character that cannot be seen is spelled out, but for tabs."""
    if line.isascii() and line.isprintable():
        return line
    return "".join(c if c == "\t" or (c.isprintable() and c not in _BLANK_LETTERS) else _spell(c) for c in line)


def defuse_json(document: bytes) -> bytes:
    """The same JSON, with the controls and line breaks that JSON may hold raw written as escapes."""
    if document.isascii() and b"\x7f" not in document:
        return document
    return re.sub(_RAW_IN_JSON, lambda found: f"\\u{ord(found[0]):04x}", document.decode()).encode()


def one_line(text: str) -> str:
    return defuse(" ".join(text.split()))


def is_utf8(text: str) -> bool:
    """Python holds the bytes of an argument or variable that are not as lone surrogates."""
    return text.encode(errors="replace").decode() == text


def _spell(character: str) -> str:
    return character.encode("unicode_escape").decode()
