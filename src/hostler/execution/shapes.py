"""What a stand-in looks like. It is known by its content alone, so any process can tell one, also after a crash."""

import os
import stat
from enum import Enum

TYPE_CHECKING = False
if TYPE_CHECKING:  # a sandbox's file helper loads this too, and pathlib would slow its start
    from pathlib import Path

COMMENT = b"# hostler keeps this place read-only for an agent, and removes this file when the agent ends.\n"

# A directory holds one file that ignores itself. So git shows nothing, and `git clean` and `git stash -u` leave it.
NOTE = ".gitignore"
NOTE_TEXT = COMMENT + b"/.gitignore\n"
# OpenCode installs packages into any `.opencode` that it finds, and counts on this file to keep them from git.
OPENCODE_NOTE_TEXT = NOTE_TEXT + b"node_modules\npackage.json\npackage-lock.json\nbun.lock\n"
MCP_FILE = ".mcp.json"
OPENCODE_FILES = ("opencode.json", "opencode.jsonc", "tui.json", "tui.jsonc")  # each may name plugins


class Shape(Enum):
    """A file's value is content that changes nothing for its reader, spelt as nobody else would."""

    DIRECTORY = "directory"
    NONE = "none"
    JSON = b"{ \t \t}\n"
    COMMENTED = COMMENT
    HERE = b"./././\n"


BY_NAME = {
    "commondir": Shape.HERE,
    **dict.fromkeys(("config", "config.worktree", ".env"), Shape.COMMENTED),
    MCP_FILE: Shape.DIRECTORY,  # a file would be committed
    # A file would be committed, and anything else stops OpenCode.
    **dict.fromkeys(OPENCODE_FILES, Shape.NONE),
}
BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonc"), Shape.JSON),
    **dict.fromkeys((".toml", ".yaml", ".yml"), Shape.COMMENTED),
    ".md": Shape.NONE,  # whatever it said would reach a model
}
_FILE_TEXTS = [shape.value for shape in Shape if isinstance(shape.value, bytes)]


def shape_for(name: str) -> Shape:
    return BY_NAME.get(name) or BY_SUFFIX.get(os.path.splitext(name)[1], Shape.DIRECTORY)


def is_standin(path: "Path | str") -> bool:
    """Whether only a stand-in is at `path`, with nothing of the user's in it."""
    try:
        status = os.stat(path := str(path))
        if not stat.S_ISDIR(status.st_mode):
            return _holds(_FILE_TEXTS, path, None, status)
        if not holds_one_of([NOTE_TEXT, OPENCODE_NOTE_TEXT], f"{path}/{NOTE}"):
            return False
        return all(name == NOTE or is_standin(f"{path}/{name}") for name in os.listdir(path))
    except (OSError, RecursionError):
        return False


def is_real(path: "Path | str") -> bool:
    """Like `exists`, but a stand-in does not count."""
    return os.path.exists(path) and not is_standin(path)


def holds_one_of(texts: list[bytes], path: "Path | str", directory: int | None = None) -> bool:
    try:
        return _holds(texts, path, directory, os.stat(path, dir_fd=directory))
    except OSError:
        return False


def _holds(texts: list[bytes], path: "Path | str", directory: int | None, status: os.stat_result) -> bool:
    if not (stat.S_ISREG(status.st_mode) and status.st_size in map(len, texts)):
        return False
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=directory)
    try:
        return os.read(file, status.st_size + 1) in texts
    finally:
        os.close(file)
