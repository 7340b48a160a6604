"""Codex, through `codex app-server`."""

import os
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from hostler.agents.base import Agent, Driver, Env, Inputs, Launch, Login
from hostler.agents.codex import account
from hostler.agents.signals import Emit


class Codex(Agent):
    title = "Codex"
    program = "codex"
    package = "@openai/codex"
    tested_version = "0.177.4"
    login_command = "codex login"
    features = frozenset(
        {
            "bare",
            "steer",
            "images",
            "instructions",
            "mcp",
            "compact",
            "fork",
            "import",
            "archive",
            "subagents",
            "tokens",
        }
    )
    workspace_settings = (".codex",)
    chatter = ("chatgpt.com", "ab.chatgpt.com")
    helpers = ("codex-code-mode",)
    enclosing = (
        "CODEX_APPLY_PATCH_*",
        "CODEX_CI",
        "CODEX_MANAGED_*",
        "CODEX_PERMISSION_PROFILE",
        "CODEX_SANDBOX*",
        "CODEX_SESSION_ID",
        "CODEX_THREAD_ID",
        "CODEX_TOOL_CALL_ID",
        "CODEX_VERSION",
    )

    def state(self, env: Env) -> Sequence[Path]:
        return [account.codex_home(env)]

    def login(self, env: Env, configured: Collection[str], model: str | None) -> Login:
        return account.login(env, configured)

    def hosts(self, env: Env, model: str | None) -> Sequence[str]:
        return account.provider_hosts(env)

    def unwrapped(self, program: str) -> str:
        """npm's launcher is a Node.js process, which would add a fifth to each start, and stay."""
        script = Path(program).resolve()
        if script.parts[-4:] != ("@openai", "codex", "bin", "codex.js"):
            return program
        machine = os.uname().machine.replace("arm64", "aarch64")
        native = f"codex-{sys.platform}-*/vendor/{machine}-*/bin/codex"
        places = script.parents[1] / "node_modules/@openai", script.parents[2]  # in the order in which Node.js looks
        return next((str(found) for place in places for found in place.glob(native)), program)

    def inputs(self, launch: Launch) -> Inputs:
        from hostler.agents.codex.state import inputs

        return inputs(launch)

    def terminal_args(self, session: str) -> Sequence[str]:
        return ["resume", session]

    def driver(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> Driver:
        if bare := launch.settings.bare:
            from hostler.agents.codex.bare import BareDriver

            return BareDriver(launch, bare, write, emit)
        from hostler.agents.codex.driver import CodexDriver

        return CodexDriver(launch, write, emit)


AGENT = Codex()
