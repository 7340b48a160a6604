"""Reads git's settings without git, which would run what they name."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

MAX_BYTES = 2**20
MAX_FILES = 100
UNREADABLE = "?"  # the key of whatever is not understood

_TOKEN = r"""(?xs)
    \s+ | [#;][^\n]*
    | \[ (?P<section>[\w.-]+) (?: [ \t]+ "(?P<subsection>(?:[^"\\\n]|\\.)*+)" )? \]
    | (?P<name>[A-Za-z][\w-]*) [ \t]* (?: = (?P<value>(?: [^"\\\n#;] | \\. | "(?:[^"\\\n]|\\.)*+" )*+) )?
    | (?P<other>[^\n]+)
"""
_ESCAPES = {"\n": "", "n": "\n", "t": "\t", "b": "\b"}


def parse(text: str) -> Iterator[tuple[str, str]]:
    """Keys and values, as `git config --list` spells them."""
    prefix = ""
    for token in re.finditer(_TOKEN, text.removeprefix("\ufeff").replace("\r\n", "\n")):
        if token["section"]:
            prefix = ".".join(filter(None, (token["section"].lower(), token["subsection"])))
        elif token["name"]:
            value = "true" if token["value"] is None else token["value"].strip(" \t")
            yield f"{prefix}.{token['name'].lower()}", re.sub(r'(?s)"|\\(.)', _unescape, value)
        elif token["other"]:
            yield UNREADABLE, token["other"]


def _unescape(match: re.Match[str]) -> str:
    return _ESCAPES.get(match[1], match[1] or "")


def read(path: Path | str) -> str:
    """An agent may have put a pipe or a huge file here."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return ""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(MAX_BYTES)
    except OSError:
        return ""
    return os.fsdecode(data).replace("\0", "\n") + (f"\n\n{UNREADABLE}" if len(data) == MAX_BYTES else "")


def load(files: Iterable[Path], home: Path) -> tuple[list[tuple[str, str]], list[Path]]:
    """The settings in `files` and in all that they include, on whatever condition, and those included files."""
    queue, settings = list(files), list[tuple[str, str]]()
    given = len(queue)
    for file in queue:
        for key, value in parse(read(file)):
            settings.append((key, value))
            if value and re.fullmatch(r"include(if\..*)?\.path", key) and len(queue) < MAX_FILES:
                included = path_in(value, file.parent, home)
                queue += [] if included in queue else [included]
    return settings, queue[given:]


def path_in(value: str, base: Path, home: Path) -> Path:
    return home / value[2:] if value.startswith("~/") else base / value
