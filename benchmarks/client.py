"""`python -m benchmarks.client MODULE AGENT WORKSPACE`: one contender's client, in that contender's environment.

Each line in is a call of a `Client` method, and each line out its result. All timing is done on this side.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from importlib import import_module

from benchmarks import script
from benchmarks.contenders import Contender
from benchmarks.peers import program


class Client:
    def __init__(self, contender: Contender) -> None:
        self._contender = contender
        self._conversations = AsyncExitStack()

    async def open(self, cwd: str) -> float:
        """Begin a conversation, in which later turns go. Seconds to the end of its first turn."""
        began = time.perf_counter()
        self._ask = await self._conversations.enter_async_context(self._contender.conversation(cwd))
        await self.turn()
        return time.perf_counter() - began

    async def close(self) -> None:
        """End every conversation."""
        await self._conversations.aclose()

    async def turn(self) -> float:
        seconds, text = await self._timed(script.SHORT)
        _expect(text, script.SHORT_ANSWER)
        return seconds

    async def burst(self) -> tuple[float, bool]:
        """Seconds, and whether the text came whole."""
        seconds, text = await self._timed(script.BURST)
        return seconds, text == "".join(script.BURST_WORDS)

    async def paced(self) -> list[float]:
        """Each delta's seconds from the model to here. Its text is the time at which the model sent it."""
        heard: list[tuple[int, str]] = []
        await self._ask(script.PACED, lambda text: heard.append((time.monotonic_ns(), text)))
        delays = [(arrived - int(sent)) / 1e9 for arrived, text in heard for sent in text.split()]
        _expect(len(delays), script.PACED_DELTAS)
        return delays

    async def one_shot(self) -> float:
        agent = program(self._contender.agent)
        seconds, output = await self.command(sys.executable, "-c", self._contender.one_shot, agent, script.SHORT)
        _expect(output.strip(), script.SHORT_ANSWER)
        return seconds

    async def command(self, *argv: str) -> tuple[float, str]:
        began = time.perf_counter()
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True)
        return time.perf_counter() - began, done.stdout

    async def _timed(self, prompt: str) -> tuple[float, str]:
        pieces: list[str] = []
        began = time.perf_counter()
        await self._ask(prompt, pieces.append)
        return time.perf_counter() - began, "".join(pieces)


def _expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise RuntimeError(f"Expected {wanted!r}, and got {got!r}.")


async def main(module: str, agent: str, workspace: str) -> None:
    os.chdir(workspace)
    contender = import_module(f"benchmarks.contenders.{module}").CONTENDER(agent)
    client, calls = Client(contender), asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(calls), sys.stdin)
    async with contender.host() as pid:
        print(json.dumps(pid), flush=True)
        async for line in calls:
            method, *arguments = json.loads(line)
            print(json.dumps(await getattr(client, method)(*arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
