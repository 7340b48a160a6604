"""Speaks to one session of a server: the conversation's own, or that of a subagent which it has adopted."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from hostler.agents.base import Driver, Invocation, step
from hostler.agents.opencode import frames
from hostler.agents.opencode.channel import Channel
from hostler.agents.opencode.choices import prompt_parts, split_model
from hostler.agents.opencode.follower import Follower
from hostler.agents.opencode.mirror import Mirror
from hostler.agents.opencode.translator import Translator
from hostler.agents.signals import Emit
from hostler.model.errors import NotFound, SessionLost, Unsupported
from hostler.model.events import UserMessage
from hostler.model.prompts import Allow, Answer, Deny, Reply


def now() -> int:
    """By the clock that stamps OpenCode's messages."""
    return time.time_ns() // 1_000_000


class SessionDriver(Driver):
    channel: Channel
    translator: Translator
    mirror: Mirror | None = None  # in a sandbox
    _is_following = False  # a sessionless process never is
    chosen: dict[str, Any]  # the fields of a prompt that name the model, mode and effort

    def follow(self, translator: Translator, *, late: bool = False) -> None:
        self.translator = translator
        self._is_following = True
        self._server = self.channel.server
        self._path = f"/session/{translator.session}"
        self._may_be_compacting = bool(self.launch.session or self.launch.fork)
        self._newest = ""  # the id of the last prompt or steer
        self._denials: dict[str | None, dict[str, str]] = {}  # by session and request, the messages not yet sent
        self._speaking = asyncio.Lock()  # an abort must neither overtake its prompt nor hit the next one
        self._follower = Follower(self._server, translator, self.emit)
        self.channel.join(self._follower, late=late)
        self._tending = self.channel.tasks.create_task(self._tend())

    async def prompt(self, message: UserMessage) -> None:
        async with self._speaking, step("OpenCode to take the prompt"):
            if self.mirror:
                await self.mirror.before_prompt()
            await self._follower.until(lambda: self._follower.is_live)
            if self._may_be_compacting and not self.translator.own.run:
                await self._drop_cut_compaction()
            await self._send(message)

    async def _drop_cut_compaction(self) -> None:
        """OpenCode would take up a compaction that was cut short, and leave the next prompt unanswered."""
        newest = await self._server.get(f"{self._path}/message", list[frames.Stored], limit="4")
        for asked in newest:
            if any(part.type == "compaction" and not part.auto for part in asked.parts):
                replies = [each.info for each in newest if each.info.parent_id == asked.info.id]
                if not any(reply.finish and not reply.error for reply in replies):
                    for info in *replies, asked.info:
                        await self._server.post(f"{self._path}/message/{info.id}", method="DELETE")
        self._may_be_compacting = False

    async def steer(self, message: UserMessage) -> bool:
        own = self.translator.own
        async with self._speaking, step("OpenCode to take the steer"):
            # OpenCode stores prompts side by side, so one that was sent sooner could be overtaken.
            await self._follower.until(lambda: self._follower.is_live and not (own.run and own.run.unechoed))
            if not own.run or own.run.aborted or own.run.verdict:
                return False
            try:
                await self._send(message)
            except NotFound:
                return False
            return True

    async def _send(self, message: UserMessage) -> None:
        self.translator.own.expect(message.item)
        self._newest = message.item
        try:
            await self._post_prompt(prompt_parts(message))
        except Exception:
            self._follower.tell(self.translator.own.refused())
            raise

    async def _post_prompt(self, parts: list[dict[str, str]]) -> None:
        await self._server.post(
            f"{self._path}/prompt_async", {"messageID": self._newest, "parts": parts, **self.chosen}
        )

    async def compact(self) -> None:
        own = self.translator.own
        refusals: list[Exception] = []

        async def summarize() -> None:
            """It is answered only when the run is over. Once that has begun, the events tell how it goes."""
            try:
                await self._server.post(f"{self._path}/summarize", self.chosen["model"])
            except Exception as error:
                refusals.append(error)
                self._follower.tell(())

        async with self._speaking, step("OpenCode to begin the compaction"):
            if self.mirror:
                await self.mirror.before_prompt()
            await self._follower.until(lambda: self._follower.is_live)
            own.expect()
            self._may_be_compacting = True
            self.channel.tasks.create_task(summarize())
            await self._follower.until(lambda: refusals or not own.is_dispatching)
            if own.is_dispatching:
                self._follower.tell(own.refused())
                raise refusals[0]

    async def abort(self) -> None:
        if self._is_following:
            async with self._speaking:
                await self._follower.until(lambda: not self.translator.own.is_dispatching)
                await self._abort(self.translator.session)

    async def _abort(self, session: str) -> None:
        is_whole = session == self.translator.session
        self.translator.aborting(session)
        await self._server.post(f"/session/{session}/abort")
        # They stay open, and allowing one would still make its edit.
        for request in await self._server.requests():
            if request.session_id == session or (is_whole and self.translator.owns(request.session_id)):
                self._denials.pop(request.session_id, None)
                if isinstance(request, frames.Permission):
                    await self._answer(f"/permission/{request.id}/reply", {"reply": "reject"})
                else:
                    await self._answer(f"/question/{request.id}/reject")

    async def _tend(self) -> None:
        """Do for a run what OpenCode does not: end one that is hopeless, and go on with one that left a steer."""
        own = self.translator.own

        def hopeless() -> list[str]:
            runs = (
                (session, track.run) for session, track in self.translator.tracks.items() if not track.is_dispatching
            )
            return [session for session, run in runs if run and run.verdict and not run.aborted]

        while True:
            await self._follower.until(lambda: own.is_stranded or hopeless())
            if own.is_stranded:  # a waiting abort holds the lock until this is done
                async with step("OpenCode to take up the steer"):
                    await self._post_prompt([])
                await self._follower.until(lambda: not own.is_stranded)
                continue
            async with self._speaking, step("OpenCode to give up"):
                for session in hopeless():
                    await self._abort(session)

    async def reply(self, key: str, reply: Reply) -> None:
        await self.channel.connected.wait()
        session = self.translator.asked.pop(key, None)
        match reply:
            case Answer(answers):
                await self._answer(f"/question/{key}/reply", {"answers": answers})
            case Allow():
                await self._answer(f"/permission/{key}/reply", {"reply": "once"})
            case Deny() if key.startswith("que"):
                await self._answer(f"/question/{key}/reject")
            case Deny(message):
                self._denials.setdefault(session, {})[key] = message
        # A rejection also rejects the session's other requests, so it waits until those have their own answers.
        if session not in self.translator.asked.values():
            for denied, message in self._denials.pop(session, {}).items():
                await self._answer(f"/permission/{denied}/reply", {"reply": "reject", "message": message})

    async def _answer(self, path: str, body: object = None) -> None:
        with suppress(NotFound):  # the request has just been closed
            async with step("OpenCode to take the reply"):
                await self._server.post(path, body)

    def adopt(self, subagent: str, emit: Emit) -> Driver:
        return _Adopted(self, subagent, emit)


class _Adopted(SessionDriver):
    def __init__(self, parent: SessionDriver, session: str, emit: Emit) -> None:
        super().__init__(parent.launch, parent.write, emit)
        self.channel = parent.channel
        self._parent = parent.translator
        self._session = session

    def invocation(self) -> Invocation:
        raise Unsupported("A subagent runs in its parent's process.")

    def receive(self, line: bytes) -> None:
        raise Unsupported("A subagent runs in its parent's process.")

    async def start(self) -> str:
        try:
            async with step("OpenCode to find the subagent"):
                info = await self.channel.server.get(f"/session/{self._session}", frames.Session)
        except NotFound:
            raise SessionLost(f"OpenCode has no subagent {self._session}.") from None
        self.chosen = {"agent": info.agent} if info.agent else {}
        if info.model:
            self.chosen["model"] = split_model(f"{info.model.provider_id}/{info.model.id}")
            self.chosen |= {"variant": info.model.variant} if info.model.variant not in (None, "default") else {}

        track = self._parent.tracks.get(self._session)
        reply = track.timeline.reply if track else None
        since = reply.info.time.created - 1 if reply and reply.is_open else now()
        self.follow(Translator(self._session, self._parent.terms, since, now), late=True)
        self._parent.adopters.append(self.translator)
        async with step("OpenCode to tell what the subagent is doing"):
            await self._follower.until(lambda: self._follower.is_live)
        return self._session

    async def close(self) -> None:
        if self._is_following:
            self._is_following = False
            self._parent.adopters.remove(self.translator)
            self.channel.leave(self._follower)
            self._tending.cancel()
