"""What a conversation is created with."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, json, structs

from hostler.model.dialogue import Bare
from hostler.model.errors import Misuse, TooLarge
from hostler.model.nesting import TOO_DEEP, too_deep
from hostler.model.sandbox import SandboxRules

Approve = Literal["ask", "auto", "deny"]
Sandbox = Literal["workspace", "read-only", "off"]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,47}\Z")]  # what every agent and model accepts

MAX_INSTRUCTIONS = 16 * 2**20
MAX_SETTINGS = 2**20  # of all the others, which are saved with each turn
TOOL_SERVER = "hostler"  # the MCP server through which Python tools and a director's reach an agent


class McpServer(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Either a `command`, which runs in the conversation's sandbox, or the `url` of an HTTP server."""

    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class ToolSpec(Struct, frozen=True):
    """A Python tool, as the model sees it."""

    name: Name
    description: str
    schema: dict[str, Any]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`seconds` count while a turn runs. `tokens` are input and output, without cache reads."""

    seconds: Annotated[float, Meta(gt=0)] | None = None
    tokens: Annotated[int, Meta(gt=0)] | None = None
    cost_usd: Annotated[float, Meta(gt=0)] | None = None


class Settings(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """`None` leaves the choice to the agent, or for `agent` itself, to `config.toml`."""

    agent: str | None = None
    model: str | None = None
    mode: str | None = None
    effort: str | None = None
    approve: Approve = "ask"
    sandbox: Sandbox = "workspace"
    sandbox_rules: SandboxRules = SandboxRules()
    trust: bool = False
    env: dict[str, str] = {}
    persistent: bool = True
    instructions: str = ""  # added to the agent's own system prompt
    mcp_servers: dict[Name, McpServer] = {}
    allowed_tools: tuple[Annotated[str, Meta(pattern=r"^[^.]+\..+")], ...] = ()  # each "SERVER.TOOL"
    tools: tuple[ToolSpec, ...] = ()
    director: bool = False  # it has tools that start and direct other conversations
    turn_limits: Limits = Limits()
    limits: Limits = Limits()  # for the whole conversation
    on_usage_limit: str | None = None  # "wait", or the agent to go on with
    bare: Bare | None = None


def check_settings(settings: Settings) -> None:
    for name, server in settings.mcp_servers.items():
        if name == TOOL_SERVER:
            raise Misuse(f"The MCP server name {name!r} is hostler's own. Choose another.")
        if bool(server.command) == bool(server.url):
            raise Misuse(f"The MCP server {name!r} needs either a `command` or a `url`.")
    if len({tool.name for tool in settings.tools}) < len(settings.tools):
        raise Misuse("Two tools have the same name. Rename one.")
    bare = settings.bare or Bare()
    schemas = [tool.schema for tool in settings.tools] + [tool.schema for tool in bare.tools]
    if any(map(too_deep, (bare.output, *schemas))):
        raise TooLarge(f"A schema is {TOO_DEEP}. Flatten it.")
    if len(json.encode(structs.replace(settings, instructions="", bare=None))) > MAX_SETTINGS:
        raise TooLarge(f"Apart from instructions, the settings may hold {MAX_SETTINGS >> 20} MiB. Shorten the longest.")
    if settings.bare:
        _check_bare(settings, settings.bare)
    if len(settings.instructions) > MAX_INSTRUCTIONS:
        raise TooLarge(
            f"Instructions may hold {MAX_INSTRUCTIONS >> 20} MiB, far more than any model reads. Shorten them."
        )


def _check_bare(settings: Settings, bare: Bare) -> None:
    for name in "persistent", "instructions", "mcp_servers", "tools", "director", "mode", "trust", "on_usage_limit":
        if getattr(settings, name):
            raise Misuse(f"A bare conversation cannot have `{name}`. Turn that off, or leave out `bare`.")
    if len(json.encode(bare)) > MAX_INSTRUCTIONS:
        raise TooLarge(f"The system prompt and the tools may hold {MAX_INSTRUCTIONS >> 20} MiB. Shorten them.")
