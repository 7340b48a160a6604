"""Reads a line while events go on arriving. The terminal is only taken over while a line is wanted."""

import codecs
import os
import re
import select
import sys
import termios
import tty
from collections import deque
from typing import Any

_KEYS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\r\n|.", re.DOTALL)
_PASTE_SECONDS = 0.02  # no finger follows Enter with another key this fast


def available() -> bool:
    """Whether stdin is a terminal that this process may read. A background job would be suspended for trying."""
    if not os.isatty(0):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # not our controlling terminal, so no job control applies
        return True


class Keyboard:
    def __init__(self) -> None:
        self.typed = ""
        self._keys: deque[str] = deque()
        self._decode = codecs.getincrementaldecoder(sys.stdin.encoding)("replace").decode
        self._saved: list[Any] | None = None

    def fileno(self) -> int:
        return 0

    def listen(self) -> None:
        if self._saved is None:
            self._saved = termios.tcgetattr(self)
            tty.setcbreak(self.fileno(), termios.TCSANOW)

    def release(self) -> None:
        if self._saved is not None:
            termios.tcsetattr(self, termios.TCSANOW, self._saved)
            self._saved = None

    def discard(self) -> None:
        """Keys pressed before a question was shown are no answer to it."""
        termios.tcflush(self, termios.TCIFLUSH)
        self._keys.clear()
        self.typed = ""

    def read(self) -> None:
        """Take in what `select` says is there."""
        self._keys.extend(_KEYS.findall(self._decode(os.read(0, 65536) or b"\x15\x04")))

    def line(self, *, pasting: bool = False) -> str | None:
        """The line, once Enter ends it; Ctrl-D raises `EOFError`. With `pasting`, pasted lines stay together."""
        while self._keys:
            match key := self._keys.popleft():
                case "\r" | "\n" | "\r\n":
                    if not (pasting and (self._keys or select.select([self], [], [], _PASTE_SECONDS)[0])):
                        line, self.typed = self.typed, ""
                        return line
                    self.typed += "\n"
                case "\x7f" | "\b":
                    self.typed = self.typed[:-1]
                case "\x15":  # Ctrl-U
                    self.typed = ""
                case "\x17":  # Ctrl-W
                    self.typed = "".join(self.typed.rstrip().rpartition(" ")[:2])
                case "\x04" if not self.typed:
                    raise EOFError
                case _ if key >= " " or key == "\t":
                    self.typed += key
        return None
