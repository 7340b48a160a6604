"""Which agents this machine has, found the way that a conversation would find them."""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from hostler.agents.base import STEP_SECONDS, Env
from hostler.agents.catalog import Catalog, Profile
from hostler.agents.environment import agent_environment
from hostler.config import load_config
from hostler.execution import LocalExecutor, Policy
from hostler.home import Home
from hostler.model.errors import AgentNotFound, HostlerError, NotLoggedIn, SpawnFailed, TimedOut
from hostler.model.settings import Settings
from hostler.process import Command, Output


class AgentStatus(Struct):
    name: str
    installed: bool = False
    path: str | None = None
    version: str | None = None
    login: str | None = None  # the kind of credential, never its value
    problem: str | None = None  # with its fix


def open_catalog() -> Catalog:
    home = Home()
    return Catalog(home, load_config(home))


def survey(catalog: Catalog, names: Sequence[str] = ()) -> list[AgentStatus]:
    profiles = [catalog.profile(name) for name in names or catalog.config.agent_names()]

    async def inspect_all() -> list[AgentStatus]:
        return await asyncio.gather(*(_inspect(catalog, profile) for profile in profiles))

    return asyncio.run(inspect_all())


async def version_of(argv: Sequence[str], env: Env) -> str:
    output = await output_of([*argv, "--version"], env)
    versions = re.findall(r"\d+\.\d+\.\d+[\w.+-]*", output)
    return str(versions[-1]) if versions else "unknown"  # a launcher's banner comes first


async def output_of(
    argv: Sequence[str],
    env: Env,
    executor: LocalExecutor | None = None,
    policy: Policy | None = None,
    seconds: float = STEP_SECONDS,
) -> str:
    """Run a short command, and raise `SpawnFailed` unless it succeeds."""
    output = {"stdout": b"", "stderr": b""}
    command = Command(argv, Path("/"), env)
    try:
        async with asyncio.timeout(seconds), (executor or LocalExecutor()).spawn(command, policy) as process:
            async for event in process.events():
                if not isinstance(event, Output):
                    break
                output[event.stream] = (output[event.stream] + event.data)[-1000:]
            code = await process.wait()
    except TimeoutError:
        raise TimedOut(f"`{shlex.join(argv)}` did not end within {seconds:g} s.") from None
    if code:
        last_words = (output["stderr"] or output["stdout"]).decode(errors="replace").strip()
        raise SpawnFailed(f"`{shlex.join(argv)}` exited with {code}: {last_words}")
    return output["stdout"].decode(errors="replace")


async def _inspect(catalog: Catalog, profile: Profile) -> AgentStatus:
    status, agent = AgentStatus(profile.name), profile.agent
    try:
        program = catalog.locate(profile, os.environ)
    except AgentNotFound as error:
        plainly_absent = not profile.config.command and f"program `{agent.program}`" in str(error)
        brief = f"{agent.title} is not installed. Run `hostler agents install {profile.name}`."
        return AgentStatus(profile.name, problem=brief if plainly_absent else str(error))
    status.installed, status.path = True, program.argv[0]
    env: Env = os.environ
    try:
        env, login = agent_environment(profile, os.environ, Settings(), agent.enclosing)
        status.login = login.kind
        if not login.kind:
            status.problem = f"hostler sees no login for {agent.title}. Run `{_login_command(profile, status.path)}`."
    except NotLoggedIn as error:
        status.problem = str(error)
    try:
        status.version = await version_of(program.argv, {**env, "PATH": program.path})
    except HostlerError as error:
        if agent.package:
            status.problem = f"{error}\nRepair it, or run `hostler agents install {profile.name}`."
        else:  # an ACP agent need not know `--version`
            status.version = "unknown"
    return status


def _login_command(profile: Profile, path: str) -> str:
    """A copy that hostler installed is not on PATH."""
    agent = profile.agent
    if shutil.which(agent.program) == path:
        return agent.login_command
    return agent.login_command.replace(agent.program, shlex.quote(path), 1)
