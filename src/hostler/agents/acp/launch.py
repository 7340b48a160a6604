"""What an ACP agent is started with. Its arguments are all in the user's `command`."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hostler.agents.acp import gemini
from hostler.agents.base import Invocation, Launch
from hostler.agents.catalog import expand_user
from hostler.agents.opencode import state as opencode
from hostler.agents.opencode.mirror import Mirror
from hostler.agents.opencode.trust import Distrust
from hostler.agents.opencode.user import INLINE_CONFIG, User
from hostler.agents.signals import Emit
from hostler.execution.policy import Access
from hostler.model.errors import BadConfig

# In the state of an agent that hostler does not know, what it would later run or obey outside the sandbox.
SETTINGS = (
    *("settings.json", "trustedFolders.json", "config.json", "config.toml", "config.yaml", "mcp.json", ".env"),
    *("hooks", "extensions", "plugin", "plugins", "tool", "tools", "node_modules", "package.json", "policies"),
    *("agent", "agents", "command", "commands", "skill", "skills"),
)


class Plan:
    """One start. An agent names itself only once it runs, so OpenCode and Gemini CLI are known by their `state`."""

    def __init__(self, launch: Launch, state: Iterable[str], emit: Emit) -> None:
        self._launch = launch
        self._state = [Path(expand_user(each, launch.env)) for each in state]
        self._user = User(launch.env)
        self._is_opencode = self._user.data in self._state
        self._has_database = launch.settings.persistent or launch.sessionless
        self.mirror = Mirror(launch, emit, self._has_database) if self._is_opencode and launch.cache else None
        self.distrust = Distrust(launch, self._user) if self._is_opencode and not launch.settings.trust else None

    def invocation(self) -> Invocation:
        env = {
            "OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe(),  # `opencode acp` also listens on loopback
            "GEMINI_CLI_TRUST_WORKSPACE": "true" if self._launch.settings.trust else "false",
        }
        if not self._has_database:
            env["OPENCODE_DB"] = ":memory:"
        if self.mirror:
            env |= self.mirror.env
        if self.distrust:
            env |= self.distrust.env
            env[INLINE_CONFIG] = self._user.inline_config("instructions", self.distrust.instructions)
        return Invocation(args=(), env=env, paths=self._paths() if self._launch.cache else {})

    def check(self, title: str, program: str) -> None:
        """Once the agent has named itself, and before a session loads the workspace."""
        if program == "OpenCode" and not (self._is_opencode or self._launch.settings.trust):
            raise BadConfig(
                f"{title} is OpenCode, which would load the workspace's plugins. So that hostler can stop them, "
                f'add "{self._user.data}" to `state` under [agents.{title}] in config.toml.'
            )

    def _paths(self) -> dict[Path, Access]:
        paths: dict[Path, Access] = {}
        known = (self._user.data, self._user.state, self._user.config) if self._is_opencode else ()
        for directory in self._state:
            if directory.name == gemini.DIRECTORY:
                paths |= gemini.sandbox_paths(directory, self._launch.cwd)
            elif directory not in known:
                with suppress(OSError):  # in the sandbox, the agent could not make it
                    directory.mkdir(mode=0o700, parents=True)
                paths |= {directory / name: Access.READ for name in SETTINGS}
        if self.mirror:
            paths |= opencode.sandbox_paths(self._launch, self._user) | self.mirror.paths()
        return paths
