from typing import get_args

import pytest

from hostler import events
from hostler.model.catalog import Feature
from hostler.testing import Gate, Tokens
from support import among, of, play, processes, stored

EFFORT = {
    "claude": lambda body: body.get("output_config", {}).get("effort"),
    "codex": lambda body: body["reasoning"].get("effort"),
    "opencode": lambda body: body.get("reasoning_effort"),
}
PLANNING = {"claude": "Plan mode is active", "codex": "# Plan Mode", "opencode": "Plan Mode"}


@pytest.fixture
def _two_opencode_models(home):
    file = home.home / ".config/opencode/opencode.json"
    file.write_text(file.read_text().replace('"models": {', '"models": {"other": {"reasoning": true},'))


@pytest.mark.usefixtures("_two_opencode_models")
async def test_what_the_agent_offers_can_be_chosen_between_turns(begin, host, model, home, agent, lacking):
    offer = await (await host.workspace(home.workspace)).offer(agent)

    assert (model.requests, processes(), await host.conversations()) == ([], [], [])
    assert offer.features == set(get_args(Feature)) - lacking
    assert all(each.agent == agent and each.id and each.label and each.efforts[0] == "default" for each in offer.models)
    assert all(each.id and each.label for each in offer.modes)
    assert "plan" in [each.id for each in offer.modes]
    [default] = [each for each in offer.models if each.default]
    *_, other = (each for each in offer.models if not each.default)

    conversation = await begin()

    async def call_with(**choices):
        await conversation.configure(**choices)
        log = await play(conversation, f"Turn {(await conversation.info()).turns + 1}.")
        assert of(events.Notice, log) == []
        return model.requests[-1]

    plain = await call_with()
    effort = next(each for each in default.efforts[1:] if each != EFFORT[agent](plain.body))
    assert PLANNING[agent] not in plain.text

    changed = await call_with(effort=effort, mode="plan")
    assert (changed.model, EFFORT[agent](changed.body)) == (plain.model, effort)
    assert PLANNING[agent] in changed.text

    assert (await call_with(model=other.id, effort="default", mode="default")).model != plain.model
    info = await conversation.info()
    assert (info.model, info.mode, info.effort) == (other.id, None, None)

    again = await call_with(model="default")
    assert (again.model, EFFORT[agent](again.body)) == (plain.model, EFFORT[agent](plain.body))
    assert "Turn 1." in again.text


async def test_a_compaction_is_a_turn_whose_summary_replaces_the_history_but_not_long_instructions(begin, model):
    instructions = "".join(f'Rule {number}: say "é", never $HOME or {{env:HOME}}.\n' for number in range(7000)) + "End."
    assert len(instructions) > 300_000
    conversation = await begin(instructions=instructions)
    with_no_context = await (await conversation.compact()).result()
    assert (with_no_context.status, with_no_context.error.code) == ("failed", "invalid_state")

    model.script("A long ramble.", "Noted.")
    assert of(events.Notice, await play(conversation, "Remember the heron")) == []
    assert model.requests[-1].text.count(instructions) == 1
    assert [process for process in processes() if "Rule 1:" in " ".join(process.cmdline())] == []
    await play(conversation, "Remember the stork")

    model.script(["<summary>The gist: birds.</summary>", Tokens(700, 70)])
    log = [event async for event in await conversation.compact()]

    assert (log[1].text, log[-1].status, log[-1].text) == ("/compact", "completed", "")
    assert [(each.status, each.trigger) for each in of(events.Compaction, log)] == [
        ("loading", "manual"),
        ("completed", "manual"),
    ]
    assert (log[-1].usage.input_tokens, log[-1].usage.output_tokens) == (700, 70)
    for _ in "in the same process", "in a new one":
        assert (await play(conversation, "Which birds?"))[-1].text == "ok"
        assert among(model.requests[-1].text, "The gist: birds.", "A long ramble.") == ["The gist: birds."]
        assert model.requests[-1].text.count(instructions) == 1
        await conversation.close()
    assert "gist" not in "".join(
        each.text for each in of(events.TextDelta | events.UserMessage, await stored(conversation))
    )


async def test_a_compaction_that_is_cut_short_loses_no_history_and_swallows_no_prompt(begin, model, kill_agent):
    conversation = await begin()
    await play(conversation, "Remember the heron")
    await play(conversation, "Remember the stork")

    async def kill():
        kill_agent()

    for end, status in (conversation.stop, "stopped"), (kill, "failed"):
        model.script(["<summary>Half a gist", gate := Gate()])
        turn = await conversation.compact()
        await gate.reached()
        await end()
        assert (await turn.result()).status == status

        log = await play(conversation, "Which birds?")

        assert (log[-1].text, model.requests[-1].prompt) == ("ok", "Which birds?")
        assert of(events.Compaction | events.Notice, log) == []
        assert among(model.requests[-1].text, "the heron", "Half a gist") == ["the heron"]
