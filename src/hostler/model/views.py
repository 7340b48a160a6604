"""What a host says about its conversations."""

from typing import Literal

from msgspec import Struct

from hostler.model.catalog import Feature
from hostler.model.changes import Worktree
from hostler.model.details import Questions, ToolDetail
from hostler.model.events import RequestKind, Spend, Status
from hostler.model.sandbox import SandboxRules
from hostler.model.settings import Approve, Limits, Sandbox

State = Literal["idle", "running", "waiting"]


class ConversationInfo(Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    cwd: str
    on: str | None = None  # the target that its agent and workspace are on, unless they are here
    worktree: Worktree | None = None
    title: str
    state: State
    last_status: Status | None = None  # how the last turn that ran here ended, unless it is rewound
    turns: int
    usage: Spend
    queued: int  # prompts that wait
    model: str | None
    mode: str | None
    effort: str | None
    approve: Approve
    sandbox: Sandbox
    sandbox_rules: SandboxRules | None = None  # its own, which add to `config.toml`
    turn_limits: Limits
    limits: Limits
    login: str | None  # the kind of credential that the agent was last started with, never its value
    session: str | None  # the agent's own id for this conversation
    terminal: str | None  # the shell command that continues it in the agent's own terminal
    origin: str | None  # the conversation that it was forked or adopted from
    director: bool = False
    parent: str | None = None  # the conversation that started it, or a `hostler mcp` as mcp-ID
    delegated: Spend = Spend()  # what its descendants have spent, which counts against its limits
    undone: tuple[int, ...] = ()  # the turns that are rewound
    last_rewind: int | None = None  # the `seq` of the rewind that can be undone
    live: bool  # whether an agent process exists
    archived: bool
    last_seq: int
    created: str
    updated: str


class WorkspaceInfo(Struct, frozen=True, kw_only=True):
    id: str
    path: str  # as the caller gave it
    identity: str  # where that path led when it was first opened
    name: str
    revision: int
    on: str | None = None  # the target that it is on, unless it is here


class QueuedPrompt(Struct, frozen=True):
    turn: int
    text: str
    not_before: str | None = None  # while it waits for a usage limit to reset
    message_id: str | None = None


class UsageRow(Struct, frozen=True, kw_only=True):
    """What was spent. A field that the report is not grouped by is `None`."""

    day: str | None = None
    agent: str | None = None
    workspace: str | None = None
    turns: int
    usage: Spend


class RequestInfo(Struct, frozen=True, kw_only=True):
    id: str
    conversation: str
    kind: RequestKind
    name: str
    detail: ToolDetail | Questions
    subagent: str | None = None
    child: str | None = None  # who asks, where it is listed for a director


class Hit(Struct, frozen=True, kw_only=True):
    """A place where a search found its words. `match` stands between `before` and `after`."""

    conversation: str
    title: str
    seq: int
    turn: int | None
    time: str
    role: Literal["user", "agent", "tool"]
    before: str
    match: str
    after: str


class AgentInfo(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    features: frozenset[Feature]
    default: bool
    installed: bool
    problem: str | None = None  # why it cannot start, and the next step


class TerminalInfo(Struct, frozen=True, kw_only=True):
    id: str
    conversation: str
