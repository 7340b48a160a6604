import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import uvloop

from hostler.execution import LocalExecutor
from hostler.process import Closed, Exited
from hostler.process.lifeline import Lifeline, Wrapper
from process.support import UNRULY, Trees, collect, output, printed, until


def owner(trees, script, **options):
    options = json.dumps({"sandboxed": trees.policy is not None, **options})
    argv = [sys.executable, Path(__file__).with_name("owner.py"), script, options]
    return subprocess.Popen(argv, cwd=trees.directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.fixture
def unsandboxed(tmp_path, hostler_leak_check):
    return Trees(tmp_path, None)


async def test_leaving_the_block_ends_the_whole_tree(trees, pty):
    async with trees.shell(UNRULY, pty=pty):
        await trees.sleepers(5)
    assert trees.living() == []


async def test_descendants_end_even_though_the_child_has_exited(trees):
    async with trees.shell("setsid sleep 600 &") as process:
        assert await process.wait() == 0
        await trees.sleepers(1)
    assert trees.living() == []


async def test_a_wrapper_that_is_killed_as_it_starts_leaves_no_half_made_sandbox():
    async with Lifeline(Wrapper(["sh", "-c", "sleep 600 & kill -KILL $$"])) as lifeline:
        await lifeline.gone.wait()
    assert lifeline.last_words() == "exit code -9"


def test_a_wrapper_that_complains_and_ends_while_the_daemons_loop_is_busy_is_seen_to_end():
    async def last_words():
        lifeline = Lifeline(Wrapper(["sh", "-c", "echo no such path"]))
        os.waitid(os.P_PID, lifeline.pid, os.WEXITED | os.WNOWAIT)
        await asyncio.wait_for(lifeline.gone.wait(), 30)
        return lifeline.last_words()

    assert uvloop.run(last_words()) == "no such path"


async def test_a_sandbox_that_hangs_as_it_starts_is_killed_at_its_end(monkeypatch):
    monkeypatch.setattr("hostler.process.lifeline.OVERDUE_SECONDS", 0.05)
    async with Lifeline(Wrapper(["sh", "-c", "sleep 600 & wait"])) as lifeline:
        pass
    assert lifeline.last_words() == "exit code -9"


async def test_a_tree_that_keeps_forking_ends(trees):
    async with trees.shell("trap '' TERM; echo ready; while :; do (setsid sleep 600 &); sleep 0.02; done") as process:
        await printed(process, b"ready")
    assert trees.living() == []


async def test_a_child_gets_time_to_clean_up(trees):
    async with trees.shell("trap 'sleep 0.1; echo tidied; exit 7' TERM; sleep 600 & wait") as process:
        await trees.sleepers(1)
        assert await process.terminate() is True
        assert (await process.wait(), await output(process)) == (7, b"tidied\n")


async def test_a_child_that_ignores_the_request_is_killed(trees):
    async with trees.shell("trap '' TERM; sleep 600") as process:
        await trees.sleepers(1)
        assert await asyncio.gather(process.terminate(), process.terminate()) == [True, True]
        assert await process.wait() == -signal.SIGKILL
        assert await process.terminate() is False


async def test_terminating_a_finished_process_says_that_it_was_not_running(trees):
    async with trees.spawn("true") as process:
        await process.wait()
        assert await process.terminate() is False


async def test_repeated_cancellation_still_waits_for_the_tree(trees):
    async def own():
        async with trees.shell(UNRULY):
            await asyncio.Event().wait()

    task = asyncio.create_task(own())
    await trees.sleepers(5)
    await until(lambda: not task.cancel())
    assert task.cancelled()
    assert trees.living() == []


async def test_cancellation_during_the_start_leaves_nothing(trees):
    async def own():
        async with trees.spawn("sleep", "600"):
            await asyncio.Event().wait()

    task = asyncio.create_task(own())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert trees.living() == []


async def test_neither_child_nor_keeper_shares_our_session(trees):
    async with trees.spawn("sleep", "600"):
        (child,) = trees.living("sleep")
        assert os.getsid(child.pid) == child.pid
        assert os.getsid(0) not in {os.getsid(process.pid) for process in trees.living()}


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
async def test_the_tree_ends_when_its_owner_is_killed(trees, warm):
    with owner(trees, UNRULY, warm=warm) as running:
        await trees.sleepers(5)
        running.kill()
    await trees.gone()


async def test_a_fork_of_the_owner_does_not_keep_the_tree_alive(trees):
    with owner(trees, "sleep 600", fork=True) as running:
        running.stdout.readline()
        await trees.sleepers(1)
        running.kill()
        await trees.sleepers(0)
    await trees.gone()


@pytest.mark.parametrize("milliseconds", range(6))
async def test_the_tree_ends_when_its_owner_is_killed_during_the_start(trees, milliseconds):
    with owner(trees, "setsid sleep 600 & sleep 600", lifetime=milliseconds / 1000) as running:
        assert running.wait() == -signal.SIGKILL
    await trees.gone()


async def test_a_killed_keeper_reads_as_a_killed_child_and_leaves_nothing(trees):
    # A shell that outlives its command by an instant says "Killed".
    async with trees.shell("exec 2>/dev/null; setsid sh -c 'env -i sleep 600; :' & sleep 600") as process:
        await trees.sleepers(2)
        trees.keeper().kill()
        assert await collect(process.events()) == [Exited(1, -signal.SIGKILL), Closed(2)]
        await trees.gone()


async def test_a_keeper_that_is_told_to_end_takes_its_tree_along(unsandboxed):
    async with unsandboxed.shell(UNRULY) as process:
        await unsandboxed.sleepers(5)
        unsandboxed.keeper().terminate()
        assert await process.wait() == -signal.SIGTERM
        await unsandboxed.gone()


async def test_a_suspended_keeper_still_ends_its_tree(trees):
    async with trees.spawn("sleep", "600"):
        trees.keeper().suspend()
    assert trees.living() == []


async def test_the_sweep_ends_what_a_double_crash_left_and_nothing_else(unsandboxed, tmp_path):
    markers = tmp_path / "markers"
    with owner(unsandboxed, "setsid sleep 600 & sleep 600", markers=str(markers)) as running:
        await unsandboxed.sleepers(2)
        running.send_signal(signal.SIGSTOP)
        unsandboxed.keeper().kill()
        running.kill()
    await unsandboxed.sleepers(1)  # the tripwire took the child's own group

    async with unsandboxed.spawn("cat", stdin=True):
        LocalExecutor(markers).sweep()
        assert unsandboxed.living("sleep") == []
        assert len(unsandboxed.living("cat")) == 1
    assert list(markers.iterdir()) == []


async def test_started_within_counts_only_live_and_recent_processes(trees):
    async with trees.shell("read line; sleep 600 & sleep 600 & wait", stdin=True) as process:
        assert await process.started_within(600) == ["sh"]
        await asyncio.sleep(0.05)  # ages the shell by some clock ticks
        assert await process.started_within(0.01) == []
        before = asyncio.get_running_loop().time()
        process.write(b"go\n")
        await trees.sleepers(2)
        assert len(await process.started_within(asyncio.get_running_loop().time() - before + 0.005)) >= 2
        assert len(await process.started_within(600)) == 3
    assert await process.started_within(600) == []
