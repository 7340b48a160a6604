from hostler import events
from hostler.testing import Gate, Shell, Tokens
from support import among, first, of, play, stored

OTHER = {"claude": "codex", "codex": "opencode", "opencode": "claude"}
API = {"claude": "messages", "codex": "responses", "opencode": "chat"}
SAID = ["Ask one", "HERON", "Reply one", "Ask two", "Reply two", "Ask three", "Reply three", "Ask aside", "Ask further"]


async def test_a_fork_holds_exactly_the_history_up_to_its_turn_while_the_source_goes_on(begin, model, agent):
    async def shown(conversation, prompt):
        model.script(["Fine.", Tokens(7, 3)])
        log = await play(conversation, prompt)
        assert of(events.Notice, log) == []
        assert (log[-1].usage.input_tokens, log[-1].usage.output_tokens) == (7, 3)
        assert model.requests[-1].prompt == prompt
        assert model.requests[-1].text.count("Speak in verse") == 1
        return among(model.requests[-1].text, *SAID)

    source = await begin(approve="auto", instructions="Speak in verse")
    model.script(Shell("echo heron | tr a-z A-Z"), "Reply one", "Reply two", ["Reply three", gate := Gate()])
    one = await play(source, "Ask one")
    await play(source, "Ask two")
    running = await source.send("Ask three")
    await first(events.TextDelta, running)

    fork = await source.fork(at=1)

    assert [(type(event), event.time) for event in await stored(fork)] == [(type(event), event.time) for event in one]
    assert await shown(fork, "Ask aside") == [*SAID[:3], "Ask aside"]
    await fork.close()
    assert await shown(await fork.fork(), "Ask further") == [*SAID[:3], "Ask aside", "Ask further"]
    mine, theirs = await fork.info(), await source.info()
    assert (mine.origin, mine.turns) == (source.id, 2)
    assert mine.session not in (None, theirs.session)

    handed_over = await source.fork(agent=OTHER[agent])
    log = await play(handed_over, "Ask aside")
    assert (handed_over.agent, model.requests[-1].api) == (OTHER[agent], API[OTHER[agent]])
    assert [notice.kind for notice in of(events.Notice, log)] == ["context_rebuilt"]
    assert [each for each in among(model.requests[-1].text, *SAID) if each != "HERON"] == [
        "Ask one",
        *SAID[2:5],
        "Ask aside",
    ]

    gate.open()
    assert (await running.result()).text == "Reply three"
    assert await shown(source, "Go on") == SAID[:7]
