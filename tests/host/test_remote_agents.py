"""Real agents behind a real execution server, which has a home, a login and a workspace of its own."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

import hostler
from cli.harness import HOSTLER, Cli
from hostler import events
from hostler import protocol as ops
from hostler.daemon.scopes import permitted
from hostler.daemon.tokens import Grant
from hostler.home import Home
from hostler.host.service import open_service
from hostler.model.prompts import Prompt
from hostler.model.schedules import Timing
from hostler.model.targets import Target
from hostler.testing import Ask, Call, Gate, Say, Shell
from hostler.testing.home import IsolatedHome
from proxy import Proxy
from support import among, first, of, open_host, play, processes, stored, text_of, until

TOKEN = "a-token-that-only-the-server-may-see"
ADD = {"claude": "mcp__hostler__add", "codex": "add", "opencode": "hostler_add"}


class Box(IsolatedHome):
    """The other machine."""

    @property
    def command(self):
        variables = [f"{name}={value}" for name, value in self.env.items()]
        serve = [HOSTLER, "exec-server", "--listen", "stdio"]
        return shlex.join(["env", "-i", "-C", str(self.workspace), *variables, *serve])

    def processes(self):
        """All that a deputy has started, and the deputies."""
        deputies = [each for each in processes() if argv_of(each)[-2:] == [HOSTLER, "deputy"]]
        return deputies + [each for each in processes() if set(deputies) & set(parents_of(each))]


def argv_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


def parents_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.parents()
    return []


def alive(some):
    return [each for each in processes() if each in some]


@pytest.fixture
def box(home, model, pytestconfig, tmp_path_factory):
    """This side is left with no agent, no login and no model."""
    box = Box(tmp_path_factory.mktemp("b"), model.url, pytestconfig.getini("hostler_programs"))
    os.environ["PATH"] = "/usr/bin:/bin"
    del os.environ["ANTHROPIC_API_KEY"], os.environ["ANTHROPIC_BASE_URL"]
    return box


@pytest.fixture
async def wire(box):
    (token := box.hostler_home / "token").write_text(TOKEN)
    token.chmod(0o600)
    argv = [HOSTLER, "exec-server", "--listen", "ws://127.0.0.1:0", "--token-file", str(token)]
    with subprocess.Popen(argv, cwd=box.workspace, env=box.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            async with Proxy(server.stdout.readline().strip()) as wire:
                yield wire
        finally:
            server.terminate()


async def test_a_conversation_is_as_it_is_here_and_a_cut_loses_nothing(wire, box, home, model, agent):
    os.environ |= {"HOSTLER_EXEC_TOKEN": TOKEN, "CALLERS_OWN": "stays here"}

    def add(a: int, b: int) -> int:
        return a + b

    async with open_host() as host:
        workspace = await host.workspace(on=wire.url)
        assert (workspace.path, workspace.info.on) == (box.workspace, wire.url)
        assert workspace.info.id != (await host.workspace(box.workspace)).info.id
        (box.home / "notes").mkdir()
        rules = hostler.SandboxRules(writable=["~/notes"], allowed_hosts=[])
        conversation = await workspace.conversation(agent, tools=[add], sandbox_rules=rules)

        work = "git init -q nested; touch ~/notes/kept ~/escaped; curl -s http://refused.test; echo $HOME $CALLERS_OWN."
        model.script(
            Shell(work), Call(ADD[agent], {"a": 4200000, "b": 42}), Ask("Which bird?", ["Heron", "Stork"]), "Done."
        )
        turn = await conversation.send("Remember the walrus", attachments=[hostler.File("blob.bin", b"\0\1")])
        async for event in turn:
            if isinstance(event, events.RequestOpened) and event.kind == "question":
                await conversation.answer(event.request, "Stork")
            elif isinstance(event, events.RequestOpened):
                await conversation.allow(event.request)
        assert (event.status, event.text) == ("completed", "Done.")
        results = [f"{box.home} .", "4200042", "Stork"]
        assert among("\n".join(model.requests[-1].tool_results), *results) == results
        assert [path.name for path in (box.home / "notes/kept", box.home / "escaped") if path.exists()] == ["kept"]
        [blob] = box.hostler_home.rglob("blob.bin")
        assert str(blob) in model.requests[-1].text
        notices = {each.kind: each.text for each in of(events.Notice, await stored(conversation))}
        assert "refused.test" in notices["host_refused"]
        assert "nested/.git" in notices["planted"]

        words = [f"{number} " for number in range(300)]
        model.script([Say(words[:100]), cut := Gate(), Say(words[100:]), said := Gate()], "Turned.", "Queued.")
        turn = await conversation.send("Count")
        queued = await conversation.send("And then")
        await first(events.TextDelta, turn)
        connections = wire.connections
        wire.open = False
        wire.cut()
        cut.open()
        await said.reached()
        wire.open = True
        await turn.steer("Turn left")
        said.open()
        assert text_of(events.TextDelta, [event async for event in turn]) == "".join(words) + "Turned."
        assert (await queued.result()).text == "Queued."
        assert wire.connections > connections

        model.script(Shell("touch begun; sleep 987"))
        turn = await conversation.send("Wait")
        await conversation.allow((await first(events.RequestOpened, turn)).request)
        await until(lambda: processes("sleep", "987"))
        await turn.stop()
        assert ((await turn.result()).status, processes("sleep", "987")) == ("stopped", [])

        await conversation.close()
        await until(lambda: not box.processes())
        fork = await conversation.fork(1)
        log = await play(fork, "And now?")
        assert (of(events.Notice, log), among(model.requests[-1].text, "walrus", "Turn left")) == ([], ["walrus"])

        await conversation.remove()
        assert blob.exists()
        await fork.remove()
        await until(lambda: not box.processes())
        assert list((box.hostler_home / "remote").iterdir()) == []
    assert not any(TOKEN.encode() in path.read_bytes() for path in home.hostler_home.rglob("*") if path.is_file())


async def test_a_connection_lost_for_good_fails_the_turn_and_leaves_nothing(box, model, agent):
    async with open_host() as host:
        conversation = await (await host.workspace(on=box.command)).conversation(agent, approve="auto")
        await play(conversation, "Remember the walrus")
        model.script(Shell("git init -q nested; sleep 987"))
        turn = await conversation.send("Wait")
        await first(events.ToolStarted, turn)
        await until(lambda: processes("sleep", "987"))
        there = box.processes()

        [server] = [each for each in processes() if argv_of(each)[1:3] == [HOSTLER, "exec-server"]]
        server.kill()

        result = await turn.result()
        assert (result.status, result.error.code) == ("failed", "disconnected")
        assert "checked for planted settings when" in text_of(events.Notice, await stored(conversation))
        await until(lambda: not alive(there))
        model.script("Back.")
        log = await play(conversation, "Again")
        assert [(each.kind, "nested/.git" in each.text) for each in of(events.Notice, log)] == [("planted", True)]
        assert "walrus" in model.requests[-1].text


async def test_the_command_line_names_the_target_and_a_crashed_hosts_agent_gives_way(wire, box, home, model):
    (token := home.tmp / "token").write_text(f"{TOKEN}\r\n")
    (box.workspace / "sub").mkdir()
    (box.hostler_home / "config.toml").write_text('[agents.theirs]\nprotocol = "claude"\n')
    run = Cli(home.workspace, ExitStack())

    def cli(*words, **options):
        return asyncio.to_thread(run, *words, **options)

    model.script("Noted.", Shell("sleep 987"))
    there = "--on", wire.url, "--token-file", str(token)
    began = await cli("run", "Remember the walrus", "-a", "theirs", "-C", "sub", "--approve", "auto", "-d", *there)
    name = began.stdout.strip()
    await cli("send", name, "Wait", "-d")
    await until(lambda: processes("sleep", "987"))
    _deputy, *old = box.processes()
    daemon = psutil.Process(int((home.hostler_home / "lock").read_text()))
    daemon.send_signal(signal.SIGKILL)
    await until(lambda: not alive([daemon]))

    assert among((await cli("show", name)).stdout, f"{box.workspace}/sub", wire.url) == [
        f"{box.workspace}/sub",
        wire.url,
    ]
    assert f"sub on {wire.url}" in (await cli("ls")).stdout
    assert processes("sleep", "987")  # the server keeps the session, in case its client comes back
    model.fallback = lambda request: f"Old processes: {len(alive(old))}. Walrus: {'walrus' in request.text}."
    assert (await cli("send", name, "Again")).stdout == "Old processes: 0. Walrus: True.\n"

    await cli("rm", name)
    await until(lambda: not box.processes())
    assert list((box.hostler_home / "remote").iterdir()) == []
    assert TOKEN.encode() not in b"".join(path.read_bytes() for path in home.hostler_home.glob("store.db*"))


def test_ssh_has_the_callers_agent_and_a_bridge_that_is_cut_resumes(box, home, model):
    address, cli = box.tmp / "exec.sock", Cli(home.workspace, ExitStack())
    (ssh := home.tmp / "ssh").write_text(
        f'#!/bin/sh\necho "$$ $SSH_AUTH_SOCK" >> {home.tmp}/logins\nshift\nexec "$@"\n'
    )
    ssh.chmod(0o755)
    os.environ |= {"PATH": f"{home.tmp}:{os.environ['PATH']}", "SSH_AUTH_SOCK": "/old"}
    cli("ls")  # the daemon starts in the old login
    os.environ["SSH_AUTH_SOCK"] = "/new"

    def logins():
        return [line.split() for line in (home.tmp / "logins").read_text().splitlines()]

    def words():
        yield "Before "
        os.kill(int(logins()[-1][0]), signal.SIGKILL)
        yield "and after."

    model.script(Say(words()))
    argv = [HOSTLER, "exec-server", "--listen", f"unix://{address}"]
    with subprocess.Popen(argv, cwd=box.workspace, env=box.env, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            done = cli("run", "Go", "-a", "claude", "--on", f"ssh box {HOSTLER} exec-server --bridge {address}")
        finally:
            server.terminate()
    cli("daemon", "stop")  # it does not wait for a server that is gone
    assert done.stdout == "Before and after.\n"
    assert [agent for _, agent in logins()][:3] == ["/new"] * 3  # to look at the workspace, to start, and to resume


def test_run_keeps_nothing_over_there(box, model):
    model.script(Shell("touch made"), "Done.")
    assert hostler.run("Go", agent="codex", on=box.command, approve="auto").text == "Done."
    assert (box.workspace / "made").exists()
    assert [*box.hostler_home.glob("remote"), *box.tmp.glob("hostler-*")] == []


async def test_each_fault_of_a_target_has_its_next_step(wire, box, home):
    def with_hostler(script):
        """The command of a server whose `hostler` is that script."""
        box.env["PATH"] = str(box.tmp)
        if script:
            (box.tmp / "hostler").write_text(f"#!/bin/sh\n{script}\n")
            (box.tmp / "hostler").chmod(0o755)
        return box.command.replace(HOSTLER, f"{sys.executable} -m hostler")  # which names no program of its own

    async with hostler.Host() as host:

        async def refused(kind, words, on, path=".", agent="claude"):
            with pytest.raises(kind, match=words):
                await (await host.workspace(path, on=on)).conversation(agent)

        os.environ["HOSTLER_EXEC_TOKEN"] = "wrong"
        await refused(hostler.NotAllowed, "token", wire.url)
        os.environ["HOSTLER_EXEC_TOKEN"] = TOKEN
        await refused(hostler.Misuse, "cannot hold a login", wire.url.replace("//", "//me:sesame@"))
        for relative in "./tunnel box", "'bin/my tunnel'", "unix://exec.sock":
            await refused(hostler.Misuse, "as a full path", relative)
        await refused(hostler.Misuse, f"On {wire.url}: {box.workspace}/missing is not a directory", wire.url, "missing")
        (box.hostler_home / "config.toml").write_text('[agents.claude]\ncommand = ["absent"]\n')
        await refused(hostler.AgentNotFound, f"On {wire.url}: .*hostler agents install claude", wire.url)
        wire.open = False
        wire.cut()
        await refused(hostler.Disconnected, wire.url, wire.url)
        with_hostler(None)
        assert (await host.workspace(on=box.command)).path == box.workspace
        await refused(hostler.SpawnFailed, r"not found\nInstall hostler .* there", with_hostler(None))
        await refused(hostler.Unsupported, "has hostler 0.0.0.*same version", with_hostler("echo hostler deputy 0.0.0"))
        garbled = f'echo hostler deputy {hostler.__version__}; echo \'{{"type": "Result", "id": 1}}\''
        await refused(hostler.AgentFailed, "cannot read", with_hostler(garbled))
        assert await host.conversations() == []


def test_the_command_line_says_why_a_target_is_out_of_reach(home):
    cli = Cli(home.workspace, ExitStack())
    assert "No route to box" in cli("run", "Go", "--on", "sh -c 'echo No route to box >&2'", code=1).stderr
    assert "Cannot reach" in cli("run", "Go", "--on", f"unix://{home.tmp}/missing", code=1).stderr


async def test_no_token_names_a_target_and_converse_does_not_reach_one(box):
    path, target = str(box.workspace), Target(box.command)
    naming = [
        ops.OpenWorkspace(path, on=target),
        ops.Create(path, on=target),
        ops.ReadOffer(on=target),
        ops.ListSessions(path, on=target),
        ops.Import(path, "session", on=target),
        ops.AddSchedule(path, Prompt("Go"), Timing(every=60), on=target),
    ]
    assert {type(each) for each in naming} == {
        each for each in ops.OPERATIONS.values() if "on" in each.__struct_fields__
    }
    async with open_service(Home()) as service:
        for operation in naming:
            for scope in "converse", "admin":
                with pytest.raises(hostler.NotAllowed):
                    permitted(service.core, Grant(scope, (path,)), operation)
        send = ops.Send((await service.call(naming[1])).id, Prompt("Go"))
        with pytest.raises(hostler.NotAllowed, match="on another machine"):
            permitted(service.core, Grant("converse", (path,)), send)


FLOOD = """
import json, os, sys, time
for result in {"protocolVersion": 1}, {"sessionId": "s"}:
    print(json.dumps({"id": json.loads(input())["id"], "result": result}), flush=True)
input()
open("prompted", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
update = {"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": "a" * 2**20}}
line = json.dumps({"method": "session/update", "params": {"sessionId": "s", "update": update}})
while True:
    print(line)
"""


@pytest.mark.limit("host.remote.deputy:MAX_UNSENT")
async def test_an_agent_that_gets_too_far_ahead_of_a_cut_connection_is_ended(wire, box):
    os.environ["HOSTLER_EXEC_TOKEN"] = TOKEN
    (box.workspace / "flood.py").write_text(FLOOD)
    command = [sys.executable, "flood.py"]
    (box.hostler_home / "config.toml").write_text(f'[agents.flood]\nprotocol = "acp"\ncommand = {command}\n')
    async with hostler.Host() as host:
        conversation = await (await host.workspace(on=wire.url)).conversation("flood", sandbox="off")
        turn = await conversation.send("Go")
        await until((box.workspace / "prompted").exists)
        wire.swallow()
        (box.workspace / "go").touch()
        await until(lambda: not processes(*command))
        wire.cut()
        assert "256 MiB ahead" in (await turn.result()).error.message
