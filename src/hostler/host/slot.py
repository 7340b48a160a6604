"""Whether a conversation has an agent process: started on demand, resumed with its context, released when idle."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from hostler.agents.base import Env
from hostler.agents.signals import Emit
from hostler.host.agent_process import AgentProcess
from hostler.host.launcher import Launcher, Recipe
from hostler.model.errors import HostlerError, SessionLost
from hostler.store import Record


class Slot:
    """Holds at most one process tree, since two agents on one session would corrupt it."""

    def __init__(
        self, launcher: Launcher, emit: Emit, on_end: Callable[[HostlerError], None], on_empty: Callable[[], None]
    ) -> None:
        self._launcher = launcher
        self._emit = emit
        self._on_end = on_end
        self._on_empty = on_empty
        self._process: AgentProcess | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self.caller: Env | None = None  # the latest caller's environment

    @property
    def occupied(self) -> bool:
        """Whether a tree exists, even one that is on its way out."""
        return self._process is not None and not self._process.life.done()

    @property
    def live(self) -> AgentProcess | None:
        return self._process if self._process and not self._process.error else None

    async def ready(self, record: Record) -> AgentProcess:
        if self.live and self.live.sandbox_holds():
            return await _ready(self.live)
        await self.release()
        recipe = self._launcher.prepare(record, self.caller)
        record.login = recipe.login.kind
        try:
            return await _ready(self._start(recipe))
        except SessionLost:
            await self.release()
            return await _ready(self._start(replace(recipe, launch=replace(recipe.launch, session=None))))

    async def release(self, *, polite: bool = True) -> None:
        if self._process:
            await self._process.end(polite=polite)

    def set_idle(self, idle: bool) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if idle and (process := self.live):
            self._idle_timer = asyncio.get_running_loop().call_later(process.recipe.idle_seconds, process.begin_end)

    def _start(self, recipe: Recipe) -> AgentProcess:
        self._process = AgentProcess(recipe, self._emit, self._on_end)
        self._process.life.add_done_callback(lambda _: self._on_empty())
        return self._process


async def _ready(process: AgentProcess) -> AgentProcess:
    await process.ready()
    return process
