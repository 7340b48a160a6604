"""Conversations and turns, as a program holds them."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from hostler import protocol as ops
from hostler.client import shapes
from hostler.client.caller import environment
from hostler.client.functions import Tool
from hostler.client.links import Link
from hostler.client.options import Attachments, prompt_of
from hostler.client.sequels import continuing
from hostler.client.tools import serve
from hostler.model.changes import Changes, Merged, Patches
from hostler.model.errors import RequestNotOpen
from hostler.model.events import Event, Failure, Notice, SubagentUpdated, TurnEnded, decode_event
from hostler.model.prompts import Allow, Answer, Deny, check_of
from hostler.model.settings import Limits, McpServer
from hostler.model.views import ConversationInfo, QueuedPrompt, RequestInfo


class Turn:
    """One prompt and all that the agent does about it. Iterate over it for its events, from its start to its end."""

    def __init__(self, link: Link, sent: ops.Sent, output: Any = None, notice: Notice | None = None) -> None:
        self._link = link
        self._sent = sent
        self._output = output
        self._ended: TurnEnded | None = None
        self.number = sent.turn
        self.notice = notice  # which announced it, if it came from `sequel`

    async def __aiter__(self) -> AsyncIterator[Event]:
        stream = ops.Events(self._sent.conversation, self._sent.after, until_turn=self.number)
        async with aclosing(self._link.stream(stream)) as pages:
            async for page in pages:
                for event in map(decode_event, page):
                    if event.turn == self.number:
                        if isinstance(event, TurnEnded):
                            self._ended = event
                        yield event

    async def result(self) -> TurnEnded:
        """Wait for the end. A failed turn is a result too, with an `error`."""
        ended = await self._end()
        if self._output is None or ended.status != "completed":
            return ended
        try:
            return replace(ended, output=shapes.build(ended.output, self._output))
        except msgspec.ValidationError as error:  # by a rule of the type's that no schema can state
            failure = Failure("bad_output", f"The answer does not fit its type: {error}. It was: {ended.text[:2000]}")
            return replace(ended, status="failed", error=failure, output=None)

    async def sequel(self) -> "Turn | None":
        """Wait for the end, and give the turn that `on_usage_limit` has queued to go on with this one, if any."""
        ended = await self._end()
        if (notice := await continuing(self._link, ended)) and notice.next_turn:
            return Turn(self._link, ops.Sent(ended.conversation, notice.next_turn, ended.seq), self._output, notice)
        return None

    async def steer(
        self, text: str, *, attachments: Attachments = (), message_id: str | None = None, deny_requests: bool = False
    ) -> None:
        """Add a message to this turn while it runs. Raises `TurnNotRunning` if it is too late for that."""
        prompt = prompt_of(text, attachments, message_id)
        await self._link.call(ops.Steer(self._sent.conversation, prompt, self.number, deny_requests))

    async def stop(self) -> None:
        """End this turn and its commands, or take it out of the queue. Returns once it has ended."""
        await self._link.call(ops.Stop(self._sent.conversation, self.number))

    async def withdraw(self) -> None:
        """Take it out of the queue. Raises `InvalidState` once it has begun."""
        await self._link.call(ops.Withdraw(self._sent.conversation, self.number))

    async def _end(self) -> TurnEnded:
        self._ended = self._ended or await _end_of(self._link, self._sent.conversation, self.number)
        return self._ended


class Conversation:
    """It outlives this object, its agent's process and its host."""

    def __init__(self, link: Link, info: ConversationInfo, tools: Sequence[Tool]) -> None:
        self._link = link
        self._tools = tools
        self._lent: dict[str, McpServer] = {}
        self.id = info.id
        self.agent = info.agent
        self.cwd = Path(info.cwd)

    @classmethod
    async def _open(cls, link: Link, operation: ops.Operation[ConversationInfo], tools: Sequence[Tool]) -> Self:
        conversation = cls(link, await link.call(operation), tools)
        if tools:
            await serve(link, conversation.id, tools, {})
        return conversation

    def __repr__(self) -> str:
        return f"<Conversation {self.id} with {self.agent} in {self.cwd}>"

    async def start(self) -> None:
        """Start the agent ahead of a prompt. Returns once it is ready."""
        await self._link.call(ops.Start(self.id, environment()))

    async def lend(self, mcp_servers: Mapping[str, McpServer]) -> None:
        """In place of those lent before, from the next turn on and while this program is connected. None is stored."""
        if mcp_servers or self._tools:
            await serve(self._link, self.id, self._tools, dict(mcp_servers))
        else:
            self._link.cancel(self.id)
        self._lent = dict(mcp_servers)

    async def send(
        self,
        text: str,
        *,
        attachments: Attachments = (),
        message_id: str | None = None,
        output: Any = None,
        check: str | None = None,
        retries: int = 0,
    ) -> Turn:
        """Returns once the prompt is on disk. It is queued if a turn is running.

        `output` is a type or a JSON schema that the answer must fit. The result's `output` then holds it.
        `check` is a shell command that the work must pass. The agent is shown its failure up to `retries` times.
        """
        prompt = prompt_of(text, attachments, message_id, output, check_of(check, retries))
        if (self._tools or self._lent) and (self.id not in self._link.tasks or self._link.tasks[self.id].done()):
            await serve(self._link, self.id, self._tools, self._lent)
        return Turn(self._link, await self._link.call(ops.Send(self.id, prompt, environment())), output)

    async def steer(
        self, text: str, *, attachments: Attachments = (), message_id: str | None = None, deny_requests: bool = False
    ) -> Turn:
        """Add a message to whichever turn is running, and give the rest of that turn. May raise `TurnNotRunning`."""
        prompt = prompt_of(text, attachments, message_id)
        return Turn(self._link, await self._link.call(ops.Steer(self.id, prompt, None, deny_requests)))

    def turn(self, number: int, *, output: Any = None) -> Turn:
        """One that was sent before, by any client. `output` is what it was sent with."""
        return Turn(self._link, ops.Sent(self.id, number, 0), output)

    async def compact(self) -> Turn:
        """Have the agent sum up its context, in a turn of its own."""
        return await self.send("/compact")

    async def queue(self) -> list[QueuedPrompt]:
        return await self._link.call(ops.ListQueue(self.id))

    async def withdraw(self, turn: int) -> None:
        await self._link.call(ops.Withdraw(self.id, turn))

    async def configure(
        self,
        *,
        model: str | None = None,
        mode: str | None = None,
        effort: str | None = None,
        turn_limits: Limits | None = None,
        limits: Limits | None = None,
    ) -> None:
        """From the next turn on. "default" gives a choice back to the agent."""
        await self._link.call(ops.Configure(self.id, model, mode, effort, turn_limits, limits))

    async def fork(self, at: int | None = None, *, agent: str | None = None) -> Self:
        """A new conversation with this history, up to and with the turn `at`. With `agent`, that one goes on."""
        return await self._open(self._link, ops.Fork(self.id, at, agent, environment()), self._tools)

    async def diff(self, turn: int | None = None, *, patches: Patches = "readable") -> Changes:
        """Everything since the start, new files included, or what one `turn` changed."""
        return await self._link.call(ops.Diff(self.id, turn, patches))

    async def rewind(self, to: int) -> None:
        """Put files and context back as they were after turn `to`, or for 0, at the start."""
        await self._link.call(ops.Rewind(self.id, to))

    async def undo_rewind(self) -> None:
        await self._link.call(ops.Rewind(self.id))

    async def subagents(self) -> list[SubagentUpdated]:
        return await self._link.call(ops.ListSubagents(self.id))

    async def adopt(self, subagent: str) -> Self:
        """That subagent as a conversation of its own, which runs in this one's process."""
        return await self._open(self._link, ops.Adopt(self.id, subagent, environment()), ())

    async def wait(self) -> TurnEnded:
        """Wait for the end of the last turn that was sent, by any client."""
        return await _end_of(self._link, self.id)

    async def stop(self) -> None:
        """End the running turn and its commands. Queued prompts still run."""
        await self._link.call(ops.Stop(self.id))

    async def events(self, after: int = 0, follow: bool = True) -> AsyncGenerator[Event, None]:
        """The stored events with a `seq` above `after`, then with `follow`, the new ones as they come."""
        async with aclosing(self._link.stream(ops.Events(self.id, after, follow))) as pages:
            async for page in pages:
                for line in page:
                    yield decode_event(line)

    async def history(self, before: int | None = None, limit: int = 200) -> list[Event]:
        """The newest page of events with a `seq` below `before`, oldest first."""
        return await self._link.call(ops.History(self.id, before, limit))

    async def info(self) -> ConversationInfo:
        info = await self._link.call(ops.Show(self.id))
        self.agent = info.agent  # a usage limit may have handed it over
        return info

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
        self._link.cancel(self.id)

    async def archive(self, archived: bool = True) -> None:
        """Close it and take it out of the listing, hostler's and the agent's own. Its history stays."""
        await self._link.call(ops.Archive(self.id, archived, environment()))
        if archived:
            self._link.cancel(self.id)

    async def merge(self, message: str | None = None) -> Merged:
        """Bring its worktree's work into the checkout. If that cannot be, nothing changes: `InvalidState` says why."""
        return await self._link.call(ops.Merge(self.id, message, environment()))

    async def remove(self, *, force: bool = False) -> None:
        """Close it and delete its history. The workspace and the agent's own transcript stay.

        A worktree is deleted too. Without `force`, one with unmerged work raises `InvalidState`.
        """
        await self._link.call(ops.Remove(self.id, environment(), force))
        self._link.cancel(self.id)


async def _end_of(link: Link, conversation: str, turn: int | None = None) -> TurnEnded:
    ended = await link.call(ops.Wait(conversation, turn))
    assert isinstance(ended, TurnEnded)
    return ended


async def deny_unattended(conversation: Conversation, request: str) -> None:
    """For a turn that nobody watches."""
    with suppress(RequestNotOpen):
        await conversation.deny(request, "Nobody is here to answer. Go on without it.")
