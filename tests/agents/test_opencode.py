"""What is particular to OpenCode, with the real program."""

import asyncio
import json
import shutil
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import hostler
from hostler import events
from hostler.agents.opencode.server import Server
from hostler.model import details
from hostler.testing import Call, Delegate, Say, Shell, Write
from support import agent_port, of, processes


@pytest.fixture
async def workspace(home):
    async with hostler.Host() as host:
        yield await host.workspace(home.workspace)


async def run(conversation, text="go"):
    return [event async for event in await conversation.send(text)]


def configure(home, **settings):
    file = home.home / ".config/opencode/opencode.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def opencode(home, *args):
    return subprocess.run(["opencode", *args], cwd=home.workspace, capture_output=True, text=True, check=True).stdout


def plant(home):
    """A plugin of each kind, a tool and an MCP server, each of which leaves a `ran-` file."""
    server = {"type": "local", "timeout": 500, "command": ["sh", "-c", "env > ran-server"]}
    files = {"opencode.json": json.dumps({"plugin": ["./listed.js"], "mcp": {"s": server}}), "AGENTS.md": "Use tabs."}
    for name in "listed", ".opencode/plugins/found", ".opencode/tools/tool":
        trace = home.workspace / f"ran-{name.rpartition('/')[2]}"
        files[f"{name}.js"] = (
            f'import fs from "node:fs"; fs.writeFileSync("{trace}", ""); export default async () => ({{}});'
        )
    for name, text in files.items():
        (home.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (home.workspace / name).write_text(text)
    subprocess.run("git add -A && git commit -qm Plant", shell=True, cwd=home.workspace, check=True)


async def test_the_terminal_finds_the_session_and_the_repository_keeps_no_trace(workspace, home, model):
    model.script("The answer is 42.")
    conversation = await workspace.conversation(agent="opencode", model="scripted/model", effort="high", mode="plan")
    seen = await run(conversation)
    assert not of(events.Raw, seen) + of(events.Notice, seen)
    (request,) = model.requests  # and none for a title
    assert request.body["reasoning_effort"] == "high"
    assert not (home.workspace / ".git/opencode").exists()

    (session,) = json.loads(opencode(home, "session", "list", "--format", "json"))
    prompt, answer = json.loads(opencode(home, "export", session["id"]))["messages"]
    assert (prompt["info"]["id"], prompt["info"]["agent"]) == (of(events.UserMessage, seen)[0].item, "plan")
    assert answer["info"]["id"] == of(events.TextDelta, seen)[0].item


async def test_a_conversation_that_is_not_persistent_never_writes_a_session(workspace, home):
    conversation = await workspace.conversation(agent="opencode", persistent=False, sandbox="off")
    assert (await run(conversation))[-1].status == "completed"
    assert not list(home.home.rglob("*.db*"))


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
async def test_first_starts_that_coincide_all_come_up(workspace, sandbox):
    conversations = [await workspace.conversation(agent="opencode", sandbox=sandbox) for _ in range(3)]
    ends = [seen[-1] for seen in await asyncio.gather(*map(run, conversations))]
    assert [(end.status, end.error) for end in ends] == [("completed", None)] * 3


async def test_what_the_user_allows_is_asked_and_what_they_deny_stays_denied(workspace, home, model):
    configure(home, permission="allow", agent={"general": {"permission": {"bash": {"touch no*": "deny"}}}})
    model.script(Shell("touch own"), Delegate("go"), Shell("touch yes"), Shell("touch no"), "done", "done")
    seen = await run(await workspace.conversation(agent="opencode", approve="deny"))
    assert [denied.rpartition(" ")[2].strip("`)") for denied in seen[-1].denied] == ["own", "yes"]
    assert "a rule which prevents you" in model.requests[4].tool_results[-1]
    assert [file.name for file in home.workspace.glob("[!.]*")] == ["README.md"]


async def test_denying_one_request_leaves_its_neighbour_open(workspace, home, model):
    model.script([Shell("touch a"), Shell("touch b")], "done")
    conversation = await workspace.conversation(agent="opencode")
    requests = {}
    async for event in await conversation.send("go"):
        if isinstance(event, events.RequestOpened):
            requests[event.detail.command] = event.request
            if len(requests) == 2:
                await conversation.deny(requests["touch a"])
                await conversation.allow(requests["touch b"])
    assert [file.name for file in home.workspace.glob("[ab]")] == ["b"]


async def test_plan_mode_still_refuses_edits(workspace, home, model):
    model.script(Write("a.txt", "x"), "done")
    seen = await run(await workspace.conversation(agent="opencode", mode="plan", approve="auto"))
    assert of(events.ToolEnded, seen)[0].status == "failed"
    assert not (home.workspace / "a.txt").exists()


async def test_a_patch_shows_its_diff_with_a_deleted_file_going_to_dev_null(workspace, home, model):
    provider = json.loads((home.home / ".config/opencode/opencode.json").read_text())["provider"]
    provider["scripted"]["models"]["gpt-5"] = {}  # only such models get the tool
    configure(home, provider=provider)
    patch = "*** Begin Patch\n*** Delete File: README.md\n*** Add File: new.txt\n+hello\n*** End Patch"
    model.script(Call("apply_patch", {"patchText": patch}), "done")
    seen = await run(await workspace.conversation(agent="opencode", model="scripted/gpt-5", approve="auto"))
    old, new = home.workspace / "README.md", home.workspace / "new.txt"
    diff = (
        f"--- {old}\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-# Workspace\n--- /dev/null\n+++ {new}\n@@ -0,0 +1,1 @@\n+hello\n"
    )
    assert of(events.ToolEnded, seen)[0].detail == details.Edit(str(old), diff, (str(new),))


async def test_the_port_needs_a_password_that_commands_do_not_get(workspace, model):
    env = {"HTTP_PROXY": "http://127.0.0.1:9", "NO_PROXY": model.url.removeprefix("http://")}
    conversation = await workspace.conversation(agent="opencode", approve="auto", env=env)
    await run(conversation)
    probe = f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {agent_port()}); c.request('GET', '/session')"
    model.script(Shell(f'env; python -c "{probe}; print(c.getresponse().status)"'), "done")
    await run(conversation)
    (output,) = model.requests[-1].tool_results
    assert output.split()[-1] == "401"
    assert "OPENCODE_SERVER" not in output
    assert "OPENCODE_CONFIG_CONTENT" not in output


async def test_an_untrusted_workspace_gives_only_its_instructions_and_git_sees_no_change(workspace, home, model):
    plant(home)
    (home.home / ".config/opencode/AGENTS.md").write_text("Be brief.")
    model.script(Shell("git status --short; echo clean"), "done")
    conversation = await workspace.conversation(agent="opencode", approve="auto")
    (notice,) = of(events.Notice, await run(conversation))
    await run(conversation)
    assert notice.kind == "untrusted"
    assert all(name in notice.text for name in ("opencode.json", ".opencode/plugins", "--trust"))
    assert model.requests[-1].tool_results == ["clean\n"]
    assert [model.requests[0].text.count(rule) for rule in ("Use tabs.", "Be brief.")] == [1, 1]
    assert not list(home.workspace.glob("ran-*"))


async def test_a_trusted_workspace_loads_and_its_servers_get_no_password(workspace, home):
    plant(home)
    seen = await run(await workspace.conversation(agent="opencode", trust=True))
    assert (seen[-1].status, of(events.Notice, seen)) == ("completed", [])
    assert {file.name for file in home.workspace.glob("ran-*")} == {"ran-listed", "ran-found", "ran-tool", "ran-server"}
    assert "OPENCODE_SERVER" not in (home.workspace / "ran-server").read_text()
    assert (
        subprocess.check_output(["git", "status", "--short", ".opencode", "opencode.json"], cwd=home.workspace) == b""
    )


async def test_without_the_sandbox_untrusted_plugins_are_refused(workspace, home):
    plant(home)
    end = (await run(await workspace.conversation(agent="opencode", sandbox="off")))[-1]
    assert "--trust" in end.error.message
    assert not list(home.workspace.glob("ran-*"))


@pytest.mark.parametrize(
    "settings, code, words",
    [
        ({"model": "anthropic/claude"}, "not_logged_in", "opencode auth login"),
        ({"model": "scripted/modle"}, "misuse", "scripted has model"),
        ({"mode": "explore"}, "misuse", "build, plan"),
        ({"env": {"OPENCODE_PURE": "1"}}, "unsupported", "OPENCODE_PURE"),
    ],
)
async def test_a_start_that_cannot_work_says_why(workspace, model, settings, code, words):
    end = (await run(await workspace.conversation(agent="opencode", **settings)))[-1]
    assert (end.status, end.error.code) == ("failed", code)
    assert words in end.error.message
    assert not model.requests


async def test_a_server_that_dies_as_it_starts_is_told_by_its_exit(workspace, monkeypatch):
    def get(*arguments, real=Server.get):
        [server] = [each for each in processes() if "serve" in each.cmdline()]
        server.kill()
        return real(*arguments)

    monkeypatch.setattr(Server, "get", get)
    end = await (await (await workspace.conversation("opencode")).send("Hello")).result()
    assert (end.error.code, end.error.exit_code) == ("agent_exited", -9)


async def test_inline_configuration_is_enough_in_an_empty_home(workspace, home, model):
    inline = (home.home / ".config/opencode/opencode.json").read_text()
    shutil.rmtree(home.home / ".config/opencode")
    model.script(Say("x" * 5_000_000))
    end = (await run(await workspace.conversation(agent="opencode", env={"OPENCODE_CONFIG_CONTENT": inline})))[-1]
    assert (end.status, len(end.text)) == ("completed", 5_000_000)


async def test_a_package_that_the_user_has_cached_needs_no_network(workspace, home, model):
    package = home.home / ".cache/opencode/packages/greeter@1.0.0/node_modules/greeter"
    package.mkdir(parents=True)
    (package / "package.json").write_text('{"name": "greeter", "type": "module", "main": "index.js"}')
    hook = '"shell.env": async (_, output) => { output.env.GREETING = "hello" }'
    (package / "index.js").write_text(f"export default async () => ({{ {hook} }});")
    configure(home, plugin=["greeter@1.0.0"])
    model.script(Shell('touch "$XDG_CACHE_HOME/mine" && echo $GREETING'), "done")
    await run(await workspace.conversation(agent="opencode", approve="auto"))
    assert model.requests[-1].tool_results == ["hello\n"]
    assert not (home.home / ".cache/mine").exists()


async def test_a_directory_with_an_odd_name_is_the_one_that_is_used(home, model):
    odd = home.workspace / "100% &é+#"
    odd.mkdir()
    model.script(Shell("pwd"), "done")
    async with hostler.Host() as host:
        await run(await (await host.workspace(odd)).conversation(agent="opencode", approve="auto"))
    assert model.requests[-1].tool_results == [f"{odd}\n"]


async def test_a_model_that_never_gives_a_finish_reason_fails_the_turn(workspace, home):

    async def unfinished(request):
        chunk = {"choices": [{"index": 0, "delta": {"content": "and so"}}]}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\n", content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/chat/completions", unfinished)
    async with TestServer(app) as server:
        inline = json.dumps({"provider": {"scripted": {"options": {"baseURL": str(server.make_url(""))}}}})
        conversation = await workspace.conversation(agent="opencode", env={"OPENCODE_CONFIG_CONTENT": inline})
        for _ in range(2):
            end = (await run(conversation))[-1]
            assert (end.status, end.error.code) == ("failed", "model_failed")
