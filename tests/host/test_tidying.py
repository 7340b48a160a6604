import asyncio
import gc
import subprocess
import sys
import weakref

from hostler.daemon import tidying
from hostler.daemon.core import Daemon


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


async def test_a_busy_daemon_lets_few_closed_conversations_pile_up(fake, embedded, workspace, monkeypatch):
    monkeypatch.setattr(tidying, "ENDED_AGENTS", 3)
    service, closed, held = embedded._link._service, [], []
    Daemon(service, asyncio.Event(), on_demand=False)
    gc.disable()
    try:
        for _ in range(7):
            conversation = await workspace.conversation("fake")
            await conversation.start()
            await conversation.close()
            fake.drivers.clear()
            closed.append(conversation.id)
            held.append(sum(service.core.loaded(id) is not None for id in closed))
    finally:
        gc.enable()

    assert max(held) <= 4


THREADS = """
import sqlite3, threading, psutil
from concurrent.futures import ThreadPoolExecutor
from hostler.daemon import tidying

def work(_):
    with one_at_a_time:
        database = sqlite3.connect(":memory:")
        database.executescript("CREATE TABLE t (x);" + "INSERT INTO t VALUES (zeroblob(1000));" * 3000)
        database.close()
    all_done.wait()

tidying.share_one_heap()
one_at_a_time, all_done = threading.Lock(), threading.Barrier(8)
bytes(2**22)  # once it has freed a large block, glibc keeps twice as much at the top of each heap
before = psutil.Process().memory_info().rss
list(ThreadPoolExecutor(8).map(work, range(8)))
tidying.Tidying(lambda: True, list)._tidy()
print(psutil.Process().memory_info().rss - before)
"""


def test_what_threads_took_is_given_back_too():
    kept = subprocess.run([sys.executable, "-c", THREADS], capture_output=True, check=True).stdout

    assert int(kept) < 4 * 2**20
