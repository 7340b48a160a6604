"""Long-lived children: how the user describes one, what it may ask of the daemon, and how it is doing."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Scope = Literal["read", "converse", "gateway", "execute", "admin"]
ServiceState = Literal["starting", "running", "restarting", "paused", "failed", "stopped"]


class SidecarConfig(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    scope: Scope = "read"
    workspaces: tuple[str, ...] = ()
    env: dict[str, str] = {}
    pass_env: tuple[str, ...] = ()


class ServiceInfo(Struct, frozen=True):
    name: str
    state: ServiceState
    restarts: int
    last_error: str | None
