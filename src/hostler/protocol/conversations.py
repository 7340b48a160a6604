"""Making, finding, changing and removing conversations."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct

from hostler.model.events import SubagentUpdated
from hostler.model.settings import Limits, Settings
from hostler.model.targets import Target
from hostler.model.views import (
    ConversationInfo,
    Hit,
    RequestInfo,
    UsageRow,
)
from hostler.protocol.base import Environment, Operation, Seq

Limit = Annotated[int, Meta(ge=1, lt=2**32)] | None


class Import(Operation[ConversationInfo], frozen=True, tag="conversation.import"):
    """`session` is the agent's own id, in full."""

    route = "POST /sessions/{session}/import"
    cwd: str
    session: str
    settings: Settings = Settings()
    environment: Environment = None
    on: Target | None = None


class Fork(Operation[ConversationInfo], frozen=True, tag="conversation.fork"):
    """A copy up to and with the turn `at`, by default the last that has ended. With `agent`, that one goes on."""

    route = "POST /conversations/{conversation}/fork"
    scope = "converse"
    conversation: str
    at: Seq | None = None
    agent: str | None = None
    environment: Environment = None


class Adopt(Operation[ConversationInfo], frozen=True, tag="conversation.adopt"):
    route = "POST /conversations/{conversation}/subagents/{subagent}/adopt"
    scope = "converse"
    conversation: str
    subagent: str
    environment: Environment = None


class Configure(Operation[ConversationInfo], frozen=True, tag="conversation.configure"):
    """From the next turn on. `None` leaves a setting as it is, and "default" gives it back to the agent."""

    route = "PATCH /conversations/{conversation}"
    scope = "converse"
    conversation: str
    model: str | None = None
    mode: str | None = None
    effort: str | None = None
    turn_limits: Limits | None = None
    limits: Limits | None = None


class ListSubagents(Operation[list[SubagentUpdated]], frozen=True, tag="subagent.list"):
    """Each one's updates, merged."""

    route = "GET /conversations/{conversation}/subagents"
    scope = "read"
    conversation: str


class ReportUsage(Operation[list[UsageRow]], frozen=True, tag="usage.report"):
    """Days are the host's local ones, and `since` is the first to count."""

    route = "GET /usage"
    scope = "read"
    by: tuple[Literal["day", "agent", "workspace"], ...] = ("day", "agent", "workspace")
    since: date | None = None


class MeasureMemory(Operation[dict[str, int]], frozen=True, tag="memory.measure"):
    """The bytes that each conversation's process tree holds, for those that have one on this machine."""

    route = "GET /memory"


class Create(Operation[ConversationInfo], frozen=True, tag="conversation.create"):
    """With `worktree` it gets a branch and a directory of its own, where the shell command `setup` runs first."""

    route = "POST /conversations"
    scope = "converse"
    cwd: str
    settings: Settings = Settings()
    environment: Environment = None
    on: Target | None = None
    worktree: bool = False
    setup: str | None = None


class Show(Operation[ConversationInfo], frozen=True, tag="conversation.show"):
    route = "GET /conversations/{conversation}"
    scope = "read"
    conversation: str


class ListConversations(Operation[list[ConversationInfo]], frozen=True, omit_defaults=True, tag="conversation.list"):
    """Most recently active first. `archived` includes the archived ones.

    With `limit`, only that many, followed by any older one that is running or waiting. With `prefix`, only those
    whose id begins so.
    """

    route = "GET /conversations"
    scope = "read"
    archived: bool = False
    limit: Limit = None
    prefix: str = ""


class CountConversations(Operation[int], frozen=True, tag="conversation.count"):
    """How many a list without a limit holds."""

    route = "GET /conversation-count"
    scope = "read"
    archived: bool = False


class Start(Operation[None], frozen=True, tag="conversation.start"):
    """Start the agent ahead of a prompt. Returns once it is ready."""

    route = "POST /conversations/{conversation}/start"
    scope = "converse"
    conversation: str
    environment: Environment = None


class Close(Operation[None], frozen=True, omit_defaults=True, tag="conversation.close"):
    """Stop the turn, fail the queued ones and end the agent's process. A later prompt resumes the conversation."""

    route = "POST /conversations/{conversation}/close"
    scope = "converse"
    conversation: str
    spares: bool = False  # end its workspace's spare agents too


class Archive(Operation[None], frozen=True, tag="conversation.archive"):
    route = "POST /conversations/{conversation}/archive"
    scope = "converse"
    conversation: str
    archived: bool = True
    environment: Environment = None


class Remove(Operation[None], frozen=True, tag="conversation.remove"):
    """Refused if its worktree holds work that is not merged, unless `force`."""

    route = "DELETE /conversations/{conversation}"
    scope = "converse"
    conversation: str
    environment: Environment = None
    force: bool = False


class PlanRemoval(Operation[list[str]], frozen=True, tag="conversation.plan_removal"):
    """Their ids, in an order in which they can be removed. If any cannot, the error names each. It changes nothing."""

    repeat = "harmless"
    conversations: tuple[str, ...]
    environment: Environment = None
    force: bool = False


class Search(Operation[list[Hit]], frozen=True, tag="conversation.search"):
    """The messages, in all conversations, that hold each word of `query`. Newest first."""

    route = "GET /search"
    scope = "read"
    query: str
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class ConversationChanged(Struct, frozen=True, tag="conversation.changed"):
    info: ConversationInfo
    requests: tuple[RequestInfo, ...]  # all that are open


class ConversationRemoved(Struct, frozen=True, tag="conversation.removed"):
    id: str


class CaughtUp(Struct, frozen=True, tag="caught.up"):
    pass


class Watch(Operation[None], frozen=True, omit_defaults=True, tag="conversations.stream"):
    """Stream each conversation that is not archived, then `CaughtUp`, then each one again when it changes.

    `limit` shortens the part before `CaughtUp`, as it does a list.
    """

    route = "GET /watch"
    scope = "read"
    limit: Limit = None


WatchMessage = ConversationChanged | ConversationRemoved | CaughtUp
