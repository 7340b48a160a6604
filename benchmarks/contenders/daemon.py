"""hostler with its defaults: through the daemon, sandboxed, with every event stored."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import hostler
from benchmarks.contenders import Ask, Contender, Hear
from hostler.events import TextDelta
from hostler.home import Home


class Hostler(Contender):
    one_shot = """
import os, sys, hostler
print(hostler.run(sys.argv[2], agent=os.path.basename(sys.argv[1])).text)
"""

    @asynccontextmanager
    async def host(self) -> AsyncIterator[int]:
        async with hostler.connect() as self._host:
            yield int(Path(Home().lock).read_text())

    @asynccontextmanager
    async def conversation(self, cwd: str) -> AsyncIterator[Ask]:
        async def ask(prompt: str, hear: Hear) -> None:
            async for event in await conversation.send(prompt):
                if isinstance(event, TextDelta):
                    hear(event.text)

        workspace = await self._host.workspace(cwd)
        conversation = await workspace.conversation(self.agent)
        yield ask
        await conversation.close()


CONTENDER = Hostler
