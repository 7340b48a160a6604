"""Where news of a conversation is sent."""

from msgspec import Struct


class NotifyConfig(Struct, frozen=True, forbid_unknown_fields=True):
    webhook: str | None = None
