"""hostler with its defaults: through the daemon, sandboxed, with every event stored."""

import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import hostler
from benchmarks.contenders import Conversation, FullContender, Hear
from benchmarks.script import CODEX_TOOL_MODEL, echo
from hostler.events import TextDelta
from hostler.home import Home


class Hosted(Conversation):
    def __init__(self, conversation: hostler.Conversation) -> None:
        self._conversation = conversation

    async def send(self, prompt: str) -> None:
        self._turn = await self._conversation.send(prompt)
        self._events = aiter(self._turn)

    async def first_text(self) -> str:
        while not isinstance(event := await anext(self._events), TextDelta):
            pass
        return event.text

    async def follow(self, hear: Hear) -> bool:
        async for event in self._events:
            if isinstance(event, TextDelta):
                hear(event.text)
        return (await self._turn.result()).status == "completed"

    async def steer(self, text: str) -> None:
        await self._turn.steer(text)

    async def stop(self) -> None:
        await self._turn.stop()

    async def fork(self) -> "Hosted":
        return Hosted(await self._conversation.fork())

    async def close(self) -> None:
        await self._conversation.close()


class Hostler(FullContender):
    one_shot = """
import os, sys, hostler
print(hostler.run(sys.argv[2], agent=os.path.basename(sys.argv[1])).text)
"""

    @asynccontextmanager
    async def host(self) -> AsyncIterator[int]:
        self._settings: dict[str, Any] = {}
        async with hostler.connect() as self._host:
            yield int(Path(Home().lock).read_text())

    async def configure(self, settings: dict[str, Any]) -> None:
        """For the conversations to come."""
        self._settings = settings

    async def begin(self, cwd: str, *, tool: bool = False) -> Conversation:
        workspace = await self._host.workspace(cwd)
        model = CODEX_TOOL_MODEL if tool and self.agent == "codex" else None
        return Hosted(
            await workspace.conversation(self.agent, model=model, tools=[echo] if tool else [], **self._settings)
        )

    async def import_session(self, session: str) -> tuple[float, str, int]:
        workspace = await self._host.workspace(".")
        return await _made(workspace.import_session(self.agent, session))

    async def copy(self, source: str) -> tuple[float, str, int]:
        conversation = await self._host.conversation(source)
        return await _made(conversation.fork())


async def _made(making: Awaitable[hostler.Conversation]) -> tuple[float, str, int]:
    """The seconds that it took, its id, and how many events it has."""
    began = time.perf_counter()
    conversation = await making
    seconds = time.perf_counter() - began
    [last] = await conversation.history(limit=1)
    return seconds, conversation.id, last.seq


CONTENDER = Hostler
