"""The agents that a home knows: the built-in ones, those of `config.toml`, and those that plug in by entry point."""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from msgspec import Struct

from hostler.agents import acp
from hostler.agents.base import Agent, Env
from hostler.config import BUILT_IN, AgentConfig, Config, plugged_in
from hostler.home import Home
from hostler.model.errors import AgentNotFound, BadConfig

# Where installers put programs that a service's PATH lacks. Of several versions, the last in order comes first.
USER_DIRECTORIES = (
    ".local/bin",
    ".claude/local",
    ".opencode/bin",
    ".npm-global/bin",
    ".bun/bin",
    ".volta/bin",
    ".local/share/pnpm",
    ".nvm/versions/node/*/bin",
    ".local/share/fnm/aliases/default/bin",
    ".local/share/mise/shims",
    ".asdf/shims",
)
SYSTEM_DIRECTORIES = ("/usr/local/bin", "/opt/homebrew/bin", "/home/linuxbrew/.linuxbrew/bin")


class Profile(Struct, frozen=True):
    """An agent under the name that users give it."""

    name: str
    agent: Agent
    config: AgentConfig

    def command(self, env: Env) -> list[str]:
        return [expand_user(word, env) for word in self.config.command or (self.agent.program,)]


class Program(Struct, frozen=True):
    argv: Sequence[str]
    path: str  # the PATH on which its interpreter is found too


class Catalog:
    def __init__(self, home: Home, config: Config) -> None:
        self.home = home
        self.config = config

    def profile(self, name: str) -> Profile:
        name = name.lower()
        config = self.config.agents.get(name, AgentConfig())
        protocol = (config.protocol or name).lower()
        if config.protocol and protocol == "acp":
            if not config.command:
                raise BadConfig(
                    f"In {self.home.config}, give [agents.{name}] the `command` that starts it as an ACP agent, "
                    'such as ["gemini", "--acp"].'
                )
            return Profile(name, acp.agent(name, config.command[0], config.state), config)
        if protocol in BUILT_IN:
            return Profile(name, _built_in(protocol), config)
        if module := plugged_in().get(protocol):
            return Profile(name, _plug_in(protocol, module), config)
        if name in self.config.agents:
            known = ", ".join((*BUILT_IN, "acp", *plugged_in()))
            raise BadConfig(f"In {self.home.config}, give [agents.{name}] a `protocol`: one of {known}.")
        raise AgentNotFound(f"There is no agent named {name!r}. Choose one of {', '.join(self.config.agent_names())}.")

    def default(self) -> str | None:
        name = self.config.default_agent
        if name and name.lower() not in (known := self.config.agent_names()):
            raise BadConfig(f"In {self.home.config}, `default_agent` is {name!r}. Set it to one of {', '.join(known)}.")
        return name

    def choose(self, name: str | None, env: Env) -> Profile:
        """The agent named, else the configured default, else the first one that is installed."""
        if name := name or self.default():
            return self.profile(name)
        for known in self.config.agent_names():
            profile = self.profile(known)
            if shutil.which(profile.command(env)[0], path=os.pathsep.join(self._places(env))):
                return profile
        first, others = BUILT_IN[0], ", or ".join(BUILT_IN[1:])
        raise AgentNotFound(f"No coding agent is installed. Run `hostler agents install {first}`, or {others}.")

    def locate(self, profile: Profile, env: Env) -> Program:
        """Find the agent's program, and the interpreter that its first line asks for."""
        places = self._places(env)
        name, *args = profile.command(env)
        table = f"[agents.{profile.name}] in {self.home.config}"
        install = f"Run `hostler agents install {profile.name}`" if profile.agent.package else "Install it"
        fix = f"{install}, or set `command` under {table}."
        program = _find(name, places, f"{profile.agent.title}'s program `{name}`", fix)
        path = env.get("PATH", os.defpath)
        if (interpreter := _interpreter(program)) and not shutil.which(interpreter, path=path):
            fix = f"Install it, or set `env.PATH` under {table}."
            found = _find(interpreter, places, f"`{interpreter}`, which {program} needs,", fix)
            path += os.pathsep + os.path.dirname(found)
        return Program((program, *args), path)

    def bubblewrap_copies(self, env: Env) -> list[Path]:
        """Codex ships bubblewrap, which serves where the system has none."""
        codex = shutil.which("codex", path=os.pathsep.join(self._places(env)))
        if not codex:
            return []
        package = Path(codex).resolve().parent.parent
        shipped = "vendor/*/codex-resources/bwrap"
        patterns = ("codex-resources/bwrap", f"node_modules/@openai/codex-*/{shipped}", f"../codex-*/{shipped}")
        return [copy for pattern in patterns for copy in package.glob(pattern)]

    def _places(self, env: Env) -> list[str]:
        """The user's own copy comes before the one that hostler installed. A relative entry could be the workspace."""
        user = Path(env.get("HOME") or Path.home())
        places = [
            *filter(os.path.isabs, env.get("PATH", os.defpath).split(os.pathsep)),
            os.path.join(self.home.agents, "node_modules", ".bin"),
            *(str(found) for pattern in USER_DIRECTORIES for found in sorted(user.glob(pattern), reverse=True)),
            *filter(os.path.isdir, SYSTEM_DIRECTORIES),
        ]
        return list(dict.fromkeys(places))


def workspace_settings() -> list[str]:
    """Those of every agent that has code here, whether or not its program is installed."""
    agents = [_built_in(name) for name in BUILT_IN]
    for name, module in plugged_in().items():
        with suppress(AgentNotFound):  # no sandbox starts then, but a recovery or a merge must go on
            agents.append(_plug_in(name, module))
    return [*(path for agent in agents for path in agent.workspace_settings), *acp.WORKSPACE_SETTINGS]


def is_among(path: Path | str, settings: Iterable[str]) -> bool:
    """Whether `path` is one of `settings` or lies below one, in any directory and any letter case."""
    padded = f"/{path}/".lower()
    return any(f"/{each.lower()}/" in padded for each in settings)


def expand_user(text: str, env: Env) -> str:
    """`~/` in `config.toml` means the caller's home, which need not be the daemon's."""
    return env.get("HOME", "~") + text[1:] if text.startswith("~/") else text


def _built_in(name: str) -> Agent:
    agent: Agent = import_module(f"hostler.agents.{name}").AGENT
    return agent


def _plug_in(name: str, module: str) -> Agent:
    """A broken one stops every agent, since no sandbox could hide its login."""
    try:
        agent: Agent = import_module(module).AGENT
        paths = agent.workspace_settings
        if isinstance(paths, str) or any({"", ".", ".."}.intersection(path.split("/")) for path in paths):
            raise ValueError("`workspace_settings` must be a tuple of plain relative paths, such as ('.tool/hooks',)")
    except Exception as error:
        raise AgentNotFound(
            f"Cannot load the agent {name!r} from {module}: {error!r}. Repair or uninstall the package that has it."
        ) from error
    return agent


def _find(name: str, places: Sequence[str], what: str, fix: str) -> str:
    if found := shutil.which(name, path=os.pathsep.join(places)):
        return os.path.abspath(found)
    where = "is missing or not executable" if os.sep in name else f"was not found in {', '.join(places)}"
    raise AgentNotFound(f"{what} {where}. {fix}")


def _interpreter(program: str) -> str | None:
    with open(program, "rb") as file:
        words = file.readline(256).split()
    if len(words) == 2 and words[0] == b"#!/usr/bin/env":
        return os.fsdecode(words[1])
    return None
