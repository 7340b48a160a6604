"""OpenCode, as `opencode serve` over HTTP."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import get_args

from hostler.agents.base import Agent, Driver, Env, Inputs, Launch, Login
from hostler.agents.opencode.login import LOGIN_COMMAND, find_login, provider_hosts
from hostler.agents.opencode.user import User
from hostler.agents.signals import Emit
from hostler.execution.shapes import OPENCODE_FILES
from hostler.model.catalog import Feature


class OpenCode(Agent):
    title = "OpenCode"
    program = "opencode"
    package = "opencode-ai"
    tested_version = "1.19.5"
    login_command = LOGIN_COMMAND
    enclosing = ("AGENT", "OPENCODE", "OPENCODE_PID", "OPENCODE_CLIENT", "OPENCODE_CONSOLE_TOKEN", "OPENCODE_SERVER_*")
    workspace_settings = (".opencode", *OPENCODE_FILES)
    chatter = ("models.opencode.ai",)
    message_prefix = "msg_"
    features = frozenset(get_args(Feature)) - {"bare"}

    def state(self, env: Env) -> Sequence[Path]:
        user = User(env)
        return user.data, user.state, user.config

    def login(self, env: Env, configured: Collection[str], model: str | None) -> Login:
        return find_login(User(env), configured, model)

    def hosts(self, env: Env, model: str | None) -> Sequence[str]:
        return provider_hosts(User(env), model)

    def inputs(self, launch: Launch) -> Inputs | None:
        from hostler.agents.opencode.inputs import inputs

        return inputs(launch)

    def terminal_args(self, session: str) -> Sequence[str]:
        return "--session", session

    def driver(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> Driver:
        from hostler.agents.opencode.driver import OpenCodeDriver

        return OpenCodeDriver(launch, write, emit)


AGENT = OpenCode()
