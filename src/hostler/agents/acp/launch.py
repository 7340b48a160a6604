"""What an ACP agent is started with. Its arguments are all in the user's `command`."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hostler.agents.base import Invocation, Launch
from hostler.agents.catalog import expand_user
from hostler.execution.policy import Access

# In a state directory, what an agent would later run or obey outside the sandbox.
SETTINGS = (
    *("settings.json", "trustedFolders.json", "config.json", "config.toml", "config.yaml", "opencode.json*", ".env"),
    *("hooks", "extensions", "plugin", "plugins", "tool", "tools", "node_modules", "package.json", "policies"),
    *("agent", "agents", "command", "commands", "skill", "skills"),
)


def invocation(launch: Launch, state: Iterable[str]) -> Invocation:
    env = {"OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe()}  # `opencode acp` also listens on loopback
    if launch.settings.trust:
        env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    if not (launch.settings.persistent or launch.sessionless):
        env["OPENCODE_DB"] = ":memory:"
    guarded = [launch.cwd / ".gemini"]
    for directory in (Path(expand_user(each, launch.env)) for each in state):
        with suppress(OSError):  # in the sandbox, the agent could not make it
            directory.mkdir(mode=0o700, parents=True)
        guarded += [path for pattern in SETTINGS for path in directory.glob(pattern)]
    return Invocation(args=(), env=env, paths=dict.fromkeys(guarded, Access.READ))
