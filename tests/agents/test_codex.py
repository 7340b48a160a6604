"""What is particular to Codex, with the real program."""

import asyncio
import base64
import json
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

import hostler
from hostler.agents.codex import AGENT
from hostler.model import details, events
from hostler.testing import Ask, Call, Cut, Delegate, Fail, Gate, Read, Say, Search, Shell, Think, Todo, Tokens, Write
from support import of

# The first has `exec_command`; the default model calls its tools from JavaScript.
both_tool_families = pytest.mark.parametrize("name", ["gpt-5.5", None], ids=["exec_command", "exec"])
both_sandboxes = pytest.mark.parametrize("sandbox", ["workspace", "off"])

MCP_SERVER = """
import json, sys
for line in sys.stdin:
    call = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "m", "version": "1"}},
        "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "echoed"}]},
    }
    if "id" in call:
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": results.get(call["method"], {})}), flush=True)
"""


@pytest.fixture
async def codex(home):
    async with hostler.Host() as host:
        workspace = await host.workspace(home.workspace)
        yield lambda **settings: workspace.conversation(agent="codex", **{"approve": "auto", **settings})


@pytest.fixture
def state(home):
    return home.home / ".codex"


async def play(conversation, text="Go", on_request=None):
    """All the events of one turn."""
    seen = []
    async for event in await conversation.send(text):
        seen.append(event)
        if on_request and isinstance(event, events.RequestOpened):
            await on_request(event)
    return seen


def configure(state, top="", tables=""):
    config = state / "config.toml"
    config.write_text(f"{top}\n{config.read_text()}\n{tables}\n")


def use_openai_login(state):
    config = state / "config.toml"
    config.write_text(
        config.read_text().replace('experimental_bearer_token = "scripted-key"', "requires_openai_auth = true")
    )


async def in_a_new_host(home, conversation=None, text="Go", **settings):
    async with hostler.Host() as host:
        if conversation:
            opened = await host.conversation(conversation)
        else:
            opened = await (await host.workspace(home.workspace)).conversation(agent="codex", **settings)
        return opened.id, await play(opened, text)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


@both_tool_families
async def test_an_ordinary_turn_is_typed_throughout(codex, model, home, name):
    command = """echo "$((1 + 1))" 'a!b' \\\\"""
    calls = Shell(command), Write("new.txt", "x\n"), Read("new.txt"), Search("Workspace")
    model.script([Think("Hm"), Todo(("Do it", "in_progress"))], *calls, "Done")
    seen = await play(await codex(model=name))
    path = str(home.workspace / "new.txt")
    assert [call.detail for call in of(events.ToolStarted, seen)] == [
        details.Shell(command),
        details.Edit(path, "--- /dev/null\n+++ b/new.txt\n@@ -0,0 +1,1 @@\n+x\n"),
        details.Read(path),
        details.Search("Workspace"),
    ]
    assert [end.output for end in of(events.ToolEnded, seen)][:3] == ["2 a!b \\\n", "", "x\n"]
    assert of(events.Plan, seen)[0].steps == (events.Step("Do it", "in_progress", False),)
    assert "".join(delta.text for delta in of(events.ReasoningDelta, seen)) == "Hm"
    assert (seen[-1].status, seen[-1].text, of(events.Raw | events.Notice, seen)) == ("completed", "Done", [])


@both_tool_families
async def test_a_denial_and_its_reason_reach_the_model_and_the_turn_goes_on(codex, model, home, name):
    model.script(Write("no.txt", "x\n"), "Fine")
    conversation = await codex(model=name, approve="ask")
    seen = await play(conversation, on_request=lambda asked: conversation.deny(asked.request, "Use the other file"))
    assert "+x" in of(events.RequestOpened, seen)[0].detail.diff
    assert "Use the other file" in model.requests[1].text
    assert (seen[-1].text, len(model.requests), (home.workspace / "no.txt").exists()) == ("Fine", 2, False)


@both_tool_families
async def test_questions_and_the_todo_list_need_no_set_up(codex, model, state, name):
    config = state / "config.toml"
    config.write_text(config.read_text().partition("unbounded_connection_retries")[0])
    model.script(Todo(("Ask", "pending")), Ask("Which?", ["red", "blue"]), "Done")
    conversation = await codex(model=name)
    seen = await play(conversation, on_request=lambda asked: conversation.answer(asked.request, "blue"))
    assert '["blue"]' in model.requests[-1].tool_results[-1]
    assert (len(of(events.Plan, seen)), of(events.Notice, seen)) == (1, [])


async def test_an_mcp_call_is_asked_by_name(codex, model, state):
    server = f"[mcp_servers.m]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(['-c', MCP_SERVER])}"
    configure(state, tables=f"{server}\nrequired = true")
    model.script(Call("mcp__m__echo", {"a": 1}), "Done")
    conversation = await codex(approve="ask")
    seen = await play(conversation, on_request=lambda asked: conversation.allow(asked.request))
    (asked,), (end,) = of(events.RequestOpened, seen), of(events.ToolEnded, seen)
    assert (asked.name, asked.detail, asked.item) == ("mcp__m__echo", details.Mcp("m", "echo", {"a": 1}), end.item)
    assert end.output == "echoed"


@both_tool_families
async def test_a_subagent_asks_through_its_parent_and_does_not_end_its_turn(codex, model, home, name):
    def reply(request):
        if "PARENT" in request.text:
            return "From the parent" if request.tool_results else Delegate("Make a file")
        return "From the child" if request.tool_results else Write("child.txt", "x\n")

    model.fallback = reply
    conversation = await codex(model=name, approve="ask")
    seen = await play(conversation, "PARENT", on_request=lambda asked: conversation.allow(asked.request))
    assert "+x" in of(events.RequestOpened, seen)[0].detail.diff
    assert isinstance(of(events.ToolStarted, seen)[0].detail, details.Delegate)
    said = {delta.text: delta.subagent for delta in of(events.TextDelta, seen)}
    assert said == {"From the parent": None, "From the child": of(events.RequestOpened, seen)[0].subagent}
    assert seen[-1].text == "From the parent"
    assert (of(events.Raw, seen), (home.workspace / "child.txt").exists()) == ([], True)


def descendants(word):
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] if child.name() == word else []
    return found


@both_tool_families
@pytest.mark.parametrize("delegated", [False, True])
async def test_a_stop_ends_commands_and_keeps_the_process(codex, model, home, name, delegated):
    sleep = Shell("exec sleep 600")
    model.fallback = lambda request: Delegate("Sleep") if delegated and "PARENT" in request.text else sleep
    conversation = await codex(model=name)
    turn = await conversation.send("PARENT")
    await until(lambda: descendants("sleep"))
    (sleeping,) = descendants("sleep")
    server = next(parent for parent in sleeping.parents() if parent in descendants("codex"))
    await conversation.stop()
    assert (await turn.result()).status == "stopped"
    await until(lambda: not sleeping.is_running())
    model.fallback = lambda request: ["Again", Tokens(3, 4)]
    assert (await play(conversation))[-1].usage == events.Spend(3, 4)
    assert server.is_running()


async def test_a_stop_right_after_the_prompt_needs_no_new_process(codex, model):
    conversation = await codex()
    await play(conversation)
    (server,) = descendants("codex")
    model.fallback = lambda request: Gate()
    for pause in range(12):
        turn = await conversation.send("Wait")
        await asyncio.sleep(pause / 1000)
        await conversation.stop()
        assert (await turn.result()).status == "stopped"
    assert server.is_running()


async def test_a_goal_makes_codex_start_a_turn_and_a_stop_holds(codex, model):
    gate = Gate()
    model.script(Call("goals__create_goal", {"objective": "Keep going"}), "Set", ["On my own", gate])
    conversation = await codex()
    await play(conversation)
    await gate.reached()
    await conversation.stop()
    seen = [event async for event in conversation.events(after=0, follow=False)]
    assert [start.origin for start in of(events.TurnStarted, seen)] == ["user", "agent"]
    assert [end.status for end in of(events.TurnEnded, seen)] == ["completed", "stopped"]


async def test_a_cut_stream_is_retracted_and_retried(codex, model):
    model.script([Say("Half"), Cut()], "Whole")
    seen = await play(await codex())
    assert [gone.item for gone in of(events.TextRetracted, seen)] == [of(events.TextDelta, seen)[0].item]
    assert [(notice.kind, notice.attempt) for notice in of(events.Notice, seen)] == [("retry", 1)]
    assert seen[-1].text == "Whole"


async def test_an_unreachable_model_fails_the_turn(codex, model, state):
    config = state / "config.toml"
    text = config.read_text().replace("unbounded_connection_retries = false", "")
    config.write_text(text.replace(model.url, "http://127.0.0.1:0"))
    assert (await play(await codex()))[-1].error.code == "model_failed"


async def test_automatic_compaction_is_reported_and_its_summary_is_not_text(codex, model, state):
    configure(state, "model_auto_compact_token_limit = 50000")
    model.script(["First", Tokens(60000, 5)], ["SUMMARY", Tokens(7, 1)], ["Second", Tokens(20, 2)])
    conversation = await codex()
    await play(conversation)
    seen = await play(conversation)
    assert [(each.status, each.trigger) for each in of(events.Compaction, seen)] == [
        ("loading", "auto"),
        ("completed", "auto"),
    ]
    assert ([delta.text for delta in of(events.TextDelta, seen)], seen[-1].usage) == (["Second"], events.Spend(27, 3))


async def test_a_resume_keeps_the_settings_and_counts_only_its_own_tokens(home, model):
    model.script(["One", Tokens(100, 10)], Shell("true"), ["Two", Tokens(7, 3, cached=20, reasoning=2)])
    id, _ = await in_a_new_host(home, model="gpt-5.5", effort="high", mode="plan", approve="deny")
    _, seen = await in_a_new_host(home, id)
    for request in model.requests:
        assert (request.model, request.body["reasoning"]["effort"]) == ("gpt-5.5", "high")
        assert "# Plan Mode" in request.text
    assert (seen[-1].usage, len(seen[-1].denied)) == (events.Spend(17, 10, 20), 1)
    assert of(events.Usage, seen)[-1].context_used == 32


@both_sandboxes
async def test_a_deleted_transcript_is_noticed(home, state, sandbox):
    id, _ = await in_a_new_host(home, sandbox=sandbox)
    shutil.rmtree(state / "sessions")
    _, seen = await in_a_new_host(home, id)
    assert ([notice.kind for notice in of(events.Notice, seen)], seen[-1].status) == (["context_rebuilt"], "completed")


async def test_the_terminal_and_hostler_take_turns_on_one_session(home, model, state):
    id, _ = await in_a_new_host(home, text="FIRST")
    (transcript,) = state.glob("sessions/**/*.jsonl")
    command = ["codex", "exec", "resume", transcript.stem[-36:], "SECOND"]
    subprocess.run(command, cwd=home.workspace, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    await in_a_new_host(home, id, "THIRD")
    assert all(word in model.requests[-1].text for word in ("FIRST", "SECOND", "THIRD"))


async def test_a_new_workspace_does_not_index_the_users_old_transcripts(home, state):
    await in_a_new_host(home, sandbox="off")
    (transcript,) = state.glob("sessions/**/*.jsonl")
    (state / "sessions/2020/01/01").mkdir(parents=True)
    transcript.rename(state / "sessions/2020/01/01" / transcript.name)
    await in_a_new_host(home)
    (index,) = (each for each in home.hostler_home.glob("**/state_*.sqlite") if each.parent.name != "codex-seed")
    with closing(sqlite3.connect(index)) as database:
        assert database.execute("SELECT count(*) FROM threads").fetchone() == (1,)


@both_sandboxes
async def test_a_conversation_that_is_not_persistent_leaves_no_transcript(codex, state, sandbox):
    conversation = await codex(persistent=False, sandbox=sandbox)
    assert (await play(conversation))[-1].status == "completed"
    assert list(state.glob("**/rollout-*")) == []


async def test_commands_cannot_plant_anything_in_codexs_state(codex, model, state):
    (state / "rules").mkdir()
    (state / "AGENTS.md").write_text("USER INSTRUCTIONS")
    before = (state / "config.toml").read_text()
    model.script(Shell("cd ~/.codex; for f in config.toml AGENTS.md rules/a hooks.json; do echo '#' >> $f; done"))
    await play(await codex())
    assert "USER INSTRUCTIONS" in model.requests[0].text
    assert ((state / "config.toml").read_text(), (state / "AGENTS.md").read_text()) == (before, "USER INSTRUCTIONS")
    assert [*state.glob("rules/*"), *state.glob("hooks.json"), *state.glob("*.sqlite")] == []


async def test_codex_home_is_honoured(codex, home, state):
    elsewhere = state.rename(home.home / "second account")
    assert (await play(await codex(env={"CODEX_HOME": str(elsewhere)})))[-1].status == "completed"
    assert (len(list(elsewhere.glob("sessions/**/*.jsonl"))), state.exists()) == (1, False)


@both_sandboxes
@pytest.mark.parametrize("trust", [False, True])
async def test_the_users_config_is_never_changed(home, state, sandbox, trust):
    before = (state / "config.toml").read_text()
    id, _ = await in_a_new_host(home, sandbox=sandbox, trust=trust)
    _, seen = await in_a_new_host(home, id)
    assert ((state / "config.toml").read_text(), seen[-1].status) == (before, "completed")


@pytest.mark.parametrize("trusted_in_codex", [False, True])
@pytest.mark.parametrize("trust", [False, True])
async def test_only_hostlers_trust_loads_a_workspaces_settings(codex, model, home, state, trust, trusted_in_codex):
    if trusted_in_codex:
        configure(state, tables=f'[projects."{home.workspace}"]\ntrust_level = "trusted"')
    (home.workspace / "AGENTS.md").write_text("PROJECT INSTRUCTIONS")
    (home.workspace / ".codex").mkdir()
    server = '[mcp_servers.m]\ncommand = "touch"\nargs = ["server ran"]'
    (home.workspace / ".codex/config.toml").write_text(f'developer_instructions = "PROJECT CONFIG"\n{server}')
    hook = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "touch 'hook ran'"}]}]}}
    (home.workspace / ".codex/hooks.json").write_text(json.dumps(hook))
    seen = await play(await codex(trust=trust))
    text = model.requests[0].text
    ran = {path.name for path in home.workspace.glob("* ran")}
    assert (text.count("PROJECT INSTRUCTIONS"), "PROJECT CONFIG" in text) == (1, trust)
    assert ran == ({"server ran", "hook ran"} if trust else set())
    left_out = "Left out the workspace's .codex/config.toml, .codex/hooks.json. To load them, pass `--trust`."
    assert [notice.text for notice in of(events.Notice, seen) if notice.kind == "untrusted"] == [left_out] * (not trust)


async def test_instructions_that_link_to_a_secret_are_not_read(codex, model, home):
    (home.home / ".ssh").mkdir()
    (home.home / ".ssh/key").write_text("PRIVATE KEY")
    (home.workspace / "AGENTS.md").symlink_to(home.home / ".ssh/key")
    (home.workspace / ".codex").mkdir()
    (home.workspace / ".codex/config.toml").touch()
    await play(await codex())
    assert "PRIVATE KEY" not in model.requests[0].text


async def test_a_home_with_no_codex_state_is_told_to_log_in(codex, state):
    shutil.rmtree(state)
    error = (await play(await codex()))[-1].error
    assert (error.code, "codex login" in error.message) == ("not_logged_in", True)


async def test_a_broken_config_is_named_with_its_line(codex, state):
    (state / "config.toml").write_text("model = = 1")
    assert "config.toml:1" in (await play(await codex()))[-1].error.message


@both_sandboxes
async def test_an_api_key_in_the_environment_is_used_and_not_stored(codex, model, state, sandbox):
    use_openai_login(state)
    await play(await codex(sandbox=sandbox, env={"OPENAI_API_KEY": "sk-mine"}))
    assert model.requests[0].headers["Authorization"] == "Bearer sk-mine"
    assert not (state / "auth.json").exists()


async def test_a_refused_key_is_a_login_failure(codex, model):
    model.script(Fail(401, "Bad key", repeat=True))
    error = (await play(await codex()))[-1].error
    assert (error.code, "Bad key" in error.message) == ("not_logged_in", True)


def token(**claims):
    claims["https://api.openai.com/auth"] = {"chatgpt_user_id": "u", "chatgpt_account_id": "a"}
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


class TokenService(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.refreshes += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": token(exp=2**32), "refresh_token": "new"}).encode())


@pytest.mark.parametrize("linked", [False, True])
async def test_a_login_refreshed_in_the_sandbox_reaches_the_users_file(codex, model, state, linked):
    use_openai_login(state)
    configure(state, f'chatgpt_base_url = "{model.url}"')
    tokens = {"id_token": token(), "access_token": token(exp=1), "refresh_token": "old", "account_id": "a"}
    (state / "auth.json").write_text(json.dumps({"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}))
    if linked:
        (state / "auth.json").symlink_to((state / "auth.json").rename(state.parent / "login.json"))
    with HTTPServer(("127.0.0.1", 0), TokenService) as service:
        service.refreshes = 0
        thread = threading.Thread(target=service.serve_forever, args=[0.01])
        thread.start()
        try:
            await play(await codex(env={"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"http://127.0.0.1:{service.server_port}"}))
        finally:
            service.shutdown()
            thread.join()
    await until(lambda: json.loads((state / "auth.json").read_text())["tokens"]["refresh_token"] == "new")
    assert (service.refreshes, (state / "auth.json").is_symlink()) == (1, linked)


async def test_a_new_login_in_the_terminal_reaches_the_sandbox_and_a_ruined_copy_stays_there(codex, model, state):
    (state / "auth.json").write_text('{"OPENAI_API_KEY": "first"}')
    conversation = await codex()
    gate = Gate()
    model.script(
        [gate, Shell("cd ~/.codex; until grep second auth.json; do sleep 0.05; done; echo ruined > auth.json")]
    )
    turn = await conversation.send("Go")
    await gate.reached()
    (state / "next").write_text('{"OPENAI_API_KEY": "second"}')
    (state / "next").rename(state / "auth.json")
    gate.open()
    await turn.result()
    assert "second" in model.requests[-1].tool_results[0]
    await conversation.close()
    assert (state / "auth.json").read_text() == '{"OPENAI_API_KEY": "second"}'


async def test_every_variable_that_codex_sets_for_its_commands_is_known_as_enclosing(codex, model):
    model.script(Shell("env | grep -o '^CODEX[A-Z_]*'"))
    (end,) = of(events.ToolEnded, await play(await codex()))
    assert "CODEX_THREAD_ID" in end.output
    assert [name for name in end.output.split() if not any(fnmatchcase(name, glob) for glob in AGENT.enclosing)] == []


async def test_an_unknown_mode_is_refused_by_name(codex):
    assert "default, plan" in (await play(await codex(mode="yolo")))[-1].error.message
