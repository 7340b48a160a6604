import asyncio
from contextlib import suppress

import pytest

import hostler
from hostler import events
from hostler.testing import Gate, Shell
from support import among, first, of, play, processes, stored, until


async def rest_of(turn):
    log = [event async for event in turn]
    assert (log[-1].status, log[-1].error) == ("completed", None)
    return log


async def test_a_steer_joins_the_turn_in_mid_text_in_mid_tool_or_at_a_request(begin, model, home):
    conversation = await begin()

    model.script(["Going north", gate := Gate()], "Going west.")
    turn = await conversation.send("Walk")
    await first(events.TextDelta, turn)
    await turn.steer("Turn left", message_id="mine", attachments=[hostler.File("map.txt", b"Mind the bog")])
    gate.open()
    log = await rest_of(turn)
    assert [(each.text, each.message_id) for each in of(events.UserMessage, log)] == [
        ("Walk", None),
        ("Turn left", "mine"),
    ]
    assert log[-1].text == "Going west."
    assert among(model.requests[-1].text, "Turn left", "Mind the bog") == ["Turn left", "Mind the bog"]

    steers = ["Steer one", "Steer two", "Steer three"]
    model.script(Shell("mkfifo pipe && cat pipe"))
    gate = Gate()  # for an agent that calls its model at once, while the command runs
    model.fallback = lambda request: [gate, "All three noted." if steers[-1] in request.text else "Noted."]
    turn = await conversation.send("Listen")
    await conversation.allow((await first(events.RequestOpened, turn)).request)
    await until(lambda: processes("cat", "pipe"))
    await asyncio.gather(*map(conversation.steer, steers))
    (home.workspace / "pipe").write_text("HEARD")
    await first(events.ToolEnded, turn)
    gate.open()
    log = await rest_of(turn)
    assert [each.text for each in of(events.UserMessage, log)] == ["Listen", *steers]
    assert [(each.status, each.output.strip()) for each in of(events.ToolEnded, log)] == [("completed", "HEARD")]
    assert log[-1].text == "All three noted."
    assert among(model.requests[-1].text, *steers) == steers

    model.script(Shell("touch made"))
    gate = Gate()
    model.fallback = lambda request: [gate, "As you wish."]
    turn = await conversation.send("Make a file")
    await first(events.RequestOpened, turn)
    await turn.steer("Make nothing", deny_requests=True)
    assert await conversation.requests() == []
    gate.open()
    log = await rest_of(turn)
    assert [each.outcome for each in of(events.RequestClosed, log)] == ["denied"]
    assert log[-1].text == "As you wish."
    assert "Make nothing" in model.requests[-1].text
    assert not (home.workspace / "made").exists()

    assert (await conversation.info()).turns == 3


async def test_a_steer_is_seen_in_its_own_turn_or_refused_and_never_becomes_a_turn(begin, model):
    conversation = await begin()
    turn = await conversation.send("Walk")
    await turn.result()
    for target in turn, conversation:
        with pytest.raises(hostler.TurnNotRunning):
            await target.steer("Too late")

    joined, racers = [], {f"Racer {letter}": 0.004 * number**2 for number, letter in enumerate("ABCDEF")}
    for racer, delay in racers.items():  # each falls somewhere else around the turn's end, and any outcome is fine
        model.script(["Nearly there", gate := Gate()])
        turn = await conversation.send("Walk")
        await first(events.TextDelta, turn)
        gate.open()
        await asyncio.sleep(delay)
        with suppress(hostler.TurnNotRunning):
            await turn.steer(racer)
            joined.append(racer)
        await rest_of(turn)
        assert among(model.requests[-1].text, *racers) == joined

    model.fallback = lambda request: ["Going north", Gate()]
    turn = await conversation.send("Walk")
    await first(events.TextDelta, turn)
    await turn.steer("Turn left")
    await turn.stop()
    assert (await turn.result()).status == "stopped"

    model.fallback = lambda request: f"Heard: {request.prompt}"
    log = await stored(conversation)
    assert among("\n".join(each.text for each in of(events.UserMessage, log)), *racers, "Too late") == joined
    assert [each.origin for each in of(events.TurnStarted, log)] == ["user"] * 8
    assert (await play(conversation, "Rest"))[-1].text.endswith("Rest")
    assert among(model.requests[-1].text, *racers, "Too late") == joined
    assert (await conversation.info()).turns == 9
