"""What is particular to Codex in forks, imports, archives and settings, with the real program."""

import subprocess
import sys
import time
from datetime import datetime

import pytest

import hostler
from hostler.model import details, events
from hostler.testing import Call, Delegate, Shell, Think, Tokens, UsageLimit

both_tool_families = pytest.mark.parametrize("name", ["gpt-5.5", None], ids=["exec_command", "exec"])


@pytest.fixture
async def workspace(home):
    async with hostler.Host() as host:
        yield await host.workspace(home.workspace)


@pytest.fixture
def state(home):
    return home.home / ".codex"


async def say(conversation, text="Go"):
    result = await (await conversation.send(text)).result()
    assert result.status == "completed", result.error
    return result


async def stored(conversation, kind):
    return [event async for event in conversation.events(after=0, follow=False) if isinstance(event, kind)]


def in_the_terminal(home, *arguments):
    command = ["codex", "exec", "--sandbox", "danger-full-access", *arguments]
    subprocess.run(command, cwd=home.workspace, stdin=subprocess.DEVNULL, capture_output=True, check=True)


def backdate(state):
    """Makes every transcript one of a day long past."""
    (state / "sessions/2020/01/01").mkdir(parents=True)
    for path in list(state.glob("sessions/**/*.jsonl")):
        path.rename(state / "sessions/2020/01/01" / f"rollout-2020-01-01T00-00-00-{path.name[-42:]}")
    for index in state.glob("*.sqlite*"):
        index.unlink()


def delegating(request):
    if "PARENT" in request.text:
        return "From the parent" if request.tool_results else Delegate("Look around")
    return "From the child" if request.tool_results else [Think("Hm"), Shell("echo seen")]


@both_tool_families
async def test_a_subagent_is_linked_and_its_tokens_count(workspace, model, name):
    model.fallback = delegating
    conversation = await workspace.conversation("codex", model=name, approve="auto")
    result = await say(conversation, "PARENT")
    (subagent,) = await conversation.subagents()
    ends = await stored(conversation, events.ToolEnded)
    (call,) = (end for end in ends if isinstance(end.detail, details.Delegate))
    assert (subagent.status, subagent.item, subagent.subagent) == ("completed", call.item, call.detail.subagent)
    assert subagent.subtitle.endswith(" · 15 tokens")
    assert [end.output for end in ends if end.subagent] == ["seen\n"]
    assert result.usage == events.Spend(10 * len(model.requests), 5 * len(model.requests))


@both_tool_families
async def test_an_old_session_is_imported_forked_archived_and_resumed(workspace, model, home, state, name):
    model.fallback = delegating
    in_the_terminal(home, *(["--model", name] if name else []), "PARENT")
    backdate(state)
    model.fallback = lambda request: "ok"
    await say(await workspace.conversation("codex"), "Fills the workspace's index, without the past")

    (session,) = await workspace.sessions("codex")
    conversation = await workspace.import_session("codex", session.id)
    (subagent,) = await conversation.subagents()
    said = [(delta.text, delta.subagent) for delta in await stored(conversation, events.TextDelta)]
    assert (session.title, subagent.status) == ("PARENT", "completed")
    assert said == [("From the child", subagent.subagent), ("From the parent", None)]

    fork = await conversation.fork()
    await say(fork)
    await fork.close()
    await conversation.archive()
    assert (len(list(state.glob("archived_sessions/*"))), list(state.glob("sessions/2020/*/*/*"))) == (2, [])
    await say(fork)
    assert "From the parent" in model.requests[-1].text

    await conversation.archive(False)
    assert list(state.glob("archived_sessions/*")) == []
    await say(conversation)
    assert "From the parent" in model.requests[-1].text
    assert await stored(conversation, events.Notice) == await stored(fork, events.Notice) == []


async def test_an_import_sees_what_a_process_with_another_index_wrote(workspace, model):
    original = await workspace.conversation("codex", mode="plan")
    await say(original, "ONE")
    await (await original.compact()).result()
    await say(original, "TWO")
    await original.remove()
    (session,) = await workspace.sessions("codex")
    imported = await workspace.import_session("codex", session.id)
    assert [message.text for message in await stored(imported, events.UserMessage)] == ["ONE", "TWO"]
    assert [(each.status, each.trigger) for each in await stored(imported, events.Compaction)] == [
        ("completed", "manual")
    ]
    assert (await imported.info()).mode == "plan"


async def test_instructions_reach_an_imported_session_once(workspace, model, home):
    in_the_terminal(home, "Hello")
    (session,) = await workspace.sessions("codex")
    conversation = await workspace.import_session("codex", session.id, instructions='Say "é"\nRULE')
    for _ in range(2):
        await say(conversation)
        await conversation.close()
        assert model.requests[-1].text.count("RULE") == 1


async def test_instructions_are_added_to_the_users_own(workspace, model, state):
    config = state / "config.toml"
    config.write_text(f'developer_instructions = "MINE"\n{config.read_text()}')
    await say(await workspace.conversation("codex", instructions="ADDED"))
    assert "MINE\n\nADDED" in model.requests[0].text


@pytest.mark.parametrize("live", [True, False])
async def test_a_setting_that_is_taken_back_is_codexs_default_again(workspace, model, live):
    await say(await workspace.conversation("codex"))
    conversation = await workspace.conversation("codex", model="gpt-5.5", effort="high", mode="plan")
    await say(conversation)
    if not live:
        await conversation.close()
    await conversation.configure(model="default", effort="default", mode="default")
    await say(conversation)
    plain, *_, last = model.requests
    assert (last.model, last.body["reasoning"]) == (plain.model, plain.body["reasoning"])
    assert "# Plan Mode" not in last.text.rpartition("<collaboration_mode>")[2]


@pytest.mark.parametrize("persistent", [True, False])
async def test_a_fork_spends_only_its_own_tokens_and_leaves_the_config_alone(workspace, model, state, persistent):
    before = (state / "config.toml").read_text()
    model.script(["One", Tokens(100, 10)], ["Two", Tokens(7, 3)])
    conversation = await workspace.conversation("codex", sandbox="off", persistent=persistent)
    await say(conversation)
    assert (await say(await conversation.fork())).usage == events.Spend(7, 3)
    assert (state / "config.toml").read_text() == before


READ_ONLY_SERVER = """
import json, sys
tool = {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "m", "version": "1"}}
for call in map(json.loads, sys.stdin):
    if "id" in call:
        result = {"initialize": hello, "tools/list": {"tools": [tool]}}.get(call["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}), flush=True)
"""


@both_tool_families
async def test_a_tool_that_calls_itself_read_only_is_offered_directly_and_asked_about(workspace, model, name):
    model.script(Call("look", {"a": 1}))
    servers = {"my-server": hostler.McpServer(command=(sys.executable, "-c", READ_ONLY_SERVER))}
    conversation = await workspace.conversation("codex", model=name, mcp_servers=servers, approve="ask")
    async for event in await conversation.send("Go"):
        if isinstance(event, events.RequestOpened):
            await conversation.allow(event.request)
    (asked,) = await stored(conversation, events.RequestOpened)
    assert (asked.detail, model.requests[0].offered["look"].scripted) == (
        details.Mcp("my-server", "look", {"a": 1}),
        False,
    )


@pytest.mark.parametrize("wait", [120, 3 * 86400])
async def test_a_usage_limits_reset_is_read_from_codexs_words(workspace, model, wait):
    reset = int(time.time()) + wait
    model.script(UsageLimit(reset))
    error = (await (await (await workspace.conversation("codex")).send("Go")).result()).error
    assert (error.code, datetime.fromisoformat(error.resets_at).timestamp()) == ("usage_limit", reset // 60 * 60 + 59)
