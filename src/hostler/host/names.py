"""Ids, titles and timestamps."""

import os
import time

from hostler.model.times import timestamp

_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"  # no i, l, o or u, which are misread


def new_id(length: int) -> str:
    return "".join(_ALPHABET[byte % 32] for byte in os.urandom(length))


def title_of(prompt: str) -> str:
    return " ".join(prompt[:400].split())[:80]


def now() -> str:
    return timestamp(time.time_ns() // 1_000_000)
