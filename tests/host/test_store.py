"""Long histories, unknown formats and a full disk."""

import asyncio
import json
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hostler
from clock import until
from hostler.events import TextDelta, TurnEnded, TurnStarted
from hostler.model.settings import Settings
from hostler.store import Position, Record, Store
from hostler.store.database import MIGRATIONS
from hostler.testing import Say


@pytest.mark.limit("store:PAGE_EVENTS")
async def test_a_long_history_opens_in_pages_and_holds_up_nobody(fake, home):
    async with hostler.Host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("fake")
        turn = await conversation.send("go")
        await until(lambda: fake.drivers and fake.drivers[0].running)
        fake.drivers[0].emit([TextDelta(str(number), "word " * 40) for number in range(60_000)])
        fake.drivers[0].finish()
        last = (await turn.result()).seq

    async def count():
        return sum([1 async for _ in conversation.events(follow=False)])

    tracemalloc.start()
    try:
        async with hostler.Host() as host:
            conversation = await host.conversation(conversation.id)
            assert [event.seq for event in await conversation.history()] == list(range(last - 199, last + 1))
            reading, answered = asyncio.create_task(count()), 0
            while not reading.done():
                answered += len(await host.conversations())
                await asyncio.sleep(0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reading.result() == last > 60_000
    assert answered >= 60
    assert peak < 5 * 2**20  # the history is 20 MB


@pytest.mark.limit("store:PAGE_BYTES")
@given(st.lists(st.sampled_from([1, 1000, 400_000, 1_500_000]), min_size=1, max_size=8), st.booleans())
def test_pages_are_bounded_and_add_up_to_the_history(sizes, newest_first):
    store = Store(None)
    with closing(store.database):
        records = [Record(id=name, cwd="/", root="/", settings=Settings(), created="", updated="") for name in "abc"]
        for record in records:
            store.create(record)
            events = [TextDelta(record.id, "x" * size, seq=seq) for seq, size in enumerate(sizes, 1)]
            store.append(record, events, save=False)
        page = store.page(records[2], 1, len(sizes), newest=newest_first)
        read = list(store.events(records[2], 1, len(sizes), newest_first=newest_first))
    assert len(page) == 1 or sum(map(len, page)) <= 2**20
    assert read == (events[::-1] if newest_first else events)


def test_finding_the_last_turn_to_end_does_not_load_all_the_others():
    store, turns = Store(None), 5000
    with closing(store.database):
        store.create(record := Record(id="a", cwd="/", root="/", settings=Settings(), created="", updated=""))
        record.draft, record.position = True, Position("claude", "session", "anchor" * 200)
        for turn in range(1, turns + 1):
            events = [TurnStarted("user", turn=turn, seq=2 * turn), TurnEnded("completed", turn=turn, seq=2 * turn + 1)]
            store.append(record, events, save=False)
        tracemalloc.start()
        try:
            last = next(iter(store.ended_turns(record)))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert [turn.number for turn in store.ended_turns(record)] == list(range(turns, 0, -1))
    assert (last.number, last.position) == (turns, record.position)
    assert peak < 2**20  # the turns are 6 MB


async def test_a_store_from_a_later_release_is_refused_and_left_alone(home):
    path = home.hostler_home / "store.db"
    with closing(sqlite3.connect(path)) as later:
        later.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    for host in (hostler.Host(), hostler.connect()):
        with pytest.raises(hostler.StoreFailed, match=rf"format 99.*up to format {len(MIGRATIONS)}"):
            await host.__aenter__()
    assert path.read_bytes() == before


async def test_a_damaged_store_is_named_and_left_alone(home):
    (home.hostler_home / "store.db").write_text("not a database, " * 100)
    with pytest.raises(hostler.StoreFailed, match=r"store.db.*backup"):
        await hostler.Host().__aenter__()
    assert (home.hostler_home / "store.db").read_text() == "not a database, " * 100


def test_a_full_disk_fails_the_turn_and_leaves_the_store_readable(home, model):
    model.script("Kept.", Say(["x" * 20_000] * 200, pace=0.002), "Back.")
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(2**23), "--tmpfs", home.hostler_home]
    script = Path(__file__).with_name("on_a_small_disk.py")
    done = subprocess.run([*small_disk, sys.executable, script, home.workspace], capture_output=True, text=True)
    assert done.stderr == ""
    assert json.loads(done.stdout) == {
        "ends": [["completed", None], ["failed", "store_failed"], ["completed", None]],
        "seen is stored": True,
        "while full": "store_failed",
        "integrity": "ok",
    }
    assert "Kept." in model.requests[-1].text
