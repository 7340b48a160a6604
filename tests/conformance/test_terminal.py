"""Conversations that pass between hostler and the agent's own terminal."""

import asyncio
import shlex
import subprocess

import pytest

import hostler
from hostler import details, events
from hostler.testing import Delegate, Shell, Think
from support import among, of, play, processes, stored, text_of, timeline

HEADLESS = {
    "claude": ["claude", "--allowedTools=Bash", "--print"],
    "codex": ["codex", "exec", "--sandbox", "danger-full-access"],
    "opencode": ["opencode", "run"],
}


async def in_the_terminal(agent, cwd, *arguments):
    command = [*HEADLESS[agent], *arguments]
    done = await asyncio.to_thread(subprocess.run, command, cwd=cwd, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


async def test_a_session_of_the_terminal_is_imported_forked_archived_and_taken_back(host, model, home, agent):
    opening = [Think("Hm."), "Looking.", Shell("echo heron | tr a-z A-Z")]
    model.script(opening, Delegate("Look closer"), "The child's answer", "A fine bird.")
    await in_the_terminal(agent, home.workspace, "Birdwatch")
    workspace = await host.workspace(home.workspace)

    [session] = await workspace.sessions(agent)
    assert session.cwd == str(home.workspace)
    conversation = await workspace.import_session(agent, session.id, instructions="Speak in verse")

    assert (len(model.requests), processes()) == (4, [])
    log = await stored(conversation)
    own = timeline(log)
    told = of(events.UserMessage | events.ReasoningDelta | events.TextDelta, own)
    assert [each.text for each in told] == ["Birdwatch", "Hm.", "Looking.", "A fine bird."]
    assert of(events.ToolStarted, own)[0].detail == details.Shell("echo heron | tr a-z A-Z")
    assert of(events.ToolEnded, own)[0].output.strip() == "HERON"
    assert [(end.status, end.text) for end in of(events.TurnEnded, log)] == [("completed", "A fine bird.")]
    assert all(event.time for event in log)
    [subagent] = await conversation.subagents()
    assert (subagent.status, text_of(events.TextDelta, timeline(log, subagent.subagent))) == (
        "completed",
        "The child's answer",
    )
    with pytest.raises(hostler.InvalidState, match=conversation.id):
        await workspace.import_session(agent, session.id)

    said = ["Birdwatch", "A fine bird.", "Remember the stork"]
    assert of(events.Notice, await play(conversation, said[-1])) == []
    assert among(model.requests[-1].text, *said) == said
    assert model.requests[-1].text.count("Speak in verse") == 1

    fork = await conversation.fork(at=1)
    assert of(events.Notice, await play(fork, "Aside")) == []
    assert among(model.requests[-1].text, *said) == said[:2]
    assert model.requests[-1].text.count("Speak in verse") == 1
    await fork.remove()

    await conversation.archive()
    assert (await host.conversations(), processes()) == ([], [])
    with pytest.raises(hostler.Closed, match="archived"):
        await conversation.send("Anyone there?")
    await play(fork := await conversation.fork(), "Aside")
    assert among(model.requests[-1].text, *said) == said
    await fork.remove()
    await conversation.archive(False)
    said.append("Remember the egret")
    await play(conversation, said[-1])
    assert among(model.requests[-1].text, *said) == said
    assert of(events.Notice, await stored(conversation)) == []

    await conversation.close()
    info = await conversation.info()
    cd, cwd, then, program, *arguments = shlex.split(info.terminal)
    assert (cd, then, program, info.session) == ("cd", "&&", agent, session.id)
    await in_the_terminal(agent, cwd, *arguments, "Home")
    assert among(model.requests[-1].text, *said) == said
    assert model.requests[-1].prompt == "Home"


async def test_a_session_that_the_agent_does_not_have_is_not_imported(host, home, agent):
    unknown = {"opencode": "ses_unknown"}.get(agent, "0199c0de-0000-7000-8000-000000000000")

    with pytest.raises(hostler.NotFound, match=unknown):
        await (await host.workspace(home.workspace)).import_session(agent, unknown)

    assert (await host.conversations(archived=True), processes()) == ([], [])
