"""Limits, loops, usage limits and usage sums."""

import re
import time
from datetime import date, timedelta

import pytest
from msgspec.structs import replace

import hostler
from clock import frozen_clock, until
from hostler import Limits, testing
from hostler.agents.signals import Spent
from hostler.daemon.schedules import runs
from hostler.details import Shell
from hostler.events import Failure, Notice, Spend, TextDelta, ToolEnded, ToolStarted
from hostler.model.times import timestamp
from hostler.testing import Call, Gate, Tokens


async def test_a_turn_is_stopped_at_its_time_and_the_conversation_at_the_sum(fake, workspace):
    conversation = await workspace.conversation("fake", turn_limits=Limits(seconds=10), limits=Limits(seconds=15))
    with frozen_clock() as clock:
        for seconds, reason in (10, "turn reached its limit of 10 s"), (5, "conversation reached its limit of 15 s"):
            turn, driver = await fake.running(conversation)
            await clock.advance(seconds - 0.001)
            assert driver.running
            await clock.advance(0.001)
            result = await turn.result()
            assert (result.status, result.error.code, reason in result.error.message) == ("stopped", "limit", True)
    assert (await (await conversation.send("more")).result()).error.code == "limit"
    assert len(driver.prompts) == 2
    await conversation.configure(limits=Limits())
    await fake.running(conversation, "more")


async def test_what_subagents_spend_between_turns_counts(fake, embedded, workspace):
    conversation = await workspace.conversation("fake", limits=Limits(tokens=100))
    turn, driver = await fake.running(conversation)
    driver.finish("completed", Spent(Spend(10, 10, 5000)))
    assert (await turn.result()).status == "completed"
    driver.emit([Spent(Spend(40, 40))])
    assert "100 tokens" in (await (await conversation.send("more")).result()).error.message
    assert [(row.turns, row.usage) for row in await embedded.usage(by=[])] == [(2, Spend(50, 50, 5000))]


def call(number, command, output):
    return [ToolStarted(str(number), "Bash", Shell(command)), ToolEnded(str(number), "completed", output)]


@pytest.mark.parametrize(
    ("round_of", "status"),
    [
        (lambda number: call(number, f"ls {number % 3}", "same"), "stopped"),
        (lambda number: call(number, f"ls {number % 4}", "same"), "completed"),
        (lambda number: [Spent(Spend(1, 0))], "stopped"),
        (lambda number: [*call(number, "make", f"step {number}"), Spent(Spend(1, 1))], "completed"),
    ],
    ids=["same calls", "varied calls", "no output", "progress"],
)
@pytest.mark.limit("host.turns.limits:LOOP_VARIETY")
async def test_an_agent_that_loops_is_stopped_and_one_that_gets_on_is_not(fake, conversation, round_of, status):
    turn, driver = await fake.running(conversation)
    driver.finish("completed", *(signal for number in range(50) for signal in round_of(number)))
    result = await turn.result()
    assert (result.status, result.error and result.error.code) == (status, "loop" if status == "stopped" else None)


@pytest.mark.limit("host.turns.limits:LONGEST_MESSAGE")
async def test_a_message_without_end_is_stopped_though_as_much_text_in_several_is_not(fake, conversation):
    turn, driver = await fake.running(conversation)
    driver.finish("completed", *(TextDelta(f"m{number // 20}", "x" * 2**20) for number in range(40)))
    assert (await turn.result()).status == "completed"
    turn, driver = await fake.running(conversation)
    driver.emit([TextDelta("m", "x" * 2**20)] * 1000)
    result = await turn.result()
    assert (result.status, result.error.code, len(result.text)) == ("stopped", "loop", 33 * 2**20)


@pytest.mark.limit("host.turns.limits:LOOP_CALLS")
async def test_background_work_that_loops_is_ended(fake, conversation):
    turn, driver = await fake.running(conversation)
    driver.finish()
    await turn.result()
    driver.emit([replace(event, subagent="s") for number in range(50) for event in call(number, "ls", "same")])
    await until(lambda: driver.aborts)
    assert "Background work was ended" in (await conversation.history())[-1].text


async def test_a_background_subagent_of_a_real_agent_is_held_to_the_limit(home, model):
    task = {"description": "d", "prompt": "Subtask", "subagent_type": "general-purpose", "run_in_background": True}
    model.script(Call("Agent", task))
    gate = Gate()
    model.fallback = lambda request: "ok" if "PARENT" in request.text else [gate, Tokens(5000), testing.Shell("true")]
    async with hostler.Host() as host:
        workspace = await host.workspace(home.workspace)
        conversation = await workspace.conversation("claude", approve="auto", limits=Limits(tokens=20_000))
        assert (await (await conversation.send("PARENT")).result()).status == "completed"
        gate.open()
        notice = await anext(event async for event in conversation.events() if isinstance(event, Notice))
        assert "20,000 tokens" in notice.text
        assert 20_000 <= (await host.usage())[0].usage.input_tokens < 26_000


async def test_the_agent_that_takes_over_gets_the_whole_prompt_and_a_fork_its_files(home, model):
    attachments = [hostler.File("notes.txt", b"a heron"), hostler.File("data.bin", b"\0an egret")]
    model.script(testing.UsageLimit(4102444800))
    async with hostler.Host() as host:
        workspace = await host.workspace(home.workspace)
        conversation = await workspace.conversation("codex", approve="auto", on_usage_limit="claude")
        await (await conversation.send("Read these", attachments=attachments)).result()
        model.script("Read.")
        assert ((await conversation.wait()).text, (await conversation.info()).agent) == ("Read.", "claude")
        assert "a heron" in model.requests[-1].text

        fork = await conversation.fork()
        await conversation.remove()
        saved = re.findall(r"is at (\S+data.bin)", model.requests[-1].text)[-1]
        model.script(testing.Shell(f"tail -c 5 {saved}"), "ok")
        await (await fork.send("Again")).result()
        assert "egret" in model.requests[-1].tool_results[-1]


async def test_a_wait_for_the_reset_holds_the_queue_and_survives_a_restart(fake, home, monkeypatch):
    reset = time.time() + 3600
    async with hostler.Host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("fake", on_usage_limit="Wait")
        turn, driver = await fake.running(conversation)
        await conversation.send("queued")
        driver.finish("failed", error=Failure("usage_limit", "No more.", resets_at=timestamp(int(reset * 1000))))
        assert (await turn.result()).error.code == "usage_limit"
        assert isinstance((await conversation.history())[-1], Notice)

    async with hostler.Host() as host:
        conversation = await host.conversation(conversation.id)
        with frozen_clock() as clock:
            await conversation.send("last")
            assert [(each.turn, bool(each.not_before)) for each in await conversation.queue()] == [
                (3, 1),
                (2, 0),
                (4, 0),
            ]
            monkeypatch.setattr(time, "time", lambda: reset + 1)
            await clock.advance(60)
            await until(lambda: len(fake.drivers) == 2 and fake.drivers[1].running)
    assert "usage limit" in fake.drivers[1].prompts[0]


async def test_the_turn_that_goes_on_is_followed_and_not_a_prompt_queued_before_or_after_it(fake, workspace):
    conversation = await workspace.conversation("fake", on_usage_limit="wait")
    turn, driver = await fake.running(conversation)
    await conversation.send("before")
    driver.finish("failed", error=Failure("usage_limit", "No more.", resets_at=timestamp(4_000_000_000_000)))
    await turn.result()
    await conversation.send("after")
    assert (await turn.sequel()).number == 3

    for number in 2, 4, 3:
        await conversation.withdraw(number)
    assert (await runs.finish(conversation._link, conversation.id)).turn == 3


async def test_usage_is_summed_by_day_agent_and_workspace_and_outlives_its_conversation(fake, embedded, home):
    (other := home.workspace / "other").mkdir()
    for place in (home.workspace, home.workspace, other):
        conversation = await (await embedded.workspace(place)).conversation("fake")
        turn, driver = await fake.running(conversation)
        driver.finish("completed", Spent(Spend(1, 2, 3, 0.5)))
        await turn.result()
        await conversation.fork()
        await conversation.remove()
    today = date.today()
    assert [(row.day, row.agent, row.workspace, row.turns) for row in await embedded.usage()] == [
        (str(today), "fake", str(home.workspace), 2),
        (str(today), "fake", str(other), 1),
    ]
    assert [(row.day, row.usage) for row in await embedded.usage(["agent"], since=today)] == [
        (None, Spend(3, 6, 9, 1.5))
    ]
    assert await embedded.usage(since=today + timedelta(1)) == []
