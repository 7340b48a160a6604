"""Checks all that a conversation needs, and names the fix for whatever is missing."""

import asyncio
import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from hostler import protocol
from hostler.agents.catalog import Catalog
from hostler.agents.environment import base_environment
from hostler.cli import wording
from hostler.cli.installer import GET_NPM
from hostler.cli.inventory import AgentStatus, output_of, survey, version_of
from hostler.cli.screen import Screen
from hostler.client.blocking import Client, NoDaemon
from hostler.config import Config, load_config
from hostler.execution import LocalExecutor, Policy
from hostler.home import Home
from hostler.host.lock import own_home
from hostler.host.sandbox import Sandbox
from hostler.model.errors import Disconnected, HomeInUse, HostlerError, SpawnFailed, StoreFailed
from hostler.model.settings import Settings
from hostler.version import __version__

GET_GIT = "Install it: `sudo apt install git`, `sudo dnf install git` or `brew install git`."
LITTLE_SPACE = 100 * 2**20


class _Report:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.healthy = True

    def check(self, subject: str, examine: Callable[[], str], *, needed: bool = True) -> bool:
        try:
            self.good(subject, examine())
        except HostlerError as error:
            self.bad(subject, str(error), needed=needed)
            return False
        return True

    def good(self, subject: str, finding: str) -> None:
        self.screen.advise(f"{subject:9} {finding}", mark="✓", mark_style="green")
        self.screen.flush()

    def bad(self, subject: str, problem: str, *, needed: bool) -> None:
        self.healthy &= not needed
        self.screen.advise(f"{subject:9} {problem}", "red" if needed else "yellow", mark="✗" if needed else "!")
        self.screen.flush()


def examine(screen: Screen) -> bool:
    """Whether a conversation can run."""
    home, report = Home(), _Report(screen)
    report.good("hostler", f"{__version__} on Python {platform.python_version()} ({wording.tilde(sys.executable)})")
    report.check("git", lambda: _tool("git", GET_GIT), needed=False)
    report.check("npm", lambda: _tool("npm", f"Only `hostler agents install` needs it. {GET_NPM}"), needed=False)
    report.check("home", lambda: _home(home))
    catalog = Catalog(home, load_config(home) if report.check("config", lambda: _config(home)) else Config())
    if report.check("sandbox", lambda: _sandbox(catalog)):
        report.check("limits", lambda: _limits(catalog), needed=catalog.config.sandbox.has_limits)
    agents = survey(catalog)
    default = (catalog.config.default_agent or "").lower()
    none_ready = all(agent.problem for agent in agents)
    for agent in agents:
        if agent.problem:
            report.bad(agent.name, agent.problem, needed=none_ready or agent.name == default)
            continue
        finding = f"{agent.version}, login: {agent.login} ({wording.tilde(agent.path or '')})"
        if doubt := _untested(agent, catalog.profile(agent.name).agent.tested_version):
            report.bad(agent.name, f"{finding}\n{doubt}", needed=False)
        else:
            report.good(agent.name, finding)
    report.check("daemon", lambda: _daemon(home))
    screen.gap()
    unready = "Not ready. Put right what is marked ✗." + (" One agent is enough." if none_ready else "")
    screen.say('Ready. Try: hostler run "…"' if report.healthy else unready, "bold")
    return report.healthy


def _untested(agent: AgentStatus, tested: str) -> str | None:
    """The tested range is the version that the tests run, and its later patch releases."""
    if not tested:
        return None
    found, wanted = ([int(part) for part in re.findall(r"\d+", each)[:3]] for each in (agent.version or "", tested))
    if found[:2] == wanted[:2] and found >= wanted:
        return None
    how = (
        "Its version is unknown, so it may be outside"
        if not found
        else "Older than"
        if found < wanted
        else "Newer than"
    )
    return (
        f"{how} the tested range, {tested} to {wanted[0]}.{wanted[1]}.x. If it misbehaves, run "
        f"`hostler agents install {agent.name}`. A copy on PATH or in config.toml comes first, so take that away."
    )


def _tool(name: str, fix: str) -> str:
    if not (path := shutil.which(name)):
        raise SpawnFailed(f"Not on PATH. {fix}")
    return f"{asyncio.run(version_of([path], os.environ))} ({wording.tilde(path)})"


def _home(home: Home) -> str:
    home.create()
    try:
        tempfile.TemporaryFile(dir=home.path).close()
    except OSError as error:
        raise StoreFailed(f"Cannot write in {home.path}: {error.strerror}. Set HOSTLER_HOME to another.") from None
    if (free := shutil.disk_usage(home.path).free) < LITTLE_SPACE:
        raise StoreFailed(f"Only {free // 2**20} MiB are free under {home.path}. Free some space.")
    return wording.tilde(home.path)


def _config(home: Home) -> str:
    catalog = Catalog(home, load_config(home))
    for name in catalog.config.agent_names():
        catalog.profile(name)
    catalog.default()
    Sandbox(catalog, Path(home.path), Settings(), base_environment(None)).check_paths()
    return wording.tilde(home.config) + ("" if os.path.exists(home.config) else " (absent, so the defaults apply)")


def _sandbox(catalog: Catalog) -> str:
    executor = LocalExecutor(bubblewrap=catalog.bubblewrap_copies(os.environ))
    program = executor.check_sandbox()
    asyncio.run(output_of(["/bin/sh", "-c", ":"], {}, executor, Policy({})))
    return f"{'Seatbelt' if sys.platform == 'darwin' else 'bubblewrap'} ran a command ({wording.tilde(str(program))})"


def _limits(catalog: Catalog) -> str:
    executor = LocalExecutor(bubblewrap=catalog.bubblewrap_copies(os.environ))
    asyncio.run(output_of(["/bin/sh", "-c", ":"], {}, executor, Policy({}, max_memory=2**30, max_processes=100)))
    return "a command ran with a limit on its memory and processes"


def _daemon(home: Home) -> str:
    try:
        with Client(home, start=False) as client:
            return wording.daemon(client.call(protocol.DaemonStatus()))
    except Disconnected as silence:
        _check_unowned(home)
        if not isinstance(silence, NoDaemon):
            raise
        return "not running; it starts on first use"


def _check_unowned(home: Home) -> None:
    try:
        if os.path.exists(home.lock):
            with own_home(home):
                pass
    except HomeInUse as error:
        raise HomeInUse(f"None answers, and none can start. {error}") from None
