"""A host: its conversations, and one handler for each operation."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from msgspec.structs import replace

from hostler import protocol as ops
from hostler.execution import LocalExecutor
from hostler.home import Home
from hostler.host.conversation import Conversation
from hostler.host.launcher import Launcher
from hostler.host.lock import own_home
from hostler.host.names import new_id, now
from hostler.model.errors import Closed, Misuse, NotFound, RequestNotOpen, Unsupported
from hostler.model.events import Event, RequestOpened, TurnEnded, decode_event
from hostler.model.prompts import check_prompt
from hostler.model.views import ConversationInfo, RequestInfo, WorkspaceInfo
from hostler.store import Record, Store

R = TypeVar("R")

SHUT_DOWN = "The host has shut down."


@asynccontextmanager
async def open_core(
    home: Home, *, stored: bool = True, on_idle: Callable[[], None] = lambda: None
) -> AsyncIterator["Core"]:
    """Own `home` and mend what a crash left in it. A host that is not `stored` only reads the home's settings."""
    with ExitStack() as stack:
        launcher = Launcher(home, Path(home.markers) if stored else None)
        if stored:
            stack.enter_context(own_home(home))
            LocalExecutor(launcher.markers).sweep()
        store = Store(home.store if stored else None)
        stack.callback(store.database.close)
        core = Core(launcher, store, on_idle)
        try:
            core.recover()
            yield core
        finally:
            await _despite_cancellation(asyncio.create_task(core.shut_down()))


async def _despite_cancellation(task: asyncio.Task[None]) -> None:
    try:
        await asyncio.shield(task)
    finally:
        if not task.done():
            await _despite_cancellation(task)


class Core:
    def __init__(self, launcher: Launcher, store: Store, on_idle: Callable[[], None]) -> None:
        self._on_idle = on_idle
        self._launcher = launcher
        self._store = store
        self._loaded: WeakValueDictionary[str, Conversation] = WeakValueDictionary()  # while active or being read
        self._shut = False
        self.active: set[Conversation] = set()

    def recover(self) -> None:
        for record in self._store.unsettled():
            self._load(record).recover()

    async def shut_down(self) -> None:
        self._shut = True
        await asyncio.gather(*(conversation.shut_down() for conversation in list(self._loaded.values())))
        for conversation in list(self._loaded.values()):
            conversation.journal.fail_readers(Closed(SHUT_DOWN))

    async def call(self, operation: ops.Operation[R]) -> R:
        self._check_open()
        if not (handler := _HANDLERS.get(type(operation))):
            raise Unsupported(f"Only the daemon answers {ops.method_of(type(operation))}.")
        return cast(R, await handler(self, operation))

    async def events(self, op: ops.Events) -> AsyncIterator[list[bytes]]:
        """Pages of events, as they are stored."""
        self._check_open()
        conversation = self._find(op.conversation)
        if op.until_turn is not None:
            _check_turn(conversation, op.until_turn)
        stored = conversation.journal.last_seq

        def end() -> int | None:
            ended = None if op.until_turn is None else self._end_of_turn(conversation, op.until_turn)
            return ended if op.follow else min(stored, ended or stored)

        async for page in conversation.journal.read(op.after, end):
            yield page

    async def _open_workspace(self, op: ops.OpenWorkspace) -> WorkspaceInfo:
        return WorkspaceInfo(id="", path=op.path, identity=_root_of(op.path), name="", revision=1)

    async def _create(self, op: ops.Create) -> ConversationInfo:
        while self._store.find(name := new_id(6)):
            pass
        time = now()
        record = Record(id=name, cwd=op.cwd, root=_root_of(op.cwd), settings=op.settings, created=time, updated=time)
        recipe = self._launcher.prepare(record, op.environment)
        record.settings = replace(op.settings, agent=recipe.profile.name)
        record.message_prefix = recipe.profile.agent.message_prefix
        record.login = recipe.login.kind
        self._store.create(record)
        return self._info(record, 0)

    async def _show(self, op: ops.Show) -> ConversationInfo:
        conversation = self._find(op.conversation)
        return self._info(conversation.record, conversation.journal.last_seq)

    async def _list(self, op: ops.ListConversations) -> list[ConversationInfo]:
        infos = [self._info(record, seq) for record, seq in self._store.records() if op.archived or not record.archived]
        return sorted(infos, key=lambda info: info.updated, reverse=True)

    async def _send(self, op: ops.Send) -> ops.Sent:
        conversation = self._find(op.conversation)
        name, after = conversation.record.id, conversation.journal.last_seq
        if conversation.record.archived:
            raise Closed(f"{name} is archived. Run `hostler archive --undo {name}` to go on with it.")
        check_prompt(op.prompt)
        return ops.Sent(name, conversation.send(op.prompt, op.environment), after)

    async def _wait(self, op: ops.Wait) -> TurnEnded | RequestOpened:
        conversation = self._find(op.conversation)
        number = _check_turn(conversation, conversation.record.turns if op.turn is None else op.turn)
        while not (ended := self._end_of_turn(conversation, number)):
            if op.or_request and conversation.requests.open:
                conversation.journal.commit()
                if asked := self._store.open_requests(conversation.record):
                    return cast(RequestOpened, self._event(conversation, min(asked.values())))
            await conversation.journal.changed()
        return cast(TurnEnded, self._event(conversation, ended))

    async def _stop(self, op: ops.Stop) -> None:
        conversation = self._find(op.conversation)
        await conversation.stop(None if op.turn is None else _check_turn(conversation, op.turn))

    async def _close(self, op: ops.Close) -> None:
        await self._find(op.conversation).close()

    async def _archive(self, op: ops.Archive) -> None:
        conversation = self._find(op.conversation)
        self._store.save(replace(conversation.record, archived=op.archived))
        conversation.record.archived = op.archived
        if op.archived:
            await conversation.close()

    async def _remove(self, op: ops.Remove) -> None:
        conversation = self._find(op.conversation)
        record = conversation.record
        record.archived = True  # so that no prompt arrives while it closes
        await conversation.close()
        self._check_open()
        conversation.journal.commit()
        self._store.remove(record)
        self._loaded.pop(record.id, None)
        conversation.journal.fail_readers(NotFound(f"The conversation {record.id} was removed."))
        self._launcher.remove_cache(record, unless_used_by=[other for other, _ in self._store.records()])

    async def _list_requests(self, op: ops.ListRequests) -> list[RequestInfo]:
        conversations = self.active if op.conversation is None else [self._find(op.conversation)]
        for conversation in list(conversations):
            conversation.journal.commit()  # a request is stored before anyone sees it
        return [info for conversation in conversations for info in conversation.requests.infos()]

    async def _respond(self, op: ops.Respond) -> None:
        prefix = op.request.lower()
        owners = {request: each for each in self.active for request in each.requests.open if request.startswith(prefix)}
        if not owners and (outcome := self._store.outcome(prefix)):
            why = "has expired: its agent no longer waits for it" if outcome == "expired" else f"was already {outcome}"
            raise RequestNotOpen(f"The request {prefix} {why}.")
        request = _only(list(owners), "open request", op.request, "hostler requests")
        owners[request].respond(request, op.reply)

    async def _history(self, op: ops.History) -> list[Event]:
        conversation = self._find(op.conversation)
        last = conversation.journal.last_seq
        last = last if op.before is None else min(last, op.before - 1)
        page = self._store.page(conversation.record, max(1, last - op.limit + 1), last, newest=True)
        return [decode_event(body) for body in page]

    def _find(self, prefix: str) -> Conversation:
        if conversation := self._loaded.get(prefix):
            return conversation
        records = self._store.find(prefix.lower())
        _only([record.id for record in records], "conversation", prefix, "hostler ls --all")
        return self._loaded.get(records[0].id) or self._load(records[0])

    def _load(self, record: Record) -> Conversation:
        conversation = Conversation(self._launcher, self._store, record, self._set_active)
        self._loaded[record.id] = conversation
        return conversation

    def _set_active(self, conversation: Conversation, active: bool) -> None:
        if active:
            self.active.add(conversation)
        elif conversation in self.active:
            self.active.remove(conversation)
            if not self.active:
                self._on_idle()

    def _end_of_turn(self, conversation: Conversation, number: int) -> int | None:
        return None if conversation.is_open(number) else self._store.end_of_turn(conversation.record, number)

    def _event(self, conversation: Conversation, seq: int) -> Event:
        return next(self._store.events(conversation.record, seq, seq))

    def _info(self, record: Record, last_seq: int) -> ConversationInfo:
        conversation = self._loaded.get(record.id)
        return ConversationInfo(
            id=record.id,
            agent=record.settings.agent or "",
            cwd=record.cwd,
            title=record.title,
            state=conversation.state if conversation else "idle",
            turns=record.turns,
            usage=record.usage,
            queued=0,
            model=record.settings.model,
            mode=record.settings.mode,
            effort=record.settings.effort,
            terminal=None,
            origin=None,
            approve=record.settings.approve,
            sandbox=record.settings.sandbox,
            login=record.login,
            session=record.session,
            live=bool(conversation and conversation.slot.occupied),
            archived=record.archived,
            last_seq=last_seq,
            created=record.created,
            updated=record.updated,
        )

    def _check_open(self) -> None:
        if self._shut:
            raise Closed(SHUT_DOWN)


_HANDLERS: dict[type[ops.Operation[Any]], Any] = {
    ops.OpenWorkspace: Core._open_workspace,
    ops.Create: Core._create,
    ops.Show: Core._show,
    ops.ListConversations: Core._list,
    ops.Send: Core._send,
    ops.Wait: Core._wait,
    ops.Stop: Core._stop,
    ops.Close: Core._close,
    ops.Archive: Core._archive,
    ops.Remove: Core._remove,
    ops.ListRequests: Core._list_requests,
    ops.Respond: Core._respond,
    ops.History: Core._history,
}


def _root_of(path: str) -> str:
    if not (os.path.isabs(path) and os.path.isdir(path)):
        raise Misuse(
            f"{path} is not the absolute path of a directory. Name the directory that the agent is to work in."
        )
    return os.path.realpath(path)


def _check_turn(conversation: Conversation, number: int) -> int:
    name, turns = conversation.record.id, conversation.record.turns
    if not turns:
        raise NotFound(f"{name} has had no turn yet. Run `hostler send {name} PROMPT`.")
    if not 1 <= number <= turns:
        raise NotFound(f"{name} has no turn {number}. Its last is {turns}.")
    return number


def _only(matches: Sequence[str], what: str, prefix: str, listing: str) -> str:
    if not prefix or not matches:
        raise NotFound(f"No {what} has the id {prefix!r}. Run `{listing}` to list them.")
    if len(matches) > 1:
        raise NotFound(f"More than one {what} begins with {prefix!r}: {', '.join(matches)}. Give more of the id.")
    return matches[0]
