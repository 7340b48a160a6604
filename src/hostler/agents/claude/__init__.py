"""Claude Code, spoken to in its stream-json protocol."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from hostler.agents.base import Agent, Driver, Env, Inputs, Launch, Login
from hostler.agents.claude.login import choose_login, provider_hosts, settings_proxies
from hostler.agents.claude.state import account_file, state_directory
from hostler.agents.signals import Emit
from hostler.model.dialogue import Bare


class ClaudeCode(Agent):
    title = "Claude Code"
    program = "claude"
    package = "@anthropic-ai/claude-code"
    tested_version = "2.1.358"
    login_command = "claude auth login"
    enclosing = (
        *("AI_AGENT", "CLAUDECODE", "CLAUDE_EFFORT", "CLAUDE_PID", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_EXECPATH"),
        *("CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SESSION_ATTENDED", "CLAUDE_CODE_CHILD_*", "CLAUDE_CODE_MESSAGING_*"),
        *("CLAUDE_CODE_PERSONS_*", "CLAUDE_CODE_STARTER_*", "CLAUDE_PROJECT_DIR", "CLAUDE_ENV_FILE"),
        "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS",
    )
    workspace_settings = (".claude", ".mcp.json")
    chatter = ("api.anthropic.com", "downloads.claude.ai", "http-intake.logs.us5.datadoghq.com")
    features = frozenset(
        {"steer", "images", "instructions", "mcp", "compact", "fork", "import", "subagents", "tokens", "cost", "bare"}
    )

    def state(self, env: Env) -> Sequence[Path]:
        return state_directory(env), account_file(env)

    def login(self, env: Env, configured: Collection[str], model: str | None) -> Login:
        return choose_login(env, configured)

    def hosts(self, env: Env, model: str | None) -> Sequence[str]:
        return provider_hosts(env)

    def proxies(self, env: Env) -> Env:
        return settings_proxies(env)

    def cannot_honour(self, bare: Bare) -> str | None:
        from hostler.agents.claude.request import cannot_honour

        return cannot_honour(bare)

    def inputs(self, launch: Launch) -> Inputs | None:
        from hostler.agents.claude.inputs import inputs

        return inputs(launch)

    def terminal_args(self, session: str) -> Sequence[str]:
        return "--resume", session

    def driver(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> Driver:
        if bare := launch.settings.bare:
            from hostler.agents.claude.bare import BareDriver

            return BareDriver(launch, write, emit, bare)
        from hostler.agents.claude.driver import ClaudeDriver

        return ClaudeDriver(launch, write, emit)


AGENT = ClaudeCode()
