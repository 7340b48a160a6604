"""Long-lived children: how the user describes one, and how it is doing."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class SidecarConfig(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]


class ServiceInfo(Struct, frozen=True):
    name: str
    state: Literal["starting", "running", "restarting", "paused", "failed", "stopped"]
    restarts: int
    last_error: str | None
