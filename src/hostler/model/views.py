"""What a host says about its conversations."""

from typing import Literal

from msgspec import Struct

from hostler.model.details import Questions, ToolDetail
from hostler.model.events import RequestKind, Spend
from hostler.model.settings import Approve, Sandbox

State = Literal["idle", "running", "waiting"]


class ConversationInfo(Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    cwd: str
    title: str
    state: State
    turns: int
    usage: Spend
    model: str | None
    approve: Approve
    sandbox: Sandbox
    login: str | None  # the kind of credential that the agent was last started with, never its value
    session: str | None  # the agent's own id for this conversation
    live: bool  # whether an agent process exists
    archived: bool
    last_seq: int
    created: str
    updated: str


class RequestInfo(Struct, frozen=True, kw_only=True):
    id: str
    conversation: str
    kind: RequestKind
    name: str
    detail: ToolDetail | Questions
