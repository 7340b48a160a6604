"""Which turn goes on with one that a usage limit has cut short."""

from hostler import protocol as ops
from hostler.client.links import Link
from hostler.model.events import Notice, TurnEnded


async def continuing(link: Link, ended: TurnEnded) -> Notice | None:
    """What the host has said about going on. If it does, that has the `next_turn`."""
    if not ended.error or ended.error.code != "usage_limit":
        return None
    (after,) = await link.call(ops.History(ended.conversation, before=ended.seq + 2, limit=1))
    return after if isinstance(after, Notice) else None
