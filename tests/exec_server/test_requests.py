"""Requests on one connection: their order, their limits and the extensions."""

import asyncio
import json
import random
import signal
import sys
import tomllib
import tracemalloc
from pathlib import Path

import pytest
from aiohttp import web

from exec_server.support import embedded, encoded, starting, unix, websocket, workspace_write
from hostler.execution import Access, Policy, codex_policy, pool
from hostler.execution.server import limits
from hostler.execution.server.files import STEP_BYTES
from support import PATIENCE, processes, until


async def test_many_starts_at_once_each_give_an_answer_and_then_their_events_in_order(client):
    ids = [str(number) for number in range(30)]
    calls = [await client.send("process/start", **starting(id, "echo a; echo b >&2")) for id in [*ids, "7"]]
    assert (await client.refusal(calls.pop())).code == -32600
    for id, call in zip(ids, calls, strict=True):
        await client.until(lambda id=id: client.events(id))
        assert call in client.answers
        await client.finished(id)
        kinds = [each["method"] for each in client.notifications if each["params"]["processId"] == id]
        assert kinds == ["process/output", "process/output", "process/exited", "process/closed"]
        assert [event["seq"] for event in client.events(id)] == [1, 2, 3, 4]


async def test_a_waiting_read_and_a_full_stdin_hold_up_nothing(client, monkeypatch):
    monkeypatch.setattr(limits, "STDIN_BYTES", 3 * 2**20)
    await client.send("process/start", **starting("p", "exec sleep 906", pipeStdin=True))
    read = await client.send("process/read", processId="p", waitMs=600_000)
    chunk = encoded(bytes(2**21))
    writes = [await client.send("process/write", processId="p", chunk=chunk, writeId=id) for id in "abc"]
    assert "has yet to read 3 MiB" in (await client.refusal(writes.pop())).message

    assert await client.call("process/terminate", processId="p") == {"running": True}
    polled = await client.answer(read)
    assert (polled["exitCode"], polled["signal"]) == (128 + signal.SIGTERM, signal.SIGTERM)
    assert [await client.answer(write) for write in writes] == [{"status": "stdinClosed"}] * 2


async def test_input_that_waits_to_be_read_is_held_once(client):
    await client.start("p", "exec sleep 907", pipeStdin=True)
    chunk = encoded(bytes(2**20))
    tracemalloc.start()
    try:
        for id in map(str, range(16)):
            await client.send("process/write", processId="p", chunk=chunk, writeId=id)
        await client.call("environment/status")
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 15 < held / 2**20 < 24


async def test_writes_sent_right_behind_a_start_keep_their_order(client):
    await client.send("process/start", **starting("p", "cat", pipeStdin=True))
    lines = [b"%d\n" % number for number in range(1000)]
    for line in lines:
        await client.send("process/write", processId="p", chunk=encoded(line), writeId=line.decode())
    await client.call("process/closeStdin", processId="p")
    assert (await client.finished("p"))[0] == b"".join(lines)


async def test_terminate_asks_first_and_reaches_what_outlived_the_command(client):
    await client.start("polite", "trap 'echo bye; exit 3' TERM; echo up; while :; do sleep .01; done 2>/dev/null")
    await client.until(lambda: client.output("polite"))
    await client.call("process/terminate", processId="polite")
    output, exit = await client.finished("polite")
    assert (output, exit["exitCode"]) == (b"up\nbye\n", 3)

    await client.run("left", "setsid sleep 907 >/dev/null 2>&1 &")
    await until(lambda: processes("sleep", "907"))
    assert await client.call("process/terminate", processId="left") == {"running": False}
    assert processes("sleep", "907") == []


async def test_a_pty_has_a_size_that_can_change(client):
    assert (await client.run("default", "stty size", tty=True))[0] == b"24 80\r\n"
    await client.start("p", "stty -echo; stty size; read _; stty size", tty=True, size=[30, 100])
    await client.until(lambda: client.output("p").endswith(b"\n"))
    await client.call("process/resize", processId="p", rows=50, columns=132)
    await client.call("process/write", processId="p", chunk=encoded(b"\n"), writeId="w")
    assert (await client.finished("p"))[0] == b"30 100\r\n50 132\r\n"


async def test_a_child_inherits_only_what_its_policy_says(monkeypatch):
    for name in ("PLAIN", "DROPPED", "MY_KEY", "HOSTLER_EXEC_TOKEN", "LANG"):
        monkeypatch.setenv(name, "C")
    script = 'echo "$PLAIN,$DROPPED,$MY_KEY,$HOSTLER_EXEC_TOKEN,$LANG,$SET"'
    cases = {
        ",,,,,": None,
        ",,,,C,s": {"inherit": "core", "set": {"SET": "s"}},
        "C,,,,C,": {"inherit": "all", "exclude": ["drop*"]},
        "C,C,C,,C,": {"inherit": "all", "ignoreDefaultExcludes": True},
        "C,,,,,": {"inherit": "all", "set": {"SET": "s"}, "includeOnly": ["pl?in"]},
    }
    async with embedded() as url, websocket(url) as client:
        await client.greet()
        for expected, policy in cases.items():
            assert (await client.run(expected, script, envPolicy=policy))[0].decode() == expected + "\n"


async def test_a_refusal_by_the_sandbox_is_flagged_and_a_missing_program_fails_the_start(client, tmp_path):
    (tmp_path / "w").mkdir()
    sandbox = workspace_write(tmp_path / "w")
    _, denied = await client.run("denied", f"touch {tmp_path}/outside", sandbox=sandbox)
    _, failed = await client.run("failed", "false", sandbox=sandbox)
    assert (denied["sandboxDenied"], failed["sandboxDenied"]) == (True, False)

    for kind, params in {
        "spawnNotFound": {"argv": ["absent"]},
        "sandboxUnavailable": {"enforceManagedNetwork": True},
    }.items():
        call = await client.send("process/start", **starting("p", "true", sandbox=sandbox, **params))
        assert (await client.refusal(call)).data == {"kind": kind}


async def test_offline_commands_share_a_sandbox_unless_our_client_wants_to_hear_of_refused_hosts(
    url, client, tmp_path, monkeypatch
):
    monkeypatch.setattr(pool, "IDLE_SECONDS", PATIENCE)
    sandbox = workspace_write(tmp_path)
    sandbox["permissions"]["network"] = "restricted"
    pids = []
    for id in "abcdef":  # a new sandbox counts its processes from the start
        pids.append((await client.run(id, "echo $$", sandbox=sandbox))[0])
    assert len(set(pids)) > 1

    exact = codex_policy.from_policy(Policy({Path(sys.prefix): Access.READ}, hosts=()), tmp_path, exact=True)
    fetch = [sys.executable, "-c", "import urllib.request as r; r.urlopen('http://refused.invalid')"]
    async with websocket(url) as ours:
        await ours.greet(hostler=True)
        await ours.run("p", "", argv=fetch, sandbox=exact)
        assert [event["host"] for event in await ours.until(lambda: ours.events("p", "process/refused"))] == [
            "refused.invalid"
        ]


@pytest.mark.limit("execution.server.limits:PROCESSES")
async def test_finished_processes_make_room_and_running_ones_do_not(client, monkeypatch):
    monkeypatch.setattr(limits, "PROCESSES", 2)
    await client.start("a", "exec sleep 908")
    await client.start("b", "exec sleep 908")
    assert await client.code("process/start", **starting("c", "true")) == -32600
    await client.call("process/terminate", processId="a")
    await client.finished("a")
    await client.call("process/read", processId="a", afterSeq=2)
    await client.start("c", "true")
    assert await client.code("process/read", processId="a") == -32600


async def test_a_finished_process_is_forgotten_after_a_while(stranger, monkeypatch):
    monkeypatch.setattr(limits, "FINISHED_SECONDS", 0.01)
    monkeypatch.setattr(limits, "HEARTBEAT_SECONDS", 0.01)
    client = await stranger.greet()
    await client.run("p", "true")
    while (await client.call("process/write", processId="p", chunk="", writeId="w"))["status"] == "stdinClosed":
        await asyncio.sleep(0.01)
    assert await client.code("process/read", processId="p") == -32600


@pytest.mark.limit("execution.server.limits:REQUESTS")
async def test_requests_in_flight_are_limited_but_terminate_always_gets_through(client, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS", 3)
    await client.start("p", "exec sleep 909")
    reads = [await client.send("process/read", processId="p", waitMs=600_000) for _ in range(4)]
    assert "3 requests in flight" in (await client.refusal(reads.pop())).message
    await client.call("process/terminate", processId="p")
    assert [(await client.answer(read))["exited"] for read in reads] == [True] * 3


@pytest.mark.limit("execution.server.limits:SESSIONS")
async def test_sessions_are_limited_and_an_idle_one_gives_way(url, client, monkeypatch):
    monkeypatch.setattr(limits, "SESSIONS", 2)
    async with websocket(url) as third:
        async with websocket(url) as second:
            await second.greet()
            assert await third.code("initialize", clientName="test") == -32600
        await client.call("environment/status")
        await third.greet()


@pytest.mark.limit("execution.server.limits:HANDLES")
async def test_handles_are_limited_and_their_calls_keep_their_order(client, tmp_path):
    (tmp_path / "f").write_text("abc")
    path = (tmp_path / "f").as_uri()
    for number in range(limits.HANDLES):
        await client.call("fs/open", handleId=str(number), path=path)
    assert await client.code("fs/open", handleId="more", path=path) == -32600
    await client.call("fs/close", handleId="0")

    await client.send("fs/open", handleId="more", path=path, sandbox=workspace_write(tmp_path))
    read = await client.send("fs/readBlock", handleId="more", offset=1, len=5)
    await client.call("fs/close", handleId="more")
    assert await client.answer(read) == {"chunk": encoded(b"bc"), "eof": True}


@pytest.mark.limit("execution.server.limits:STREAMS")
async def test_streams_are_limited_and_one_that_is_cancelled_ends_in_an_error(client, monkeypatch):
    monkeypatch.setattr(limits, "STREAMS", 2)
    monkeypatch.setattr(limits, "BODY_BYTES", 4)

    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"begun")
        await asyncio.Event().wait()

    runner = web.ServerRunner(web.Server(endless, handler_cancellation=True, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()

    async def request(id, stream=True):
        params = {"method": "GET", "url": f"http://127.0.0.1:{runner.addresses[0][1]}", "streamResponse": stream}
        await client.send_text(json.dumps({"id": id, "method": "http/request", "params": params | {"requestId": id}}))
        return id

    try:
        assert (await client.answer(await request("a")))["status"] == 200
        assert (await client.refusal(await request("a"))).code == -32602
        await client.answer(await request("b"))
        assert (await client.refusal(await request("c"))).code == -32600
        assert "as a stream" in (await client.refusal(await request("whole", stream=False))).message

        await client.call("http/cancel", requestId="a")
        last = [each["params"] for each in client.notifications if each["params"]["requestId"] == "a"][-1]
        assert (last["done"], last["error"]) == (True, "The stream was cancelled.")
        await client.answer(await request("a"))
        await client.call("http/cancel", requestId="a")
        await client.call("http/cancel", requestId="b")
    finally:
        await runner.cleanup()


@pytest.mark.parametrize("transport", ["websocket", "lines"])
async def test_a_malformed_message_or_an_oversized_line_gets_an_error_and_the_connection_goes_on(
    monkeypatch, tmp_path, transport
):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 2**20)
    path, connect = (None, websocket) if transport == "websocket" else (tmp_path / "s", unix)
    async with embedded(path) as address, connect(address) as client:
        assert await client.code("environment/status") == -32600
        await client.greet()
        if connect is unix:
            assert await client.code("fs/writeFile", path=(tmp_path / "f").as_uri(), dataBase64="A" * 2**22) == -32600
        for text in ("{", "[]", "1", '{"id":{},"method":"x"}', "{}", "[" * 100_000, '{"params":' + "[" * 100_000):
            await client.send_text(text)
            assert (await client.refusal(-1)).code == -32600
        await client.send_text('{"method":"unheard/of","params":{}}')
        assert await client.call("environment/status") == {"status": "ready"}
        assert (client.answers, (tmp_path / "f").exists()) == ({}, False)


async def test_a_large_file_travels_whole_both_ways_and_in_binary_frames(client, tmp_path):
    data, path = encoded(bytes(range(256)) * 60_000), (tmp_path / "a b#%é").as_uri()
    request = {"id": "w", "method": "fs/writeFile", "params": {"path": path, "dataBase64": data}}
    await client.connection.send_bytes(json.dumps(request).encode())
    await client.answer("w")
    assert await client.call("fs/readFile", path=path) == {"dataBase64": data}
    assert await client.call("fs/canonicalize", path=path) == {"path": path}


async def test_a_file_is_whole_at_each_size_where_its_steps_or_its_frame_change(client, tmp_path):
    data = random.Random(0).randbytes(2 * STEP_BYTES + 1)
    sizes = [*range(60, 72), *range(49_120, 49_130), *range(STEP_BYTES - 1, STEP_BYTES + 2), len(data)]
    for size in sizes:
        (tmp_path / "f").write_bytes(data[:size])
        assert await client.call("fs/readFile", path=(tmp_path / "f").as_uri()) == {"dataBase64": encoded(data[:size])}


async def test_a_name_that_is_not_utf8_does_not_spoil_a_listing(client, tmp_path):
    (tmp_path / "caf\udce9").write_text("x")
    (entry,) = (await client.call("fs/readDirectory", path=tmp_path.as_uri()))["entries"]
    (found,) = (await client.call("fs/walk", path=tmp_path.as_uri(), options={}))["entries"]
    assert entry["fileName"] == "caf\ufffd"
    assert await client.call("fs/readFile", path=found["path"]) == {"dataBase64": encoded(b"x")}


async def test_the_latest_watch_fires_when_a_missing_path_appears(client, tmp_path):
    watch = {"missing": [(tmp_path / "a/b").as_uri()], "present": tmp_path.as_uri()}
    for id in (1, 2):
        assert await client.call("fs/watchMissing", watchId=id, **watch) == {"watching": True}
    (tmp_path / "a/b").mkdir(parents=True)
    assert await client.until(lambda: client.notifications) == [
        {"method": "fs/missingChanged", "params": {"watchId": 2}}
    ]
    assert await client.call("fs/watchMissing", watchId=3, **watch) == {"watching": False}


async def test_configuration_is_cut_down_to_the_keys_that_were_asked_for(client, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    wanted = '[a.b]\n"x.y" = ["\\"\\n\\u007f😀", 1.5, true, inf, 2020-01-02T03:04:05Z, {z = -1}]\n'
    (tmp_path / "config.toml").write_text(f"secret = 1\n{wanted}[a.c]\nd = 1\n")
    config = await client.call("environmentConfig/read", cwd="file:///", configPaths=[["a", "b"]], requirementsPaths=[])
    assert tomllib.loads(config["config"]["layers"][-1]["toml"]) == tomllib.loads(wanted)
