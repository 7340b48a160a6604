"""A conversation's work on a git repository."""

from typing import Literal

from msgspec import Struct

# "readable" leaves out large patches and the content of binary files. "whole" is what `git apply` needs.
Patches = Literal["readable", "whole", "none"]


class Worktree(Struct, frozen=True, kw_only=True):
    """A conversation's own branch. Its directory is the conversation's `cwd`, or one above it."""

    repository: str  # the checkout that it was made from, and is merged into
    path: str  # the top of its directory
    branch: str
    base: str  # the commit that it began at


class FileChange(Struct, frozen=True, kw_only=True):
    path: str
    old_path: str | None = None  # of a renamed file
    status: Literal["added", "modified", "deleted", "renamed"]
    added: int  # lines
    removed: int
    binary: bool = False
    patch: str | None  # in git's form, with its header; None if it is too large to show
    exact: bytes | None = None  # the patch, where `patch` could not hold it because it is not UTF-8
    by_check: bool = False  # git does not track it, and only a prompt's check has written it


class Changes(Struct, frozen=True):
    files: tuple[FileChange, ...]
    into: str | None = None  # the branch that a merge would go into; told with all of a worktree's changes


class Merged(Struct, frozen=True, kw_only=True):
    branch: str  # the one that took the work
    commit: str
    files: int
    run_later: tuple[str, ...] = ()  # those of them that git or an agent may run, such as hooks
