"""The parts of ACP's messages that hostler reads."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

VERSION = 1
AUTH_REQUIRED = -32000


class Frame(Struct, frozen=True, rename="camel"):
    pass


class Capabilities(Frame, frozen=True):
    load_session: bool = False
    prompt_capabilities: dict[str, Any] = {}
    mcp_capabilities: dict[str, Any] = {}
    session_capabilities: dict[str, Any] = {}

    def can(self, verb: str) -> bool:
        """Whether the agent answers `session/VERB`. An empty object says yes."""
        return self.load_session if verb == "load" else self.session_capabilities.get(verb) is not None


class Info(Frame, frozen=True):
    name: str


class Initialized(Frame, frozen=True):
    protocol_version: int = VERSION
    agent_capabilities: Capabilities = Capabilities()
    agent_info: Info | None = None


class Value(Frame, frozen=True):
    """An option's value, a group of them, a mode or a model. Each has its own name for its id."""

    name: str = ""
    description: str | None = None
    value: str | None = None
    id: str | None = None
    model_id: str | None = None
    options: "tuple[Value, ...] | None" = None


class ConfigOption(Frame, frozen=True):
    id: str
    category: str | None = None
    current_value: Any = None
    options: tuple[Value, ...] = ()


class Modes(Frame, frozen=True):
    current_mode_id: str
    available_modes: tuple[Value, ...]


class Models(Frame, frozen=True):
    current_model_id: str
    available_models: tuple[Value, ...]


class Session(Frame, frozen=True):
    """The answer to a call that opens or configures a session."""

    session_id: str = ""
    config_options: tuple[ConfigOption, ...] | None = None
    modes: Modes | None = None
    models: Models | None = None


class Listed(Frame, frozen=True):
    session_id: str
    cwd: str
    title: str | None = None
    updated_at: datetime | None = None


class Listing(Frame, frozen=True):
    sessions: tuple[Listed, ...]
    next_cursor: str | None = None


class Block(Frame, frozen=True):
    type: str
    text: str = ""


class Chunk(Frame, frozen=True):
    content: Block
    message_id: str | None = None
    meta: dict[str, Any] | None = field(default=None, name="_meta")


class ToolContent(Frame, frozen=True):
    type: str
    content: Block | None = None
    path: str = ""
    old_text: str | None = None
    new_text: str = ""


class Location(Frame, frozen=True):
    path: str


class ToolCall(Frame, frozen=True):
    """A call or an update to one. `None` leaves a field as it was."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    content: tuple[ToolContent, ...] | None = None
    locations: tuple[Location, ...] | None = None
    raw_input: Any = None
    meta: Any = field(default=None, name="_meta")


class PermissionOption(Frame, frozen=True):
    option_id: str
    kind: str


class Permission(Frame, frozen=True):
    tool_call: ToolCall
    options: tuple[PermissionOption, ...]


class Entry(Frame, frozen=True):
    content: str
    status: str


class Plan(Frame, frozen=True):
    entries: tuple[Entry, ...]


class Cost(Frame, frozen=True):
    amount: float
    currency: str


class UsageUpdate(Frame, frozen=True):
    used: int
    size: int
    cost: Cost | None = None  # of the whole session


class Update(Frame, frozen=True):
    session_id: str
    update: dict[str, Any]


class Usage(Frame, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    thought_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


class Stop(Frame, frozen=True):
    stop_reason: str
    usage: Usage | None = None
