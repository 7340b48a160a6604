import time
from datetime import datetime

import pytest

import hostler
from hostler import Limits, events
from hostler.testing import Gate, Shell, Tokens, UsageLimit
from support import among, of, play, processes, stored

SUBSCRIBED = {"CLAUDE_CODE_OAUTH_TOKEN": "made-up"}
OTHER = {"claude": "codex", "codex": "claude", "opencode": "codex"}


async def test_a_limit_stops_the_turn_says_why_and_can_be_lifted(begin, model, lacking):
    conversation = await begin(approve="auto")

    async def stopped_for(reason, *replies):
        model.script(*replies)
        result = await (await conversation.send("Work")).result()
        assert (result.status, result.error.code) == ("stopped", "limit")
        assert reason in result.error.message
        assert processes("sleep", "600") == []

    model.fallback = lambda request: Gate()  # a limit alone can end these turns
    await conversation.configure(turn_limits=Limits(tokens=1000))
    await stopped_for("1,000 tokens", [Shell("true"), Tokens(600, 5)], [Shell("echo"), Tokens(600, 5)])

    if "cost" in lacking:
        with pytest.raises(hostler.Unsupported, match="lacks the feature `cost`"):
            await conversation.configure(turn_limits=Limits(cost_usd=0.1))
    else:
        await conversation.configure(turn_limits=Limits(cost_usd=0.1))
        await stopped_for("$0.1", [Shell("true"), Tokens(10, 30_000)])

    model.fallback = lambda request: Shell("sleep 600")
    await conversation.configure(turn_limits=Limits(seconds=1))
    await stopped_for("1 s")

    calls = len(model.requests)
    await conversation.configure(turn_limits=Limits(), limits=Limits(tokens=1000))
    await stopped_for("conversation")
    assert len(model.requests) == calls

    await conversation.configure(limits=Limits())
    model.script("Free again.")
    assert (await play(conversation, "Work"))[-1].text == "Free again."


async def test_a_usage_limit_names_its_reset_and_the_conversation_goes_on_then(begin, model, agent):
    conversation = await begin(env=SUBSCRIBED, on_usage_limit="wait")
    model.script(UsageLimit(reset := int(time.time()) + 7200))

    result = await (await conversation.send("Remember the heron")).result()

    assert (result.status, result.error.code, result.text) == ("failed", "usage_limit", "")
    assert datetime.fromisoformat(result.error.resets_at).timestamp() == pytest.approx(reset, abs=60)
    [waiting] = await conversation.queue()
    assert waiting.not_before == result.error.resets_at
    await conversation.withdraw(waiting.turn)

    soon = -60 if agent == "codex" else 2  # it rounds a reset up to the minute's end
    model.script(UsageLimit(int(time.time()) + soon), "Back at work.")
    result = await (await conversation.send("Remember the stork")).result()
    assert result.error.code == "usage_limit"
    after = await conversation.wait()

    assert (after.status, after.text) == ("completed", "Back at work.")
    assert after.time >= result.error.resets_at
    assert among(model.requests[-1].text, "the heron", "the stork") == ["the heron", "the stork"]
    assert [notice.kind for notice in of(events.Notice, await stored(conversation))] == ["continuing"] * 2


async def test_another_agent_goes_on_after_a_usage_limit(begin, model, agent):
    conversation = await begin(env=SUBSCRIBED, approve="auto", on_usage_limit=OTHER[agent])
    model.script(["Half done.", Shell("echo step")], UsageLimit(int(time.time()) + 7200), "All done.")

    assert (await (await conversation.send("Remember the heron")).result()).error.code == "usage_limit"
    after = await conversation.wait()

    assert (after.turn, after.status, after.text) == (2, "completed", "All done.")
    assert (await conversation.info()).agent == OTHER[agent]
    assert model.requests[-1].api != model.requests[0].api
    said = ["Remember the heron", "Half done.", "echo step"]
    assert among(model.requests[-1].text, *said) == [*said, said[0]]  # the history, then the prompt again, whole
