"""The blocks of a finished message as events, for subagents and transcripts, which do not stream."""

from collections.abc import Iterator
from typing import Any

from hostler.agents.claude.frames import Message
from hostler.agents.claude.tools import ToolCalls
from hostler.agents.signals import Content
from hostler.model.events import ReasoningDelta, TextDelta


def reasoning_item(message: str) -> str:
    return f"{message}:reasoning"


def said(message: Message, calls: ToolCalls) -> Iterator[Content]:
    for block in message.blocks:
        if block.type == "tool_use":
            yield from calls.start(block)
        elif block.text:
            yield TextDelta(message.id, block.text)
        elif block.thinking:
            yield ReasoningDelta(reasoning_item(message.id), block.thinking)


def results(message: Message, native: Any, calls: ToolCalls) -> Iterator[Content]:
    """Other blocks of a user's message are prompts, or Claude Code's own notes to the model."""
    for block in message.blocks:
        if block.type == "tool_result":
            yield from calls.end(block, native)
