"""Ids and timestamps."""

import os
import time

_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"  # no i, l, o or u, which are misread


def new_id(length: int) -> str:
    return "".join(_ALPHABET[byte % 32] for byte in os.urandom(length))


def now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}Z"
