"""What an agent took for granted at its start, in a form that compares equal for as long as it is still so."""

import os
import stat
import time
from collections.abc import Iterable
from datetime import date
from pathlib import Path

from hostler.agents.base import Env, Inputs
from hostler.agents.environment import lasting
from hostler.execution.shapes import NOTE, is_standin
from hostler.host.git.run import find
from hostler.host.launcher import Recipe
from hostler.model.errors import TooLarge

MAX_FILES = 2000  # to look at more would take as long as a start
QUARTER_HOUR = 900  # in every time zone, midnight begins one

_STATUS = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-z", "--ignore-submodules=dirty")
_MAIN_BRANCH = ("refs/remotes/origin/HEAD", "refs/remotes/origin/main", "refs/remotes/origin/master", "packed-refs")


def of_recipe(recipe: Recipe) -> object:
    launch = recipe.launch
    program = recipe.program, recipe.profile.config, recipe.login
    return program, launch.cwd, launch.settings, lasting(launch.env), recipe.policy, recipe.umask, recipe.idle_seconds


async def on_disk(recipe: Recipe, inputs: Inputs) -> object:
    """Raises `TooLarge` or `GitFailed` where that cannot be told. It waits for git alone: a thread would cost more."""
    cwd, env, program = recipe.launch.cwd, recipe.launch.env, recipe.program.argv[0]
    programs = Path(program), Path(recipe.profile.agent.unwrapped(program))
    status = await _git_status(cwd, env) if inputs.git_status else None
    return status, _stamps([*programs, *recipe.login.paths, *inputs.files]), os.path.realpath(cwd), _today(env)


def _stamps(paths: Iterable[Path]) -> dict[str, object]:
    """Of each file at or below `paths`, through links. No process can set a ctime. A stand-in counts as missing."""
    stamps: dict[str, object] = {}
    pending, entered = [str(path) for path in paths], set[tuple[int, int]]()
    while pending:
        if len(stamps) + len(entered) > MAX_FILES:
            raise TooLarge(f"The agent's settings are over {MAX_FILES} files.")
        try:
            status = os.stat(path := pending.pop())
            if not stat.S_ISDIR(status.st_mode):
                if not is_standin(path):
                    stamps[path] = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
            elif (status.st_dev, status.st_ino) not in entered:
                entered.add((status.st_dev, status.st_ino))
                pending += (f"{path}/{name}" for name in os.listdir(path) if name not in (".git", "node_modules", NOTE))
        except (OSError, ValueError):  # the agent cannot read it either
            continue
    return stamps


async def _git_status(cwd: Path, env: Env) -> object:
    if not (git := await find(cwd, env)):
        return None
    users = Path(env["HOME"], ".gitconfig"), Path(env.get("XDG_CONFIG_HOME") or f"{env['HOME']}/.config", "git")
    return await git.run(*_STATUS), _stamps([*users, *(git.common / name for name in ("config", *_MAIN_BRANCH))])


def _today(env: Env) -> object:
    return date.today() if env.get("TZ") == os.environ.get("TZ") else time.time() // QUARTER_HOUR
