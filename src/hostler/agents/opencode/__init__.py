"""OpenCode, as `opencode serve` over HTTP."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from hostler.agents.base import Agent, Driver, Env, Launch, Login
from hostler.agents.opencode.login import LOGIN_COMMAND, find_login
from hostler.agents.opencode.user import User
from hostler.agents.signals import Emit


class OpenCode(Agent):
    title = "OpenCode"
    program = "opencode"
    package = "opencode-ai"
    tested_version = "1.19.5"
    login_command = LOGIN_COMMAND
    enclosing = ("AGENT", "OPENCODE", "OPENCODE_PID", "OPENCODE_CLIENT", "OPENCODE_CONSOLE_TOKEN", "OPENCODE_SERVER_*")
    message_prefix = "msg_"

    def state(self, env: Env) -> Sequence[Path]:
        user = User(env)
        return user.data, user.state, user.config

    def login(self, env: Env, configured: Collection[str], model: str | None) -> Login:
        return find_login(User(env), configured, model)

    def driver(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> Driver:
        from hostler.agents.opencode.driver import OpenCodeDriver

        return OpenCodeDriver(launch, write, emit)


AGENT = OpenCode()
