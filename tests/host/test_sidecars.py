"""Sidecars beside a real daemon: their lives, their tokens, and the example that ships."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from aiohttp import web

import hostler
from clock import frozen_clock
from clock import until as until_in_real_time
from hostler import protocol as ops
from hostler.client.blocking import Client
from hostler.daemon.server import serve
from hostler.events import RequestOpened
from hostler.home import Home
from hostler.model.prompts import Allow, Prompt
from hostler.model.settings import Settings, ToolSpec
from hostler.process.standing import services
from hostler.testing import Shell
from support import PATIENCE, first, processes, until

BRIDGE = Path(__file__).parents[2] / "examples" / "chat_bridge.py"
LENDS_ITS_TOKEN = ["sh", "-c", "echo $HOSTLER_TOKEN > new; mv new token; exec sleep 600"]


def configure(home, **sidecars):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
        return json.dumps(value)

    (home.hostler_home / "config.toml").write_text(f"sidecars = {toml(sidecars)}\n")


def call(operation):
    with Client(Home()) as client:
        return client.call(operation)


def status(*, stay=False):
    return {each.name.removeprefix("sidecar "): each for each in call(ops.DaemonStatus(stay)).services}


def log_of(home):
    path = home.hostler_home / "daemon.log"
    return path.read_text() if path.exists() else ""


async def token_of(home, name):
    path = home.hostler_home / "sidecars" / name / "token"
    await until(path.exists)
    token = path.read_text().strip()
    path.unlink()
    return token


@contextmanager
def holding(token):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOSTLER_SOCKET", Home().token_socket)
        patch.setenv("HOSTLER_TOKEN", token)
        yield


class Chat:
    def __init__(self):
        self.sent, self.replies = [], asyncio.Queue()

    async def get(self, request):
        return web.json_response(await until(lambda: self.sent[int(request.query["after"]) :]))

    async def post(self, request):
        self.replies.put_nowait(await request.json())
        return web.Response()

    async def ask(self, text):
        self.sent.append({"id": len(self.sent) + 1, "channel": "dev", "text": text})
        reply = await asyncio.wait_for(self.replies.get(), PATIENCE)
        assert reply["channel"] == "dev"
        return reply["text"]


@pytest.fixture
async def chat(home):
    chat, app = Chat(), web.Application()
    app.add_routes([web.get("/messages", chat.get), web.post("/messages", chat.post)])
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    chat.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield chat
    await runner.cleanup()


async def test_the_example_bridges_a_chat_to_an_agent_and_outlives_its_own_crash(home, model, chat):
    model.script(Shell("touch made"), "Made it.", "Still here.")
    workspace, command = str(home.workspace), [sys.executable, str(BRIDGE)]
    env = {"CHAT_URL": chat.url, "WORKSPACE": workspace}
    configure(home, chat={"command": command, "scope": "converse", "workspaces": [workspace], "env": env})
    assert not call(ops.DaemonStatus()).on_demand

    assert await chat.ask("Make the heron.") == "Say yes to allow Bash: touch made"
    assert await chat.ask("Yes") == "Made it."
    assert (home.workspace / "made").exists()

    await until(lambda: json.loads((home.hostler_home / "sidecars/chat/state.json").read_text())["after"] == 2)
    [bridge] = processes(*command)
    bridge.kill()
    await until(lambda: bridge not in processes(*command))
    assert await chat.ask("Are you there?") == "Still here."
    assert "heron" in model.requests[-1].text

    [conversation], services = call(ops.ListConversations()), status()
    assert (services["chat"].state, services["chat"].restarts) == ("running", 1)
    assert "signal 9" in services["chat"].last_error
    assert services[f"agent of {conversation.id}"].state == "running"
    assert log_of(home).count("chat: Connected.") == 2


async def test_a_sidecar_has_the_command_line_and_its_own_directory_and_nothing_else(home, monkeypatch):
    monkeypatch.setenv("CHAT_KEY", "passed")
    monkeypatch.setenv("OTHER", "withheld")
    (home.home / ".netrc").write_text("canary")
    script = """
        echo "listed $(hostler ls --json)"
        hostler daemon stop 2>&1
        echo "sees $(cd "$HOSTLER_HOME"; echo *), reads [$(cat ~/.netrc)], has $CHAT_KEY $GIVEN [$OTHER]"
        touch ~/planted; echo "its own is $HOSTLER_TOKEN"
        echo $HOSTLER_TOKEN > new; mv new token; exec sleep 600
    """
    configure(home, probe={"command": ["sh", "-c", script], "pass_env": ["CHAT_KEY"], "env": {"GIVEN": "set"}})
    status()
    token = await token_of(home, "probe")
    await until(lambda: "its own is" in log_of(home) and processes("sleep", "600"))

    assert len(token) >= 32
    assert not any(token in word for each in processes() for word in each.cmdline())
    assert token not in log_of(home)
    assert "probe: listed []" in log_of(home)
    assert "daemon.stop needs the scope `admin`, and this token has `read`" in log_of(home)
    assert "sees sidecars token.sock, reads [], has passed set []" in log_of(home)
    assert not (home.home / "planted").exists()


async def test_a_converse_token_has_no_way_out_of_the_sandbox(home, model):
    model.script(Shell("touch made"))
    here, hooks, elsewhere = str(home.workspace), str(home.workspace / ".git"), str(home.tmp)
    configure(
        home,
        talker={"command": LENDS_ITS_TOKEN, "scope": "converse", "workspaces": [here]},
        reader={"command": LENDS_ITS_TOKEN},
        boss={"command": LENDS_ITS_TOKEN, "scope": "admin"},
    )
    risky = [
        Settings(sandbox="off"),
        Settings(trust=True),
        Settings(env={"A": "b"}),
        Settings(sandbox_rules=hostler.SandboxRules(writable=(elsewhere,))),
        Settings(mcp_servers={"m": hostler.McpServer(command=("true",))}),
        Settings(tools=(ToolSpec("t", "", {"type": "object"}),)),
    ]
    plain = call(ops.Create(here)).id
    theirs = [call(ops.Create(here, settings)).id for settings in risky] + [call(ops.Create(elsewhere)).id]
    async with hostler.connect() as host:
        request = (await first(RequestOpened, await (await host.conversation(theirs[0])).send("go"))).request
    refused = [
        *(ops.Create(here, settings) for settings in risky),
        *(ops.Create(path) for path in (hooks, elsewhere, f"{here}/../tmp")),
        *(ops.Send(each, Prompt("go")) for each in theirs),
        *(ops.Fork(each) for each in theirs),
        *(ops.Steer(theirs[0], Prompt("go")), ops.Configure(theirs[0], mode="x"), ops.Adopt(theirs[0], "x")),
        *(ops.Respond(request, Allow()), ops.Respond(request[:4].upper(), Allow()), ops.Respond("", Allow())),
        *(ops.ReadOffer(sandbox="off"), ops.ReadOffer(cwd=elsewhere), ops.OpenWorkspace(elsewhere)),
        *(ops.Import(here, "x"), ops.ListSessions(here), ops.UpdateWorkspace("x", 1), ops.ServeTools(plain)),
        *(ops.DaemonStop(), ops.DaemonStatus(stay=True)),
    ]
    talker, reader, boss = [await token_of(home, name) for name in ("talker", "reader", "boss")]

    with holding(talker):
        for operation in refused:
            with pytest.raises(hostler.NotAllowed):
                call(operation)
        made = call(ops.Create(here, Settings(approve="auto"), {"PATH": "/no/agent/is/here"}))
        call(ops.Remove(made.id))
        call(ops.Close(plain))
    with holding(reader):
        assert len(call(ops.ListConversations())) == len(theirs) + 1
        with pytest.raises(hostler.NotAllowed, match="needs the scope `converse`"):
            call(ops.Send(plain, Prompt("go")))
    with holding(boss):
        call(ops.Remove(call(ops.Create(elsewhere, Settings(sandbox="off"))).id))
    for wrong in "", reader[:-1], reader + "0":
        with holding(wrong), pytest.raises(hostler.NotAllowed):
            call(ops.ListConversations())
    assert not (home.workspace / "made").exists()


def test_an_operation_needs_admin_unless_it_says_otherwise():
    assert ops.Operation.scope == "admin"
    assert {method for method, each in ops.OPERATIONS.items() if each.scope == "read"} == {
        *("conversation.list", "conversation.show", "daemon.status", "events.page", "events.stream"),
        *("queue.list", "request.list", "subagent.list", "turn.wait", "usage.report"),
        *("agent.list", "changes.diff", "conversation.search", "conversations.stream"),
        *("conversation.count", "schedule.list", "schedule.show"),
    }


@pytest.mark.limit("daemon.sidecars:LINES_A_SECOND LINE_BYTES")
async def test_bad_sidecars_show_in_the_status_and_the_daemon_serves_on(home):
    inner = str(home.workspace / ".git")
    configure(
        home,
        missing={"command": ["no-such-program"]},
        crashing={"command": ["sh", "-c", "echo no chat here >&2; exit 3"]},
        keyless={"command": ["true"], "pass_env": ["CHAT_KEY"]},
        nowhere={"command": ["true"], "scope": "converse"},
        nested={"command": ["true"], "scope": "converse", "workspaces": [str(home.workspace), inner]},
        flood={"command": ["sh", "-c", "head -c 3000000 /dev/zero; seq 1000000; touch token; exec sleep 600"]},
        **{"../up": {"command": ["true"]}},
    )
    await until(lambda: "crashing" in (now := status()) and now["crashing"].state == "paused")
    await token_of(home, "flood")

    services = status()
    assert (services["crashing"].restarts, services["flood"].state) == (3, "running")
    causes = {"missing": "no-such-program", "keyless": "CHAT_KEY", "nowhere": "`workspaces`", "nested": inner}
    for name, cause in {**causes, "../up": "Rename it", "crashing": "code 3. It said:\nno chat here"}.items():
        assert cause in services[name].last_error
    assert "some are left out" in log_of(home)
    assert len(log_of(home)) < 500_000
    assert call(ops.ListConversations()) == []


async def test_daemon_start_applies_an_edit_and_no_sidecar_outlives_the_daemon(home):
    config = home.hostler_home / "config.toml"
    config.write_text("[sidecars.one]\ncomand = []\n")
    assert "comand" in status(stay=True)["socket for sidecars"].last_error
    config.write_text("")
    assert status(stay=True) == {}

    configure(home, one={"command": LENDS_ITS_TOKEN})
    assert status() == {}
    subprocess.run(["hostler", "daemon", "start"], check=True, capture_output=True)
    old = await token_of(home, "one")
    [sleeper] = await until(lambda: processes("sleep", "600"))
    assert status(stay=True)["one"].state == "running"
    config.write_text("[sidecars")
    with pytest.raises(hostler.BadConfig):
        status(stay=True)
    assert processes("sleep", "600") == [sleeper]

    with holding(old):
        connected = Client(Home())
    configure(home, two={"command": LENDS_ITS_TOKEN}, three={"command": LENDS_ITS_TOKEN, "scope": "admin"})
    assert status(stay=True).keys() == {"socket for sidecars", "two", "three"}
    assert sleeper not in processes("sleep", "600")
    with connected, pytest.raises(hostler.NotAllowed):
        connected.call(ops.ListConversations())

    token = await token_of(home, "two")
    await until(lambda: len(processes("sleep", "600")) == 2)
    psutil.Process(call(ops.DaemonStatus()).pid).kill()
    await until(lambda: not processes())
    with holding(token), pytest.raises(hostler.Disconnected, match="No daemon answers"):
        async with hostler.Host():
            pass
    assert not processes()


async def test_a_daemon_with_sidecars_stays_up_and_stops_them_while_it_still_listens(home, caplog):
    caplog.set_level("INFO", "hostler")
    last_call = """
import os, signal, socket
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready")
signal.sigwait([signal.SIGTERM])
with socket.socket(socket.AF_UNIX) as daemon:
    daemon.connect(os.environ["HOSTLER_SOCKET"])
    print("heard", daemon.recv(7).decode(), end="")
"""
    configure(home, last={"command": [sys.executable, "-S", "-c", last_call]})
    with frozen_clock() as clock:
        daemon = asyncio.create_task(serve(Home(), on_demand=True))
        await until_in_real_time(lambda: "last: ready" in caplog.text)
        await clock.advance(3600)
        assert ("sidecar last", "running") in [(each.name, each.state) for each in services()]
    daemon.cancel()
    await asyncio.wait([daemon])
    assert "last: heard hostler" in caplog.text


async def test_the_command_line_holds_a_conversation_from_inside_a_sidecar(home, model):
    model.script("The heron is fine.")
    here = str(home.workspace)
    script = f'echo "got $(hostler run -a claude -C {here} "How is it?")"; exec sleep 600'
    configure(home, asker={"command": ["sh", "-c", script], "scope": "converse", "workspaces": [here]})
    status()
    await until(lambda: "asker: got" in log_of(home))
    assert "asker: got The heron is fine." in log_of(home)
