"""Many stored conversations, many starts at once, and nothing to do."""

import asyncio
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import hostler
from clock import frozen_clock, until
from hostler import protocol as ops
from hostler.home import Home
from hostler.host import starts
from hostler.store.database import Database
from many import fill_store

QUIET_SECONDS = 1.2
# What walks all conversations or all events. An index is walked only to a limit, or holds only the rare cases.
WALK = re.compile(r"SCAN (conversations|c|events|turns|passages)$|SEARCH conversations USING INTEGER .*rowid>")


async def test_a_list_is_whole_unless_limited_and_no_limit_hides_one_at_work(fake, home):
    newest_first = fill_store(home, 450, archived={0, 300})
    shown = [id for place, id in enumerate(newest_first) if place not in (0, 300)]
    async with hostler.Host() as host:
        running = await (await host.workspace(home.workspace)).conversation("fake")
        await fake.running(running)

        async def listed(**options):
            return [info.id for info in await host.conversations(**options)]

        assert await listed() == [*shown, running.id]
        assert await listed(archived=True) == [*newest_first, running.id]
        assert await listed(limit=3) == [*shown[:3], running.id]
        assert await listed(limit=3, archived=True) == [*newest_first[:3], running.id]
        watched = []
        async for news in host.watch():
            if isinstance(news, ops.CaughtUp):
                break
            watched.append(news.info.id)
        assert watched == [running.id, *shown]


async def test_no_everyday_call_walks_the_whole_store(fake, home, monkeypatch):
    plans, query = {}, Database.query

    def explaining(database, statement, *values):
        if statement.startswith(("SELECT", "UPDATE", "DELETE")):
            plans[statement] = [step for *_, step in query(database, f"EXPLAIN QUERY PLAN {statement}", *values)]
        return query(database, statement, *values)

    monkeypatch.setattr(Database, "query", explaining)
    async with hostler.Host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("fake")
        turn, driver = await fake.running(conversation)
        driver.finish()
        await turn.result()
        await (await host.conversation(conversation.id[:5])).history()
        await host.conversations(limit=1)
        await (await conversation.fork()).remove()
        await conversation.remove()
    assert len(plans) > 20
    assert {statement: steps for statement, steps in plans.items() if any(map(WALK.match, steps))} == {}


@pytest.mark.limit("host.starts:FEWEST PER_CORE")
async def test_starts_take_turns_and_waiting_for_one_times_nobody_out(fake, home, monkeypatch):
    monkeypatch.setattr(starts, "AT_ONCE", 2)
    held = []

    async def slowly():
        held.append(over := asyncio.Event())
        await over.wait()

    fake.start_steps["a core"] = slowly
    async with hostler.Host() as host:
        (plain := home.tmp / "plain").mkdir()  # git would need the clock to run
        workspace = await host.workspace(plain)
        with frozen_clock() as clock:
            turns = [await (await workspace.conversation("fake", sandbox="off")).send("go") for _ in range(13)]
            await turns.pop().stop()  # in the line
            for begun in range(2, 13, 2):  # 84 s in all
                await until(lambda: len(held) == begun)  # noqa: B023
                assert len(fake.drivers) == begun
                await until(lambda: all(driver.running for driver in fake.drivers[:-2]))
                await clock.advance(starts.HELD_SECONDS - 1)
                for over in held:
                    over.set()
        await until(lambda: [driver.running for driver in fake.drivers] == [True] * 12)
        for driver in fake.drivers:
            driver.finish()
        assert [(await turn.result()).status for turn in turns] == ["completed"] * 12


@pytest.mark.limit("host.core:CONCURRENT_INQUIRIES")
async def test_only_a_few_agents_are_asked_for_their_models_at_once(fake, embedded):
    asked, go = [], asyncio.Event()
    fake.on_offer = lambda driver: asked.append(driver) or go.wait()
    calls = asyncio.gather(*(embedded._link.call(ops.ReadOffer(agent="fake", sandbox="off")) for _ in range(6)))
    await until(lambda: len(asked) >= 4)
    assert len(fake.drivers) == 4
    go.set()
    assert len(await calls) == len(fake.drivers) == 6


async def test_a_conversation_that_is_closed_in_the_line_starts_no_agent(fake, home, monkeypatch):
    monkeypatch.setattr(starts, "AT_ONCE", 1)
    async with hostler.Host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("fake")
        core = host._link._service.core
        async with core.launcher.starts.place():
            start = asyncio.create_task(conversation.start())
            await until(lambda: core.find(conversation.id)._starts)
            await conversation.close()
        with pytest.raises(hostler.Closed):
            await start
        assert fake.drivers == []


async def test_a_start_that_hangs_gives_its_place_to_the_next(monkeypatch):
    monkeypatch.setattr(starts, "AT_ONCE", 1)
    line, begun = starts.Starts(), []

    async def hang():
        async with line.place():
            begun.append(None)
            await asyncio.Event().wait()

    with frozen_clock() as clock:
        tasks = [asyncio.create_task(hang()) for _ in range(4)]
        await clock.advance(0)
        await clock.advance(starts.HELD_SECONDS)
        tasks[0].cancel()  # it has no place left to give
        await clock.advance(0)
        assert len(begun) == 2
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def test_nothing_wakes_an_idle_daemon_or_its_keepers(home, model):
    async with hostler.connect() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("codex")
        await (await conversation.send("go")).result()
        for listener in "web", "gateway":
            subprocess.run([sys.executable, "-m", "hostler", listener, "--port=0", "--json"], check=True)
        daemon = psutil.Process(int(Path(Home().lock).read_text()))
        python = [each for each in daemon.children(recursive=True) if "keeper" in " ".join(each.cmdline())]
        assert python

        def wake_ups():
            statuses = (path for each in [daemon, *python] for path in Path(f"/proc/{each.pid}/task").glob("*/status"))
            return [re.findall(r"ctxt_switches:\s*(\d+)", status.read_text()) for status in statuses]

        before, deadline = None, time.monotonic() + 30
        while before != (before := wake_ups()):
            assert time.monotonic() < deadline, "it never came to rest"
            await asyncio.sleep(QUIET_SECONDS)
        assert (await conversation.info()).live
