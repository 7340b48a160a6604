"""What a conversation knows of its family."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import Struct

from hostler.host.turns.turn import Turn
from hostler.model.events import Failure


class Kin(Struct, frozen=True, kw_only=True):
    """`Family` gives one to each director and child. The defaults are for a conversation that is neither."""

    on_change: Callable[[], None] = lambda: None
    objection: Callable[[Turn], Failure | None] = lambda turn: None  # why a turn that is about to begin may not run
    close_children: Callable[[], Awaitable[object]] = asyncio.gather  # begins at once
