"""Subagents' records, and conversations that begin with a history."""

import tracemalloc

import pytest

import hostler
from hostler.agents.signals import Finished, Recalled
from hostler.details import Shell
from hostler.events import SubagentUpdated, TextDelta, ToolEnded, ToolStarted, TurnEnded, UserMessage
from hostler.host.history.recap import RECAP_CHARACTERS
from support import of, stored


def update(*status, **fields):
    return SubagentUpdated(*status, subagent="s", **fields)


async def test_subagent_updates_merge_and_only_news_is_stored(fake, conversation):
    turn, driver = await fake.running(conversation)
    news = [update("running", title="explore"), update(description="Look"), update("completed"), update("failed")]
    driver.emit([news[0], update("running"), news[1], news[1], *news[2:], TextDelta("m", "aside", subagent="s")])
    driver.finish()
    assert (await turn.result()).text == ""
    assert [each.status for each in of(SubagentUpdated, await stored(conversation))] == [each.status for each in news]
    assert [(s.status, s.title, s.description) for s in await conversation.subagents()] == [
        ("failed", "explore", "Look")
    ]

    driver.emit([update("removed"), update("running"), ToolStarted("t", "Bash", Shell("ls"), subagent="s")])
    await conversation.close()
    assert [(each.status, each.title) for each in await conversation.subagents()] == [("stopped", None)]
    assert [(each.subagent, each.turn) for each in of(ToolEnded, await stored(conversation))] == [("s", None)]


@pytest.mark.limit("host.history.recap:RECAP_CHARACTERS")
async def test_a_fork_of_a_long_conversation_takes_little_memory_and_is_cut_to_fit(fake, conversation):
    turn, driver = await fake.running(conversation, "the original task")
    driver.finish("completed", *(TextDelta(str(number), f"word {number} " * 20) for number in range(60_000)))
    last = (await turn.result()).seq
    await fake.running(conversation, "still running")
    with pytest.raises(hostler.InvalidState, match="not ended"):
        await conversation.fork(at=2)

    tracemalloc.start()
    try:
        fork = await conversation.fork()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    info = await fork.info()
    assert (info.last_seq, info.turns, info.origin, peak < 3 * 2**20) == (last, 1, conversation.id, True)
    _, driver = await fake.running(fork, "go on")
    [told] = driver.prompts
    assert ("the original task" in told, "word 59999" in told, "still running" in told) == (True, True, False)
    assert len(told) < 1.2 * RECAP_CHARACTERS


async def test_an_import_is_all_or_nothing_and_is_made_once(fake, embedded, workspace):
    def broken():
        raise hostler.AgentFailed("cut short")

    first = [UserMessage("u", "Hello", time="2020-01-01T00:00:00.000Z"), TextDelta("m", "Hi"), Finished("completed")]
    fake.history = [lambda: first, broken]
    with pytest.raises(hostler.AgentFailed, match="cut short"):
        await workspace.import_session("fake", "native")
    assert await embedded.conversations(archived=True) == []

    fake.history = [lambda: first, lambda: [UserMessage("v", "More"), Recalled("Title", "big", "plan")]]
    conversation = await workspace.import_session("fake", "native", mode="mine")
    info, log = await conversation.info(), await stored(conversation)
    assert (info.title, info.model, info.mode, info.session, info.turns) == ("Title", "big", "mine", "native", 2)
    assert (log[0].time, [end.text for end in of(TurnEnded, log)]) == ("2020-01-01T00:00:00.000Z", ["Hi", ""])
    with pytest.raises(hostler.InvalidState, match=conversation.id):
        await workspace.import_session("fake", "native")
