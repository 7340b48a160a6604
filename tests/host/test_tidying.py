import asyncio
import gc
import weakref

from hostler.daemon import tidying


class Knot:
    def __init__(self):
        self.itself = self


async def test_only_a_daemon_that_stays_idle_collects_its_garbage(monkeypatch):
    monkeypatch.setattr(tidying, "QUIET_SECONDS", 0)
    gc.disable()
    try:
        garbage, caches = weakref.ref(Knot()), ["pages"]
        for idle in False, True:
            tidying.Tidying(lambda idle=idle: idle, caches.clear).soon()
            await asyncio.sleep(0.01)
            assert (garbage() is None) == (not caches) == idle
    finally:
        gc.enable()
