"""What one session says and does.

Messages and parts may come live or from storage, again and out of date. Each thing in them is told once.
"""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from hostler.agents.opencode import frames, tools
from hostler.agents.opencode.reply import ModelReply, Text
from hostler.agents.signals import Content, Spent
from hostler.model.events import Compaction, Spend, UserMessage
from hostler.model.prompts import Image

_IMAGE = re.compile(r"data:(image/[^;]+);base64,")


class Terms(Struct, frozen=True):
    """What the messages themselves do not say."""

    context_limits: Mapping[str, int | None]
    mcp: tools.McpNames


class Timeline:
    def __init__(self, terms: Terms) -> None:
        self.reply: ModelReply | None = None  # the newest
        self.replies: dict[str, ModelReply] = {}
        self.streaming: dict[str, Text] = {}  # the parts of which no delta has been missed
        self.calls: dict[str, tools.Call] = {}
        self._terms = terms
        self._prompts: set[str] = set()
        self._told: set[str] = set()  # the prompts and parts that have nothing more to give
        self._compacting: Compaction | None = None

    def forget(self) -> None:
        self.reply = None
        for known in self.replies, self.streaming, self.calls, self._prompts, self._told:
            known.clear()

    def open(self, info: frames.Message) -> None:
        """Take in this message's parts from now on. A quick reply may read as complete before they come."""
        if info.role == "user":
            self._prompts.add(info.id)
        elif info.id not in self.replies:
            self.replies[info.id] = ModelReply(info)
            if not self.reply or info.time.created >= self.reply.info.time.created:
                self.reply = self.replies[info.id]

    def update(self, info: frames.Message) -> Iterator[Content]:
        if not (reply := self.replies.get(info.id)) or not (reply.is_open or info.time.completed):
            return
        was_open, reply.is_open, reply.info = reply.is_open, not info.time.completed, info
        if was_open and not reply.is_open and info.summary and not info.error and self._compacting:
            yield Compaction("completed", self._compacting.trigger)

    def retract(self, reply: ModelReply) -> list[Content]:
        self._told.update(reply.texts)
        self.streaming.clear()
        return reply.retract()

    def prompt(self, message: str, parts: Sequence[frames.Part]) -> Iterator[UserMessage]:
        """What the user wrote, without what OpenCode added."""
        text = "\n\n".join(part.text for part in parts if part.type == "text" and not part.synthetic)
        urls = (found for part in parts if (found := _IMAGE.match(part.url)))
        images = tuple(Image(url[1], base64.b64decode(url.string[url.end() :])) for url in urls)
        if (text or images) and message in self._prompts and message not in self._told:
            self._told.add(message)
            yield UserMessage(message, text, images)

    def part(self, part: frames.Part, stored_in: frames.Message | None = None) -> Iterator[Content | Spent]:
        if part.id in self._told:
            return
        if part.type == "compaction" and part.message_id in self._prompts:
            self._told.add(part.id)
            self._compacting = Compaction("loading", "auto" if part.auto else "manual")
            yield self._compacting
        if not (reply := self.replies.get(part.message_id)):  # the user's, or an old one that is pruned
            return
        match part.type:
            case "step-finish":
                self._told.add(part.id)
                yield self._spent(part, reply.info)
            case "tool" if part.state.status != "pending":
                reply.calls_tools = True
                if part.call_id not in self.calls or self.calls[part.call_id].part != part.id:
                    self.calls[part.call_id] = tools.Call(part, self._terms.mcp)
                if part.state.status != "running":
                    self._told.add(part.id)
                yield from self.calls[part.call_id].update(part.state)
            case "text" | "reasoning" if not reply.info.summary:
                final = bool(part.time.end or (stored_in and stored_in.time.completed))
                yield from reply.update(part, final=final)
                if final:
                    self._told.add(part.id)
                    self.streaming.pop(part.id, None)
                elif not stored_in:  # a stored part reads as empty until it ends
                    self.streaming[part.id] = reply.texts[part.id]

    def _spent(self, part: frames.Part, info: frames.Message) -> Spent:
        tokens = part.tokens
        usage = Spend(tokens.input + tokens.cache.write, tokens.output + tokens.reasoning, tokens.cache.read, part.cost)
        if info.summary:
            return Spent(usage)
        return Spent(usage, tokens.used or None, self._terms.context_limits.get(f"{info.provider_id}/{info.model_id}"))
