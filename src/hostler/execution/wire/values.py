"""Bytes, paths and names as they travel."""

import errno
import os
import re
from urllib.parse import quote, unquote_to_bytes

import pybase64
from msgspec import Raw

from hostler.model import errors
from hostler.model.nesting import decode_json

_PLAIN_URI = re.compile(r"file://((?:/(?!\.\.?(?:/|$))[\w.@+=,~-]+)+)", re.ASCII)
_URI = re.compile(r"file:(?://([^/?#]*))?(/[^?#]*)", re.IGNORECASE)
_DRIVE = re.compile(r"/[A-Za-z]:(/|$)")


def pack(data: bytes) -> Raw:
    return Raw(b'"%b"' % pybase64.b64encode(data))


def unpack(field: Raw) -> bytes:
    """`null` is no bytes."""
    text = memoryview(field)
    try:
        if text[0] == ord('"'):
            return pybase64.b64decode(text[1:-1], validate=True)
    except ValueError:
        pass  # JSON may escape any character
    if text == memoryview(b"null"):
        return b""
    return decode_json(field, bytes, "Bytes must be a string in base64, with its padding")


def to_uri(path: str) -> str:
    return "file://" + quote(os.fsencode(path), safe="/@+=,")


def to_path(uri: str) -> str:
    """As in any URI, `..` is taken by the letter, before links are followed."""
    if plain := _PLAIN_URI.fullmatch(uri):
        return plain[1]
    if not (parts := _URI.fullmatch(uri)):
        raise errors.Misuse(f"{uri[:200]!r} is not a file URI. Write a path as file:///path, with ? and # escaped.")
    path = os.fsdecode(unquote_to_bytes(parts[2]))
    if parts[1] not in (None, "", "localhost") or _DRIVE.match(parts[2]) or "\0" in path:
        raise OSError(errno.EINVAL, "Not a path of this machine", uri[:200])
    return os.path.normpath("/" + path.lstrip("/"))


def as_text(text: str) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return os.fsencode(text).decode(errors="replace")
