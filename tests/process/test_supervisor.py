"""Supervision, with real children and a clock that the test moves."""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clock import Held, frozen_clock, until
from hostler.model.errors import Closed, ServiceFailed, SpawnFailed
from hostler.process import Output
from hostler.process.restarts import RestartRule
from hostler.process.standing import services
from hostler.process.supervisor import Supervisor, process_service
from process.support import Trees

HEALTHY = "echo $$; exec sleep 600"
SILENT = "exec sleep 600"
HOLDS_A_LOCK = """
import os, signal, time
os.mkdir("lock")
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.write(1, b"%d" % os.getpid())
signal.sigwait([signal.SIGTERM])
time.sleep(0.02)
os.rmdir("lock")
"""


async def says_its_pid(process):
    async for event in process.events():
        if isinstance(event, Output) and event.stream == "stdout":
            return int(event.data)
    raise EOFError


class World:
    """A service whose address is its process id, and dependents that are children too."""

    def __init__(self, trees, clock):
        self.trees, self.clock = trees, clock
        self.argv = None
        self.script, self.health = HEALTHY, says_its_pid
        self.starts = 0
        self.dependents_of = []
        self.between_dependents = None

    def start(self):
        self.starts += 1
        return process_service("server", self.trees.spawn(*self.argv or ("sh", "-c", self.script)), self.health, 5)

    @asynccontextmanager
    async def dependents(self, address):
        self.dependents_of.append(address)
        async with self.trees.spawn("tail", "-f", "/dev/null"):
            if self.between_dependents:
                await self.between_dependents()
            async with self.trees.spawn("tail", "-f", "/dev/null"):
                yield

    def supervisor(self, **options):
        return Supervisor("server", self.start, **options)

    async def kill(self, server):
        """Returns once the supervisor has seen the tree go."""
        pid = await server.address()
        before = server.rule.exits, server.info().restarts
        tree = set(self.trees.living())
        psutil.Process(pid).kill()
        await until(lambda: (server.rule.exits, server.info().restarts) != before)
        await until(lambda: not tree & set(self.trees.living()))
        return pid

    async def crash_loop(self, server):
        for wait in (0, 0.25, 1):
            await self.kill(server)
            await until(lambda: server.info().state in ("restarting", "running"))
            await self.clock.advance(wait)
        await self.kill(server)


@pytest.fixture
async def world(tmp_path, hostler_leak_check):
    with frozen_clock() as clock:
        yield World(Trees(tmp_path, None), clock)


async def test_callers_share_one_start_and_get_the_address_only_once_it_is_healthy(world):
    held = Held()

    async def health(process):
        await held()
        return await says_its_pid(process)

    world.health = health
    async with world.supervisor() as server:
        impatient, *callers = [asyncio.create_task(server.address()) for _ in range(4)]
        await until(lambda: held.calls)
        impatient.cancel()
        await world.clock.advance(4)
        assert not any(caller.done() for caller in callers)
        assert [each.state for each in services() if each.name == "server"] == ["starting"]
        held.go.set()
        assert len(set(await asyncio.gather(*callers))) == world.starts == 1
        assert server.info() in services()
    assert "server" not in [each.name for each in services()]


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ("seq 5000 >&2; echo port taken >&2; exit 7", r"(?s)exited with code 7.{1,2100}5000\nport taken$"),
        ("kill -USR1 $$", f"killed by signal {signal.SIGUSR1.value}"),
    ],
)
async def test_an_early_exit_fails_the_start_with_its_cause_and_blocks_no_later_start(world, script, told):
    world.script = script
    async with world.supervisor(dependents=world.dependents) as server:
        with pytest.raises(ServiceFailed, match=told):
            await server.address()
        assert (server.info().state, world.dependents_of) == ("failed", [])
        world.script = HEALTHY
        assert psutil.pid_exists(await server.address())


async def test_a_health_check_that_times_out_names_its_budget_and_ends_the_child_once(world, tmp_path):
    world.script = "trap 'echo ended >> signals; exit' TERM; sleep 600 & wait"
    world.health = held = Held()
    async with world.supervisor(dependents=world.dependents) as server:
        caller = asyncio.create_task(server.address())
        await until(lambda: world.trees.living("sleep") and held.calls)
        await world.clock.advance(5)
        with pytest.raises(ServiceFailed, match="did not pass its health check in 5 s"):
            await caller
        assert (world.trees.living(), world.dependents_of) == ([], [])
    assert (tmp_path / "signals").read_text() == "ended\n"


async def test_each_step_of_a_start_gets_its_whole_budget(world):
    first, second = Held(), Held()

    @asynccontextmanager
    async def two_steps():
        async with AsyncExitStack() as stack:
            for step in first, second:
                spawn = world.trees.shell(SILENT)
                running = await stack.enter_async_context(process_service("step", spawn, step, 1000))
            yield running

    async with Supervisor("server", two_steps) as server:
        caller = asyncio.create_task(server.address())
        for step in first, second:
            await until(lambda step=step: step.calls)
            await world.clock.advance(999)
            step.go.set()
        await caller
        assert server.info().state == "running"


async def test_exits_in_a_row_are_waited_out_longer_and_the_fourth_pauses_restarts(world):
    async with world.supervisor() as server:
        await world.kill(server)
        await until(lambda: server.info().state == "running")
        for wait in 0.25, 1:
            starts = world.starts
            await world.kill(server)
            await until(lambda: server.info().state == "restarting")
            await world.clock.advance(wait - 0.01)
            assert world.starts == starts
            await world.clock.advance(0.01)
            await until(lambda: server.info().state == "running")
        await world.kill(server)
        await world.clock.advance(59)
        with pytest.raises(ServiceFailed, match=r"paused, as it exited 4 times.* in 1 s.*killed by signal 9"):
            await server.address()
        assert (server.info().state, server.info().restarts, world.starts) == ("paused", 3, 4)

        await world.clock.advance(1)
        await server.address()
        await world.clock.advance(60)
        await world.kill(server)
        await until(lambda: server.info().state == "running")
        assert (server.rule.exits, server.info().restarts) == (1, 5)


async def test_a_service_that_nobody_asks_for_is_tried_again_after_the_pause(world):
    async with world.supervisor(restart="always") as server:
        await world.crash_loop(server)
        assert server.info().state == "paused"
        world.argv = ["/missing"]
        await world.clock.advance(60)
        await until(lambda: server.info().state == "failed")
        world.argv = None
        await world.clock.advance(59)
        assert world.starts == 5
        await world.clock.advance(1)
        await until(lambda: server.info().state == "running")


async def test_a_failed_restart_does_not_block_a_start_on_demand(world):
    async with world.supervisor() as server:
        await server.address()
        world.argv = ["/missing"]
        await world.kill(server)
        await until(lambda: "/missing" in server.info().last_error)
        with pytest.raises(SpawnFailed, match="/missing"):
            await server.address()
        world.argv = None
        assert psutil.pid_exists(await server.address())


async def test_what_an_old_generation_says_as_it_goes_changes_nothing_in_the_next(world):
    going = Held()

    @asynccontextmanager
    async def start():
        try:
            async with world.start() as running:
                yield running
        finally:
            if world.starts == 1:
                await going()
                raise OSError("a late error")

    async with Supervisor("server", start) as server:
        old = await world.kill(server)
        await until(lambda: going.calls)
        caller = asyncio.create_task(server.address())
        await world.clock.advance(0)
        going.go.set()
        assert await caller != old
        assert (server.info().state, server.rule.exits) == ("running", 1)
        assert "signal 9" in server.info().last_error


async def test_dependents_follow_each_generation_and_overlapping_restarts_give_one(world):
    async with world.supervisor(dependents=world.dependents) as server:
        await server.address()
        assert len(world.trees.living("tail")) == 2
        old = await world.kill(server)
        new = await server.address()
        assert world.dependents_of == [old, new]

        before = set(world.trees.living("tail"))
        world.between_dependents = held = Held()
        requests = [asyncio.create_task(server.restart_dependents()) for _ in range(2)]
        await until(lambda: held.calls)
        requests.append(asyncio.create_task(server.restart_dependents()))
        await world.clock.advance(0)
        held.go.set()
        await asyncio.gather(*requests)
        await world.clock.advance(0)
        assert world.dependents_of == [old, new, new]
        assert len(set(world.trees.living("tail")) - before) == len(world.trees.living("tail")) == 2


async def test_an_exit_while_dependents_start_stops_them_and_fails_the_start(world):
    world.between_dependents = held = Held()
    async with world.supervisor(dependents=world.dependents) as server:
        caller = asyncio.create_task(server.address())
        await until(lambda: held.calls)
        psutil.Process(world.dependents_of[0]).kill()
        with pytest.raises(ServiceFailed, match="signal 9"):
            await caller
        assert world.trees.living() == []


@pytest.mark.parametrize("during", ["the spawn", "the health check", "the dependents' start", "a back-off"])
async def test_a_stop_wins_and_nothing_spawns_afterwards(world, during):
    held = Held()
    server = world.supervisor(restart="always", dependents=world.dependents)
    if during == "a back-off":
        await world.kill(server)
        await world.kill(server)
    world.health = held if during == "the health check" else says_its_pid
    world.between_dependents = held
    caller = asyncio.create_task(server.address())
    await until(lambda: world.starts if during in ("the spawn", "a back-off") else held.calls)
    await asyncio.sleep(0)
    starts = world.starts

    await asyncio.gather(server.stop(), server.stop())

    assert world.trees.living() == []
    for asking in caller, server.address(), server.restart_dependents():
        with pytest.raises(Closed):
            await asking
    await world.clock.advance(3600)
    assert (world.starts, server.info().state) == (starts, "stopped")


async def test_a_release_waits_for_the_childs_clean_up_even_if_cancelled_and_is_no_failure(world):
    world.argv = [sys.executable, "-I", "-S", "-u", "-c", HOLDS_A_LOCK]
    async with world.supervisor() as server:
        for _ in range(5):
            await server.address()
            releasing = asyncio.create_task(server.release())
            await asyncio.sleep(0)
            releasing.cancel()
            await asyncio.wait([releasing])
            assert world.trees.living() == []
        assert (world.starts, server.info().restarts, server.info().last_error) == (5, 0, None)


@given(st.lists(st.tuples(st.sampled_from([0, 1, 59.5, 60, 500]), st.booleans(), st.sampled_from([0, 0.125, 70]))))
def test_the_wait_depends_only_on_the_exits_since_the_last_minute_of_health(lives):
    rule, now, history = RestartRule(), 0, ""
    for lifetime, on_purpose, idle in lives:
        now += lifetime
        rule.ended(now - lifetime, now, on_purpose=on_purpose)
        history += "healthy " * (lifetime >= 60) + "exit " * (not on_purpose)
        in_a_row = history.split("healthy")[-1].count("exit")
        wait = 0 if on_purpose else {1: 0, 2: 0.25, 3: 1}.get(in_a_row, 60)
        assert (rule.delay(now), rule.paused(now)) == (wait, wait == 60)
        assert rule.delay(now + idle) == max(0, wait - idle)
        now += max(wait, idle)
        assert not rule.paused(now)
