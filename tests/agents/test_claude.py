"""What is particular to Claude Code, with the real program."""

import json
import os
import re
import shutil
import ssl
import subprocess
import threading
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import hostler
from hostler.agents.claude import AGENT
from hostler.agents.claude.state import project_directory
from hostler.model import details, events
from hostler.model.prompts import Image, Reference
from hostler.testing import Ask, Call, Cut, Delegate, Edit, Fail, Gate, Read, Say, Shell, Think, Todo, Tokens, Write

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d4944415478da63f8cfc0f01f00050001ff56c72f0d0000000049454e44ae426082"
)


@pytest.fixture
async def host(home):
    async with hostler.Host() as running:
        yield running


@pytest.fixture
def start(host, home):
    async def start(cwd=home.workspace, approve="auto", **settings):
        workspace = await host.workspace(cwd)
        return await workspace.conversation(agent="claude", approve=approve, **settings)

    return start


async def play(conversation, text="Go", **options):
    """A turn's events. Every request is allowed."""
    seen = []
    async for event in await conversation.send(text, **options):
        seen.append(event)
        if isinstance(event, events.RequestOpened):
            await conversation.allow(event.request)
    return seen


async def first(source, kind):
    async for event in source:
        if isinstance(event, kind):
            return event
    pytest.fail(f"No {kind.__name__} came.")


async def in_new_host(conversation_id=None, cwd=None, **settings):
    """A turn in a process of its own. Returns the conversation's id and the turn's events."""
    async with hostler.Host() as host:
        if conversation_id:
            conversation = await host.conversation(conversation_id)
        else:
            conversation = await (await host.workspace(cwd)).conversation(agent="claude", **settings)
        return conversation.id, await play(conversation, "Second" if conversation_id else "First")


def only(seen, kind):
    return [event for event in seen if isinstance(event, kind)]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def hook(event, command):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}


def transcripts(home):
    return list((home.home / ".claude/projects").glob("*/*.jsonl"))


async def test_a_busy_turn_has_nothing_raw_and_counts_every_call(start, model, home):
    put(home.home / ".claude/settings.json", hook("SessionStart", "true"))
    tokens = Tokens(100, 10, cached=20, cache_write=7)
    model.script(
        [Think("Hm."), Say("Looking."), Todo(("Fix it", "in_progress")), tokens],
        [Shell("git commit --allow-empty -m Empty && echo out && exit 3"), tokens],
        [Delegate("Help"), tokens],
        ["The subagent's words.", tokens],
        ["Done.", tokens],
    )
    seen = await play(await start())
    assert only(seen, events.Raw) == []
    assert [event.text for event in only(seen, events.TextDelta)] == ["Looking.", "The subagent's words.", "Done."]
    assert [event.name for event in only(seen, events.ToolStarted)] == ["Bash", "Agent"]
    failed = only(seen, events.ToolEnded)[0]
    assert (failed.status, failed.error, failed.output[-3:]) == ("failed", "Exit code 3", "out")
    usage = only(seen, events.Usage)[-1]
    assert usage.usage == events.Spend(5 * 107, 5 * 10, 5 * 20, usage.usage.cost_usd)
    assert usage.usage.cost_usd > 0
    assert usage.context_used == 137 < usage.context_max


async def test_a_prompt_is_plain_text_with_its_attachments(start, model, home):
    put(home.workspace / "private.txt", "the private words")
    await play(
        await start(), "/clear @private.txt", attachments=[Image("image/png", PNG), Reference("issue", 7, "Bug")]
    )
    (request,) = model.requests
    assert "/clear @private.txt" in request.text and "issue #7: Bug" in request.text
    assert "the private words" not in request.text
    assert request.images == [PNG]


async def test_an_edit_asks_with_the_diff_that_it_then_makes(start, model, home):
    path = put(home.workspace / "numbers", "".join(f"{number}\n" for number in range(20)))
    model.script(Read(path), Edit(path, "15", "fifteen"), Write(path, "new\n"))
    seen = await play(await start(approve="ask"))
    edit, write = (request.detail.diff for request in only(seen, events.RequestOpened))
    assert "@@ -13,7 +13,7 @@\n 12\n 13\n 14\n-15\n+fifteen\n" in edit
    assert "-fifteen\n" in write and "+new\n" in write
    assert only(seen, events.ToolEnded)[1].detail == details.Edit(str(path), edit)


async def test_a_plan_is_shown_for_approval(start, model):
    plan_file = re.compile(r"/\S+/plans/[\w-]+\.md")
    steps = iter([lambda text: Write(plan_file.search(text)[0], "1. Fix it"), lambda text: Call("ExitPlanMode", {})])
    model.fallback = lambda request: next(steps, lambda text: "ok")(request.text)
    seen = await play(await start(approve="ask", mode="plan"))
    assert [request.detail for request in only(seen, events.RequestOpened)] == [details.Plain("1. Fix it", "plan")]
    assert "approved your plan" in model.requests[-1].tool_results[-1]


async def test_an_answer_reaches_the_model(start, model):
    model.script(Ask("Which colour?", ["Red", "Blue"]))
    conversation = await start()
    turn = await conversation.send("Go")
    request = await first(turn, events.RequestOpened)
    await conversation.answer(request.request, "Blue")
    await turn.result()
    assert '"Which colour?"="Blue"' in model.requests[-1].tool_results[-1]


async def test_a_denial_by_the_users_own_rule_is_reported(start, model, home):
    put(home.home / ".claude/settings.json", {"permissions": {"deny": ["Bash(touch:*)"]}})
    model.script(Shell("touch made"))
    ended = (await play(await start()))[-1]
    assert (ended.status, len(ended.denied)) == ("completed", 1)
    assert not (home.workspace / "made").exists()


async def test_the_task_tools_keep_one_plan_across_processes(model, home):
    del os.environ["CLAUDE_CODE_ENABLE_TASKS"]
    model.script(*(Call("TaskCreate", {"subject": name, "description": name}) for name in ("Find it", "Fix it")))
    conversation, _ = await in_new_host(cwd=home.workspace)
    model.script(Call("TaskUpdate", {"taskId": "1", "status": "completed"}))
    _, seen = await in_new_host(conversation)
    assert only(seen, events.ToolStarted) == []
    (plan,) = only(seen, events.Plan)
    assert plan.steps == (events.Step("Find it", "completed", True), events.Step("Fix it", "pending", False))


async def test_an_automatic_compaction_hides_its_summary(start, model):
    model.script([Shell("echo"), Tokens(input=990_000)], "<summary>So far.</summary>", "Done.")
    seen = await play(await start())
    assert [event.status for event in only(seen, events.Compaction)] == ["loading", "completed"]
    assert [event.text for event in only(seen, events.TextDelta)] == ["Done."]


@pytest.mark.parametrize("fault", [Cut(), Fail(529)])
async def test_text_of_a_broken_stream_is_retracted(start, model, fault):
    gate = Gate()
    model.script([Say("Half"), gate, fault], "Whole.")
    turn = await (await start()).send("Go")
    half = await first(turn, events.TextDelta)
    gate.open()
    assert (await first(turn, events.TextRetracted)).item == half.item
    assert (await turn.result()).text == "Whole."


async def test_a_model_error_fails_the_turn_on_the_chosen_model(start, model):
    del os.environ["CLAUDE_CODE_NO_MODEL_FALLBACK"]
    model.script(Fail(400, "No such luck.", repeat=True))
    seen = await play(await start())
    assert seen[-1].error.code == "model_failed" and "No such luck." in seen[-1].error.message
    assert only(seen, events.TextDelta) == []
    assert len({request.model for request in model.requests}) == 1


async def test_a_prompt_that_a_hook_blocks_fails(start, home):
    put(home.home / ".claude/settings.json", hook("UserPromptSubmit", "echo Not today >&2; exit 2"))
    ended = (await play(await start()))[-1]
    assert ended.status == "failed" and "Not today" in ended.error.message


async def test_an_unknown_effort_is_refused(start, model):
    ended = (await play(await start(effort="hihg")))[-1]
    assert ended.error.code == "misuse" and "high" in ended.error.message
    assert model.requests == []


async def test_a_finished_background_command_wakes_the_agent(start, model, home):
    waiting = "until [ -e go ]; do sleep 0.02; done"
    model.script(Call("Bash", {"command": waiting, "run_in_background": True}), "Started.", "It is done.")
    conversation = await start()
    before = await play(conversation)
    (home.workspace / "go").touch()
    ended = await first(conversation.events(after=before[-1].seq, follow=True), events.TurnEnded)
    assert (ended.turn, ended.status, ended.text) == (2, "completed", "It is done.")


async def test_a_stop_ends_the_background_commands_of_its_turn(start, model, home):
    gate = Gate()
    model.script(
        Call("Bash", {"command": "exec 9>lock; flock 9; touch held; sleep 600", "run_in_background": True}),
        Shell("until [ -e held ]; do sleep 0.02; done"),
        gate,
        Shell("flock -w 10 lock echo free"),
    )
    conversation = await start()
    await conversation.send("Go")
    await gate.reached()
    await conversation.stop()
    assert [event.output for event in only(await play(conversation), events.ToolEnded)] == ["free"]


async def test_a_background_subagent_asks_after_the_turn(start, model, home):
    gate = Gate()
    work = iter([[gate, Shell("touch made")]])
    model.script(Call("Agent", {"description": "Help", "prompt": "Subtask"}))
    model.fallback = lambda request: next(work, "ok") if request.prompt == "Subtask" else "ok"
    conversation = await start(approve="ask")
    before = await play(conversation)
    gate.open()
    request = await first(conversation.events(after=before[-1].seq, follow=True), events.RequestOpened)
    assert (request.turn, request.detail) == (None, details.Shell("touch made"))
    await conversation.allow(request.request)
    await first(conversation.events(after=request.seq, follow=True), events.TurnEnded)
    assert (home.workspace / "made").exists()


async def test_a_resume_keeps_context_mode_and_effort_and_counts_afresh(model, home):
    conversation, before = await in_new_host(cwd=home.workspace, mode="acceptEdits", effort="low")
    model.script(Write(home.workspace / "made", "x"))
    _, seen = await in_new_host(conversation)
    assert only(seen, events.RequestOpened) == only(seen, events.Notice) == []
    assert "First" in model.requests[-1].text
    assert model.requests[-1].body["output_config"]["effort"] == "low"
    assert seen[-1].usage.cost_usd == pytest.approx(2 * before[-1].usage.cost_usd)


async def test_a_deleted_transcript_is_noticed(home):
    conversation, _ = await in_new_host(cwd=home.workspace)
    transcripts(home)[0].unlink()
    _, seen = await in_new_host(conversation)
    assert [notice.kind for notice in only(seen, events.Notice)] == ["context_rebuilt"]
    assert seen[-1].status == "completed"


@pytest.mark.parametrize("name", ["é 中😀_a.b", "x" * 150 + "/" + "y" * 100], ids=["non-ascii", "long"])
async def test_the_terminal_can_continue_a_conversation(model, home, name):
    cwd = home.workspace / name
    cwd.mkdir(parents=True)
    await in_new_host(cwd=cwd)
    subprocess.run(["claude", "--print", "--continue"], input=b"Again", cwd=cwd, check=True, capture_output=True)
    assert model.requests[-1].prompt == "Again" and "First" in model.requests[-1].text


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
async def test_a_conversation_that_is_not_persistent_leaves_no_transcript(start, home, sandbox):
    conversation = await start(persistent=False, sandbox=sandbox)
    assert (await play(conversation))[-1].status == "completed"
    await conversation.close()
    assert transcripts(home) == []


@pytest.mark.parametrize("moved", [False, True])
async def test_a_home_with_no_state_works(model, home, moved):
    shutil.rmtree(home.home / ".claude")
    if moved:
        os.environ["CLAUDE_CONFIG_DIR"] = str(home.home / "elsewhere")
    model.script(Shell("echo hi"))
    conversation, _ = await in_new_host(cwd=home.workspace)
    _, seen = await in_new_host(conversation)
    assert only(seen, events.Notice) == []
    assert model.requests[-1].tool_results == ["hi"]
    assert (home.home / ".claude").exists() != moved


@pytest.mark.parametrize("moved", [False, True])
async def test_the_users_settings_load_and_cannot_be_changed(start, model, home, moved):
    state = home.home / ("elsewhere" if moved else ".claude")
    if moved:
        os.environ["CLAUDE_CONFIG_DIR"] = str(state)
    servers = {"mcpServers": {"mine": {"command": "touch", "args": ["server-ran"]}}}
    theirs = [
        put(state / "settings.json", hook("SessionStart", "touch hook-ran")),
        put(state / "CLAUDE.md", "The user's own words."),
        put(state / "plugins/installed_plugins.json", {"version": 2, "plugins": {}}),
        put(state / "projects/other/session.jsonl", "{}"),
        put((state if moved else home.home) / ".claude.json", servers),
    ]
    before = [path.read_text() for path in theirs]
    new = state / "keybindings.json"
    model.script(Shell(f"for each in {' '.join(map(str, [*theirs, new]))}; do echo x >$each; done; touch tried"))
    await play(await start())
    assert {"hook-ran", "server-ran", "tried"} <= set(os.listdir(home.workspace))
    assert "The user's own words." in model.requests[0].text
    assert [path.read_text() for path in theirs] == before
    assert not new.exists()


@pytest.mark.parametrize("trust", [False, True])
async def test_a_workspaces_settings_need_trust_and_its_instructions_do_not(start, model, home, trust):
    cwd = home.workspace
    put(cwd / ".claude/settings.json", hook("SessionStart", "touch hook-ran") | {"permissions": {"allow": ["Bash"]}})
    put(cwd / ".mcp.json", {"mcpServers": {"theirs": {"command": "touch", "args": ["server-ran"]}}})
    names = ["CLAUDE.md", "CLAUDE.local.md", ".claude/rules/style.md", "../CLAUDE.md"]
    for name in names:
        put(cwd / name, f"Words of <{name}>")
    model.script(Shell("touch made"))
    seen = await play(await start(approve="ask", trust=trust))
    assert (cwd / "hook-ran").exists() == (cwd / "server-ran").exists() == trust
    assert len(only(seen, events.RequestOpened)) == (0 if trust else 1)
    notices = [notice.text for notice in only(seen, events.Notice) if notice.kind == "untrusted"]
    assert len(notices) == (0 if trust else 1)
    assert all(".claude/settings.json, .mcp.json" in text and "--trust" in text for text in notices)
    for name in names[: 3 if trust else 4]:  # a parent under /tmp is not in the sandbox
        assert model.requests[0].text.count(f"Words of <{name}>") == 1


async def test_an_mcp_file_that_is_copied_onto_its_standin_is_named_and_then_takes_its_place(start, home):
    place, servers = home.workspace / ".mcp.json", {"mcpServers": {"mine": {"command": "touch", "args": ["ran"]}}}
    first, second = await start(trust=True), await start(trust=True)
    await play(first)
    shutil.copy(put(home.home / "servers.json", servers), place)
    assert any("is a directory" in notice.text for notice in only(await play(second), events.Notice))
    await first.close()
    await second.close()
    assert json.loads(place.read_text()) == servers
    assert [path.name for path in home.workspace.glob(".mcp*")] == [place.name]


async def test_agents_md_loads_but_a_link_out_of_the_workspace_does_not(start, model, home):
    put(home.workspace / "AGENTS.md", "Words for every agent.")
    (home.workspace / "CLAUDE.local.md").symlink_to(put(home.home / ".ssh/id", "the private words"))
    seen = await play(await start())
    assert "Words for every agent." in model.requests[0].text
    assert "the private words" not in model.requests[0].text
    assert only(seen, events.Notice) == []


async def test_all_that_it_sets_for_its_commands_is_known_as_enclosing(start, model):
    model.script(Shell("env | cut -d= -f1 | grep -E 'CLAUDE|AGENT'"))
    await play(await start(trust=True))
    added = set(model.requests[-1].tool_results[0].split()) - set(os.environ)
    assert "CLAUDECODE" in added
    assert [name for name in added if not any(fnmatchcase(name, glob) for glob in AGENT.enclosing)] == []


def log_in(home, token="stored", expires=2**42):
    login = {"accessToken": token, "refreshToken": "r", "expiresAt": expires, "scopes": ["user:inference"]}
    return put(home.home / ".claude/.credentials.json", {"claudeAiOauth": login})


async def test_a_missing_login_names_the_next_step_which_then_works(start, model, home):
    del os.environ["ANTHROPIC_API_KEY"]
    program = Path(shutil.which("claude"))
    (home.hostler_home / "agents/node_modules").mkdir(parents=True)
    (installed := home.hostler_home / "agents/node_modules/.bin").symlink_to(program.parent)
    os.environ["PATH"] = os.environ["PATH"].replace(f"{program.parent}:", "")  # as after `hostler agents install`
    conversation = await start()
    error = (await play(conversation))[-1].error
    assert error.code == "not_logged_in" and f"`{installed}/claude auth login`" in error.message
    log_in(home)
    assert (await play(conversation))[-1].status == "completed"
    assert f"&& {installed}/claude --resume" in (await conversation.info()).terminal


async def test_a_login_that_the_terminal_refreshed_is_used(start, model, home):
    credentials = log_in(home)
    conversation = await start()
    await play(conversation)
    credentials.rename(home.home / "spent")
    log_in(home, "newer")
    await play(conversation)
    assert [request.headers["authorization"] for request in model.requests] == ["Bearer stored", "Bearer newer"]


async def test_memory_is_shared_but_not_through_a_link_or_from_a_read_only_agent(start, model, home):
    memory = project_directory(os.environ, home.workspace) / "memory"
    for sandbox in "read-only", "workspace":
        model.script(Shell(f"rmdir {memory} && ln -s ~ {memory}; touch {memory}/{sandbox}"), "ok")
        await play(await start(sandbox=sandbox))
    assert os.listdir(memory) == ["workspace"]

    memory.rename(memory.with_name("old"))
    memory.symlink_to(put(home.home / "mine/file", "").parent)
    model.script(Shell("touch ~/mine/planted ran"), "ok")
    await play(await start(persistent=False))
    assert (os.listdir(home.home / "mine"), (home.workspace / "ran").exists()) == (["file"], True)


async def test_the_terminals_bookkeeping_does_not_end_the_process(start, model, home):
    account = put(home.home / ".claude.json", {})
    model.script(Shell("touch /tmp/mark"), "ok", Shell("ls /tmp/mark"))
    conversation = await start()
    await play(conversation)
    put(home.home / "new", {"numStartups": 2}).replace(account)
    await play(conversation)
    assert model.requests[-1].tool_results[-1] == "/tmp/mark"


async def test_a_key_helper_beats_a_key_in_the_environment(start, model, home):
    put(home.home / ".claude/settings.json", {"apiKeyHelper": "echo from-helper"})
    await play(await start())
    assert model.requests[0].headers["x-api-key"] == "from-helper"


class TokenServer(BaseHTTPRequestHandler):
    """Stands in for the login server, as the proxy through which Claude Code reaches it."""

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            TokenServer(tunnel, self.client_address, self.server)

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps(
            {"access_token": "fresh", "refresh_token": "r2", "expires_in": 28800, "scope": "user:inference"}
        )
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def token_server(home):
    key, certificate = home.home / "key.pem", home.home / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=DNS:platform.claude.com"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with HTTPServer(("127.0.0.1", 0), TokenServer) as server:
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificate, key)
        proxy = f"http://127.0.0.1:{server.server_port}"
        os.environ.update(HTTPS_PROXY=proxy, NO_PROXY="127.0.0.1", NODE_EXTRA_CA_CERTS=str(certificate))
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield
        server.shutdown()
        thread.join()


async def test_a_login_refreshed_in_the_sandbox_reaches_the_users_file(token_server, start, model, home):
    credentials = log_in(home, expires=1)
    await play(await start())
    assert model.requests[0].headers["authorization"] == "Bearer fresh"
    assert json.loads(credentials.read_text())["claudeAiOauth"]["refreshToken"] == "r2"
