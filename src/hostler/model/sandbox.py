"""What a user adds to the default sandbox."""

from typing import Annotated

from msgspec import Meta, Struct


class SandboxRules(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """With `allowed_hosts`, even none, the network is closed to all but those and the model's provider."""

    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] | None = None
    max_memory: Annotated[int, Meta(gt=0)] | str | None = None  # bytes, or a size such as "4G"
    max_processes: Annotated[int, Meta(gt=0)] | None = None
