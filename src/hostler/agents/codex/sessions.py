"""Codex's stored sessions: listing them, reading one, and archiving."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from hostler.agents.base import step
from hostler.agents.codex import frames, tools
from hostler.agents.codex.endings import finished
from hostler.agents.codex.server import NO_SUCH_TURN, Server
from hostler.agents.codex.timeline import Timeline, user_message
from hostler.agents.signals import Content, Finished, Recalled, Remembered
from hostler.model.catalog import NativeSession
from hostler.model.errors import SessionLost
from hostler.model.events import ToolEnded
from hostler.model.times import timestamp

_ROOTS = ("cli", "vscode", "exec", "appServer")  # the sources of threads that are no subagents
_PAGE = 16  # items, of up to 1 MiB each
_INDEX_SECONDS = 900  # a transcript of 15,000 turns can take more than a usual step
_TITLE_LENGTH = 100
_PLANNING = b'"collaboration_mode_kind":"plan"'


async def listed(server: Server, cwd: str, limit: int) -> list[NativeSession]:
    found: list[NativeSession] = []
    query = {"cwd": cwd, "limit": limit, "sortKey": "updated_at", "sourceKinds": _ROOTS, "modelProviders": []}
    async for page in server.pages(frames.Page[frames.Thread], "thread/list", **query):
        found += (
            NativeSession(id=t.id, cwd=t.cwd, title=_title(t), updated=timestamp(t.updated_at * 1000)) for t in page
        )
        if len(found) >= limit:
            break
    return found[:limit]


async def archive(server: Server, session: str, archived: bool) -> None:
    """Codex archives a thread's subagents with it, but does not bring them back."""
    threads = [session]
    if not archived:
        pages = server.pages(frames.Page[frames.Thread], "thread/list", ancestorThreadId=session, archived=True)
        threads += [thread.id async for page in pages for thread in page]
    for thread in threads:
        with suppress(SessionLost):
            async with step("Codex to move the session"):
                await server.call("thread/archive" if archived else "thread/unarchive", threadId=thread)


class History:
    def __init__(self, server: Server, workspace: str) -> None:
        self._server = server
        self._workspace = workspace

    async def of(self, session: str) -> AsyncIterator[Sequence[Remembered]]:
        thread = await self._open(session)
        start = await last_line(thread, b'"type":"task_started"')  # no call gives the mode of a thread that is closed
        yield [Recalled(_title(thread), thread.model, "plan" if _PLANNING in start else None)]
        async for batch in self._replay(thread, Timeline(self._workspace)):
            yield batch

    async def _open(self, id: str) -> frames.Thread:
        """Codex reads items from an index that lacks what any process with another index wrote.

        Only a fork brings it up to date without writing the transcript. One at no turn does so, and then fails.
        """
        thread = (await self._server.read(frames.ThreadRead, "thread/read", threadId=id)).thread
        if thread.history_mode != "legacy":
            try:
                nowhere = {"lastTurnId": "none", "ephemeral": True, "excludeTurns": True}
                async with step("Codex to index the transcript", _INDEX_SECONDS):
                    await self._server.call("thread/fork", threadId=id, **nowhere)
            except SessionLost as refusal:
                if NO_SUCH_TURN not in str(refusal):
                    raise
        return thread

    async def _replay(self, thread: frames.Thread, timeline: Timeline) -> AsyncIterator[Sequence[Remembered]]:
        view = {"itemsView": "full", "limit": 1} if thread.history_mode == "legacy" else {"itemsView": "notLoaded"}
        query = {"threadId": thread.id, "sortDirection": "asc", **view}
        async for turns in self._server.pages(frames.Page[frames.StoredTurn], "thread/turns/list", **query):
            for turn in turns:
                timeline.trigger = "manual"  # a turn that the user began as a compaction holds nothing else
                async for page in self._items(thread, turn):
                    if len(page) > 1:
                        timeline.trigger = "auto"
                    for stored in page:
                        yield _events(timeline, stored, turn)
                        async for batch in self._subagent(stored, timeline):
                            yield batch
                if not timeline.subagent:  # a turn that another process still runs ends here, and is no place to fork
                    running = turn.status == "inProgress"
                    yield [Finished("stopped") if running else finished(turn)]

    async def _items(
        self, thread: frames.Thread, turn: frames.StoredTurn
    ) -> AsyncIterator[Sequence[frames.StoredItem]]:
        if thread.history_mode == "legacy":  # Codex cannot page the items of an older Codex's transcript
            yield [frames.StoredItem(item) for item in turn.items]
            return
        query = {"threadId": thread.id, "turnId": turn.id, "limit": _PAGE}
        async for page in self._server.pages(frames.Page[frames.StoredItem], "thread/items/list", **query):
            yield page

    async def _subagent(self, call: frames.StoredItem, parent: Timeline) -> AsyncIterator[Sequence[Remembered]]:
        if not (id := tools.spawned(call.item)):
            return
        timeline = Timeline(self._workspace, id)
        yield [
            replace(timeline.spawned(call.item, parent.subagent), status="completed", time=_time(call.started_at_ms))
        ]
        with suppress(SessionLost):  # the user has deleted it
            async for batch in self._replay(await self._open(id), timeline):
                yield batch


async def last_line(thread: frames.Thread, holding: bytes) -> bytes:
    """Of the thread's transcript. Empty if there is none."""

    def search() -> bytes:
        found = b""
        with suppress(FileNotFoundError), open(thread.path or "", "rb") as transcript:
            for line in transcript:
                found = line if holding in line else found
        return found

    return await asyncio.to_thread(search)


def _events(timeline: Timeline, stored: frames.StoredItem, turn: frames.StoredTurn) -> Sequence[Content]:
    item = stored.item
    events = [user_message(item)] if item.type == "userMessage" else timeline.item_completed(item) or ()
    start = stored.started_at_ms or (turn.started_at or 0) * 1000
    end = stored.completed_at_ms or start
    return timeline.own([replace(each, time=_time(end if isinstance(each, ToolEnded) else start)) for each in events])


def _time(milliseconds: int | None) -> str:
    return timestamp(milliseconds) if milliseconds else ""


def _title(thread: frames.Thread) -> str | None:
    return thread.name or thread.preview.strip().partition("\n")[0][:_TITLE_LENGTH] or None
