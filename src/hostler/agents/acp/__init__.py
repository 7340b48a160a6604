"""Any agent that speaks the Agent Client Protocol, as a table of `config.toml` describes it."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from hostler.agents.base import Agent, Driver, Env, Launch, Login
from hostler.agents.signals import Emit

WORKSPACE_SETTINGS = (".gemini",)  # also with no table for Gemini CLI, as the user may run it without hostler


def agent(name: str, command: str, directories: Sequence[str]) -> Agent:
    class Acp(Agent):
        title = name
        program = login_command = command
        enclosing = ("GEMINI_CLI",)
        features = frozenset({"images", "instructions", "mcp", "import"})

        def state(self, env: Env) -> Sequence[Path]:
            return ()  # it has only the table's, which the host adds for every agent

        def login(self, env: Env, configured: Collection[str], model: str | None) -> Login:
            return Login("its own")

        def driver(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> Driver:
            from hostler.agents.acp.driver import AcpDriver

            return AcpDriver(name, directories, launch, write, emit)

    return Acp()
