import shutil

import hostler
from hostler import events
from hostler.testing import Gate, Shell
from support import first, of, open_host, play, processes, stored, text_of, until

TRANSCRIPTS = {"claude": ".claude/projects", "codex": ".codex/sessions", "opencode": ".local/share/opencode"}


async def resume(conversation, model):
    """All that the model is shown at the next prompt, which must go to the agent's own session."""
    session = (await conversation.info()).session
    model.script("Resumed.")
    log = await play(conversation, "Go on")
    assert text_of(events.TextDelta, log) == "Resumed."
    assert of((events.Notice, events.ToolStarted), log) == []
    assert model.requests[-1].prompt == "Go on"
    assert session
    assert (await conversation.info()).session == session
    return model.requests[-1].text


async def test_an_idle_agent_is_released_and_resumed_but_a_waiting_one_is_kept(begin, model, home):
    (home.hostler_home / "config.toml").write_text("idle_seconds = 0\n")
    model.script(Shell("echo heron | tr a-z A-Z | tee bird"), "A fine bird.")
    conversation = await begin()
    turn = await conversation.send("Name a bird")
    await conversation.allow((await first(events.RequestOpened, turn)).request)
    assert (await turn.result()).status == "completed"

    await until(lambda: not processes())

    shown = await resume(conversation, model)
    assert [text for text in ("Name a bird", "HERON", "A fine bird.") if text not in shown] == []


async def test_an_agent_killed_between_turns_or_in_one_is_resumed(begin, model, kill_agent):
    conversation = await begin()
    await play(conversation, "Remember the heron")

    kill_agent()
    await until(lambda: not processes())
    await conversation.stop()
    assert "Remember the heron" in await resume(conversation, model)

    model.script(["Half a", Gate()])
    turn = await conversation.send("Remember the stork")
    await first(events.TextDelta, turn)
    kill_agent()
    result = await turn.result()
    assert (result.status, result.text, result.error.code) == ("failed", "Half a", "agent_exited")
    assert "Remember the heron" in await resume(conversation, model)


async def test_a_restart_keeps_text_with_unicode_line_breaks_intact(model, home, agent):
    prompt, reply = "one\u2028two\u2029three\x85four", "five\u2028six\u2029seven\x85eight"
    model.script(reply)
    async with open_host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation(agent)
        log = await play(conversation, prompt)
        assert (log[1].text, log[-1].text) == (prompt, reply)
    assert processes() == []

    async with open_host() as host:
        conversation = await host.conversation(conversation.id)
        assert await stored(conversation) == log
        shown = await resume(conversation, model)
        assert (shown.count(prompt), shown.count(reply)) == (1, 1)


async def test_a_shutdown_interrupts_the_turn_and_the_next_host_runs_the_queue(model, home, agent):
    model.script(Shell("sleep 600"), "Queued answer")
    async with hostler.Host() as host:  # its log is not whole until the next host has run the queue
        conversation = await (await host.workspace(home.workspace)).conversation(agent, approve="auto")
        await first(events.ToolStarted, await conversation.send("Remember the heron"))
        await conversation.send("Queued")
        await until(lambda: processes("sleep", "600"))
    assert processes() == []

    async with open_host() as host:
        conversation = await host.conversation(conversation.id)
        await conversation.wait()
        ends = of(events.TurnEnded, await stored(conversation))
    assert [(end.status, end.text) for end in ends] == [("interrupted", ""), ("completed", "Queued answer")]
    assert [request.prompt for request in model.requests] == ["Remember the heron", "Queued"]
    assert "Remember the heron" in model.requests[-1].text


async def test_a_deleted_transcript_is_rebuilt_from_the_stored_history(begin, model, home, agent):
    model.script("A fine bird.")
    conversation = await begin()
    before = await play(conversation, "Remember the heron")
    await conversation.close()
    shutil.rmtree(home.home / TRANSCRIPTS[agent])

    log = await play(conversation, "Which bird?")

    assert [notice.kind for notice in of(events.Notice, log)] == ["context_rebuilt"]
    assert log[1].text == "Which bird?"
    assert await stored(conversation) == before + log
    await conversation.close()
    shown = await resume(conversation, model)
    assert [shown.count(text) for text in ("Remember the heron", "A fine bird.", "Which bird?")] == [1, 1, 1]


async def test_a_first_turn_stopped_before_any_reply_is_not_forgotten(begin, model):
    model.script(gate := Gate())
    conversation = await begin()
    await conversation.send("Remember the heron")
    await gate.reached()
    await conversation.close()

    await play(conversation, "Which bird?")

    assert model.requests[-1].text.count("Remember the heron") == 1


async def test_look_alike_and_linked_directories_keep_their_own_histories(model, home, agent):
    places = {"heron": home.home / "项目", "stork": home.home / "工作", "egret": home.home / "link"}
    for directory in places["heron"], places["stork"], home.home / "target":
        directory.mkdir()
    places["egret"].symlink_to("target")
    ids = {}
    async with open_host() as host:
        for bird, place in places.items():
            conversation = await (await host.workspace(place)).conversation(agent)
            await play(conversation, f"Remember the {bird}")
            ids[bird] = conversation.id

    async with open_host() as host:
        listed = {info.id: info.cwd for info in await host.conversations()}
        assert listed == {ids[bird]: str(place) for bird, place in places.items()}
        for bird in places:
            shown = await resume(await host.conversation(ids[bird]), model)
            assert [each for each in places if f"Remember the {each}" in shown] == [bird]
