"""Makes and removes a conversation's worktree, and finds the work that would be lost with it."""

import asyncio
import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from hostler.agents.base import Env
from hostler.host.git import checkpoints, restoring
from hostler.host.git.run import OUR_IDENTITY, Git, find, program
from hostler.host.git.trees import SUBMODULE, scratch
from hostler.model.changes import Worktree
from hostler.model.errors import GitFailed, Misuse, TooLarge

_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def lock(repository: str) -> asyncio.Lock:
    """Git trips over a worktree that another git is making or removing."""
    return _locks.setdefault(repository, asyncio.Lock())


async def git_at(top: str, caller: Env | None) -> Git | None:
    """Not that of a repository above `top`, if its own is gone."""
    git = await find(top, caller)
    return git if git and git.top == Path(os.path.realpath(top)) else None


async def plan(place: str, name: str, directory: str, caller: Env | None) -> tuple[Git, Worktree]:
    """The checkout that holds `place`, and the worktree that the conversation `name` would get under `directory`."""
    checkout = await find(place, caller)
    if not checkout or Path(checkout.env.get("HOME", "/")).resolve().is_relative_to(checkout.top):
        raise Misuse(f"{place} is not in a project's git repository. Run `git init` and commit, or use no worktree.")
    if not (base := await checkout.resolve("HEAD")):
        raise Misuse(f"{checkout.top} has no commit for a worktree to begin at. Commit something first.")
    if await checkout.resolve("refs/heads/hostler"):
        raise Misuse(f"The branch `hostler` leaves no room for `hostler/{name}`. Rename it with `git branch -m`.")
    stem = "-".join(re.findall(r"[A-Za-z0-9_]+", checkout.top.name))[:40] or "repository"
    path = os.path.join(os.path.realpath(directory), f"{stem}-{name}")
    return checkout, Worktree(repository=str(checkout.top), path=path, branch=f"hostler/{name}", base=base)


async def add(checkout: Git, worktree: Worktree, commit: str, caller: Env | None) -> Git:
    """After a failure, call `discard`."""
    async with lock(worktree.repository):
        checkout.check_movable(worktree.branch)
        git = checkout.using(GIT_EXEC_PATH=os.path.dirname(program()), **OUR_IDENTITY)  # it runs itself, to set HEAD
        await git.run("update-ref", "--no-deref", f"refs/heads/{worktree.branch}", commit, "")
        await git.run("worktree", "add", "--quiet", "--no-checkout", worktree.path, worktree.branch)
    if not (own := await git_at(worktree.path, caller)):
        raise GitFailed(f"The new worktree {worktree.path} does not lead back to {checkout.common}. Try again.")
    await own.run("read-tree", "--reset", "-u", "HEAD")
    return own


async def drop_filtered(git: Git) -> bool:
    """Delete the files that `add` wrote as they are stored, which for Git LFS is a pointer. True if there were any."""
    paths = await git.filtered(await git.fields("ls-files", "-z")) if git.filters else {}
    await asyncio.to_thread(restoring.unlink, git.top, paths)
    return bool(paths)


async def uncommitted(git: Git, *, untracked: bool) -> list[str]:
    which = f"--untracked-files={'normal' if untracked else 'no'}"
    lines = await git.fields("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty", which)
    return [line[3:] for line in lines]


async def differences(git: Git, old: str, new: str) -> dict[str, str]:
    """Each path at which two trees differ, with git's letter for the change."""
    fields = await git.fields("diff-tree", "-r", "-z", "--name-status", "--ignore-submodules=none", old, new)
    return dict(zip(fields[1::2], fields[::2], strict=True))


async def nested_repositories(git: Git) -> list[str]:
    """The untracked ones, of which a snapshot holds nothing."""
    return [path for path in await git.fields("ls-files", "-z", "--others", "--exclude-standard") if path.endswith("/")]


async def unmerged(worktree: Worktree, caller: Env | None) -> list[str]:
    """What exists nowhere else, a line for each. Ignored files do not count."""
    found = [await git_at(top, caller) for top in (worktree.path, worktree.repository)]
    with scratch() as objects:
        own, checkout = (git and git.storing_in(objects) for git in found)
        return await _unmerged(worktree, own, checkout)


async def _unmerged(worktree: Worktree, own: Git | None, checkout: Git | None) -> list[str]:
    if not own and os.path.isdir(worktree.path) and os.listdir(worktree.path):
        return [f"whatever has changed in {worktree.path}, which has lost its repository"]
    if not (git := own or checkout):
        return []
    branch, head = await git.resolve(f"refs/heads/{worktree.branch}"), own and await own.resolve("HEAD")
    files: dict[str, str] = {}
    nested: list[str] = []
    trees = {tip: tip for tip in (branch, head) if tip}
    if own:
        head = head or worktree.base
        try:
            tree = await checkpoints.snapshot(own)
        except TooLarge:
            return await uncommitted(own, untracked=True)
        if files := await differences(own, head, tree):
            trees[head] = await own.using(**OUR_IDENTITY).line("commit-tree", "-p", head, "-m", "Work", tree)
        nested = [*await nested_repositories(own), *await _submodules(own)]
    lines = [f"repository  {path}" for path in nested]
    if not all([await _holds(checkout, worktree.base, work) for work in trees.values()]):
        elsewhere = (worktree.base, "--exclude=hostler/*", "--branches", "--remotes", "--tags")
        commits = await git.line("rev-list", "--oneline", "--ignore-missing", *trees, "--not", *elsewhere)
        words = {"A": "new", "D": "deleted"}
        lines += [f"commit      {line}" for line in commits.split("\n") if line]
        lines += [f"{words.get(change, 'edited'):11} {path}" for path, change in files.items()]
    return lines


async def _submodules(git: Git) -> list[str]:
    """Those that are checked out. Each may hold commits that go with the worktree."""
    entries = await git.fields("ls-files", "-z", "--stage")
    paths = (entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE))
    return [path for path in paths if os.path.lexists(git.top / path / ".git")]


async def _holds(checkout: Git | None, base: str, work: str) -> bool:
    """Whether the checkout has all the changes of `work`, as after a squash or a rebase by hand."""
    if not checkout or (await checkout.attempt("diff-tree", "--quiet", base, work)).returncode != 1:
        return False
    merged = await checkout.attempt("merge-tree", "--write-tree", "HEAD", work)
    return not merged.returncode and merged.stdout == await checkout.run("rev-parse", "HEAD^{tree}")


async def discard(worktree: Worktree, caller: Env | None) -> None:
    """Remove whatever is left of it: its branch and its directory."""
    async with lock(worktree.repository):
        if git := await git_at(worktree.repository, caller) or await git_at(worktree.path, caller):
            # Git gives this the directory's name. Without it, git knows nothing of the worktree.
            shutil.rmtree(git.common / "worktrees" / os.path.basename(worktree.path), ignore_errors=True)
            git = git.using(GIT_DIR=git.common)
            ref = f"refs/heads/{worktree.branch}"
            if f"branch {ref}" not in await git.fields("worktree", "list", "--porcelain", "-z"):
                # `git branch -D` would replace the config file, and so lift its guard in every running sandbox.
                await git.run("update-ref", "--no-deref", "-d", ref)
    await asyncio.to_thread(delete_tree, worktree.path)


def delete_tree(path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)
    for _, names, _, parent in os.fwalk(path) if os.path.isdir(path) else ():  # Go's modules are read-only
        for name in names:
            with suppress(OSError):
                if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
                    os.chmod(name, 0o700, dir_fd=parent)
    shutil.rmtree(path, ignore_errors=True)
