"""A stored session as events."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hostler.agents.claude import blocks, options, transcripts
from hostler.agents.claude.frames import Block, Message, parse
from hostler.agents.claude.tools import ToolCalls
from hostler.agents.claude.transcripts import Row
from hostler.agents.signals import Content, Finished, Recalled, Remembered
from hostler.agents.subagents import subtitle
from hostler.model.errors import SessionLost
from hostler.model.events import Compaction, Failure, SubagentUpdated, ToolStarted, UserMessage
from hostler.model.prompts import Image

_COMMAND = re.compile(r"<command-(?:name|args)>([^<]*)<")
_NOT_TYPED = ("<local-command-", "<task-notification>", "<system-reminder>")
_MAX_META = 2**16
_MAX_DEPTH = 20  # of subagents


class _Meta(Struct, rename="camel"):
    tool_use_id: str
    agent_type: str | None = None
    description: str | None = None
    model: str | None = None


class Replay:
    """Turns the rows of one transcript into events. No IO."""

    def __init__(self) -> None:
        self.calls = ToolCalls()
        self.recalled = Recalled()
        self.tokens = 0  # of the latest model call
        self._message = ""  # the latest of the model's
        self._end: Finished | None = None  # of the open turn, were it to end here
        self._command: UserMessage | None = None  # it begins a turn only if the model or a compaction answers it
        self._compacted = False  # by a `/compact`, whose row comes after its effect

    def row(self, row: Row, active: bool) -> Iterator[Content | Finished]:
        if not (active or self._parallel(row)):
            return
        for event in self._events(row):
            yield event if isinstance(event, Finished) else replace(event, time=event.time or row.timestamp)
        if self._end and active and row.message and not self._command and not row.is_meta and not self._compacted:
            self._end = replace(self._end, anchor=row.uuid)

    def finish(self) -> Iterator[Finished]:
        if self._end:
            yield self._end
        self._end = None

    def _parallel(self, row: Row) -> bool:
        """Calls that run together, and their results, branch off the chain."""
        if not row.message or not row.uuid:
            return False
        if row.type == "assistant":
            return row.message.id == self._message
        return any(block.tool_use_id in self.calls.open for block in row.message.blocks)

    def _events(self, row: Row) -> Iterator[Content | Finished]:
        match row.type, row.message, row.attachment:
            case "assistant", Message() as message, _:
                yield from self._assistant(row, message)
            case "user", Message() as message, _ if any(block.type == "tool_result" for block in message.blocks):
                yield from blocks.results(message, row.tool_use_result, self.calls)
            case "user", Message() as message, _ if not (row.is_meta or row.is_compact_summary):
                yield from self._user(row, _prompt(row, message.blocks))
            case "attachment", _, {"type": "queued_command", "commandMode": "prompt", "prompt": content} if self._end:
                yield _prompt(row, msgspec.convert({"content": content}, Message).blocks)  # a steer
            case "system", _, _ if row.compact_metadata:
                self._compacted = row.compact_metadata.get("trigger") == "manual"
                if self._end and not self._compacted:
                    yield Compaction("completed", "auto")

    def _assistant(self, row: Row, message: Message) -> Iterator[Content | Finished]:
        if row.is_api_error_message and self._end:
            self._end = Finished("failed", Failure("model_failed", "".join(block.text for block in message.blocks)))
        if message.model == "<synthetic>":
            return
        if self._command:
            yield from self._begin(self._command)
        self._message, self._end = message.id, Finished("completed")
        self.recalled = replace(self.recalled, model=message.model or None)
        if message.usage:
            self.tokens = sum(filter(None, msgspec.structs.astuple(message.usage)))
        yield from blocks.said(message, self.calls)

    def _user(self, row: Row, prompt: UserMessage) -> Iterator[Content | Finished]:
        if prompt.text.startswith("[Request interrupted"):
            self._end = self._end and Finished("stopped")
        elif prompt.text.startswith("<command-"):
            self._command = replace(prompt, text=" ".join(_COMMAND.findall(prompt.text)).strip())
            if self._compacted:
                yield from self._begin(self._command)
                yield Compaction("completed", "manual")
        elif prompt.text.startswith("<bash-"):  # a command typed after "!", and then its output
            if typed := re.fullmatch("<bash-input>(.*)</bash-input>", prompt.text, re.DOTALL):
                self._command = replace(prompt, text=f"!{typed[1]}")
        elif prompt.text.startswith(_NOT_TYPED) or (row.origin and row.origin.get("kind") != "human"):
            self._command = None
        else:
            if row.permission_mode and row.permission_mode != "bypassPermissions":  # only the user may ask for that
                self.recalled = replace(self.recalled, mode=options.mode(row.permission_mode))
            yield from self._begin(prompt)

    def _begin(self, prompt: UserMessage) -> Iterator[Content | Finished]:
        yield from self.finish()
        self._end, self._command, self._compacted = Finished("completed"), None, False
        self.calls.open.clear()
        yield prompt


def _prompt(row: Row, content: list[Block]) -> UserMessage:
    images = []
    for block in content:
        if block.type == "image":
            with suppress(msgspec.ValidationError):  # one that is not inline
                images.append(msgspec.convert({**msgspec.convert(block.source, dict), "type": "image"}, Image))
    text = "\n".join(block.text for block in content if block.text)
    return UserMessage(row.uuid or "", text, tuple(images), time=row.timestamp)


async def read(root: Path, session: str) -> AsyncIterator[Sequence[Remembered]]:
    """One batch for each row that says anything."""
    lost = SessionLost(f"Claude Code has no session {session!r} in this workspace.")
    if not transcripts.SESSION_ID.fullmatch(session):
        raise lost
    replay, subagents = Replay(), _Subagents(root, session)
    await subagents.find()
    try:
        with transcripts.open_file(root, f"{session}.jsonl") as file:
            async for batch in subagents.woven(file, replay, ()):
                yield batch
            yield [*replay.finish(), replace(replay.recalled, title=transcripts.title(file))]
    except OSError as error:
        raise lost from error


class _Subagents:
    def __init__(self, root: Path, session: str) -> None:
        self._root, self._folder = root, (session, "subagents")
        self._by_call: dict[str, tuple[str, _Meta]] = {}

    async def find(self) -> None:
        names = []
        with suppress(OSError), transcripts.descend(self._root, *self._folder) as folder:
            names = os.listdir(folder)
        for name in names:
            if found := re.fullmatch(r"agent-(.+)\.meta\.json", name):
                await asyncio.sleep(0)
                with suppress(OSError), transcripts.open_file(self._root, *self._folder, name) as file:
                    if meta := parse(file.read(_MAX_META), _Meta):
                        self._by_call[meta.tool_use_id] = found[1], meta

    async def woven(self, file: BinaryIO, replay: Replay, lineage: tuple[str, ...]) -> AsyncIterator[list[Remembered]]:
        """A transcript, with each subagent's after the call that began it. `lineage` ends with its own subagent."""
        async for row, active in transcripts.rows(file, sidechain=bool(lineage)):
            batch: list[Remembered] = []
            with suppress(msgspec.ValidationError):  # what came before the part that makes no sense stands
                for event in replay.row(row, active):
                    if not lineage:
                        batch.append(event)
                    elif not isinstance(event, Finished):
                        batch.append(replace(event, subagent=lineage[-1]))
            calls = [event.item for event in batch if isinstance(event, ToolStarted) and event.item in self._by_call]
            if batch:
                yield batch
            for call in calls:
                if len(lineage) < _MAX_DEPTH and (found := self._by_call.pop(call, None)):
                    replay.calls.subagents[call] = found[0]
                    async for batch in self._timeline(*found, lineage, row.timestamp):
                        yield batch

    async def _timeline(
        self, name: str, meta: _Meta, lineage: tuple[str, ...], time: str
    ) -> AsyncIterator[list[Remembered]]:
        replay, parent, kind = Replay(), lineage[-1] if lineage else None, meta.agent_type
        yield [
            SubagentUpdated(
                "completed", kind, meta.description, item=meta.tool_use_id, parent=parent, subagent=name, time=time
            )
        ]
        with suppress(OSError), transcripts.open_file(self._root, *self._folder, f"agent-{name}.jsonl") as file:
            async for batch in self.woven(file, replay, (*lineage, name)):
                yield batch
        display = subtitle(kind, replay.recalled.model or meta.model, None, replay.tokens)
        yield [SubagentUpdated(subtitle=display, subagent=name, time=time)]
