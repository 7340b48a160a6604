"""Where a server's token comes from. Never from a command line, which every user of a machine can read."""

import os
from pathlib import Path

from hostler.model.errors import Misuse

VARIABLE = "HOSTLER_EXEC_TOKEN"
MAX_BYTES = 4096


def default_token() -> str | None:
    return os.environ.get(VARIABLE, "").strip() or None


def read_token(file: str | os.PathLike[str]) -> str:
    try:
        with Path(file).expanduser().open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise Misuse(f"Cannot read the token file {file}: {error.strerror}. Name a copy of the server's.") from None
    token = data.decode("utf-8-sig", "replace").strip()
    if not (token and token.isascii() and token.isprintable() and len(data) <= MAX_BYTES):
        raise Misuse(f"{file} does not hold one token and nothing else. Name a copy of the server's token file.")
    return token
