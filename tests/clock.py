"""A clock that the test moves, under a real event loop."""

import asyncio
import math
import time
from contextlib import contextmanager


class Clock:
    def __init__(self, now):
        self.now = now

    async def advance(self, seconds):
        """Move the time on, and let all that is then due run."""
        self.now = round(self.now + seconds, 6)
        for _ in range(50):
            await asyncio.sleep(0)


@contextmanager
def frozen_clock():
    loop = asyncio.get_running_loop()
    clock = Clock(math.ceil(loop.time()))
    loop.time = lambda: clock.now
    try:
        yield clock
    finally:
        ahead = clock.now - time.monotonic()
        loop.time = lambda: time.monotonic() + ahead


async def until(condition, seconds=20):
    """Wait in real time, whatever the loop's clock says."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.001)
        await asyncio.sleep(0)


class Held:
    """A call that hangs until it is let go."""

    def __init__(self):
        self.calls = 0
        self.go = asyncio.Event()

    async def __call__(self, *_):
        self.calls += 1
        await self.go.wait()
