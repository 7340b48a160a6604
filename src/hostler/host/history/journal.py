"""A conversation's event log as it grows. Nobody sees an event before it is committed."""

import asyncio
from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace

from hostler.host.names import now
from hostler.model.errors import HostlerError, StoreFailed
from hostler.model.events import Event, ReasoningDelta, TextDelta, ToolOutput
from hostler.store import PAGE_BYTES, Record, Store

_Delta = TextDelta | ReasoningDelta | ToolOutput


class Journal:
    """Readers pull at their own pace, from the store if they fall behind, so a slow one costs no memory."""

    def __init__(self, store: Store, record: Record, on_failure: Callable[[StoreFailed], None]) -> None:
        self._store = store
        self._record = record
        self._on_failure = on_failure
        self._pending: list[tuple[Event, int | None, list[str]]] = []  # with its turn, and the deltas merged into it
        self._newest: list[bytes] = []  # the last commit, which spares a reader who keeps up a query
        self._changed = asyncio.Event()
        self._failure: HostlerError | None = None
        self._record_changed = False
        self.on_commit: list[Callable[[list[Event]], None]] = []
        self.failures = 0  # commits that failed in a row
        self.last_seq = store.last_seq(record)

    def add(self, event: Event, turn: int | None) -> None:
        """All that is added in one pass of the event loop shares a commit."""
        if not self._pending:
            asyncio.get_running_loop().call_soon(self.commit)
        elif isinstance(event, _Delta):
            last, _, merged = self._pending[-1]
            if type(last) is type(event) and (last.item, last.subagent) == (event.item, event.subagent):
                merged.append(event.text)
                return
        self._pending.append((event, turn, []))

    def save_record(self) -> None:
        """Have the next commit save the record too."""
        self._record.updated = now()
        self._record_changed = True

    def sync(self) -> None:
        try:
            self._store.database.sync()
        except StoreFailed as error:
            self._on_failure(error)

    def commit(self, *, durable: bool = False) -> StoreFailed | None:
        """A `durable` commit saves the record too, and waits for the disk. One that fails drops its events."""
        if not self._pending:
            return None
        pending, self._pending = self._pending, []
        time = now()
        events = [
            replace(_merge(event, merged), seq=seq, time=time, conversation=self._record.id, turn=turn)
            for seq, (event, turn, merged) in enumerate(pending, self.last_seq + 1)
        ]
        try:
            if durable:
                self._record.updated = time
            bodies = self._store.append(self._record, events, save=durable or self._record_changed)
            self.last_seq += len(bodies)
            self._newest = bodies if sum(map(len, bodies)) < PAGE_BYTES // 16 else []
            if durable:
                self._store.database.sync()
        except StoreFailed as error:
            self.failures += 1
            self._on_failure(error)
            return error
        self.failures, self._record_changed = 0, False
        self._announce(None)
        for tell in self.on_commit:
            tell(events)
        return None

    def fail_readers(self, error: HostlerError) -> None:
        """Until the next commit, whoever would wait for an event gets `error` instead."""
        self._announce(error)

    def _announce(self, failure: HostlerError | None) -> None:
        self._failure = failure
        self._changed.set()
        self._changed.clear()

    async def changed(self) -> None:
        if self._failure:
            raise type(self._failure)(*self._failure.args)
        await self._changed.wait()

    async def read(self, after: int, end: Callable[[], int | None]) -> AsyncIterator[list[bytes]]:
        """Pages of the events after `after`, up to the `seq` that `end` gives once it knows it."""
        while (last := end()) is None or after < last:
            behind = self.last_seq - after
            if behind <= 0:
                await self.changed()
                continue
            if behind <= len(self._newest):
                page = self._newest[-behind:]
            else:
                page = self._store.page(self._record, after + 1, self.last_seq)
                if len(page) < behind:
                    await asyncio.sleep(0)  # a long history must not hold up other conversations
            if not page:  # the conversation was removed
                await self.changed()
                continue
            page = page if last is None else page[: last - after]
            after += len(page)
            yield page


def _merge(event: Event, texts: list[str]) -> Event:
    return replace(event, text=event.text + "".join(texts)) if texts and isinstance(event, _Delta) else event
