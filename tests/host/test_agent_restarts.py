"""An agent that dies is started again by the next prompt, by the rule for every service."""

import asyncio
import gc
import time

from clock import frozen_clock, until
from hostler.process.standing import services


def service_of(conversation_id):
    return next((each for each in services() if each.name == f"agent of {conversation_id}"), None)


async def running(fake, clock, conversation):
    """Send a prompt, and let any back-off pass."""
    starts = len(fake.drivers)
    turn = await conversation.send("go")
    await clock.advance(0)
    await clock.advance(1)
    await until(lambda: fake.drivers[starts:] and fake.drivers[-1].running)
    return turn, fake.drivers[-1]


async def idle(conversation):
    deadline = time.monotonic() + 20  # the loop's clock stands still
    while (await conversation.info()).live:
        assert time.monotonic() < deadline
        await asyncio.sleep(0)


async def test_a_crash_loop_pauses_the_conversation_for_a_minute_and_says_why(fake, embedded, conversation):
    def is_unloaded():
        gc.collect()
        return not embedded._link._service.core.loaded(conversation.id)

    with frozen_clock() as clock:
        for crashes in range(1, 5):
            turn, driver = await running(fake, clock, conversation)
            driver.exit(3)
            assert (await turn.result()).error.code == "agent_exited"
            await idle(conversation)
            assert len(fake.drivers) == crashes
            fake.drivers[-1] = driver = None  # it refers to its conversation
            await until(is_unloaded)  # the count outlasts it
        error = (await (await conversation.send("again")).result()).error
        assert error.code == "service_failed"
        assert "exited 4 times in a row" in error.message
        assert "exited with code 3" in error.message
        assert (service_of(conversation.id).state, service_of(conversation.id).restarts) == ("paused", 3)

        await clock.advance(60)
        assert service_of(conversation.id) is None
        turn, driver = await running(fake, clock, conversation)
        driver.finish()
        assert (await turn.result()).status == "completed"
        assert service_of(conversation.id).state == "running"


async def test_completed_turns_stops_and_closes_never_pause_it(fake, conversation):
    async def exit_after_the_turn(turn, driver):
        driver.finish()
        assert (await turn.result()).status == "completed"
        driver.exit()

    async def refuse_to_stop(turn, driver):
        await turn.stop()

    async def close(turn, driver):
        await conversation.close()

    async def refuse(driver):
        raise OSError("it will not stop")

    fake.on_abort = refuse
    with frozen_clock() as clock:
        for ending in close, refuse_to_stop, exit_after_the_turn:
            for _ in range(5):
                await ending(*await running(fake, clock, conversation))
                await idle(conversation)
    assert len(fake.drivers) == 15


async def test_a_stop_during_the_back_off_starts_no_agent(fake, conversation):
    with frozen_clock() as clock:
        for _ in range(2):
            turn, driver = await running(fake, clock, conversation)
            driver.exit()
            await turn.result()
            await idle(conversation)
        turn = await conversation.send("again")
        await until(lambda: service_of(conversation.id).state == "restarting")
        await turn.stop()
        await clock.advance(10)
        assert ((await turn.result()).status, len(fake.drivers)) == ("stopped", 2)


async def test_a_removed_conversation_is_no_longer_listed_for_its_crash(fake, conversation):
    with frozen_clock() as clock:
        turn, driver = await running(fake, clock, conversation)
        driver.exit(3)
        await turn.result()
        await idle(conversation)
        assert service_of(conversation.id).state == "failed"

        await conversation.remove()

        assert service_of(conversation.id) is None
