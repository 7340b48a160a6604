import pytest

import hostler
from hostler import details, events
from hostler.testing import Call, Delegate, Gate, Shell, Think
from support import among, first, of, play, processes, stored, text_of, timeline, until

TASK = {"description": "Subtask", "prompt": "Make a file"}
IN_THE_BACKGROUND = {
    "claude": Call("Agent", TASK | {"run_in_background": True}),
    "codex": Call("spawn_agent", {"message": "Make a file", "task_name": "subtask", "fork_turns": "none"}),
    "opencode": Call("task", TASK | {"subagent_type": "general", "background": True}),
}
WAKES = {"claude", "opencode"}  # Codex keeps a subagent's answer for the next prompt
SHOWS_PROMPTS = {"codex": "gpt-5.5"}  # its default model encrypts what it tells a subagent


async def test_a_subagent_has_its_own_timeline_and_requests_and_its_end_is_not_the_turns(
    begin, model, home, agent, lacking
):
    child = [Think("Where, though?"), Shell("echo made | tee made")], "The child's answer"
    model.script(Delegate("Make a file", "Carpentry"), *child, [gate := Gate(), "The parent's answer"])
    conversation = await begin(model=SHOWS_PROMPTS.get(agent))
    turn = await conversation.send("Delegate")

    asked = await first(events.RequestOpened, turn)
    [running] = await conversation.subagents()
    assert (running.status, running.subagent) == ("running", asked.subagent)
    assert asked.detail == details.Shell("echo made | tee made")
    assert [each.subagent for each in await conversation.requests()] == [asked.subagent]
    await conversation.allow(asked.request)
    await gate.reached()
    assert (await conversation.info()).state == "running"
    gate.open()
    log = [event async for event in turn]

    parents, childs = timeline(log), timeline(log, asked.subagent)
    assert (log[-1].status, log[-1].text) == ("completed", "The parent's answer")
    assert text_of(events.TextDelta | events.ReasoningDelta, parents) == "The parent's answer"
    assert "The child's answer" in model.requests[-1].text
    assert [each.text for each in of(events.UserMessage, childs)] == ["Make a file"]
    assert text_of(events.ReasoningDelta, childs) == "Where, though?"
    assert text_of(events.TextDelta, childs) == "The child's answer"
    assert [(each.item, each.output.strip()) for each in of(events.ToolEnded, childs)] == [(asked.item, "made")]
    assert (home.workspace / "made").exists()
    assert (log[-1].usage.input_tokens, log[-1].usage.output_tokens) == (40, 20)

    [subagent] = await conversation.subagents()
    [call] = [each for each in of(events.ToolEnded, parents) if isinstance(each.detail, details.Delegate)]
    assert (subagent.status, subagent.item, subagent.subagent) == ("completed", call.item, call.detail.subagent)
    assert subagent.description
    assert subagent.subtitle

    if "adopt" in lacking:
        with pytest.raises(hostler.Unsupported, match="lacks the feature `adopt`"):
            await conversation.adopt(subagent.subagent)
    else:
        adopted = await conversation.adopt(subagent.subagent)
        assert text_of(events.TextDelta, await stored(adopted)) == "The child's answer"
        for _ in "in the parent's process", "in a new one":
            model.script("The child again")
            assert (await play(adopted, "And paint it"))[-1].text == "The child again"
            assert among(model.requests[-1].text, "The child's answer", "The parent's answer") == ["The child's answer"]
            await conversation.close()
    await play(conversation, "Thanks")
    assert "And paint it" not in model.requests[-1].text
    assert (await conversation.info()).turns == 2


async def test_a_background_subagent_keeps_the_agent_and_asks_between_turns(begin, model, home, agent):
    (home.hostler_home / "config.toml").write_text("idle_seconds = 0\n")
    gate = Gate()

    def reply(request):
        if "Hand it off" not in request.text:
            return "The child's answer" if request.tool_results else [gate, Shell("touch made")]
        if "The child's answer" in request.text:
            return "It is done."
        return "It is under way." if request.tool_results else IN_THE_BACKGROUND[agent]

    model.fallback = reply
    conversation = await begin(env={"OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS": "true"})
    assert (await play(conversation, "Hand it off"))[-1].text == "It is under way."
    await gate.reached()
    gate.open()

    asked = await first(events.RequestOpened, conversation.events())
    [subagent] = await conversation.subagents()
    assert (asked.turn, asked.subagent, subagent.status) == (None, subagent.subagent, "running")
    info = await conversation.info()
    assert (info.state, info.turns) == ("waiting", 1)
    await conversation.allow(asked.request)
    await until(lambda: not processes())

    log = await stored(conversation)
    assert (home.workspace / "made").exists()
    assert text_of(events.TextDelta, timeline(log, asked.subagent)) == "The child's answer"
    assert [each.status for each in await conversation.subagents()] == ["completed"]
    later = [event for event in log if event.turn != 1]
    assert [each.origin for each in of(events.TurnStarted, later)] == ["agent"] * (agent in WAKES)
    assert [(end.status, end.text) for end in of(events.TurnEnded, later)] == [("completed", "It is done.")] * (
        agent in WAKES
    )
    assert (await conversation.info()).usage.input_tokens == 10 * len(model.requests)


@pytest.mark.parametrize("agent", ["claude"])  # no other agent wakes for a command
async def test_a_turn_that_the_agent_begins_is_steered_and_queued_behind_like_any(begin, model, home):
    model.script(Call("Bash", {"command": "mkfifo pipe && cat pipe", "run_in_background": True}), "It is under way.")
    conversation = await begin(approve="auto")
    log = await play(conversation, "Listen")
    await until(lambda: processes("cat", "pipe"))

    model.script(["It has ended", gate := Gate()], "Steered.", "Answered.")
    (home.workspace / "pipe").write_text("Heard")
    await first(events.TextDelta, conversation.events(), after=log[-1].seq)
    queued = await conversation.send("Queued")
    await conversation.steer("Say more")
    gate.open()
    await queued.result()

    log = await stored(conversation)
    assert [each.origin for each in of(events.TurnStarted, log)] == ["user", "agent", "user"]
    assert [each.text for each in of(events.TurnEnded, log)] == ["It is under way.", "Steered.", "Answered."]
