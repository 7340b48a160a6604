"""Keepers that take one tree after another, inside an executor's block."""

import asyncio
import os
import signal
from contextlib import ExitStack

import psutil
import pytest

from hostler.execution import LocalExecutor, pool
from hostler.model.errors import Misuse, SpawnFailed
from hostler.process import Closed, Exited
from hostler.process.markers import VARIABLE
from process.support import ENV, UNRULY, Trees, collect, output, until

STATE = "umask; pwd; ls /proc/$$/fd; ulimit -n; nice; grep -E '^Sig(Blk|Ign)' /proc/self/status; echo $WORD"


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 600)


@pytest.fixture
def unsandboxed(tmp_path, hostler_leak_check):
    return Trees(tmp_path, None)


async def said(trees, script, **options):
    async with trees.shell(script, **options) as process:
        return (await output(process)).decode().strip()


async def keeper_of_next_tree(trees):
    async with trees.spawn("cat", stdin=True) as process:
        (child,) = trees.living("cat")
        keeper = child.parent()
        process.close_stdin()
        await process.wait()
    return keeper


async def test_one_keeper_serves_many_trees_and_each_starts_clean(trees):
    fresh = await said(trees, STATE)
    async with trees.executor:
        keeper = await keeper_of_next_tree(trees)
        with open(os.devnull) as file:
            options = {"umask": 0o077, "pass_fds": [file.fileno()], "env": {**ENV, "WORD": "x"}}
            assert await said(trees, "umask; trap '' TERM; cd /", **options) == "0077"
        assert await said(trees, "stty size", pty=(7, 9)) == "7 9"
        with pytest.raises(SpawnFailed, match="absent: there is no such program"):
            async with trees.spawn("absent"):
                pass
        assert await said(trees, "echo $0", arg0="other") == "other"
        assert await said(trees, STATE) == fresh
        assert len({await said(trees, f"echo ${VARIABLE}") for _ in range(3)}) == 3
        assert await keeper_of_next_tree(trees) == keeper
    assert trees.living() == []


@pytest.mark.parametrize("meddling", ["prlimit --pid $PPID --nofile=77", "renice -n 19 -p $PPID", "kill $PPID"])
async def test_a_tree_that_meddles_with_its_keeper_does_not_affect_the_next(trees, meddling):
    async with trees.executor:
        fresh = await said(trees, STATE)
        await said(trees, meddling)
        assert await said(trees, STATE) == fresh


async def test_descriptors_keep_their_numbers_whichever_the_keeper_uses(trees):
    with ExitStack() as stack:
        numbers = [stack.enter_context(open(trees.directory / str(n), "w")).fileno() for n in range(260)]
        code = f"import os\nfor n in {numbers}: os.write(n, b'%d' % n)\nprint(len(os.listdir('/proc/self/fd')))"
        async with trees.executor, trees.python(code, pass_fds=numbers[::-1]) as process:
            assert int(await output(process)) == len(numbers) + 4  # the streams, and the listing's own
    assert [int((trees.directory / str(n)).read_text()) for n in range(260)] == numbers


async def test_a_finished_process_has_no_hold_on_its_keepers_next_tree(trees):
    async with trees.executor, trees.spawn("true") as first:
        await first.wait()
        async with trees.spawn("cat", stdin=True) as second:
            first.interrupt()
            assert await first.terminate() is False
            assert await first.started_within(600) == []
            second.write(b"alive")
            second.close_stdin()
            assert (await output(second), await second.wait()) == (b"alive", 0)


async def test_a_keeper_is_not_shared_with_a_tree_that_lives_on(trees):
    async with trees.executor, trees.shell("setsid sleep 600 >&- 2>&- &") as first:
        assert await collect(first.events()) == [Exited(1, 0), Closed(2)]
        async with trees.shell(UNRULY.replace("trap '' TERM HUP", ":")):
            await trees.sleepers(6)
        assert len(trees.living("sleep")) == 1
    assert trees.living() == []


async def test_a_killed_keeper_takes_its_tree_along_and_is_replaced(trees):
    async with trees.executor:
        keeper = await keeper_of_next_tree(trees)
        async with trees.shell("exec 2>/dev/null; setsid sleep 600 & sleep 600") as process:
            await trees.sleepers(2)
            keeper.kill()
            assert await process.wait() == -signal.SIGKILL
            await trees.sleepers(0)
        (idle := await keeper_of_next_tree(trees)).kill()
        await until(lambda: not (idle.is_running() or trees.living("bwrap")))
        assert await said(trees, "echo ran") == "ran"


async def test_a_killed_or_suspended_fork_server_harms_no_tree(unsandboxed):
    async with unsandboxed.executor, unsandboxed.spawn("sleep", "600") as first:
        server = unsandboxed.living("sleep")[0].parent().parent()
        assert server.parent() == psutil.Process()
        server.suspend()
        async with unsandboxed.spawn("sleep", "600"):
            server.kill()
            assert await said(unsandboxed, "echo ran") == "ran"
        assert await first.terminate() is True
    await unsandboxed.gone()


async def test_few_keepers_stay_after_a_burst_and_none_for_long(unsandboxed, monkeypatch):
    async with unsandboxed.executor:
        words = [str(n) for n in range(100)]
        assert await asyncio.gather(*(said(unsandboxed, f"echo {word}") for word in words)) == words
        await until(lambda: len(unsandboxed.living()) <= pool.MAX_IDLE + 1)
        monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
        await asyncio.gather(*(said(unsandboxed, ":") for _ in range(pool.MAX_IDLE)))
        await until(lambda: len(unsandboxed.living()) == 1)  # the fork server


async def test_a_start_can_be_cancelled_at_any_step(trees):
    async with trees.executor:
        for steps in range(12):
            task = asyncio.create_task(said(trees, "sleep 600"))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
            assert trees.living("sleep") == []
        assert await said(trees, "echo ran") == "ran"
    assert trees.living() == []


async def test_the_end_of_the_block_ends_its_trees_and_the_executor_works_on(trees):
    async with trees.executor:
        task = asyncio.create_task(said(trees, "sleep 600"))
        await trees.sleepers(1)
    assert trees.living() == []
    await task
    assert await said(trees, "echo ran") == "ran"


async def test_an_open_executor_cannot_be_opened_again():
    async with LocalExecutor() as executor:
        with pytest.raises(Misuse, match="already open"):
            await executor.__aenter__()
