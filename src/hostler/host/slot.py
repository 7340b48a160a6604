"""Whether a conversation has a live agent: started on demand, resumed with its context, released when idle."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from hostler.agents.base import Env
from hostler.agents.environment import lasting
from hostler.agents.signals import Emit, Finished, Signal
from hostler.host.agent_process import AgentProcess
from hostler.host.handle import Guest, Handle
from hostler.host.launcher import Launcher, make_directory
from hostler.host.tools import ToolRelay, listen
from hostler.model.errors import AgentExited, HostlerError, SessionLost
from hostler.model.settings import McpServer
from hostler.process.supervisor import Running, Supervisor
from hostler.store import Record


class Owner(Struct, frozen=True):
    """The conversation that an agent works for."""

    emit: Emit
    on_end: Callable[[HostlerError], None]
    tools: ToolRelay


def start_agent(launcher: Launcher, record: Record, caller: Env | None, owner: Owner | None = None) -> Handle:
    """Without an `owner` it opens no session, and is only there to be asked something."""
    sessionless = owner is None
    owner = owner or Owner(lambda signals: None, lambda error: None, ToolRelay(record))
    if record.on:
        from hostler.host.remote.agent import RemoteAgent

        idle_seconds = launcher.catalog().config.idle_seconds
        return RemoteAgent(
            launcher.home,
            record,
            caller,
            idle_seconds,
            owner.emit,
            owner.on_end,
            owner.tools,
            kept=launcher.stored,
            sessionless=sessionless,
        )
    recipe = launcher.bind(record, caller, sessionless=sessionless, offered=owner.tools.specs)
    exchange = launcher.exchange(record)
    if not sessionless:
        make_directory(exchange)  # even if empty, since a steer may attach a file
    beside = partial(listen, exchange, record, owner.tools.serve) if owner.tools.specs else nullcontext
    return AgentProcess(recipe, owner.emit, owner.on_end, beside)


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
        self._on_signals = emit
        self._on_end = on_end
        self._on_change = on_change
        self._handle: Handle | None = None
        self.service = Supervisor(f"agent of {record.id}", self._agent, restart="on demand")
        self._starting = asyncio.Lock()  # an adopted subagent may ask for its parent's process too
        self._started_for: Env | None = None
        self._started_with: dict[str, McpServer] = {}  # those that were lent
        self.tools = ToolRelay(record)
        self.on_crash: Callable[[], object] = lambda: None
        self.take_spare: Callable[[Record, Env | None, Owner], Awaitable[Handle | None]] | None = None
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
            if self._record.settings.bare and self._record.session:
                raise SessionLost("The agent's process has ended, and a bare conversation keeps no transcript.")
            agent = await self.service.address()
            await agent.ready()  # it may have ended since
            return agent

    async def release(self, *, polite: bool = True) -> None:
        if handle := self._handle:
            handle.begin_end(polite=polite)
        await self.service.release()
        if handle:
            await handle.end()

    def set_idle(self, idle: bool) -> None:
        """Whoever holds a bare conversation decides when its process ends, since no other could take its place."""
        if self._handle and not self._record.settings.bare:
            self._handle.set_idle(idle)

    async def _serves(self, live: Handle, in_use: bool) -> bool:
        await live.ready()
        wanted = self._record.settings
        if wanted.bare:
            return await live.configure(wanted)
        if live.settings.agent != wanted.agent or not await live.is_confined():
            return False
        moved = self.caller != self._started_for and lasting(self.caller) != lasting(self._started_for)
        moved &= not self._record.on  # another machine has its own environment
        unaffected = in_use or not (moved or self.tools.lent != self._started_with)
        return self._record.adopted or (unaffected and await live.configure(wanted))

    def _emit(self, signals: Sequence[Signal]) -> None:
        if self.service.rule.exits and any(isinstance(s, Finished) and s.status == "completed" for s in signals):
            self.service.rule.recovered()
        self._on_signals(signals)

    def _ended(self, error: HostlerError) -> None:
        self._on_end(error)
        if isinstance(error, AgentExited):
            self.on_crash()

    @asynccontextmanager
    async def _agent(self) -> AsyncIterator[Running[Handle]]:
        agent = await (self._join_parent() if self._record.adopted else self._resume())
        yield Running(agent, agent.ended)

    async def _resume(self) -> Handle:
        self._started_for = self.caller
        try:
            return await self._spawn(self._record)
        except SessionLost:
            assert self._handle
            await self._handle.end()
            return await self._spawn(replace(self._record, session=None, position=None))

    async def _spawn(self, record: Record) -> Handle:
        owner = Owner(self._emit, self._ended, self.tools)
        self._started_with = self.tools.lent
        if lent := self._started_with:  # on a copy, which is never stored
            settings = replace(record.settings, mcp_servers=lent | record.settings.mcp_servers)
            record = replace(record, settings=settings)
        spare = await self.take_spare(record, self.caller, owner) if self.take_spare else None
        agent = await self._hold(spare or start_agent(self._launcher, record, self.caller, owner))
        self._record.login = record.login
        return agent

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
