"""Start-up budgets and stops that go wrong, on a clock that the test moves."""

import asyncio

import pytest

import hostler
from clock import Held, frozen_clock, until
from hostler.agents.signals import Asked, Background, Finished, Spent, Woke
from hostler.details import Shell
from hostler.events import Spend, TextDelta, TurnEnded, TurnStarted


async def test_a_step_may_take_its_whole_budget(fake, conversation):
    held = fake.start_steps["the session"] = Held()
    with frozen_clock() as clock:
        turn = await conversation.send("go")
        await until(lambda: held.calls)
        await clock.advance(29.999)
        held.go.set()
        await until(lambda: fake.drivers[0].running)
    fake.drivers[0].finish()
    assert ((await turn.result()).status, held.calls) == ("completed", 1)


async def test_a_step_past_its_budget_fails_by_name_with_the_agents_words_and_frees_the_process(fake, conversation):
    held = fake.start_steps["the session"] = Held()
    fake.opening = "echo Waiting for a lock >&2; echo said"
    with frozen_clock() as clock:
        turn = await conversation.send("go")
        await until(lambda: held.calls and fake.drivers[0].lines)
        await clock.advance(0)
        await clock.advance(30)
        result = await turn.result()
    assert (result.status, result.error.code) == ("failed", "timed_out")
    assert "30 s for the session" in result.error.message
    assert result.error.message.endswith("It said:\nWaiting for a lock")
    assert fake.drivers[0].prompts == []
    assert not (await conversation.info()).live


async def test_the_words_of_an_agent_that_times_out_listing_its_models_are_redacted(fake, workspace):
    held = fake.start_steps["the session"] = Held()
    fake.opening = "echo Trying https://me:hunter2secret@proxy >&2; echo said"
    with frozen_clock() as clock:
        asking = asyncio.create_task(workspace.offer("fake"))
        await until(lambda: held.calls and fake.drivers[0].lines)
        await clock.advance(0)
        await clock.advance(30)
        with pytest.raises(hostler.TimedOut, match="Trying") as raised:
            await asking
    assert "hunter2secret" not in str(raised.value)


async def test_the_wait_for_a_run_to_start_outlasts_the_steps_in_it(fake, conversation):
    held = fake.on_prompt = Held()
    with frozen_clock() as clock:
        turn = await conversation.send("go")
        await until(lambda: held.calls)
        await clock.advance(59.999)
        assert (await conversation.info()).state == "running"
        await clock.advance(0.001)
        result = await turn.result()
    assert "60 s for the agent to take the prompt" in result.error.message


async def test_any_failure_to_hand_over_a_prompt_fails_the_turn_with_its_cause(fake, conversation):
    async def broken(driver):
        raise ValueError("no such luck")

    fake.on_prompt = broken
    result = await (await conversation.send("go")).result()
    assert result.status == "failed"
    assert "no such luck" in result.error.message


@pytest.mark.parametrize(("failures", "processes"), [(1, 1), (2, 2)])
async def test_a_failed_abort_is_tried_once_more_and_then_the_tree_ends(fake, conversation, failures, processes):
    async def flaky(driver):
        if driver.aborts <= failures:
            raise hostler.AgentFailed("refused")
        driver.finish("stopped")

    fake.on_abort = flaky
    turn, driver = await fake.running(conversation)
    await conversation.stop()
    assert ((await turn.result()).status, driver.aborts) == ("stopped", 2)
    await fake.running(conversation, "again")
    assert len(fake.drivers) == processes


async def test_an_agent_that_ignores_a_stop_is_ended_after_two_seconds(fake, conversation):
    fake.on_abort = lambda driver: asyncio.sleep(0)
    turn, driver = await fake.running(conversation)
    queued = await conversation.send("next")
    with frozen_clock() as clock:
        stop = asyncio.create_task(conversation.stop())
        await until(lambda: driver.aborts)
        driver.emit([TextDelta("m", "late")])
        await clock.advance(1.999)
        assert (stop.done(), driver.prompts) == (False, ["go"])
        await clock.advance(0.001)
        await stop
    assert [type(event) async for event in turn][-1] is TurnEnded
    assert ((await turn.result()).status, (await turn.result()).text) == ("stopped", "")
    await until(lambda: len(fake.drivers) == 2 and fake.drivers[1].running)
    fake.drivers[1].finish()
    assert (await queued.result()).status == "completed"


async def test_an_exit_during_a_stop_settles_it(fake, conversation):
    fake.on_abort = Held()
    turn, driver = await fake.running(conversation)
    with frozen_clock():
        stop = asyncio.create_task(conversation.stop())
        await until(lambda: driver.aborts)
        driver.exit()
        await stop
    assert (await turn.result()).status == "stopped"


async def test_no_prompt_is_sent_while_an_abort_is_in_flight(fake, conversation):
    turn, driver = await fake.running(conversation)
    driver.finish()
    await turn.result()
    held = fake.on_abort = Held()
    with frozen_clock() as clock:
        stop = asyncio.create_task(conversation.stop())
        await until(lambda: held.calls)
        await conversation.send("next")
        await clock.advance(1)
        assert driver.prompts == ["go"]
        held.go.set()
        await stop
        await until(lambda: driver.prompts == ["go", "next"])


async def test_closing_does_not_wait_for_a_pending_abort_and_fails_the_queue(fake, conversation):
    fake.on_abort = Held()
    turn, driver = await fake.running(conversation)
    queued = await conversation.send("next")
    stop = asyncio.create_task(conversation.stop())
    await until(lambda: driver.aborts)
    fake.on_abort = fake.obey
    with frozen_clock():
        await conversation.close()
        await stop
    assert (driver.aborts, driver.prompts, len(fake.drivers)) == (2, ["go"], 1)
    assert (await turn.result()).status == "stopped"
    assert (await queued.result()).error.code == "closed"


async def test_closing_an_idle_conversation_aborts_once(fake, conversation):
    turn, driver = await fake.running(conversation)
    driver.finish()
    await turn.result()
    await conversation.close()
    assert (driver.aborts, (await conversation.info()).live) == (1, False)


@pytest.mark.parametrize("holder", [Background(True), Asked("k", "Bash", Shell("ls"), subagent="s")])
async def test_an_idle_process_is_released_unless_it_is_still_needed(fake, conversation, holder):
    _, driver = await fake.running(conversation)
    with frozen_clock() as clock:
        driver.emit([holder, Finished("completed")])
        await clock.advance(3600)
        assert driver.aborts == 0
        driver.emit([Background(False)])
        for request in await conversation.requests():
            await conversation.allow(request.id)
        await clock.advance(599.999)
        assert driver.aborts == 0
        await clock.advance(0.001)
        assert driver.aborts == 1


async def test_a_run_that_the_agent_begins_is_a_turn_of_its_own(fake, conversation):
    turn, driver = await fake.running(conversation)
    driver.emit([Spent(Spend(1, 1)), Finished("completed"), Woke(), TextDelta("m", "awake"), Finished("completed")])
    assert (await turn.result()).usage == Spend(1, 1)
    result = await conversation.wait()
    assert (result.turn, result.text, result.usage) == (2, "awake", Spend())
    assert [e.origin for e in await conversation.history() if isinstance(e, TurnStarted)] == ["user", "agent"]
