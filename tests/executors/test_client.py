"""Reaching a server, and staying with it."""

import asyncio
import os
import random
import shlex
import socket
import tempfile
from pathlib import Path

import pytest

from executors.machine import REMOTE, Machine, on
from executors.origin import whole
from executors.servers import TOKEN, server_command, server_environment, serving
from hostler.execution import Access, Policy, remote
from hostler.execution.executor import Request
from hostler.execution.remote import backlog, session
from hostler.model.errors import (
    Closed,
    Disconnected,
    Misuse,
    NotAllowed,
    SandboxUnavailable,
    SpawnFailed,
    TooLarge,
    Unsupported,
)
from hostler.process import Command, Exited, Gap
from process.support import UNRULY, collect, joined, output, printed
from proxy import Proxy, self_signed
from support import processes, until

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
async def proxy(url):
    async with Proxy(url) as running:
        yield running


@pytest.fixture
async def far(proxy, workspace):
    async with remote.connect(proxy.url, TOKEN) as executor:
        yield Machine(executor, workspace)


def command_for(kind, root, *words):
    variables = [f"{name}={value}" for name, value in server_environment(root).items()]
    return shlex.join(["env", "-i", *variables, *server_command(kind), *words])


@REMOTE
async def test_the_server_tells_of_itself_and_lends_its_environment(url, kind, tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTLER_EXEC_TOKEN", f"{TOKEN}\n")
    for name in "http_proxy", "https_proxy", "all_proxy":
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    async with remote.connect(url) as executor:
        assert (executor.cwd, executor.home) == (f"{tmp_path}/server", f"{tmp_path}/server/home")
        assert executor.extended == (kind == "hostler")
        command = Command([executor.shell, "-c", "echo $FROM_SERVER $MINE $PWD"], Path("tmp"), {"MINE": "too"})
        async with executor.spawn(command, inherit=True) as child:
            assert await output(child) == f"yes too {executor.cwd}/tmp\n".encode()
    with pytest.raises(Closed):
        await executor.files().read("/etc/hostname")
    with pytest.raises(NotAllowed):
        async with remote.connect(url, "another"):
            pass


@on("codex")
async def test_what_a_server_lacks_is_refused_by_name(machine):
    for options, error, words in [
        ({"pty": (10, 10)}, Unsupported, "size"),
        ({"umask": 0}, Unsupported, "umask"),
        ({"pass_fds": [0]}, Unsupported, "descriptor"),
        ({"policy": Policy({machine.directory: Access.PRIVATE})}, SandboxUnavailable, "private"),
    ]:
        with pytest.raises(error, match=words):
            async with machine.spawn("touch", "ran", **options):
                pass
    assert not (machine.directory / "ran").exists()
    async with machine.spawn("cat", stdin=True) as child:
        with pytest.raises(Unsupported, match="input"):
            child.close_stdin()
    async with machine.spawn("cat", pty=(24, 80)) as child:
        with pytest.raises(Unsupported, match="resize"):
            child.resize(10, 10)
        child.close_stdin()
        assert await child.wait() == 0


@REMOTE
async def test_cuts_lose_and_double_no_input_or_output(far, proxy):
    pieces = [random.Random(number).randbytes(9000) for number in range(8)]
    async with far.spawn("stdbuf", "-o0", "head", "-c", str(9000 * len(pieces)), stdin=True) as child:
        reading = asyncio.ensure_future(output(child))
        for number, piece in enumerate(pieces):
            dropped = proxy.dropped
            if number % 2:  # the write arrives, and its answer does not
                proxy.drop_answers()
            child.write(piece)
            await until(lambda: not number % 2 or proxy.dropped > dropped)  # noqa: B023
            proxy.cut()
            await child.drain()
        assert await reading == b"".join(pieces)
        assert await child.wait() == 0


@REMOTE
async def test_a_call_is_repeated_after_a_cut_only_if_that_is_safe(far, proxy, origin):
    async def start():
        async with far.shell("echo once >> ran; echo out; exit 4") as child:
            return await output(child), await child.wait()

    files = far.executor.files()
    (far.directory / "file").write_text("text")
    async with far.executor.http(Request("GET", f"{origin.url}/held")) as response:
        assert await anext(response.body) == b"first"
        proxy.drop_answers()
        calls = [start(), files.read(far.path("file")), files.copy(far.path("file"), far.path("copy"))]
        results = asyncio.gather(*calls, return_exceptions=True)
        await until(lambda: (far.directory / "ran").exists() and (far.directory / "copy").exists())
        proxy.cut()
        started, read, copied = await results
        with pytest.raises(Disconnected, match="cut short"):
            await whole(response)
    assert (started, read, (far.directory / "ran").read_text()) == ((b"out\n", 4), b"text", "once\n")
    assert isinstance(copied, Disconnected)
    assert "outcome is unknown" in str(copied)


@REMOTE
async def test_a_flood_during_a_cut_is_kept_or_its_loss_is_told(far, proxy, kind):
    async with far.shell(f"{WAIT_FOR_GO}; touch begun; head -c 20000000 /dev/zero; touch done") as child:
        reading = asyncio.ensure_future(collect(child.events()))
        proxy.open = False
        proxy.cut()
        (far.directory / "go").touch()
        await until((far.directory / ("done" if kind == "codex" else "begun")).exists)
        proxy.open = True
        events = await reading
    assert events[-2] == Exited(len(events) - 1, 0)
    gaps = [event for event in events if isinstance(event, Gap)]
    assert (len(joined(events)) == 20_000_000, bool(gaps)) == (kind == "hostler", kind == "codex")


@REMOTE
async def test_a_stall_counts_as_a_cut(proxy, workspace, monkeypatch):
    monkeypatch.setattr(session, "PING_SECONDS", 0.05)
    monkeypatch.setattr(session, "STALL_SECONDS", 0.5)
    async with (
        remote.connect(proxy.url, TOKEN) as executor,
        Machine(executor, workspace).spawn("head", "-n1", stdin=True) as child,
    ):
        proxy.drop_answers()
        child.write(b"once\n")
        assert await output(child) == b"once\n"
        assert proxy.connections > 1


@on("codex")
async def test_where_only_the_connection_can_be_slowed_a_slow_reader_blocks_no_call(machine):
    async with machine.spawn("cat", "/dev/zero") as child:
        events = child.events()
        for _ in range(3):
            await until(lambda: machine.executor._session.holding)
            assert await machine.executor.files().entries(str(machine.directory)) == []
        for _ in range(5000):
            assert (await anext(events)).data


@pytest.mark.limit("execution.remote.backlog:MEMORY_BYTES DISK_BYTES")
@on("hostler")
async def test_a_reader_that_falls_past_every_limit_is_told(machine, origin, monkeypatch):
    monkeypatch.setattr(backlog, "MEMORY_BYTES", 2**16)
    monkeypatch.setattr(backlog, "DISK_BYTES", 2**16)
    async with (
        machine.spawn("sleep", "600"),  # which must not be kept waiting
        machine.executor.http(Request("POST", f"{origin.url}/echo", body=bytes(2**22))) as response,
    ):
        await until(lambda: response.body._end)
        with pytest.raises(TooLarge, match="cut short"):
            await whole(response)


@REMOTE
async def test_a_connection_that_is_lost_for_good_fails_everything_that_waits(far, proxy, origin, monkeypatch):
    monkeypatch.setattr(session, "RESUME_SECONDS", 0.3)
    async with (
        far.shell("echo ready; exec sleep 600", stdin=True) as child,
        far.executor.http(Request("GET", f"{origin.url}/held")) as response,
    ):
        await printed(child, b"ready")
        proxy.open = False
        proxy.cut()
        child.write(b"never delivered")
        waits = [child.wait(), child.drain(), output(child), whole(response), far.executor.files().read("/etc/passwd")]
        for result in await asyncio.gather(*waits, child.terminate(), return_exceptions=True):
            assert isinstance(result, Disconnected)
            assert "cannot be resumed" in str(result)


@pytest.mark.parametrize("kind", ["hostler", "codex"])
async def test_a_command_is_a_target_and_ends_with_the_block(kind, tmp_path, workspace):
    target = shlex.join(["sh", "-c", f"echo Welcome; exec {command_for(kind, tmp_path, '--listen', 'stdio')}"])
    async with remote.connect(target) as executor:
        await executor.files().write(f"{workspace}/file", data := random.Random(0).randbytes(3 * 2**20))
        async with Machine(executor, workspace).shell(
            "setsid sleep 600 >&- 2>&- & read _; cat file", stdin=True
        ) as child:
            reading = asyncio.ensure_future(output(child))
            child.write(b"\n")
            assert await reading == data
    assert processes() == []


async def test_a_server_that_is_killed_takes_its_trees_and_its_client_is_told(tmp_path, workspace):
    async with (
        remote.connect(command_for("hostler", tmp_path, "--listen", "stdio")) as executor,
        Machine(executor, workspace).shell(UNRULY) as child,
    ):
        await until(lambda: len(processes("sleep", "600")) == 5)
        (server,) = [each for each in processes() if each.cmdline()[-2:] == ["--listen", "stdio"]]
        server.kill()
        with pytest.raises(Disconnected, match=r"(?s)cannot be resumed.*exited"):
            await child.wait()
        await until(lambda: not processes("sleep", "600"))


async def test_a_stall_is_waited_out_where_a_cut_would_end_the_server(tmp_path, workspace, monkeypatch):
    monkeypatch.setattr(session, "PING_SECONDS", 0.01)
    monkeypatch.setattr(session, "STALL_SECONDS", 0.05)
    async with (
        remote.connect(command_for("hostler", tmp_path, "--listen", "stdio")) as executor,
        Machine(executor, workspace).spawn("head", "-n1", stdin=True) as child,
    ):
        (server,) = [each for each in processes() if each.cmdline()[-2:] == ["--listen", "stdio"]]
        channel = executor._session._channel
        server.suspend()
        await until(lambda: channel.silence() > 4 * session.STALL_SECONDS)
        server.resume()
        child.write(b"still here\n")
        assert await output(child) == b"still here\n"


async def test_a_server_without_a_sandbox_refuses_a_policy(tmp_path, workspace):
    target = command_for("hostler", tmp_path, "--listen", "stdio").replace(f"PATH={os.defpath}", "PATH=/missing")
    policy = Policy({workspace: Access.WRITE})
    async with remote.connect(target) as executor:
        with pytest.raises(SandboxUnavailable):
            async with Machine(executor, workspace).spawn("touch", "ran", policy=policy):
                pass
        with pytest.raises(SandboxUnavailable):
            await executor.files(policy).write(f"{workspace}/written", b"")
    assert list(workspace.iterdir()) == []


async def test_a_unix_socket_is_a_target_and_its_bridge_is_run_again_after_a_cut(tmp_path, workspace):
    with tempfile.TemporaryDirectory() as short:
        async with serving("hostler", tmp_path / "server", f"unix://{short}/socket") as address:
            async with remote.connect(address) as executor:
                assert await executor.resolve(str(workspace)) == str(workspace)
            bridge = ["--bridge", address]
            async with (
                remote.connect(command_for("hostler", tmp_path, *bridge)) as executor,
                Machine(executor, workspace).shell(f"echo before; {WAIT_FOR_GO}; echo after") as child,
            ):
                await printed(child, b"before")
                (first,) = [each for each in processes() if each.cmdline()[-2:] == bridge]
                first.kill()
                (workspace / "go").touch()
                assert await output(child) == b"before\nafter\n"


@on("hostler")
async def test_tls_is_checked(url, tmp_path, monkeypatch):
    tls, certificate = self_signed(tmp_path)
    async with Proxy(url, tls) as proxy:
        with pytest.raises(Disconnected, match="certificate"):
            async with remote.connect(proxy.url, TOKEN):
                pass
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        async with remote.connect(proxy.url, TOKEN) as executor:
            assert await executor.files().read(str(certificate)) == certificate.read_bytes()


@on("hostler")
async def test_a_token_leaves_loopback_in_clear_only_when_the_url_says_so(proxy, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **more: resolve("127.0.0.1", *rest, **more))
    named = proxy.url.replace("127.0.0.1", "box.test")
    with pytest.raises(Misuse, match="#cleartext"):
        async with remote.connect(named, TOKEN):
            pass
    assert proxy.connections == 0
    async with remote.connect(f"{named}#cleartext", TOKEN):
        assert proxy.connections == 1


async def test_a_target_that_fails_says_why(tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTLER_EXEC_TOKEN", TOKEN)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for target, error, words in [
            (f"ws://127.0.0.1:{unheard.getsockname()[1]}", Disconnected, "Cannot reach"),
            (f"unix://{tmp_path}/missing", Disconnected, "No such file"),
            ("http://127.0.0.1:1", Misuse, "is no target"),
            ("localhost:8765", Misuse, "is no target"),
            ("ws://[", Misuse, "not a WebSocket URL"),
            (" ", Misuse, "is no target"),
            ("ssh 'box", Misuse, "quotation"),
            (command_for("hostler", tmp_path), Misuse, "Add `--listen stdio`"),
            ("no-such-program", SpawnFailed, "no-such-program"),
            ("sh -c 'echo [$HOSTLER_EXEC_TOKEN] >&2; exit 3'", Disconnected, r"code 3:\n\[\]"),
            ("sh -c 'echo Host key verification failed. >&2; exit 255'", Disconnected, "cannot ask you"),
        ]:
            with pytest.raises(error, match=words):
                async with remote.connect(target):
                    pass


def test_a_token_file_is_read_as_people_save_it(tmp_path):
    file = tmp_path / "token"
    with pytest.raises(Misuse, match="Cannot read"):
        remote.read_token(file)
    file.write_bytes(b"\xef\xbb\xbf\r\nword\r\n\r\n")
    assert remote.read_token(file) == "word"
    for wrong in b"", b"two\nlines", bytes(10**6):
        file.write_bytes(wrong)
        with pytest.raises(Misuse, match="one token"):
            remote.read_token(file)
