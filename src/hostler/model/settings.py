"""What a conversation is created with."""

from typing import Literal

from msgspec import Struct

Approve = Literal["ask", "auto", "deny"]
Sandbox = Literal["workspace", "read-only", "off"]


class Settings(Struct, frozen=True, kw_only=True):
    """`None` leaves the choice to the agent, or for `agent` itself, to `config.toml`."""

    agent: str | None = None
    model: str | None = None
    mode: str | None = None
    effort: str | None = None
    approve: Approve = "ask"
    sandbox: Sandbox = "workspace"
    trust: bool = False
    env: dict[str, str] = {}
    persistent: bool = True
