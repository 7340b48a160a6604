"""A stored session, told as turns."""

from collections.abc import AsyncIterator, Iterator, Sequence

from msgspec.structs import replace

from hostler.agents.opencode import frames, tools
from hostler.agents.opencode.reply import ModelReply
from hostler.agents.opencode.server import Server
from hostler.agents.opencode.subagent import Subagent
from hostler.agents.opencode.timeline import Terms, Timeline
from hostler.agents.opencode.track import outcome
from hostler.agents.signals import Content, Recalled, Remembered, Spent
from hostler.model.events import Compaction, ToolEnded, UserMessage
from hostler.model.times import timestamp


class History:
    def __init__(self, server: Server, terms: Terms, session: frames.Session) -> None:
        self._server = server
        self._terms = terms
        self._session = session
        self._untold: list[frames.Session] = []
        self._calls: dict[str, tools.Call] = {}  # by the subagent that each made

    async def batches(self) -> AsyncIterator[Sequence[Remembered]]:
        yield [Recalled(title=self._session.title or None)]
        self._untold = await self._server.descendants(self._session.id)
        timeline = Timeline(self._terms)
        last: frames.Stored | None = None  # of the open turn
        reply: ModelReply | None = None
        overflowed = False
        async for page in self._server.messages(self._session.id):
            batch: list[Remembered] = []
            for message in page:
                events = list(self._events(timeline, message))
                if message.info.role == "user":
                    if overflowed and reply and reply.info.summary and not reply.info.error:
                        events = []  # OpenCode itself repeats the prompt that did not fit
                    overflowed = any(part.overflow for part in message.parts)
                if events and isinstance(events[0], UserMessage):
                    if last:
                        yield batch
                        async for ending in self._end(last, reply, before=message.info.time.created):
                            yield ending
                    batch, reply = [], None
                batch += events
                last, reply = message, timeline.reply or reply
            yield batch
        if last:
            async for ending in self._end(last, reply, before=float("inf")):
                yield ending

    async def _end(
        self, last: frames.Stored, reply: ModelReply | None, before: float
    ) -> AsyncIterator[Sequence[Remembered]]:
        """A turn's subagents come last in it."""
        for session in [each for each in self._untold if each.time.created < before]:
            self._untold.remove(session)
            async for batch in self._subagent(session):
                yield batch
        if reply and not reply.info.summary:
            yield [Recalled(model=f"{reply.info.provider_id}/{reply.info.model_id}", mode=reply.info.agent or None)]
        yield [outcome(reply, str(last.info.time.created))]

    async def _subagent(self, session: frames.Session) -> AsyncIterator[Sequence[Remembered]]:
        subagent = Subagent(session.id, None if session.parent_id == self._session.id else session.parent_id)
        subagent.note_session(session)
        if call := self._calls.pop(session.id, None):
            subagent.note_call(call)
        yield [_at(session.time.created, event) for event in subagent.news("completed")]
        timeline = Timeline(self._terms)
        async for page in self._server.messages(session.id):
            yield [replace(event, subagent=session.id) for each in page for event in self._events(timeline, each)]
            for message in page:
                subagent.note_reply(message.info)
        yield [_at(session.time.updated, event) for event in subagent.news()]

    def _events(self, timeline: Timeline, message: frames.Stored) -> Iterator[Content]:
        info, created = message.info, message.info.time.created
        timeline.forget()
        timeline.open(info)
        prompts = list(timeline.prompt(info.id, message.parts))
        if not prompts and any(part.type == "compaction" and not part.auto for part in message.parts):
            prompts = [UserMessage(info.id, "/compact")]
        yield from (_at(created, prompt) for prompt in prompts)
        for part in message.parts:
            began = part.time.start or part.state.time.start or created
            for event in timeline.part(part, info):
                if not isinstance(event, Spent | Compaction):
                    yield _at((isinstance(event, ToolEnded) and part.state.time.end) or began, event)
        yield from (_at(created, event) for event in timeline.update(info))
        self._calls |= {call.subagent: call for call in timeline.calls.values() if call.subagent}


def _at(milliseconds: float, event: Content) -> Content:
    return replace(event, time=timestamp(int(milliseconds))) if milliseconds else event
