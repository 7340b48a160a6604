"""A live subagent's timeline. No IO."""

from collections.abc import Iterable

from msgspec.structs import replace

from hostler.agents.claude import blocks, frames
from hostler.agents.claude.tools import ToolCalls
from hostler.agents.signals import Content, Signal
from hostler.agents.subagents import subtitle
from hostler.model.events import SubagentStatus, SubagentUpdated, UserMessage

_ENDS: dict[str, SubagentStatus] = {"completed": "completed", "failed": "failed", "stopped": "stopped"}


class Subagent:
    def __init__(self, news: frames.TaskNews) -> None:
        self.calls = ToolCalls()
        self.message = ""  # the latest
        self._id, self._kind = news.task_id, news.subagent_type
        self._model: str | None = None
        self._tokens = 0
        self._subtitle = self._kind

    def started(self, news: frames.TaskNews) -> list[Signal]:
        update = SubagentUpdated(
            "running", self._kind, news.description, self._subtitle, item=news.tool_use_id, parent=news.parent_task_id
        )
        return self._own([update, UserMessage(news.uuid, news.prompt)] if news.prompt else [update])

    def progressed(self, news: frames.TaskNews) -> list[Signal]:
        self._tokens = int(news.usage.get("total_tokens", self._tokens))
        status = _ENDS.get(news.status)
        return self._own([*self._display(), *([SubagentUpdated(status)] if status else [])])

    def said(self, message: frames.Message) -> list[Signal]:
        self.message, self._model = message.id, message.model
        return self._own([*self._display(), *blocks.said(message, self.calls)])

    def results(self, frame: frames.User) -> list[Signal]:
        return self._own(blocks.results(frame.message, frame.tool_use_result, self.calls))

    def _display(self) -> list[Content]:
        before, self._subtitle = self._subtitle, subtitle(self._kind, self._model, None, self._tokens)
        return [] if before == self._subtitle else [SubagentUpdated(subtitle=self._subtitle)]

    def _own(self, events: Iterable[Content]) -> list[Signal]:
        return [replace(event, subagent=self._id) for event in events]
