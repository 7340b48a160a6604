"""What the store keeps beside the events."""

import os

from msgspec import Struct, json

from hostler.model.catalog import AgentFacts
from hostler.model.changes import Worktree
from hostler.model.events import Spend, Status
from hostler.model.prompts import Prompt
from hostler.model.redaction import redact
from hostler.model.settings import Settings
from hostler.model.targets import Target

# A turn or an event is keyed by `conversation * SPAN + number`, so an append touches one B-tree and no index.
SPAN = 2**32
LAST_SEQ = f"SELECT max(key) % {SPAN} FROM events WHERE key > c.key * {SPAN} AND key < (c.key + 1) * {SPAN}"  # of `c`


class Position(Struct, frozen=True):
    """A place in an agent's own transcript, from which that agent can fork."""

    agent: str
    session: str
    anchor: str


class Checkpoint(Struct, frozen=True):
    """A workspace's files, in its repository."""

    tree: str
    head: str | None = None  # the commit of a worktree's branch


class Rewinding(Struct, frozen=True):
    """A rewind, with what it takes to undo it. A conversation that changes no files has no checkpoints."""

    seq: int  # of its event
    to: int
    undone: tuple[int, ...]
    files: Checkpoint | None
    left: int  # the turn that it went back from
    left_files: Checkpoint | None


class Record(Struct, kw_only=True):
    """A conversation, apart from its events."""

    key: int = 0
    id: str
    workspace: str = ""
    cwd: str  # as the caller gave it
    root: str  # with links resolved, once: a link that is moved later does not move the sandbox
    settings: Settings
    on: Target | None = None  # where the agent and those two paths are, unless they are here
    agents_there: dict[str, AgentFacts] = {}  # by name, as that machine has described them
    worktree: Worktree | None = None  # an adopted subagent has that of its `origin`
    setup: str = ""  # the command that prepared its worktree
    message_prefix: str = ""
    title: str = ""
    session: str | None = None
    position: Position | None = None  # where the last turn ended; for a fork with no session yet, where it begins
    origin: str | None = None  # the conversation that it was forked or adopted from
    ancestor: str | None = None  # the first of its origins
    adopted: bool = False  # its session is a subagent in the process of `origin`
    parent: str | None = None  # the director that started it
    descendants: int = 0
    delegated: Spend = Spend()  # by its descendants
    turn_charges: Spend = Spend()  # the part of that since its last turn began, and that turn's own once it ends
    charged: Spend = Spend()  # how much of its own spending those above it have been told of
    rewinds: tuple[Rewinding, ...] = ()
    restoring: bool = False  # the files have yet to follow the last rewind
    login: str | None = None
    grants: list[str] = []
    turns: int = 0
    last_status: Status | None = None
    usage: Spend = Spend()
    seconds: float = 0
    archived: bool = False
    draft: bool = False  # its history is still being copied in, and nobody sees it
    created: str
    updated: str

    @property
    def agent(self) -> str:
        return self.settings.agent or ""

    @property
    def address(self) -> str | None:
        """Its target, as it is shown."""
        return redact(self.on.address) if self.on else None

    @property
    def project(self) -> str:
        """Its workspace, or the place in the checkout that its worktree stands in for."""
        return self.worktree.repository + self.root.removeprefix(self.worktree.path) if self.worktree else self.root

    @property
    def repository(self) -> str | None:
        """The checkout that its worktree merges into."""
        return self.worktree.repository if self.worktree else None

    def move_to(self, worktree: Worktree, subdirectory: str) -> None:
        self.worktree = worktree
        self.cwd = self.root = os.path.normpath(os.path.join(worktree.path, subdirectory))

    def at(self, number: int) -> int:
        return self.key * SPAN + number

    @property
    def keys(self) -> tuple[int, int]:
        return self.at(0), self.at(SPAN - 1)


decode_record = json.Decoder(Record).decode


class Queued(Struct, frozen=True):
    prompt: Prompt
    not_before: float | None = None  # seconds since 1970; only a turn that goes on after a usage limit has it


class StoredTurn(Struct, frozen=True):
    number: int
    queued: Queued | None  # until it starts
    started: int | None  # the `seq` of its `turn.started`
    ended: int | None
    position: Position | None
