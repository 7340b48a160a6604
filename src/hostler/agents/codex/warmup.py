"""What a spare can ask of Codex to shorten its first turn: reads that change nothing and that it does not cache."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec import DecodeError

from hostler.agents.codex import frames
from hostler.agents.codex.server import Server
from hostler.model.errors import HostlerError


@asynccontextmanager
async def warming_up(server: Server, cwd: Path) -> AsyncIterator[None]:
    """For as long as the block lasts, so that no conversation waits for it."""
    reading = asyncio.create_task(_read(server, cwd))
    try:
        yield
    finally:
        reading.cancel()


async def _read(server: Server, cwd: Path) -> None:
    with suppress(HostlerError, DecodeError):  # if it matters, the thread's own start will say so
        await server.call("config/read", cwd=str(cwd))
        # Codex opens two of its databases only for a thread's turns, and only for a thread that exists.
        latest = await server.read(frames.Page[frames.Thread], "thread/list", limit=1, useStateDbOnly=True)
        for thread in latest.data:
            if thread.history_mode != "legacy":  # which would be read whole
                await server.call("thread/turns/list", threadId=thread.id, limit=1, itemsView="notLoaded")
