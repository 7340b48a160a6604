"""`hostler exec-server` as it is run: its listeners, its tokens and its end."""

import asyncio
import hashlib
import json
import os
import signal
import stat
import subprocess

import aiohttp
import psutil
import pytest

from exec_server.support import HOSTLER, TOKEN, listening, on_lines, program, unix, websocket, workspace_write
from hostler.execution.server import access
from hostler.model.errors import Misuse
from support import PATIENCE, processes, until

UNRULY = "setsid sleep 901 & (sleep 902 &); echo up; exec sleep 903"


def sleepers():
    return [each for number in ("901", "902", "903") for each in processes("sleep", number)]


async def upgrade_status(url, **headers):
    async with aiohttp.ClientSession() as http:
        try:
            async with http.ws_connect(url, headers=headers):
                return 101
        except aiohttp.WSServerHandshakeError as error:
            return error.status


async def test_by_default_it_listens_on_loopback_behind_a_private_token_that_no_sandbox_can_read(home):
    file = home.hostler_home / "exec-server.token"
    async with program(home) as server:
        url = (await server.stdout.readline()).decode().strip()
        token = file.read_text().strip()
        assert url.startswith("ws://127.0.0.1:")
        assert stat.S_IMODE(file.stat().st_mode) == 0o600

        assert await upgrade_status(url) == 401
        assert await upgrade_status(url, Authorization=f"Bearer {token[:-1]}") == 401
        assert await upgrade_status(url, Authorization=f"Bearer {token}", Origin="http://127.0.0.1") == 403
        async with aiohttp.ClientSession() as http, http.get(f"http{url[2:]}/readyz") as response:
            assert response.status == 200

        async with websocket(url, token) as client:
            await client.greet()
            sandbox = workspace_write(home.workspace)
            output, _ = await client.run("look", f"ls -A {home.hostler_home}; cat {file}", sandbox=sandbox)
            assert output.startswith(b"cat: ")
            assert await client.code("fs/readFile", path=file.as_uri(), sandbox=sandbox) == -32600
            assert (await client.run("free", f"cat {file}"))[0] == file.read_bytes()
    assert str(file) in server.complaints.decode()

    async with listening(home, "--listen", "ws://127.0.0.1:0") as server:
        assert await upgrade_status(server.url, Authorization=f"bearer {token}") == 101


async def test_it_takes_the_flags_of_codex_and_hides_a_token_file_even_in_the_workspace(home):
    file = home.workspace / "token"
    file.write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
    flags = "--ws-auth", "capability-token", "--concurrent-requests", "32"
    async with listening(home, *flags, "--ws-token-file", "token") as server, websocket(server.url) as client:
        await client.greet()
        output, _ = await client.run("p", f"cat {file}; echo x > {file}", sandbox=workspace_write(home.workspace))
        assert TOKEN.encode() not in output
        assert TOKEN in file.read_text()
        output, _ = await client.run("q", f"{HOSTLER} sandbox -C {home.workspace} -- wc -c token", env=dict(os.environ))
        assert output == b"0 token\n"

    async with listening(home, *flags, "--ws-token-sha256", hashlib.sha256(TOKEN.encode()).hexdigest()) as server:
        assert await upgrade_status(server.url, Authorization=f"Bearer {TOKEN}") == 101
        assert await upgrade_status(server.url, Authorization="Bearer") == 401


@pytest.mark.parametrize(
    "text", ["ws://localhost:1", "wss://127.0.0.1:1", "ws://127.0.0.1", "ws://[::1", "unix://", ""]
)
def test_another_address_is_refused_with_the_accepted_forms(text):
    with pytest.raises(Misuse, match=r"ws://IP:PORT.*unix://PATH or stdio"):
        access.parse_address(text)


def test_an_empty_token_file_is_refused(home):
    (home.home / "token").write_text("\n")
    done = subprocess.run([HOSTLER, "exec-server", "--token-file", home.home / "token"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "must hold one token" in done.stderr


async def test_on_stdio_the_end_of_input_ends_every_tree(home):
    async with program(home, "--listen", "stdio") as server:
        client = await on_lines(server.stdout, server.stdin).greet()
        await client.start("p", UNRULY)
        await until(lambda: len(sleepers()) == 3)
        server.stdin.close()
        assert await server.wait() == 0
        assert sleepers() == []


def test_a_closed_standard_stream_counts_as_an_empty_one(home):
    subprocess.run(f"exec {HOSTLER} exec-server --listen stdio <&-", shell=True, check=True, timeout=PATIENCE)


def test_stdio_may_be_files(home):
    lines = [
        {"id": 1, "method": "initialize", "params": {"clientName": "test"}},
        {"method": "initialized"},
        {"id": 2, "method": "fs/readDirectory", "params": {"path": home.workspace.as_uri()}},
    ]
    (home.tmp / "in").write_text("".join(json.dumps(line) + "\r\n\r\n" for line in lines))
    subprocess.run(f"{HOSTLER} exec-server --listen stdio:// < in > out", shell=True, cwd=home.tmp, check=True)
    answer = json.loads((home.tmp / "out").read_text().splitlines()[1])
    assert {entry["fileName"] for entry in answer["result"]["entries"]} == {".git", "README.md"}


async def test_a_unix_socket_is_the_users_alone_and_sessions_outlive_a_bridge_to_it(home):
    path = home.workspace / "s"
    async with listening(home, "--listen", f"unix://{path}") as server:
        assert (server.url, stat.S_IMODE(path.stat().st_mode)) == (f"unix://{path}", 0o600)
        async with program(home, "--listen", f"unix://{path}") as second:
            assert await second.wait() == 1

        async with program(home, "--bridge", str(path)) as bridge:
            first = await on_lines(bridge.stdout, bridge.stdin).greet()
            await first.start("cat", "cat", pipeStdin=True)
            last = await first.send("fs/readDirectory", path=home.workspace.as_uri())
            bridge.stdin.close()
            assert (await first.answer(last))["entries"]
            assert await bridge.wait() == 0

        async with unix(path) as client:
            await client.greet(resumeSessionId=first.session)
            assert await client.call("process/terminate", processId="cat") == {"running": True}
            _, plain = await client.run("plain", f"test -S {path}")
            _, confined = await client.run("confined", f"test -S {path}", sandbox=workspace_write(home.workspace))
            assert (plain["exitCode"], confined["exitCode"]) == (0, 1)

        async with program(home, "--bridge", str(path)) as bridge:
            await on_lines(bridge.stdout, bridge.stdin).greet()
            server.terminate()
            assert await bridge.wait() == 0  # although its input is still open
    assert not path.exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
async def test_the_end_of_the_server_leaves_nothing(home, number):
    before = set(home.workspace.iterdir())
    async with listening(home) as server, websocket(server.url) as client:
        await client.greet()
        await client.start("pipes", UNRULY)
        await client.start("pty", UNRULY, tty=True)
        await client.start("confined", UNRULY, sandbox=workspace_write(home.workspace))
        await until(lambda: len(sleepers()) == 9)
        server.send_signal(number)
        assert await server.wait() == (0 if number == signal.SIGTERM else -number)
        if number == signal.SIGTERM:
            assert processes() == []
        await until(lambda: not processes())
    if number == signal.SIGKILL:  # the next server takes the stand-ins away
        async with listening(home):
            pass
    assert set(home.workspace.iterdir()) == before
    assert list((home.hostler_home / "exec-servers").iterdir()) == []


async def test_a_stalled_reader_slows_the_child_and_does_not_grow_the_server(home):
    size = 200_000_000
    async with listening(home) as server, websocket(server.url) as client:
        await client.greet()
        await client.run("warm", "true")
        memory = psutil.Process(server.pid).memory_info
        before = memory().rss
        await client.start("flood", f"exec head -c {size} /dev/zero")
        (head,) = await until(lambda: processes("head", "-c", str(size)))
        written = -1
        while written != (written := head.io_counters().write_chars):
            await asyncio.sleep(0.3)
        assert written < 8 * 2**20
        assert memory().rss - before < 10 * 2**20

        received, seq = 0, 0
        while received < size:
            client.notifications.clear()
            (event,) = await client.until(lambda: client.events("flood"))
            assert event["seq"] == (seq := seq + 1)
            received += len(event["chunk"]) // 4 * 3 - event["chunk"][-2:].count("=")
        assert received == size
