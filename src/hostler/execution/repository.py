"""The places from which git takes programs to run, and the rules that let an agent commit and leave them alone."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from hostler.execution import gitconfig
from hostler.execution.policy import Access

MAX_GUARDED = 32  # submodules, and as many worktrees: each mount slows the next


def writable_parts(workspace: Path, top: Path) -> tuple[Path | None, dict[Path, Access]]:
    """The git directory of the checkout at `top`, and the rules that open it.

    An agent can forge a `.git` file, so a directory outside the workspace must also point back.
    """
    dot_git = top / ".git"
    rules = {workspace / ".git": Access.WRITE}  # even if missing, so that a new one changes the fingerprint
    if os.path.isdir(dot_git):
        return dot_git, rules | {dot_git: Access.WRITE}
    if not os.path.isfile(dot_git):
        return None, rules
    rules[dot_git] = Access.READ
    own = pointed_at(dot_git)
    if not os.path.isfile(own / "HEAD"):
        return None, rules
    if own.is_relative_to(workspace):
        return own, rules
    if own.parent.name == "worktrees" and pointed_at(own / "gitdir") == dot_git:
        common = own.parent.parent
        if os.path.isfile(common / "HEAD"):
            rules |= {common: Access.WRITE, own.parent: Access.READ, own: Access.WRITE}  # the others are not ours
            pointers = (own / name for name in ("commondir", "gitdir", "config.worktree"))
            return common, rules | dict.fromkeys(pointers, Access.READ)
    if _checkout_of(own, dict(gitconfig.parse(gitconfig.read(own / "config")))) == top:  # a submodule
        return own, rules | {own: Access.WRITE}
    return None, rules


def guarded_parts(git: Path, top: Path, workspace: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """What is to be read-only. An agent may have chosen these paths, so a rule for one must open nothing."""
    for directory in islice(git_directories(git), MAX_GUARDED + 1):
        for path, may_stand_in in sources(directory, top if directory == git else None, env):
            if may_stand_in or os.path.exists(path):
                yield path
    for entry in islice(entries(git / "worktrees"), MAX_GUARDED):
        checkout = pointed_at(entry / "gitdir").parent
        if checkout != top and not checkout.is_relative_to(workspace):
            yield entry


def git_directories(git: Path) -> Iterator[Path]:
    """`git` and those of its submodules, whose names may hold slashes."""
    yield git
    queue = [git / "modules"]
    for directory in queue:
        if os.path.islink(directory):
            continue
        if os.path.lexists(directory / "HEAD"):
            yield directory
            queue.append(directory / "modules")
        else:
            queue += entries(directory)


def sources(git: Path, checkout: Path | None, env: Mapping[str, str]) -> Iterator[tuple[Path, bool]]:
    """Each place that can make git run something for this directory, and whether a stand-in there is harmless."""
    home = Path(env.get("HOME", "/"))
    own = [git / "config", git / "config.worktree"]
    users = [home / ".gitconfig", Path(env.get("XDG_CONFIG_HOME") or home / ".config", "git/config")]
    users += map(Path, filter(None, [env.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"), env.get("GIT_CONFIG_GLOBAL")]))
    settings, included = gitconfig.load([*users, *own], home)
    latest = dict(settings)
    yield from ((path, True) for path in own)
    yield from ((path, False) for path in included)  # a file would be committed, and a directory stops git
    # Where there is a `commondir`, git disregards these two settings.
    yield git / "commondir", "core.worktree" not in latest and latest.get("core.bare", "false") == "false"

    base = checkout or _checkout_of(git, latest) or git
    named = [gitconfig.path_in(value, base, home) for key, value in settings if key == "core.hookspath" and value]
    for hooks in dict.fromkeys([git / "hooks", *named[: gitconfig.MAX_FILES]]):
        if base.is_relative_to(os.path.realpath(hooks)):
            continue  # the whole checkout
        is_huskys = hooks.name == "_" and hooks.parent != base  # which run the scripts one level up
        yield hooks.parent if is_huskys else hooks, True
        with suppress(OSError), os.scandir(hooks) as found:
            links = [Path(hook.path) for hook in found if hook.is_symlink()]
            yield from ((link, False) for link in links[: gitconfig.MAX_FILES])


def entries(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except OSError:
        return []


def pointed_at(pointer: Path) -> Path:
    target = gitconfig.read(pointer).partition("\n")[0].removeprefix("gitdir:").strip()
    return Path(os.path.realpath(pointer.parent / target))


def _checkout_of(git: Path, settings: Mapping[str, str]) -> Path | None:
    return Path(os.path.realpath(git / settings["core.worktree"])) if "core.worktree" in settings else None
