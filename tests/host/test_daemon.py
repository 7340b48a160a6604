"""The daemon: crashes, locks, old versions, and clients that are slow or rude."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

import hostler
from clock import frozen_clock, until
from hostler.client import dial as dialling
from hostler.daemon.server import serve
from hostler.events import RequestClosed, RequestOpened, TextDelta, ToolEnded, TurnEnded
from hostler.home import Home
from hostler.testing import Gate, Shell


def daemon_of(home):
    return psutil.Process(int((home.hostler_home / "lock").read_text()))


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def raw_connection():
    return closing(socket.socket(fileno=dialling.dial(Home()).detach()))


async def begin(host, home, agent="claude", **settings):
    return await (await host.workspace(home.workspace)).conversation(agent, **settings)


async def test_a_client_that_waits_through_a_crash_learns_that_the_turn_was_interrupted(home, model, agent):
    model.script("Remember the heron.", ["Half", Gate()], "Back.")
    async with hostler.connect() as host:
        conversation = await begin(host, home, agent)
        await (await conversation.send("one")).result()
        turn = await conversation.send("two")
        waiting = asyncio.create_task(conversation.wait())
        seen = []
        async for event in turn:
            seen.append(event)
            if isinstance(event, TextDelta):
                tree = daemon_of(home).children(recursive=True)
                daemon_of(home).kill()

        assert (seen[-1].status, seen[-1].text) == ("interrupted", "Half")
        assert await waiting == seen[-1]
        assert seen == [event for event in await conversation.history() if event.turn == 2]
        await until(lambda: all(map(gone, tree)), seconds=2)
        assert (await (await conversation.send("three")).result()).text == "Back."
    assert len(model.requests) == 3
    assert "heron" in model.requests[-1].text


async def test_a_crash_expires_requests_and_keeps_the_queue(home, model):
    model.script(Shell("touch made"))
    model.fallback = lambda request: f"After {request.prompt[-3:]}."
    async with hostler.connect() as host:
        conversation = await begin(host, home)
        turn = await conversation.send("one")
        queued = await conversation.send("two")
        opened = await anext(event async for event in turn if isinstance(event, RequestOpened))
        daemon = daemon_of(home)
        daemon.kill()
        await until(lambda: gone(daemon))

        with pytest.raises(hostler.RequestNotOpen, match="expired"):
            await conversation.allow(opened.request)
        *_, closed, tool, ended = [e async for e in turn if isinstance(e, RequestClosed | ToolEnded | TurnEnded)]
        assert (closed.outcome, tool.status, ended.status) == ("expired", "interrupted", "interrupted")
        assert (await queued.result()).text == "After two."
    assert not (home.workspace / "made").exists()


async def test_a_request_waits_for_any_client_and_one_answer_clears_it_for_all(home, model):
    model.script(Shell("touch made"))
    async with hostler.connect() as host:
        conversation = await begin(host, home)
        turn = await conversation.send("go")
        opened = await anext(event async for event in turn if isinstance(event, RequestOpened))

    async with hostler.connect() as first, hostler.Host() as second:
        assert await first.requests() == await second.requests() != []
        await (await second.conversation(conversation.id)).allow(opened.request)
        assert await first.requests() == []
        assert (await (await first.conversation(conversation.id)).wait()).status == "completed"


async def test_stopping_the_daemon_tells_its_clients_and_is_not_undone_by_them(home, model):
    model.script(gate := Gate())
    async with hostler.connect() as host:
        conversation = await begin(host, home)
        await conversation.send("go")
        await gate.reached()
        follower = aiter(conversation.events())
        seen = [await anext(follower)]
        daemon = daemon_of(home)
        daemon.send_signal(signal.SIGTERM)
        with pytest.raises(hostler.Closed):
            async for event in follower:
                seen.append(event)
        await until(lambda: gone(daemon))
    assert seen[-1].status == "interrupted"


@pytest.mark.parametrize("content", ["", "junk", "{pid}\n"])
async def test_what_a_stale_lock_file_says_does_not_matter(home, content):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (home.hostler_home / "lock").write_text(content.format(pid=bystander.pid))
        async with hostler.connect() as host:
            assert await host.conversations() == []
        assert bystander.poll() is None


async def test_a_second_host_on_one_home_is_refused(home, monkeypatch):
    monkeypatch.setattr(dialling, "HANDOVER_SECONDS", 0)
    async with hostler.Host():
        for second in (hostler.Host(), hostler.connect()):
            with pytest.raises(hostler.HomeInUse, match=f"process {os.getpid()}"):
                await second.__aenter__()


async def test_clients_that_come_at_once_share_one_daemon(home):
    async def create():
        async with hostler.connect() as host:
            return (await begin(host, home)).id

    made = await asyncio.gather(*(create() for _ in range(4)))
    async with hostler.connect() as host:
        assert {info.id for info in await host.conversations()} == set(made)
    assert home.hostler_home.stat().st_mode & 0o077 == 0
    assert psutil.Process().children() == [daemon_of(home)]


async def test_a_home_too_long_for_a_socket_address_works(home, hostler_leak_check):
    deep = home.hostler_home / ("d" * 120)
    async with hostler.connect(home=deep) as host:
        assert await host.conversations() == []
    hostler_leak_check.stop_daemon(deep / "lock")


async def test_a_newer_client_replaces_an_older_daemon_only_when_it_is_idle(home, model, monkeypatch):
    model.script([gate := Gate(), "ok"])
    async with hostler.connect() as host:
        turn = await (await begin(host, home)).send("go")
        older = daemon_of(home)
        monkeypatch.setattr(dialling, "GREETING", b"hostler 999.0.0\n")
        dialling.dial(Home()).close()
        assert daemon_of(home) == older
        gate.open()
        await turn.result()
        dialling.dial(Home()).close()
        assert daemon_of(home) != older
        assert len(await host.conversations()) == 1


async def test_a_daemon_started_on_demand_exits_when_it_has_had_nothing_to_serve(home):
    with frozen_clock() as clock:
        daemon = asyncio.create_task(serve(Home(), on_demand=True))
        await clock.advance(0)
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(Home().socket)
            await clock.advance(0)
            await clock.advance(3600)
        await clock.advance(0)
        await clock.advance(299)
        assert not daemon.done()
        await clock.advance(1)
        await daemon


def test_a_bad_request_gets_an_error_and_the_connection_goes_on(home):
    lines = [b"nonsense", b"\xff", b'{"id":1,"method":"nope"}', b'{"id":2,"method":"turn.send","params":{"x":1}}']
    with raw_connection() as connection, connection.makefile("rb") as replies:
        connection.sendall(b"\n".join([*lines, b'{"id":3,"method":"conversation.list"}\n']))
        assert [json.loads(replies.readline())["error"]["data"]["code"] for _ in lines] == ["misuse"] * 4
        assert json.loads(replies.readline()) == {"jsonrpc": "2.0", "id": 3, "result": []}


async def test_a_subscriber_that_stops_reading_costs_no_memory_and_misses_nothing(home, model):
    chatter = home.home / "chatter"
    chatter.write_text(CHATTER.format(python=sys.executable))
    chatter.chmod(0o755)
    (home.hostler_home / "config.toml").write_text(f'[agents.claude]\ncommand = ["{chatter}"]\n')
    async with hostler.connect() as host:
        conversation = await begin(host, home, sandbox="off")
        await (await conversation.send("warm up")).result()
        before = daemon_of(home).memory_info().rss
        turn = await conversation.send("flood")
        stalled = aiter(turn)
        seen = [(await anext(stalled)).seq]

        assert (
            sum([len(event.text) async for event in turn if isinstance(event, hostler.events.ReasoningDelta)]) == 10**8
        )
        assert daemon_of(home).memory_info().rss - before < 30 * 2**20
        seen += [event.seq async for event in stalled]
        assert seen == list(range(seen[0], (await turn.result()).seq + 1))


# No model's context holds 100 MB, so a wrapper slips that much reasoning in before the real agent's second answer.
CHATTER = """#!{python}
import json, subprocess, sys
agent = subprocess.Popen(["claude", *sys.argv[1:]], stdout=subprocess.PIPE)
answers = 0
for line in agent.stdout:
    frame = json.loads(line)
    if frame.get("event", {{}}).get("type") == "content_block_delta" and (answers := answers + 1) == 2:
        frame["event"]["delta"] = {{"type": "thinking_delta", "thinking": "x" * 10**4}}
        for _ in range(10**4):
            sys.stdout.buffer.write(json.dumps(frame, separators=(",", ":")).encode() + b"\\n")
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
"""
