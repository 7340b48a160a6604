import asyncio
import os
import sys
from contextlib import suppress

import psutil

from hostler.execution import LocalExecutor
from hostler.process import Command, Output

ENV = {"PATH": os.defpath}

# Five sleepers, each out of reach of some simpler way to end a tree.
UNRULY = """
sleep 600 &
setsid sleep 600 &
( (setsid sleep 600 &) & )
env -i setsid sleep 600 &
(trap '' TERM HUP; exec setsid sleep 600) &
wait
"""


class Trees:
    """Starts trees and sees what is left of them. The leak check keeps their orphans below this process."""

    def __init__(self, directory, policy):
        self.directory = directory
        self.policy = policy
        self.executor = LocalExecutor()
        self._before = set(psutil.Process().children(recursive=True))

    def spawn(self, *argv, env=ENV, **options):
        return self.executor.spawn(Command(argv, self.directory, env, **options), self.policy)

    def shell(self, script, **options):
        return self.spawn("sh", "-c", script, **options)

    def python(self, code, **options):
        return self.spawn(sys.executable, "-I", "-S", "-u", "-c", code, **options)

    def living(self, word=""):
        found = []
        for process in set(psutil.Process().children(recursive=True)) - self._before:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE and word in process.name():
                    found.append(process)
        return found

    def keeper(self):
        (keeper,) = [process for process in self.living("python") if process.cmdline()[-1].endswith("keeper.py")]
        return keeper

    async def sleepers(self, count):
        await until(lambda: len(self.living("sleep")) == count)

    async def gone(self):
        await until(lambda: not self.living())


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def joined(events, stream="stdout"):
    return b"".join(event.data for event in events if isinstance(event, Output) and event.stream == stream)


async def collect(events):
    return [event async for event in events]


async def output(process, stream="stdout"):
    return joined(await collect(process.events()), stream)


async def printed(process, text):
    seen = b""
    async for event in process.events():
        seen += joined([event])
        if text in seen:
            return
    raise AssertionError(f"{text!r} is not in {seen!r}")
