"""The prompt, from an argument or from stdin."""

import os
import stat
import termios

from hostler.cli.screen import tell
from hostler.cli.text import is_utf8
from hostler.model.errors import Misuse, TooLarge

MAX_CHARACTERS = 16_000_000


def read_prompt(argument: str) -> str:
    text = _read_stdin() if argument == "-" else argument
    if is_utf8(text) and "\0" in text:
        raise Misuse("The prompt has a NUL byte, so it is not UTF-8 text. Convert it, or send it with --attach.")
    if not is_utf8(text):
        raise Misuse("The prompt is not UTF-8 text. Save it as UTF-8, or convert it with `iconv -t UTF-8`.")
    if not text.strip():
        raise Misuse("The prompt is empty. Give it as an argument, or give `-` and send it on stdin.")
    if _unread_input():
        tell("The input on stdin is not sent. To send it along, add `--attach /dev/stdin`.")
    return text


def _unread_input() -> bool:
    """The agents' own commands add it to the prompt. Reading it here would rob a shell's `while read` loop."""
    import fcntl  # `ls` and `--help` load this module too

    try:
        return stat.S_ISFIFO(os.fstat(0).st_mode) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


def _read_stdin() -> str:
    if os.isatty(0):
        tell("Type the prompt, then press Ctrl-D on a line of its own.")
    with open(0, encoding="utf-8-sig", errors="surrogateescape", closefd=False) as stdin:
        text = stdin.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise TooLarge(f"The prompt is over {MAX_CHARACTERS:,} characters. Put it in a file, and name the file.")
    return text[text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1 :].rstrip()  # the first line keeps its indent
