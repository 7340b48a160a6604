"""What is said of a subagent, which is a session that the `task` tool made."""

from collections.abc import Iterator

import msgspec

from hostler.agents.opencode import frames, tools
from hostler.agents.subagents import subtitle
from hostler.model.details import Delegate
from hostler.model.events import SubagentUpdated


class Subagent:
    """Gathers facts from the session, the delegating call and the replies. `news` tells what has changed."""

    def __init__(self, id: str, parent: str | None) -> None:
        self.id = id
        self._said: dict[str, str | None] = {}
        self._facts: dict[str, str | None] = {"parent": parent}
        self._kind: str | None = None
        self._model: str | None = None
        self._effort: str | None = None
        self._tokens = 0

    @property
    def item(self) -> str | None:
        return self._facts.get("item")

    def note_session(self, session: frames.Session) -> None:
        self._facts["directory"] = session.directory
        if not self.item:
            self._facts["description"] = session.title
        if session.model:
            self._model, self._effort = session.model.id, session.model.variant
        self._note_kind(session.agent)

    def note_call(self, call: tools.Call) -> None:
        if isinstance(call.detail, Delegate):
            self._kind = call.detail.agent
            self._facts |= {"item": call.item, "title": call.detail.agent, "description": call.detail.description}

    def note_reply(self, info: frames.Message) -> None:
        if info.role == "assistant" and not info.summary:
            self._model, self._effort = info.model_id, info.variant
            self._tokens = (info.time.completed and info.tokens.used) or self._tokens
            self._note_kind(info.agent)

    def _note_kind(self, kind: str | None) -> None:
        self._kind = kind or self._kind
        self._facts["title"] = self._facts.get("title") or kind

    def news(self, status: str | None = None) -> Iterator[SubagentUpdated]:
        effort = None if self._effort == "default" else self._effort
        facts = self._facts | {"status": status, "subtitle": subtitle(self._kind, self._model, effort, self._tokens)}
        if changed := {name: fact for name, fact in facts.items() if fact and fact != self._said.get(name)}:
            self._said |= changed
            yield msgspec.convert({"subagent": self.id, **changed}, SubagentUpdated)
