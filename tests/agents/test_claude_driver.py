"""The driver's signals, with the real Claude Code and no host."""

import asyncio
import json
import os
import sys
import uuid
from contextlib import AsyncExitStack

import pytest

from hostler.agents.base import ForkPoint, Launch
from hostler.agents.claude import AGENT, history
from hostler.agents.claude.state import project_directory
from hostler.agents.signals import Asked, Finished, Recalled, Spent
from hostler.model import details, events
from hostler.model.errors import AgentFailed, SessionLost
from hostler.model.prompts import Allow
from hostler.model.settings import McpServer, Settings
from hostler.testing import Call, Delegate, Fail, Gate, Say, Shell, Think, Tokens, UsageLimit

SUBSCRIPTION = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "made-up"}
SERVER = """
import json, sys
results = {
    "initialize": {
        "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}
    },
    "tools/list": {"tools": [{"name": "a.b__c", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "called"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        known = request["method"] in results
        body = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "No."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
"""


class Running:
    """Every request is allowed."""

    def __init__(self, launch):
        self.seen, self.signals = [], asyncio.Queue()
        self.driver = AGENT.driver(launch, lambda line: self.process.stdin.write(line), self.emit)

    def emit(self, signals):
        for signal in signals:
            self.signals.put_nowait(signal)

    async def read(self):
        async for line in self.process.stdout:
            self.driver.receive(line)

    async def until(self, kind=Finished, when=lambda signal: True):
        async with asyncio.timeout(30):
            while True:
                self.seen.append(signal := await self.signals.get())
                if isinstance(signal, Asked):
                    await self.driver.reply(signal.key, Allow())
                if isinstance(signal, kind) and when(signal):
                    return signal

    async def turn(self, text="Go"):
        await self.driver.prompt(message(text))
        return await self.until()


def message(text):
    return events.UserMessage(str(uuid.uuid4()), text)


def only(seen, kind):
    return [each for each in seen if isinstance(each, kind)]


@pytest.fixture
async def spawn(home):
    async def end(running, reader):
        if running.process.returncode is None:
            running.process.terminate()
        await reader
        await running.process.wait()

    async def spawn(session=None, fork=None, sessionless=False, env=None, **settings):
        env, settings = home.env | (env or {}), Settings(**settings)
        running = Running(
            Launch(
                cwd=home.workspace,
                env=env,
                settings=settings,
                session=session,
                cache=None,
                fork=fork,
                sessionless=sessionless,
            )
        )
        call = running.driver.invocation()
        running.process = await asyncio.create_subprocess_exec(
            "claude", *call.args, cwd=home.workspace, env=env | call.env, stdin=-1, stdout=-1, limit=2**24
        )
        stack.push_async_callback(end, running, asyncio.create_task(running.read()))
        running.session = await running.driver.start()
        return running

    async with AsyncExitStack() as stack:
        yield spawn


async def test_steers_during_the_last_text_share_the_one_end(spawn, model):
    model.script([Say("First."), gate := Gate()], "Second.")
    running = await spawn()
    await running.driver.prompt(message("Go"))
    await gate.reached()
    assert await running.driver.steer(message("Left")) and await running.driver.steer(message("Right"))
    gate.open()
    assert (await running.until()).status == "completed"
    assert "Left" in model.requests[-1].text and "Right" in model.requests[-1].text
    assert not await running.driver.steer(message("Late"))
    await running.turn()
    assert len(only(running.seen, Finished)) == 2


@pytest.mark.parametrize("env", [{}, SUBSCRIPTION])
async def test_cost_comes_while_the_turn_runs_and_leaves_out_a_sessions_past(spawn, model, env):
    model.script(["Before.", Tokens(150_000, 0)], [Shell("sleep 600"), Tokens(50_000, 0)])
    first = await spawn(env=env, model="sonnet")
    await first.turn()
    price = sum(each.usage.cost_usd or 0 for each in only(first.seen, Spent)) / 3
    first.process.terminate()
    await first.process.wait()
    running = await spawn(first.session, env=env, model="sonnet")
    await running.driver.prompt(message("Go"))
    early = await running.until(Spent, lambda spent: spent.usage.cost_usd)
    assert early.usage.cost_usd == pytest.approx(price, abs=0.011)
    await running.driver.abort()
    await running.until()
    assert sum(each.usage.cost_usd or 0 for each in only(running.seen, Spent)) == pytest.approx(price)


@pytest.mark.parametrize(
    ("env", "step", "code", "resets_at"),
    [
        (SUBSCRIPTION, UsageLimit(4102444800), "usage_limit", "2100-01-01T00:00:00.000Z"),
        ({}, Fail(400, "Your credit balance is too low to access the API.", repeat=True), "usage_limit", None),
        ({}, Fail(429, repeat=True), "model_failed", None),
    ],
)
async def test_a_usage_limit_is_told_from_a_passing_refusal(spawn, model, env, step, code, resets_at):
    model.script(step)
    error = (await (await spawn(env=env)).turn()).error
    assert (error.code, error.resets_at) == (code, resets_at)


async def test_a_compaction_that_fails_or_is_stopped_says_so(spawn, model):
    running = await spawn()
    await running.turn()
    model.script(Fail(400, "No room.", repeat=True))
    await running.driver.compact()
    assert "No room." in (await running.until()).error.message
    model.script(gate := Gate())
    await running.driver.compact()
    await gate.reached()
    await running.driver.abort()
    assert (await running.until()).status == "stopped"
    assert [each.text for each in only(running.seen, events.TextDelta)] == ["ok"]


async def test_a_fork_holds_its_turn_however_that_ended(spawn, model):
    model.script("Answer-1", [Say("Answer-2"), Gate()], Fail(400, repeat=True))
    source = await spawn(instructions="Old rule")
    ends = [await source.turn("Prompt-1")]
    await source.driver.prompt(message("Prompt-2"))
    await source.until(events.TextDelta)
    await source.driver.abort()
    ends += [await source.until(), await source.turn("Prompt-3")]
    model.script()
    await source.turn("Prompt-4")
    for number, end in enumerate(ends, 1):
        await (await spawn(fork=ForkPoint(source.session, end.anchor), instructions="New rule")).turn()
        text = model.requests[-1].text
        assert f"Prompt-{number}" in text and f"Prompt-{number + 1}" not in text
        assert "New rule" in text and "Old rule" not in text
    with pytest.raises(SessionLost):
        await spawn(fork=ForkPoint(source.session, str(uuid.uuid4())))


async def test_a_fork_can_begin_at_a_compaction(spawn, model):
    model.fallback = lambda request: "The gist."
    source = await spawn()
    await source.turn()
    await source.driver.compact()
    end = await source.until()
    await source.turn("Afterwards")
    await (await spawn(fork=ForkPoint(source.session, end.anchor))).turn()
    assert "being continued" in model.requests[-1].text and "Afterwards" not in model.requests[-1].text


async def test_mcp_calls_keep_their_true_names_and_only_python_tools_skip_the_asking(spawn, model):
    server = McpServer(command=(sys.executable, "-c", SERVER))
    model.script(Call("mcp__hostler__x__a_b__c", {"n": 1}), Call("mcp__hostler__a_b__c", {}))
    running = await spawn(mode="manual", mcp_servers={"hostler__x": server, "hostler": server})
    await running.turn()
    calls = [details.Mcp("hostler__x", "a.b__c", {"n": 1}), details.Mcp("hostler", "a.b__c", {})]
    assert [each.detail for each in only(running.seen, events.ToolStarted)] == calls
    assert [each.detail for each in only(running.seen, Asked)] == calls[:1]
    assert model.requests[-1].tool_results == ["called", "called"]
    with pytest.raises(AgentFailed, match="'gone' did not start: Executable not found"):
        await spawn(mcp_servers={"gone": McpServer(command=("no-such-server",))})


@pytest.mark.parametrize(("own", "expected"), [({"model": "sonnet"}, "sonnet"), ({}, "opus")])
async def test_settings_change_live_and_a_new_process_goes_back_to_the_default(spawn, model, home, own, expected):
    (home.home / ".claude/settings.json").write_text(json.dumps(own))
    running = await spawn(model="opus", effort="max", mode="plan")
    assert await running.driver.configure(Settings(model="haiku", effort="high", mode="manual"))
    await running.turn()
    assert "haiku" in model.requests[-1].model and model.requests[-1].body["output_config"]["effort"] == "high"
    assert not await running.driver.configure(Settings())
    await (await spawn(running.session)).turn()
    assert expected in model.requests[-1].model


async def test_the_offer_costs_no_call_and_leaves_no_session(spawn, model, home):
    running = await spawn(sessionless=True)
    offer = await running.driver.offer()
    running.process.terminate()
    await running.process.wait()
    assert {"manual", "plan", "acceptEdits"} < {mode.id for mode in offer.modes}
    assert offer.models[0].default and offer.models[0].efforts[:2] == ("default", "low")
    assert model.requests == [] == list(home.home.rglob("*.jsonl"))


async def test_a_background_subagent_has_its_timeline(spawn, model):
    gate, start = Gate(), Call("Agent", {"description": "Aside", "prompt": "Help", "run_in_background": True})
    model.script(start)
    model.fallback = lambda request: [gate, "Helped."] if request.prompt == "Help" else "ok"
    running = await spawn()
    await running.turn()
    gate.open()
    await running.until()
    own = [each for each in only(running.seen, events.BaseEvent) if each.subagent]
    assert [each.text for each in only(own, events.UserMessage | events.TextDelta)] == ["Help", "Helped."]
    assert [each.status for each in only(own, events.SubagentUpdated) if each.status] == ["running", "completed"]
    assert only(running.seen, events.ToolEnded)[0].detail.subagent == own[0].subagent
    assert only(running.seen, events.Raw) == []


async def test_a_history_tells_what_was_seen_live(spawn, model):
    both = [Think("Hm."), Shell("echo a"), Shell("echo b")]
    model.script(both, Delegate("Help"), Delegate("Deeper"), "Deep.", Shell("touch made"), "Helped.", "Done.")
    running = await spawn(mode="manual")
    await running.turn("One")
    await running.driver.compact()
    await running.until()
    await running.driver.configure(Settings(model="sonnet", mode="manual"))
    await running.turn("Two")
    running.process.terminate()
    await running.process.wait()

    driver = (await spawn(sessionless=True)).driver
    assert [each.id for each in await driver.sessions(5)] == [running.session]
    stored = [each async for batch in driver.history(running.session) for each in batch]
    for kind, fields in [
        (events.TextDelta | events.ReasoningDelta, ("item", "text", "subagent")),
        (events.ToolStarted | events.ToolEnded, ("item", "detail", "subagent")),
        (Finished, ("status",)),
    ]:
        live, told = ([[getattr(each, f) for f in fields] for each in only(s, kind)] for s in (running.seen, stored))
        assert sorted(told, key=repr) == sorted(live, key=repr)
    assert [each.text for each in only(stored, events.UserMessage)] == ["One", "Help", "Deeper", "/compact", "Two"]
    assert [(each.status, each.trigger) for each in only(stored, events.Compaction)] == [("completed", "manual")]
    assert only(stored, Finished)[::2] == only(running.seen, Finished)[::2]
    assert all(each.time for each in only(stored, events.BaseEvent))
    assert "sonnet" in only(stored, Recalled)[-1].model
    child, grandchild = (each for each in only(stored, events.SubagentUpdated) if each.status)
    assert grandchild.parent == child.subagent == only(running.seen, Asked)[-1].subagent


def row(name, parent, kind="user"):
    body = {"id": name, "model": "m", "content": name}
    return json.dumps({"type": kind, "uuid": name, "parentUuid": parent, "message": body}) + "\n"


async def texts(root, session):
    told = [each async for batch in history.read(root, session) for each in batch]
    return [each.text for each in only(told, events.UserMessage | events.TextDelta)]


async def test_a_history_leaves_out_an_abandoned_branch_and_a_line_cut_short(tmp_path):
    session = str(uuid.uuid4())
    lines = [row("a", None), row("b", "a", "assistant"), row("x", "b"), row("y", "x", "assistant"), "\n"]
    lines += [row("c", "b"), row("d", "c", "assistant"), row("e", "d")[:-9]]
    (tmp_path / f"{session}.jsonl").write_text("".join(lines), "utf-8-sig", newline="\r\n")
    assert await texts(tmp_path, session) == ["a", "b", "c", "d"]


async def test_only_a_plain_file_in_the_workspaces_folder_is_a_session(spawn, home):
    root = project_directory(home.env, home.workspace)
    root.mkdir(parents=True)
    link, fifo, foreign, real = (str(uuid.uuid4()) for _ in range(4))
    first = json.dumps({"type": "user", "cwd": str(home.workspace)}) + "\n"
    (root.parent / "other.jsonl").write_text(first + row("secret", None))
    (root / f"{link}.jsonl").symlink_to(root.parent / "other.jsonl")
    os.mkfifo(root / f"{fifo}.jsonl")
    (root / f"{foreign}.jsonl").write_text('{"type": "user", "cwd": "/elsewhere"}\n')
    (root / f"{real}.jsonl").write_text(first + '{"customTitle": "Mine"}\n{"aiTitle": "Guessed"}\n')
    sessions = await (await spawn(sessionless=True)).driver.sessions(5)
    assert [(each.id, each.title) for each in sessions] == [(real, "Mine")]
    for session in link, fifo, "../other":
        with pytest.raises(SessionLost):
            await texts(root, session)


@pytest.mark.parametrize("status", ["stopped", "failed"])
async def test_a_subagent_that_is_cut_short_says_how(spawn, model, status):
    gate = Gate()
    model.script(Delegate("Help"))
    model.fallback = lambda request: [gate, Fail(400)] if request.prompt == "Help" else "ok"
    running = await spawn()
    await running.driver.prompt(message("Go"))
    await gate.reached()
    if status == "stopped":
        await running.driver.abort()
    else:
        gate.open()
    await running.until()
    assert [each.status for each in only(running.seen, events.SubagentUpdated) if each.status] == ["running", status]
