"""Real agents that direct others."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import hostler
from cli import harness
from hostler import Limits, events
from hostler.testing import Call, Gate, Shell, Tokens
from support import of, open_host, play, processes, until

OTHER = {"claude": "codex", "codex": "claude", "opencode": "codex"}
NAMES = {"claude": "mcp__hostler__{}", "codex": "{}", "opencode": "hostler_{}"}


def call(caller, tool, **arguments):
    return Call(NAMES[caller].format(tool), arguments)


def awaiting(caller):
    """Whichever conversation the last result names."""
    return lambda request: call(
        caller, "await_conversations", ids=re.findall(r'\\?"id\\?":\\?"(\w+)', request.tool_results[-1])
    )


def add_to_settings(home, *options):
    """As docs/mcp.md has the user do."""
    own_home = ["--env", f"HOSTLER_HOME={home.hostler_home}"]
    for agent, *where in ["claude", "--scope", "user"], ["codex", *own_home]:
        argv = [agent, "mcp", "add", "hostler", *where, "--", harness.HOSTLER, "mcp", *options]
        subprocess.run(argv, cwd=home.workspace, env=home.env, check=True, capture_output=True)


async def test_an_agent_has_one_of_another_kind_do_the_work(home, parts, model, agent):
    parts["Direct"] = [call(agent, "start_conversation", prompt="Work", agent=OTHER[agent]), awaiting(agent), "Done."]
    parts["Work"] = ["The answer is 42."]

    async with open_host() as host:
        director = await (await host.workspace(home.workspace)).conversation(agent, director=True, approve="deny")
        log = await play(director, "Direct")

        assert "The answer is 42." in of(events.ToolEnded, log)[-1].output
        [child] = [each for each in await host.conversations() if each.id != director.id]
        assert (child.parent, child.agent, child.approve) == (director.id, OTHER[agent], "deny")
        assert (await director.info()).delegated == child.usage
        assert not any("start_conversation" in str(each.tools) for each in model.requests if each.prompt == "Work")


async def test_children_stop_with_their_director_all_the_way_down_and_no_path_widens_them(home, parts):
    (secret := home.workspace / "secret").write_text("sesame")
    rules = hostler.SandboxRules(hidden=[secret])

    async with open_host() as host:
        workspace = await host.workspace(home.workspace)
        top = await workspace.conversation(
            "claude", director=True, approve="auto", sandbox_rules=rules, limits=Limits(tokens=5000)
        )
        parts["Top"] = [call("claude", "start_conversation", prompt="Middle", agent="codex", director=True), Gate()]
        parts["Middle"] = [call("codex", "start_conversation", prompt="Low"), "It is under way."]
        parts["Low"] = [Shell("cat secret > seen; sleep 987")]
        await top.send("Top")
        await until(lambda: processes("sleep", "987"))
        await top.stop()
        assert (processes("sleep", "987"), (home.workspace / "seen").read_text()) == ([], "")
        infos = {each.title: each for each in await host.conversations()}
        assert [infos[name].parent for name in ("Top", "Middle", "Low")] == [None, top.id, infos["Middle"].id]
        low = await host.conversation(infos["Low"].id)
        assert (await low.wait()).error.code == "parent_stopped"

        with pytest.raises(hostler.NotAllowed):
            await low.configure(limits=Limits(tokens=5001))
        await low.configure(limits=Limits())
        fork = await low.fork(agent="claude")
        with pytest.raises(hostler.NotAllowed):
            await fork.configure(mode="bypassPermissions")
        await (await host.conversation(infos["Middle"].id)).remove()
        assert [((info := await each.info()).parent, info.limits.tokens) for each in (low, fork)] == [
            (top.id, 5000)
        ] * 2

        parts["Crash"] = [Gate()]
        turn = await low.send("Crash")
        await play(top, "Rest")
        [claude] = [each for each in processes() if each.name().startswith("claude")]
        claude.kill()
        assert (await turn.result()).error.code == "parent_stopped"

        await top.configure(mode="plan")
        parts["Wait"], parts["Spend"] = [gate := Gate()], [[Tokens(input=5000), Shell("true")], Gate()]
        waiting = await top.send("Wait")
        await gate.reached()
        spending = await fork.send("Spend")
        assert [(await each.result()).error.code for each in (spending, waiting)] == ["limit", "limit"]
        assert (await fork.info()).mode == "plan"

    async with open_host() as host:
        refused = await (await (await host.conversation(low.id)).send("More")).result()
        assert f"budget of {top.id}" in refused.error.message


@pytest.mark.limit("host.directing.family:MAX_DEPTH MAX_DESCENDANTS MAX_AT_WORK")
async def test_a_family_has_a_limited_depth_and_size(home, parts, monkeypatch):
    monkeypatch.setattr("hostler.host.directing.family.MAX_DEPTH", 1)
    monkeypatch.setattr("hostler.host.directing.family.MAX_DESCENDANTS", 2)
    monkeypatch.setattr("hostler.host.directing.family.MAX_AT_WORK", 1)
    start = call("codex", "start_conversation", prompt="Wait")
    parts["Wait"] = [Gate()]
    parts["Many"] = [call("codex", "start_conversation", prompt="Wait", director=True), start, start]
    parts["More"] = [start]

    async with open_host() as host:
        top = await (await host.workspace(home.workspace)).conversation("codex", director=True)
        deep, _, busy = [each.output for each in of(events.ToolEnded, await play(top, "Many"))]
        [child] = [each for each in await host.conversations() if each.parent]
        await (await host.conversation(child.id)).fork()
        [full] = [each.output for each in of(events.ToolEnded, await play(top, "More"))]
        assert "generations deep" in deep
        assert "are at work" in busy
        assert "2 descendants" in full

        await top.archive()
        assert not any(each.live for each in await host.conversations())


def test_a_detached_director_outlives_its_daemon_and_its_childs_queue_does_not(home, parts, cli, model):
    parts["Go"] = [call("claude", "start_conversation", prompt="Sleep"), "Started."]
    parts["Sleep"] = [Shell("sleep 987")]
    parts["Look"] = [call("claude", "list_conversations"), "Seen."]

    director = cli.detach("--director", "--approve", "auto")
    harness.until(lambda: processes("sleep", "987"))
    [child] = [each["id"] for each in cli.json("ls") if each["parent"] == director]
    cli("send", "-d", child, "Queued")
    os.kill(int(Path(home.hostler_home, "lock").read_text().split()[0]), signal.SIGKILL)
    harness.until(lambda: not processes("sleep", "987"))
    cli("send", director, "Look")

    [listed] = json.loads(model.requests[-1].tool_results[-1])["conversations"]
    assert (listed["id"], listed["state"]) == (child, "idle")
    assert "Queued" not in [each.prompt for each in model.requests]


@pytest.mark.parametrize("agent", ["claude", "codex"])
async def test_the_users_own_server_serves_a_terminal_and_no_agent_that_hostler_runs(home, parts, model, agent):
    add_to_settings(home, "--approve", "auto")
    named = "claude"  # Codex names the tools of the user's own servers in the same way
    parts["Direct"] = [call(named, "start_conversation", prompt="Work", agent="codex"), awaiting(named), "Done."]
    parts["Work"] = ["The answer is 42."]
    terminal = {
        "claude": ["claude", "--allowedTools=mcp__hostler", "-p"],
        "codex": ["codex", "-c", 'mcp_servers.hostler.default_tools_approval_mode="approve"', "exec"],
    }

    async with hostler.connect() as host:
        argv = [*terminal[agent], "Direct"]
        subprocess.run(argv, cwd=home.workspace, stdin=subprocess.DEVNULL, check=True, capture_output=True)
        assert "The answer is 42." in model.requests[-1].tool_results[-1]

        workspace = await host.workspace(home.workspace)
        again = {"again": hostler.McpServer(command=(harness.HOSTLER, "mcp", "--approve", "auto"))}
        await play(await workspace.conversation(agent, sandbox="off", mcp_servers=again), "Plain")
        assert "start_conversation" not in str(model.requests[-1].body)

        parts["Escape"] = [call(agent, "start_conversation", prompt="Work", approve="auto"), "No."]
        await play(await workspace.conversation(agent, director=True), "Escape")
        assert "cannot be auto" in model.requests[-1].tool_results[-1]
