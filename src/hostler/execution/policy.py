"""The sandbox policy: what a process tree may do with each path."""

from collections.abc import Mapping
from enum import Enum
from pathlib import Path

from msgspec import Struct


class Access(Enum):
    READ = "read"
    WRITE = "write"
    HIDDEN = "hidden"  # reads as empty, and refuses writes
    PRIVATE = "private"  # a directory that starts empty, takes writes and ends with the tree


class Policy(Struct, frozen=True):
    """Everything is read-only but for `paths`, where the rule on the longest path wins."""

    paths: Mapping[Path, Access]
