"""Installs an agent from its makers' own npm package."""

import asyncio
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from hostler.agents.base import Agent
from hostler.cli import wording
from hostler.cli.inventory import output_of, version_of
from hostler.cli.screen import Screen
from hostler.home import Home
from hostler.model.errors import AgentNotFound, HostlerError, Misuse

GET_NPM = "Install Node.js: `sudo apt install npm`, `sudo dnf install nodejs-npm` or `brew install node`."
INSTALL_SECONDS = 1800

_QUIET = {"npm_config_update_notifier": "false"}


def install(home: Home, agent: Agent, screen: Screen, version: str | None = None) -> str:
    """Returns the path of the program, which has been seen to run."""
    if not agent.package:
        raise Misuse(f"hostler has no installer for {agent.title}. Install it as its makers say.")
    version = version or agent.tested_version
    if not re.fullmatch(r"\w[\w.+-]*(?<!\.tgz)", version):  # npm would take a URL, a path or an alias too
        raise Misuse(f"{version!r} is not a version. Give one such as {agent.tested_version}, or latest.")
    if not (npm := shutil.which("npm")):
        raise AgentNotFound(f"Installing {agent.title} takes npm, which is not on PATH. {GET_NPM}")
    home.create()
    os.makedirs(home.agents, exist_ok=True)
    screen.say(f"Installing {agent.package}@{version} with npm …", "dim")
    screen.flush()
    program = os.path.join(home.agents, "node_modules", ".bin", agent.program)
    try:
        with tempfile.TemporaryDirectory(dir=home.agents) as scratch:
            asyncio.run(_fetch(npm, home, f"{agent.package}@{version}", scratch))
            installed = asyncio.run(_finish(home, agent, program, scratch))
    except HostlerError as error:
        raise AgentNotFound(f"Cannot install {agent.title}. {error}\nPut that right, and try again.") from None
    screen.say(f"Installed {agent.title} {installed} in {wording.tilde(home.agents)}.", mark="✓", mark_style="green")
    return program


def node_directories() -> list[Path]:
    """Where the real `node` is. A version manager's shim does not work with another HOME."""
    if not (node := shutil.which("node")):
        return []
    found = subprocess.run([node, "-p", "process.execPath"], capture_output=True, text=True).stdout.strip()
    return [Path(found).parent] if found else []


async def _fetch(npm: str, home: Home, package: str, scratch: str) -> None:
    """Saving keeps this agent there when the next is installed. npm's own cache would keep a second copy of it."""
    flags = ("--ignore-scripts", "--include=optional", "--save", "--save-exact", "--no-audit", "--no-fund")
    env = {"npm_config_cache": scratch, **os.environ, **_QUIET}
    await output_of([npm, "install", "--prefix", home.agents, *flags, package], env, seconds=INSTALL_SECONDS)


async def _finish(home: Home, agent: Agent, program: str, scratch: str) -> str:
    """Run the script that puts the binary in place, then the binary, which litters its HOME.

    Whether `npm install` runs a script depends on npm's version and settings, while `npm run` always does.
    """
    env = {"HOME": scratch, "PATH": os.pathsep.join((*map(str, node_directories()), *os.get_exec_path())), **_QUIET}
    package = os.path.join(home.agents, "node_modules", agent.package)
    await output_of(["npm", "run", "postinstall", "--if-present", "--prefix", package], env, seconds=INSTALL_SECONDS)
    return await version_of([program], env)
