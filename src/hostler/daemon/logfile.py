"""The daemon's log: two private files of bounded size, in which only a record's first line starts at the margin."""

import logging.handlers
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from io import TextIOWrapper
from typing import BinaryIO

from hostler.home import Home
from hostler.model.redaction import redact

FILE_BYTES = 2**20
LONGEST_RECORD = 16_000  # characters
POLL_SECONDS = 0.2


class LogFile(logging.handlers.RotatingFileHandler):
    def __init__(self, home: Home) -> None:
        # The base class counts a record's characters, and each may take four bytes.
        super().__init__(home.log, maxBytes=FILE_BYTES - 4 * LONGEST_RECORD, backupCount=1, delay=True)
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def format(self, record: logging.LogRecord) -> str:
        """Redacted here too, for the records of asyncio and other libraries."""
        text = "\n    ".join(map(_printable, redact(super().format(record)).split("\n")))
        half = LONGEST_RECORD // 2 - 3
        return text if len(text) <= LONGEST_RECORD else f"{text[:half]} ... {text[-half:]}"

    def _open(self) -> TextIOWrapper:
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        return open(descriptor, "a", encoding="utf-8")


def read(home: Home, last: int | None = None) -> Iterator[list[str]]:
    """The `last` lines or all, and from then on, at every poll, those that are new."""
    files: dict[int, BinaryIO] = {}  # by inode, oldest first; an open file keeps its place through a rotation
    while True:
        newest, older = _open_if_there(home.log), _open_if_there(f"{home.log}.1")  # so a rotation hides neither
        for file in filter(None, (older, newest)):
            if files.setdefault(os.fstat(file.fileno()).st_ino, file) is not file:
                file.close()
        lines = []
        for inode, file in list(files.items()):
            deleted = not os.fstat(file.fileno()).st_nlink
            whole, end, partial = file.read().rpartition(b"\n")
            file.seek(-len(partial), os.SEEK_CUR)
            lines += whole.decode(errors="replace").split("\n") if end else []
            if deleted:
                files.pop(inode).close()
        if last is not None:
            lines, last = lines[max(0, len(lines) - last) :], None
        yield [_printable(redact(line)) for line in lines]  # an older hostler may have written them
        time.sleep(POLL_SECONDS)


def _open_if_there(path: str) -> BinaryIO | None:
    with suppress(FileNotFoundError):
        return open(path, "rb")
    return None


def _printable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in line)
