"""What hostler knows of Errand while none runs. The entry point names this module."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from hostler.agents.base import Agent, Driver, Env, Launch, Login
from hostler.agents.signals import Emit


class Errand(Agent):
    title = "Errand"
    program = "errand"
    workspace_settings = (".errand/hooks",)

    def state(self, env: Env) -> Sequence[Path]:
        return [Path(env["HOME"], ".errand")]

    def login(self, env: Env, configured: Collection[str], model: str | None) -> Login:
        return Login("none needed")

    def driver(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> Driver:
        from hostler_errand.driver import ErrandDriver

        return ErrandDriver(launch, write, emit, *self.state(launch.env))


AGENT = Errand()
