"""Steers that race with a turn's end, and the queue."""

import asyncio

import pytest

import hostler
from clock import Held, until
from hostler.events import TurnEnded, UserMessage
from hostler.testing import Gate
from support import of, stored


async def test_a_steer_accepted_as_the_run_ends_is_still_part_of_its_turn(fake, conversation):
    async def accept_late(driver):
        driver.finish()
        await asyncio.sleep(0.01)
        return True

    fake.on_steer = accept_late
    turn, _ = await fake.running(conversation)
    await turn.steer("also this", message_id="mine")
    *_, steer, end = await stored(conversation)
    assert (steer.text, steer.message_id, steer.turn, end.status) == ("also this", "mine", 1, "completed")


async def test_only_a_sure_refusal_reads_as_too_late(fake, conversation):
    async def lost(driver):
        raise hostler.AgentFailed("connection lost")

    turn, driver = await fake.running(conversation)
    fake.on_steer = lambda driver: asyncio.sleep(0, False)
    with pytest.raises(hostler.TurnNotRunning):
        await turn.steer("refused")
    fake.on_steer = lost
    with pytest.raises(hostler.AgentFailed, match="connection lost"):
        await turn.steer("in doubt")
    driver.finish()
    assert [message.text for message in of(UserMessage, await stored(conversation))] == ["go"]


async def test_steers_wait_for_the_prompt_and_keep_their_order(fake, conversation):
    held = fake.start_steps["the start"] = Held()
    turn = await conversation.send("go")
    steers = [asyncio.create_task(turn.steer(text)) for text in ("one", "two", "three")]
    await until(lambda: held.calls)
    held.go.set()
    await asyncio.gather(*steers)
    assert fake.drivers[0].steers == ["one", "two", "three"]


async def test_a_withdrawn_prompt_never_reaches_a_model_not_even_as_history(host, home, model):
    model.script([gate := Gate(), "first"])
    conversation = await (await host.workspace(home.workspace)).conversation("claude")
    first, second, third = [await conversation.send(text) for text in ("one", "a regret", "three")]
    assert [(each.turn, each.text) for each in await conversation.queue()] == [(2, "a regret"), (3, "three")]
    await second.withdraw()
    with pytest.raises(hostler.InvalidState):
        await first.withdraw()
    gate.open()
    await third.result()
    assert (await second.result()).error.code == "withdrawn"

    other = await conversation.fork(agent="codex")
    await (await other.send("four")).result()
    assert [end.turn for end in of(TurnEnded, await stored(other))] == [1, 2, 3]
    assert "three" in model.requests[-1].text
    assert not any("a regret" in request.text for request in model.requests)


async def test_a_wait_is_for_the_turn_that_ends_last(fake, conversation):
    _, driver = await fake.running(conversation)
    await (await conversation.send("a regret")).withdraw()
    waiting = asyncio.create_task(conversation.wait())
    await asyncio.sleep(0)
    driver.finish()
    assert (await waiting).turn == (await conversation.wait()).turn == 1


async def test_a_host_that_only_reads_leaves_the_queue_alone(fake, home):
    async with hostler.Host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("fake")
        await fake.running(conversation)
        await conversation.send("later")
    for _ in range(2):
        async with hostler.Host() as host:
            conversation = await host.conversation(conversation.id)
            await stored(conversation)
            assert [each.text for each in await conversation.queue()] == ["later"]
    assert len(fake.drivers) == 1


@pytest.mark.parametrize(
    ("feature", "call"),
    [
        ("compact", lambda workspace, conversation: conversation.compact()),
        ("adopt", lambda workspace, conversation: conversation.adopt("s")),
        (
            "images",
            lambda workspace, conversation: conversation.send("x", attachments=[hostler.Image("image/png", b"")]),
        ),
        ("cost", lambda workspace, conversation: conversation.configure(limits=hostler.Limits(cost_usd=1))),
        ("mcp", lambda workspace, conversation: workspace.conversation("fake", tools=[of])),
        ("instructions", lambda workspace, conversation: workspace.conversation("fake", instructions="x")),
    ],
)
async def test_what_an_agent_cannot_do_is_refused_by_name(workspace, conversation, feature, call):
    with pytest.raises(hostler.Unsupported, match=f"Fake lacks the feature `{feature}`"):
        await call(workspace, conversation)
