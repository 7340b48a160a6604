"""A daemon's schedules, in this process, with a real agent and a wall clock that the test sets."""

import asyncio
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

import hostler
from hostler import protocol as ops
from hostler.daemon.core import Daemon
from hostler.daemon.link import DaemonLink
from hostler.daemon.schedules import admission, scheduler
from hostler.daemon.tokens import Grant
from hostler.home import Home
from hostler.host.service import open_service
from hostler.model.prompts import Allow, Check, Prompt
from hostler.model.schedules import Timing
from hostler.model.settings import McpServer, Settings
from hostler.testing import Fail, Shell
from receiver import receiving
from support import processes, until

HOUR = 3600
HOURLY = Timing(every=HOUR)


@pytest.fixture
def wall(monkeypatch):
    """It jumps as in a machine that wakes, while the loop's clock knows nothing of it."""
    clock = SimpleNamespace(ahead=0, time=lambda: time.time() + clock.ahead)
    monkeypatch.setattr(scheduler, "time", clock)
    monkeypatch.setattr(admission, "time", clock)
    monkeypatch.setattr(scheduler, "LOOK_SECONDS", 0.02)
    return clock


@asynccontextmanager
async def open_daemon():
    async with open_service(Home()) as service:
        daemon = Daemon(service, asyncio.Event(), on_demand=True)
        daemon.scheduler.start()
        try:
            yield daemon.scheduler, DaemonLink(daemon, None).call, daemon
        finally:
            await daemon.scheduler.stop()


async def test_one_run_makes_up_for_a_long_sleep_and_none_begins_while_it_waits_for_an_answer(home, model, wall):
    model.script(Shell("echo $ADDED_BY > proof"), "Done.")
    async with open_daemon() as (schedules, call, _):
        prompt, caller = Prompt("Tidy up", check=Check("test -s proof")), {**os.environ, "ADDED_BY": "ann"}
        await call(ops.AddSchedule(str(home.workspace), prompt, HOURLY, "tidy", Settings(agent="claude"), caller))
        assert not (await call(ops.DaemonStatus())).on_demand

        def last():
            return schedules.show("tidy").last_run

        wall.ahead += 50 * HOUR
        await until(lambda: last() and last().status == "waiting")
        for skipped in 1, 2:
            wall.ahead += HOUR
            await until(lambda count=skipped: last().skipped == count)
        with pytest.raises(hostler.InvalidState, match=f"hostler stop {last().conversation}"):
            await call(ops.RunSchedule("tidy"))
        await call(ops.PauseSchedule("tidy"))
        [request] = await call(ops.ListRequests())
        await call(ops.Respond(request.id, Allow()))
        await until(lambda: last().ended)

        assert (last().status, last().skipped) == ("completed", 2)
        assert (home.workspace / "proof").read_text() == "ann\n"
        assert (await call(ops.Wait(last().conversation))).check.passed
        assert [(each.id, each.live) for each in await call(ops.ListConversations())] == [(last().conversation, False)]
        await until(lambda: not processes())
        assert (await call(ops.DaemonStatus())).on_demand

        wall.ahead += 5 * HOUR
        await call(ops.ResumeSchedule("TIDY"))
        await asyncio.sleep(3 * scheduler.LOOK_SECONDS)
        assert len(schedules.show("tidy").runs) == 1


@pytest.mark.limit("daemon.schedules.scheduler:KEPT_RUNS")
async def test_a_run_that_cannot_start_is_shown_and_notified_and_the_schedule_goes_on(home, wall):
    place = home.workspace / "reports"
    place.mkdir()
    with receiving() as web:
        (home.hostler_home / "config.toml").write_text(f'notify.webhook = "http://{web.address}/"\n')
        async with open_daemon() as (schedules, call, _):
            await call(ops.AddSchedule(str(place), Prompt("Report"), HOURLY, "report", Settings(agent="claude")))
            place.rmdir()
            wall.ahead += HOUR
            [told] = await until(lambda: web.calls)
            [info] = schedules.listing()
            assert (info.last_run.status, info.last_run.conversation, info.paused) == ("failed", None, False)
            assert str(place) in info.last_run.error.message
            assert (told.body["event"], told.body["detail"]) == ("failed", info.last_run.error.message)

            (home.hostler_home / "config.toml").unlink()
            for _ in range(scheduler.KEPT_RUNS):
                with pytest.raises(hostler.HostlerError, match="reports"):
                    await call(ops.RunSchedule("report"))
            assert [run.due for run in schedules.show("report").runs] == [None] * scheduler.KEPT_RUNS
            assert schedules.show("report").next_run == info.next_run


async def test_of_runs_that_fail_before_any_work_only_the_latest_keeps_its_conversation(home, model):
    async with open_daemon() as (schedules, call, _):
        settings = Settings(agent="claude", approve="auto")
        await call(ops.AddSchedule(str(home.workspace), Prompt("Go"), HOURLY, "one", settings, worktree=True))

        async def failed_run(*steps):
            model.script(*steps, Fail(400, "Refused", repeat=True))
            conversation = (await call(ops.RunSchedule("one"))).conversation
            await until(lambda: schedules.show("one").last_run.ended)
            return conversation

        worked, _, edited = await failed_run(Shell("ls")), await failed_run(), await failed_run()
        Path((await call(ops.Show(edited))).cwd, "mine").touch()
        kept = [await failed_run(), edited, worked]
        assert [each.id for each in await call(ops.ListConversations())] == kept
        assert len(os.listdir(Home().worktrees)) == len(kept)
        runs = schedules.show("one").runs
        assert [run.conversation for run in runs] == [kept[0], edited, None, worked]
        assert all("Refused" in run.error.message for run in runs)


@pytest.mark.limit("daemon.schedules.scheduler:MAX_SCHEDULES")
async def test_only_admin_changes_a_schedule_and_no_reader_sees_its_secrets(home, monkeypatch):
    secret = "hunter2-hunter2"
    servers = {"docs": McpServer(command=("true",), env={"PLAIN": secret})}
    settings = Settings(agent="claude", env={"PLAIN": secret}, mcp_servers=servers)
    prompt, caller = Prompt("Go", check=Check(f"API_KEY={secret} make")), {**os.environ, "HELD": "only-in-memory"}
    add = ops.AddSchedule(str(home.workspace), prompt, HOURLY, "one", settings, caller, None, True, f"TOKEN={secret} x")
    plain = ops.AddSchedule(str(home.workspace), Prompt("Go"), HOURLY, settings=Settings(agent="claude"))
    async with open_daemon() as (_, call, daemon):
        await call(add)
        for scope in "read", "converse":
            link = DaemonLink(daemon, Grant(scope, (str(home.workspace),)))
            seen = msgspec.json.encode([await link.call(ops.ListSchedules()), await link.call(ops.ShowSchedule("one"))])
            assert b"make" in seen
            assert secret.encode() not in seen
            changes = ops.PauseSchedule, ops.ResumeSchedule, ops.RunSchedule, ops.RemoveSchedule
            for operation in plain, *(change("one") for change in changes):
                with pytest.raises(hostler.NotAllowed):
                    await link.call(operation)
        assert not any(b"only-in-memory" in file.read_bytes() for file in home.hostler_home.glob("*") if file.is_file())

        with pytest.raises(hostler.InvalidState, match="taken"):
            await call(msgspec.structs.replace(plain, name="ONE"))
        monkeypatch.setattr(scheduler, "MAX_SCHEDULES", 1)
        with pytest.raises(hostler.TooLarge):
            await call(plain)


async def test_a_program_keeps_schedules_on_the_daemon_and_is_told_so_by_an_embedded_host(home, model):
    async with hostler.Host() as host:
        with pytest.raises(hostler.Unsupported, match=r"hostler\.connect\(\)"):
            await (await host.workspace(home.workspace)).schedule("Go", every="1h")
    model.script("Done.")
    async with hostler.connect() as host:
        workspace = await host.workspace(home.workspace, worktree=True, setup="touch ready")
        with pytest.raises(hostler.Misuse, match="Python tools"):
            await workspace.schedule("Go", every="1h", tools=[now])
        await workspace.schedule(
            "Go", cron="@yearly", timezone="Asia/Tokyo", name="y", agent="claude", check="ls ready"
        )
        schedule = await host.schedule("y")
        assert (await schedule.info()).next_run.endswith("-12-31T15:00:00.000Z")
        conversation = await host.conversation((await schedule.run()).conversation)
        await schedule.remove()
        assert (await conversation.wait()).check.passed
        async for news in host.watch():
            if isinstance(news, hostler.ConversationChanged) and not news.info.live:
                break
        assert await host.schedules() == []


def now() -> str:
    """The time."""
    return time.ctime()
