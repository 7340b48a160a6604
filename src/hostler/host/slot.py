"""Whether a conversation has a live agent: started on demand, resumed with its context, released when idle."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from msgspec.structs import replace

from hostler.agents.base import Env, step
from hostler.agents.environment import lasting
from hostler.agents.signals import Emit
from hostler.host.agent_process import AgentProcess
from hostler.host.handle import Guest, Handle
from hostler.host.launcher import Launcher, Recipe, make_directory
from hostler.host.tools import ToolRelay
from hostler.model.errors import HostlerError, SessionLost
from hostler.model.settings import Settings
from hostler.store import Record


class Slot:
    """Holds at most one process tree, since two agents on one session would corrupt it."""

    def __init__(
        self,
        launcher: Launcher,
        record: Record,
        slot_of: Callable[[str], "Slot"],
        emit: Emit,
        on_end: Callable[[HostlerError], None],
        on_change: Callable[[], None],
    ) -> None:
        self._launcher = launcher
        self._record = record
        self._slot_of = slot_of
        self._emit = emit
        self._on_end = on_end
        self._on_change = on_change
        self._handle: Handle | None = None
        self._starting = asyncio.Lock()  # an adopted subagent may ask for its parent's process too
        self._started_for: Env | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self.tools = ToolRelay(record)
        self.caller: Env | None = None  # the latest caller's environment

    @property
    def occupied(self) -> bool:
        """Whether a tree exists, even one that is on its way out."""
        return self._handle is not None and not self._handle.life.done()

    @property
    def live(self) -> Handle | None:
        return self._handle if self._handle and not self._handle.error else None

    async def ready(self, *, in_use: bool = False) -> Handle:
        """An agent with the conversation's settings. One that is `in_use` is not replaced for a new environment."""
        async with self._starting:
            if (live := self.live) and await self._serves(live, in_use or bool(live.guests)):
                return live
            await self.release()
            if self._record.adopted:
                return await self._join_parent()
            recipe = self._launcher.bind(self._record, self.caller)
            self._started_for = self.caller
            try:
                return await self._spawn(recipe)
            except SessionLost:
                await self.release()
                return await self._spawn(replace(recipe, launch=replace(recipe.launch, session=None, fork=None)))

    async def release(self, *, polite: bool = True) -> None:
        if self._handle:
            await self._handle.end(polite=polite)

    def set_idle(self, idle: bool) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if idle and (live := self.live) and not live.guests:
            self._idle_timer = asyncio.get_running_loop().call_later(live.recipe.idle_seconds, live.begin_end)

    async def _serves(self, live: Handle, in_use: bool) -> bool:
        await live.ready()
        wanted = self._record.settings
        if live.settings.agent != wanted.agent or not live.sandbox_holds():
            return False
        moved = self.caller != self._started_for and lasting(self.caller) != lasting(self._started_for)
        if moved and not (in_use or self._record.adopted):
            return False
        if _choices(live.settings) != _choices(wanted) and not self._record.adopted:
            async with step("the agent to change its model, mode or effort"):
                if not await live.call(live.driver.configure(replace(live.settings, **_choices(wanted)))):
                    return False
            live.settings = replace(live.settings, **_choices(wanted))
        return True

    async def _spawn(self, recipe: Recipe) -> Handle:
        exchange = self._launcher.exchange(self._record)
        make_directory(exchange)  # even if empty, since a steer may attach a file
        beside = partial(self.tools.listen, exchange) if self._record.settings.tools else nullcontext
        return await self._hold(AgentProcess(recipe, self._emit, self._on_end, beside))

    async def _join_parent(self) -> Handle:
        parent = self._slot_of(self._record.origin or "")
        parent.caller = parent.caller or self.caller
        host = parent.live or await parent.ready()
        await host.ready()
        guest = Guest(host, self._record.session or "", self._emit, self._on_end)
        guest.life.add_done_callback(lambda _: parent._on_change())
        parent._on_change()
        return await self._hold(guest)

    async def _hold(self, handle: Handle) -> Handle:
        self._handle = handle
        handle.life.add_done_callback(lambda _: self._on_change())
        self._on_change()
        await handle.ready()
        return handle


def _choices(settings: Settings) -> dict[str, str | None]:
    return {"model": settings.model, "mode": settings.mode, "effort": settings.effort}
