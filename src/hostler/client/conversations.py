"""Workspaces, conversations and turns, as a program holds them."""

import mimetypes
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path

from hostler import protocol as ops
from hostler.client.links import Link
from hostler.model.errors import Misuse
from hostler.model.events import Event, TurnEnded
from hostler.model.prompts import Allow, Answer, Attachment, Deny, Image, Prompt
from hostler.model.settings import Approve, Sandbox, Settings
from hostler.model.views import ConversationInfo, RequestInfo

StrPath = str | os.PathLike[str]


class Turn:
    """One prompt and all that the agent does about it. Iterate over it for its events, from its start to its end."""

    def __init__(self, link: Link, sent: ops.Sent) -> None:
        self._link = link
        self._sent = sent
        self._result: TurnEnded | None = None
        self.number = sent.turn

    async def __aiter__(self) -> AsyncIterator[Event]:
        stream = ops.Events(self._sent.conversation, self._sent.after, until_turn=self.number)
        async with aclosing(self._link.events(stream)) as pages:
            async for page in pages:
                for event in page:
                    if event.turn == self.number:
                        if isinstance(event, TurnEnded):
                            self._result = event
                        yield event

    async def result(self) -> TurnEnded:
        """Wait for the end. A failed turn is a result too, with an `error`."""
        if self._result is None:
            ended = await self._link.call(ops.Wait(self._sent.conversation, self.number))
            assert isinstance(ended, TurnEnded)
            self._result = ended
        return self._result

    async def stop(self) -> None:
        """End this turn and its commands, or take it out of the queue. Returns once it has ended."""
        await self._link.call(ops.Stop(self._sent.conversation, self.number))


class Conversation:
    """It outlives this object, its agent's process and its host."""

    def __init__(self, link: Link, info: ConversationInfo) -> None:
        self._link = link
        self.id = info.id
        self.agent = info.agent
        self.cwd = Path(info.cwd)

    def __repr__(self) -> str:
        return f"<Conversation {self.id} with {self.agent} in {self.cwd}>"

    async def send(
        self, text: str, *, attachments: Iterable[Attachment | StrPath] = (), message_id: str | None = None
    ) -> Turn:
        """Returns once the prompt is on disk. It is queued if a turn is running. A path attaches that image."""
        prompt = Prompt(text, tuple(map(_attachment, attachments)), message_id)
        return Turn(self._link, await self._link.call(ops.Send(self.id, prompt, _environment())))

    async def wait(self) -> TurnEnded:
        """Wait for the end of the last turn that was sent, by any client."""
        ended = await self._link.call(ops.Wait(self.id))
        assert isinstance(ended, TurnEnded)
        return ended

    async def stop(self) -> None:
        """End the running turn and its commands. Queued prompts still run."""
        await self._link.call(ops.Stop(self.id))

    async def events(self, after: int = 0, follow: bool = True) -> AsyncIterator[Event]:
        """The stored events with a `seq` above `after`, then with `follow`, the new ones as they come."""
        async with aclosing(self._link.events(ops.Events(self.id, after, follow))) as pages:
            async for page in pages:
                for event in page:
                    yield event

    async def history(self, before: int | None = None, limit: int = 200) -> list[Event]:
        """The newest page of events with a `seq` below `before`, oldest first."""
        return await self._link.call(ops.History(self.id, before, limit))

    async def info(self) -> ConversationInfo:
        return await self._link.call(ops.Show(self.id))

    async def requests(self) -> list[RequestInfo]:
        return await self._link.call(ops.ListRequests(self.id))

    async def allow(self, request: str, *, always: bool = False) -> None:
        """`always` covers this very command, or any edit in the workspace, for the rest of the conversation."""
        await self._link.call(ops.Respond(request, Allow(always)))

    async def deny(self, request: str, message: str | None = None) -> None:
        """Refuse a permission or dismiss a question. The model is told `message`."""
        await self._link.call(ops.Respond(request, Deny(message) if message else Deny()))

    async def answer(self, request: str, *answers: str | Sequence[str]) -> None:
        """One answer for each question: a label, free text, or a list of labels."""
        lists = tuple((each,) if isinstance(each, str) else tuple(each) for each in answers)
        await self._link.call(ops.Respond(request, Answer(lists)))

    async def close(self) -> None:
        """Stop the turn, fail the queued ones and end the agent's processes. A later prompt resumes it."""
        await self._link.call(ops.Close(self.id))

    async def archive(self, archived: bool = True) -> None:
        """Close it and take it out of the listing. Its history stays."""
        await self._link.call(ops.Archive(self.id, archived))

    async def remove(self) -> None:
        """Close it and delete its history. The workspace and the agent's own transcript stay."""
        await self._link.call(ops.Remove(self.id))


class Workspace:
    def __init__(self, link: Link, path: Path) -> None:
        self._link = link
        self.path = path

    async def conversation(
        self,
        agent: str | None = None,
        *,
        model: str | None = None,
        mode: str | None = None,
        effort: str | None = None,
        approve: Approve = "ask",
        sandbox: Sandbox = "workspace",
        trust: bool = False,
        env: Mapping[str, str] | None = None,
        persistent: bool = True,
    ) -> Conversation:
        """Begin a conversation. Its agent starts with the first prompt."""
        settings = Settings(
            agent=agent,
            model=model,
            mode=mode,
            effort=effort,
            approve=approve,
            sandbox=sandbox,
            trust=trust,
            env=dict(env or {}),
            persistent=persistent,
        )
        return Conversation(self._link, await self._link.call(ops.Create(str(self.path), settings, _environment())))


def _environment() -> dict[str, str]:
    return {name.decode(errors="replace"): value.decode(errors="replace") for name, value in os.environb.items()}


def _attachment(given: Attachment | StrPath) -> Attachment:
    if isinstance(given, Attachment):
        return given
    media_type = mimetypes.guess_type(given)[0] or ""
    if not media_type.startswith("image/"):
        raise Misuse(f"{given} is not an image. Put other files in the workspace, and name them in the prompt.")
    try:
        return Image(media_type, Path(given).read_bytes())
    except OSError as error:
        raise Misuse(f"Cannot attach {given}: {error.strerror}.") from error
