"""What a host holds: its store, its workspaces, and the conversations that are in memory."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from hostler.agents.base import Env
from hostler.execution import LocalExecutor
from hostler.host.conversation import Conversation
from hostler.host.directing.family import Family
from hostler.host.endings import WITH_PARENT
from hostler.host.launcher import Launcher
from hostler.host.names import new_id, now
from hostler.host.notify.notifier import Notifier
from hostler.host.spares import Spares
from hostler.host.terminals import Terminals
from hostler.host.tools import BuiltIn
from hostler.host.watchers import Watchers
from hostler.host.workspaces import Workspaces
from hostler.model.errors import Closed, NotFound
from hostler.model.ids import complete
from hostler.model.settings import Settings
from hostler.model.targets import Target
from hostler.model.views import ConversationInfo
from hostler.process.standing import Standing
from hostler.store import Record, Store

SHUT_DOWN = "The host has shut down."
CONCURRENT_INQUIRIES = 4


class Core:
    def __init__(
        self, launcher: Launcher, store: Store, notifier: Notifier | None, on_idle: Callable[[], None]
    ) -> None:
        self.launcher = launcher
        self.store = store
        self.workspaces = Workspaces(store, LocalExecutor(), launcher.home)
        self.inquiries = asyncio.Semaphore(CONCURRENT_INQUIRIES)
        self.indexing = asyncio.Lock()
        self.active: set[Conversation] = set()
        self.family = Family(launcher, self.find, self.active)
        self.director_tools: Callable[[Conversation], Sequence[BuiltIn]] = lambda director: ()
        self.spares = Spares(launcher, self.new_record)
        self.terminals = Terminals(on_idle)
        self.watchers = Watchers()
        store.on_change = self.watchers.touch
        self._live: set[str] = set()  # those with a process, the one fact for watchers that the store lacks
        self.on_agent_gone: Callable[[int], None] = lambda live: None  # with how many are left
        self.notifier = notifier
        self._on_idle = on_idle
        self._loaded: WeakValueDictionary[str, Conversation] = WeakValueDictionary()  # while active or being read
        self._standings: WeakValueDictionary[str, Standing] = WeakValueDictionary()  # and a while after a crash

    @property
    def idle(self) -> bool:
        return not (self.active or self.terminals.in_use)

    def recover(self) -> None:
        """Mend what a crash left. Queues stay paused, so that a program that only reads does not cut a prompt short."""
        for record in self.store.drafts():
            self.store.remove(record)
        for record in self.store.unsettled():
            conversation = self._loaded.get(record.id) or self._load(record)  # a child loads those above it
            conversation.queue.paused = True
            conversation.recover()
            if record.parent:
                conversation.drop_queue(WITH_PARENT)

    def resume_queues(self) -> None:
        for conversation in list(self.active):
            conversation.resume_queue()

    async def shut_down(self) -> None:
        loaded = list(self._loaded.values())
        await asyncio.gather(self.spares.close(), self.terminals.close(), *(each.shut_down() for each in loaded))
        await self.family.settle()
        for conversation in loaded:
            conversation.journal.fail_readers(Closed(SHUT_DOWN))
            conversation.slot.tools.fail_providers(Closed(SHUT_DOWN))
        self.watchers.close(SHUT_DOWN)

    def loaded(self, id: str) -> Conversation | None:
        return self._loaded.get(id)

    def find(self, prefix: str) -> Conversation:
        if conversation := self._loaded.get(prefix):
            return conversation
        records = self.store.find(prefix.lower())
        complete(prefix.lower(), [record.id for record in records], "conversation", "hostler ls --all")
        return self._loaded.get(records[0].id) or self._load(records[0])

    def forget(self, conversation: Conversation) -> None:
        removed = NotFound(f"The conversation {conversation.record.id} was removed.")
        self._loaded.pop(conversation.record.id, None)
        conversation.slot.service.standing.retired = True
        conversation.journal.fail_readers(removed)
        conversation.slot.tools.fail_providers(removed)

    def new_record(self, cwd: str, root: str, settings: Settings, workspace: str = "") -> Record:
        while self.store.find(name := new_id(6)):
            pass
        time = now()
        return Record(id=name, workspace=workspace, cwd=cwd, root=root, settings=settings, created=time, updated=time)

    async def record_in(self, cwd: str, settings: Settings, on: Target | None, caller: Env | None) -> Record:
        """A new record, not yet stored, in the workspace at `cwd`."""
        if not on:
            workspace = await self.workspaces.open(cwd)
            return self.new_record(workspace.path, workspace.identity, settings, workspace.id)
        from hostler.host.remote.errands import survey

        found = await survey(self.launcher.home, on, caller, cwd, settings)
        workspace = self.workspaces.admit(found.path, found.identity, on.address)
        settings = replace(settings, agent=found.agents[0].name, sandbox_rules=found.rules)
        record = self.new_record(workspace.path, workspace.identity, settings, workspace.id)
        record.on, record.agents_there = on, {agent.name: agent for agent in found.agents}
        return record

    def info(self, record: Record, last_seq: int, terminal: str | None = None) -> ConversationInfo:
        conversation = self._loaded.get(record.id)
        return ConversationInfo(
            id=record.id,
            agent=record.agent,
            cwd=record.cwd,
            on=record.address,
            worktree=record.worktree,
            title=record.title,
            state=conversation.state if conversation else "idle",
            last_status=record.last_status,
            turns=record.turns,
            usage=record.usage,
            queued=len(list(conversation.queue)) if conversation else 0,
            model=record.settings.model,
            mode=record.settings.mode,
            effort=record.settings.effort,
            approve=record.settings.approve,
            sandbox=record.settings.sandbox,
            sandbox_rules=record.settings.sandbox_rules,
            turn_limits=record.settings.turn_limits,
            limits=record.settings.limits,
            login=record.login,
            session=record.session,
            terminal=terminal,
            origin=record.origin,
            director=record.settings.director,
            parent=record.parent,
            delegated=record.delegated,
            undone=record.rewinds[-1].undone if record.rewinds else (),
            last_rewind=record.rewinds[-1].seq if record.rewinds else None,
            live=bool(conversation and conversation.slot.occupied),
            archived=record.archived,
            last_seq=last_seq,
            created=record.created,
            updated=record.updated,
        )

    def enrol(self, conversation: Conversation) -> None:
        """A director or a child."""
        self.family.join(conversation)
        if conversation.record.settings.director:
            conversation.slot.tools.make_built_in = partial(self.director_tools, conversation)

    def _load(self, record: Record) -> Conversation:
        conversation = Conversation(self.launcher, self.store, record, lambda id: self.find(id).slot, self._set_active)
        conversation.on_close = partial(self.terminals.close, record.id)
        conversation.slot.take_spare = self.spares.take
        service = conversation.slot.service
        service.standing = self._standings.setdefault(record.id, service.standing)
        if self.notifier:
            conversation.journal.on_commit.append(partial(self.notifier.hear, record, conversation.requests.open))
        if record.parent or record.settings.director:
            self.enrol(conversation)
        self._loaded[record.id] = conversation
        return conversation

    def _set_active(self, conversation: Conversation, active: bool) -> None:
        self.spares.notice(conversation)
        if conversation.slot.occupied != (conversation.record.id in self._live):
            self._live ^= {conversation.record.id}
            self.watchers.touch(conversation.record.id)
            if not conversation.slot.occupied:
                self.on_agent_gone(len(self._live))
        if active:
            self.active.add(conversation)
        elif conversation in self.active:
            self.active.remove(conversation)
            if not self.active:
                self._on_idle()
