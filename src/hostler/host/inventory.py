"""Whether an agent is on this machine and has a login, found the way that a conversation would find it."""

import shlex
import shutil
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from hostler.agents.base import Env
from hostler.agents.catalog import Catalog, Profile
from hostler.agents.environment import agent_environment, base_environment
from hostler.host.launcher import Launcher
from hostler.model.errors import AgentNotFound, HostlerError, NotLoggedIn
from hostler.model.events import Failure
from hostler.model.settings import Settings
from hostler.store import Record


class Found(Struct, frozen=True):
    argv: Sequence[str] = ()  # empty unless it is installed
    env: Env = {}
    login: str | None = None  # the kind of credential, never its value
    problem: str | None = None  # with its fix


def look_for(catalog: Catalog, profile: Profile, caller: Env) -> Found:
    """It runs nothing."""
    agent = profile.agent
    try:
        program = catalog.locate(profile, caller)
    except AgentNotFound as error:
        plainly_absent = agent.package and not profile.config.command and f"program `{agent.program}`" in str(error)
        brief = f"{agent.title} is not installed. Run `hostler agents install {profile.name}`."
        return Found(problem=brief if plainly_absent else str(error))
    try:
        env, login = agent_environment(profile, caller, Settings(), agent.enclosing)
    except NotLoggedIn as error:
        return Found(program.argv, {**caller, "PATH": program.path}, problem=str(error))
    problem = f"hostler sees no login for {agent.title}. Run `{_login_command(profile, program.argv[0], caller)}`."
    return Found(program.argv, {**env, "PATH": program.path}, login.kind, None if login.kind else problem)


def with_login_path(failure: Failure, launcher: Launcher, record: Record, caller: Env | None) -> Failure:
    """A driver advises its agent's login command by the program's bare name, which a shell may not find."""
    if failure.code != NotLoggedIn.code or record.on:
        return failure
    try:
        catalog, env = launcher.catalog(), base_environment(caller)
        profile = catalog.profile(record.agent)
        command = _login_command(profile, catalog.locate(profile, env).argv[0], env)
    except (HostlerError, OSError):
        return failure
    return replace(failure, message=failure.message.replace(f"`{profile.agent.login_command}`", f"`{command}`"))


def _login_command(profile: Profile, path: str, caller: Env) -> str:
    """A copy that hostler installed is not on PATH. A `command` may be a wrapper that takes other words."""
    agent = profile.agent
    if shutil.which(agent.program, path=caller.get("PATH")) == path or len(profile.config.command or ()) > 1:
        return agent.login_command
    return agent.login_command.replace(agent.program, shlex.quote(path), 1)
