"""A conversation's settings in Claude Code's terms, and what it offers in hostler's."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from hostler.agents.base import Launch
from hostler.agents.claude.frames import Input
from hostler.agents.claude.state import default_model
from hostler.model.catalog import Mode, Model, Offer
from hostler.model.errors import Misuse
from hostler.model.settings import TOOL_SERVER, McpServer, Settings

HEADLESS = (
    *("--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose", "--forward-subagent-text"),
    *("--include-partial-messages", "--thinking-display=summarized", "--permission-prompt-tool=stdio"),
)
_EFFORTS = ("default", "low", "medium", "high", "xhigh", "max")
# Claude Code exits on a flag that names a mode it lacks, so for any other it is asked once it runs.
FLAG_MODES = ("default", "manual", "acceptEdits", "auto", "bypassPermissions", "dontAsk", "plan")
_OWN_SERVERS = ("ide", "claude-in-chrome", "computer-use")  # it hides their tools, or puts its own in their place
LONGEST_TIMER = 2**31 - 1  # milliseconds, which is 24 days


def arguments(launch: Launch, session: str) -> list[str]:
    settings, fork = launch.settings, launch.fork
    if launch.sessionless:
        return [*HEADLESS, "--no-session-persistence", "--strict-mcp-config", *_trust(launch)]
    source = fork.session if fork else launch.session
    options = {
        "resume": source,
        "resume-session-at": fork and fork.anchor,
        "session-id": None if source == session else session,
        "system-prompt-snapshot": source and settings.instructions and "off",  # or the old instructions would stand
        "model": settings.model or (source and default_model(launch)),
        "permission-mode": settings.mode in FLAG_MODES and settings.mode,
        "effort": effort(settings),
        "allowedTools": TOOL_SERVER in settings.mcp_servers and f"mcp__{TOOL_SERVER}",
    }
    args = [*HEADLESS, *flags(options), *_trust(launch)]
    if fork:
        args.append("--fork-session")
    if not settings.persistent:
        args.append("--no-session-persistence")
    return args


def flags(options: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items() if value]


def _trust(launch: Launch) -> list[str]:
    return [] if launch.settings.trust else ["--setting-sources=user", f"--add-dir={launch.cwd}"]


def effort(settings: Settings) -> str | None:
    level = (settings.effort or "default").lower()
    if level not in _EFFORTS:  # Claude Code would ignore it
        raise Misuse(f"Claude Code has no effort {settings.effort!r}. Choose one of {', '.join(_EFFORTS)}.")
    return None if level == "default" else level


def mode(native: str) -> str:
    """To hostler, "default" is the user's own choice of mode, so the mode of that name goes by its alias."""
    return "manual" if native == "default" else native


def modes_in(refusal: str) -> list[str]:
    """Claude Code lists its modes only in its `refusal` of an unknown one."""
    return [mode(name) for name in re.findall(r"\w+", refusal.partition("must be one of")[2])]


def mcp_server(name: str, server: McpServer) -> Input:
    """Without `alwaysLoad`, its tools would hide behind a search."""
    if name.partition("__")[0] in _OWN_SERVERS:
        raise Misuse(f"Claude Code keeps the MCP server name {name!r} for itself. Give yours another.")
    config: Input = {"alwaysLoad": True, **({"timeout": LONGEST_TIMER} if name == TOOL_SERVER else {})}
    if server.url:
        return config | {"type": "http", "url": server.url, "headers": server.headers}
    return config | {"type": "stdio", "command": server.command[0], "args": server.command[1:], "env": server.env}


class _Model(Struct, rename="camel"):
    value: str
    display_name: str = ""
    resolved_model: str = ""
    description: str = ""
    supported_effort_levels: tuple[str, ...] = ()


class _Greeting(Struct):
    models: list[_Model] = []


def offer(greeting: Any, refusal: str) -> Offer:
    """`greeting` answers `initialize`."""
    models = (
        Model(
            id=model.value,
            label=model.display_name or model.value,
            default=model.value == "default",
            efforts=("default", *model.supported_effort_levels),
            metadata={"model": model.resolved_model, "description": model.description},
        )
        for model in msgspec.convert(greeting, _Greeting).models
    )
    modes = (Mode(id=name, label=re.sub("(?=[A-Z])", " ", name).capitalize()) for name in modes_in(refusal))
    return Offer(tuple(models), tuple(modes))
