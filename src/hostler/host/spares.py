"""Agents that are started ahead, each for the next conversation that is like the last.

A spare is an ordinary start for a conversation that does not exist yet. That conversation gets the spare's id, as the
sandbox shows a directory of that name. Whatever is wrong with a spare, the conversation starts an agent of its own.
"""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from hostler.agents.base import Env, Inputs
from hostler.agents.environment import lasting
from hostler.agents.signals import Signal
from hostler.host import premises
from hostler.host.agent_process import AgentProcess
from hostler.host.conversation import Conversation
from hostler.host.diagnostics import log
from hostler.host.handle import Handle
from hostler.host.launcher import Launcher, Recipe, make_directory
from hostler.host.slot import Owner
from hostler.model.errors import HostlerError
from hostler.model.services import SpareInfo
from hostler.model.settings import Settings
from hostler.store import Record

SWITCH = "HOSTLER_NO_SPARES"
MAX_SECONDS = 300
QUIET_SECONDS = 0.25  # a program that has more to do has begun it by then
BUSY_SECONDS = 3  # a turn that is older mostly waits: for its model, a command or a person


class Kind(Struct, frozen=True):
    """What conversations must share for one spare to serve either."""

    root: str
    settings: Settings
    environment: dict[str, str]


def _kind(record: Record, caller: Env | None) -> Kind | None:
    """None where a spare would be waste, or would run something of the user's ahead of time."""
    settings = record.settings
    is_single = record.on or record.worktree or record.parent or record.origin
    has_servers = settings.mcp_servers or settings.tools or settings.director
    if is_single or has_servers or settings.sandbox == "off":
        return None
    return Kind(record.root, settings, lasting(caller))


class Spare:
    def __init__(self, kind: Kind, record: Record, recipe: Recipe, inputs: Inputs, on_disk: object) -> None:
        self.kind = kind
        self.record = record
        self.promised = False  # a conversation has its id
        self._inputs = inputs
        self._on_disk = on_disk
        self._said: list[Signal] = []
        self._owner: Owner | None = None
        self.agent = AgentProcess(recipe, self._emit, self._ended)
        self.agent.driver.wanted.clear()
        self.expiry = asyncio.get_running_loop().call_later(min(MAX_SECONDS, recipe.idle_seconds), self.agent.begin_end)

    async def is_current(self, launcher: Launcher, record: Record, caller: Env | None) -> bool:
        """Whether an agent that started now would be the same."""

        async def has_same_files() -> bool:
            return await premises.on_disk(self.agent.recipe, self._inputs) == self._on_disk

        async def has_same_recipe() -> bool:
            same = premises.of_recipe(launcher.bind(record, caller)) == premises.of_recipe(self.agent.recipe)
            return same and await self.agent.is_confined()

        with suppress(Exception):  # a start of its own will name the fault
            if self._inputs.git_status:  # git works meanwhile
                verdicts = await asyncio.gather(has_same_files(), has_same_recipe(), return_exceptions=True)
                same = all(verdict is True for verdict in verdicts)
            else:  # in one go, or the turn's checkpoint would get in between
                same = await has_same_files() and await has_same_recipe()
            return same and not self.agent.error
        return False

    def hand_to(self, owner: Owner) -> Handle:
        self.expiry.cancel()
        self._owner = owner
        self.agent.driver.wanted.set()
        owner.emit(self._said)
        return self.agent

    def _emit(self, signals: Sequence[Signal]) -> None:
        (self._owner.emit if self._owner else self._said.extend)(signals)

    def _ended(self, error: HostlerError) -> None:
        self.expiry.cancel()
        if self._owner:
            self._owner.on_end(error)


class Spares:
    """It starts none until it is `enabled`, and none while a turn has just begun."""

    def __init__(self, launcher: Launcher, new_record: Callable[[str, str, Settings], Record]) -> None:
        self.enabled = False
        self._launcher = launcher
        self._new_record = new_record
        self._spares: list[Spare] = []  # oldest first, with those that are ending
        self._wishes: list[tuple[Kind, Env | None]] = []  # likewise
        self._running: dict[str, float] = {}  # the conversations with a turn, and since when
        self._roots: dict[str, str] = {}  # of the conversations with a turn or an agent
        self._has_clients = True
        self._filling: set[asyncio.Task[None]] = set()  # all but one are cancelled

    def infos(self) -> tuple[SpareInfo, ...]:
        return tuple(SpareInfo(each.record.agent, each.record.root, each.agent.is_prepared) for each in self._live())

    def set_clients(self, has_clients: bool) -> None:
        """A program that stays connected may well close one conversation and begin another."""
        self._has_clients = has_clients
        self._leave_deserted()

    def notice(self, conversation: Conversation) -> None:
        """After any change to it. The end of a turn asks for a spare, and the start of one holds all back a while."""
        record, slot, running = conversation.record, conversation.slot, conversation.state != "idle"
        if not self.enabled:
            return
        if running or slot.occupied:
            self._roots[record.id] = record.root
        elif self._roots.pop(record.id, None):
            self._leave_deserted()
        if running == (record.id in self._running):
            return
        if running:
            self._running[record.id] = time.monotonic()
            for spare in self._live():
                if not (spare.promised or spare.agent.is_prepared):
                    spare.agent.begin_end()
        else:
            del self._running[record.id]
            if slot.live and not slot.tools.lent and (kind := _kind(record, slot.caller)):
                self._wishes = [*(wish for wish in self._wishes if wish[0] != kind), (kind, slot.caller)]
                del self._wishes[: max(0, len(self._wishes) - self._limit())]
        self._plan()

    def promise(self, record: Record, caller: Env | None) -> None:
        """Give a record that is not yet stored the id of a spare of its kind, if there is one."""
        if self._spares and (spare := self._free(_kind(record, caller))):
            spare.promised, record.id = True, spare.record.id

    async def take(self, record: Record, caller: Env | None, owner: Owner) -> Handle | None:
        """The agent that was promised to `record`, if it still serves."""
        if not (spare := next((each for each in self._live() if each.record.id == record.id), None)):
            return None
        if self._limit() and await spare.is_current(self._launcher, record, caller):
            self._spares.remove(spare)
            return spare.hand_to(owner)
        spare.agent.begin_end()
        return None

    async def vacate(self, directory: str = "/") -> None:
        """End the spares at or below `directory`, and so take their stand-ins away."""
        inside = self._drop(lambda root: Path(root).is_relative_to(directory))
        await asyncio.gather(*(spare.agent.end() for spare in inside))

    async def close(self) -> None:
        self.enabled = False
        await self.vacate()
        await asyncio.gather(*self._filling, return_exceptions=True)

    def _leave_deserted(self) -> None:
        """Stand-ins are in the user's way, so spares alone do not keep them in a workspace that nobody uses."""
        if not self._has_clients:
            self._drop(lambda root: root not in self._roots.values())

    def _drop(self, is_meant: Callable[[str], bool]) -> list[Spare]:
        """Begin to end the spares of some workspaces, and start no more there."""
        if (wishes := [wish for wish in self._wishes if not is_meant(wish[0].root)]) != self._wishes:
            self._wishes = wishes
            self._plan()
        dropped = [spare for spare in self._spares if is_meant(spare.kind.root)]
        for spare in dropped:
            spare.agent.begin_end()
        return dropped

    def _live(self) -> list[Spare]:
        return [spare for spare in self._spares if not spare.agent.error]

    def _free(self, kind: Kind | None) -> Spare | None:
        return next((spare for spare in self._live() if spare.kind == kind and not spare.promised), None)

    def _limit(self) -> int:
        try:
            return 0 if os.environ.get(SWITCH) else self._launcher.catalog().config.spares
        except HostlerError:
            return 0

    def _plan(self) -> None:
        for task in self._filling:
            task.cancel()
        if self._wishes:
            self._filling.add(task := asyncio.create_task(self._fill()))
            task.add_done_callback(self._filling.discard)

    async def _fill(self) -> None:
        busy = (began + BUSY_SECONDS - time.monotonic() for began in self._running.values())
        await asyncio.sleep(max([QUIET_SECONDS, *busy]))
        while self._wishes:
            try:
                await self._provide(*self._wishes[-1])
            except (HostlerError, OSError) as error:
                log.info("No spare is started: %s", error)
            self._wishes.pop()

    async def _provide(self, kind: Kind, caller: Env | None) -> None:
        if old := self._free(kind):
            if await old.is_current(self._launcher, replace(old.record), caller):
                return
            if not old.promised:
                await old.agent.end()
        record = self._new_record(kind.root, kind.root, kind.settings)
        recipe = self._launcher.bind(record, caller)
        is_plain = len(recipe.program.argv) == 1  # further arguments could name anything to read or run
        if not (is_plain and (limit := self._limit()) and (inputs := recipe.profile.agent.inputs(recipe.launch))):
            return
        on_disk = await premises.on_disk(recipe, inputs)
        while len(live := self._live()) >= limit:
            await live[0].agent.end()
        make_directory(self._launcher.exchange(record))
        self._spares.append(spare := Spare(kind, record, recipe, inputs, on_disk))
        spare.agent.life.add_done_callback(lambda _: self._forget(spare))

    def _forget(self, spare: Spare) -> None:
        if spare in self._spares:
            self._spares.remove(spare)
        if not spare.promised:
            with suppress(OSError):
                self._launcher.exchange(spare.record).rmdir()
