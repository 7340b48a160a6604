"""A sandbox with a network of its own."""

import asyncio
import json
import socket
import sys
from pathlib import Path

import pytest

from execution.servers import origin, upstream
from execution.support import program, run, succeeds
from hostler.execution import Access, LocalExecutor, Policy, seatbelt
from hostler.model.errors import SpawnFailed
from hostler.process import Command
from hostler.process.standing import services
from process.support import ENV, output, printed
from support import processes, until

FETCH = """
import sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url).read().decode())
    except OSError as error:
        print(getattr(error, "code", "unreachable"))
"""


def python(code, *args, env=ENV, **options):
    return Command([sys.executable, "-I", "-S", "-u", "-c", code, *args], Path("/"), env, **options)


def proxies():
    return [each for each in processes() if "hostler-proxy" in each.cmdline()]


async def test_only_allowed_hosts_and_ports_are_reached_and_refusals_are_told():
    refused = []
    async with origin() as (port, _), origin() as (other, unwanted), upstream() as (door, _):
        urls = [f"http://{host}" for host in (f"localhost:{port}", f"a.test:{port}", f"127.0.0.1:{other}", "b.test")]
        command = python(FETCH, *urls, env=ENV | {"HTTP_PROXY": f"127.0.0.1:{door}"})
        policy = Policy({}, hosts=("*.b.test", "a.test", f"localhost:{port}", f"127.0.0.1:{port}"))
        async with LocalExecutor().spawn(command, policy, refused.append) as process:
            assert (await output(process)).split() == [b"hello", b"hello", b"unreachable", b"403"]
    assert (refused, unwanted) == (["b.test"], [])


async def test_the_child_sees_only_hostlers_proxy_and_no_command_line_holds_the_password():
    theirs = "http://me:sesame@corp.test:3128"
    names = "HTTP_PROXY", "https_proxy", "All_Proxy", "FTP_PROXY", "NPM_CONFIG_HTTPS_PROXY", "npm_config_proxy"
    env = ENV | dict.fromkeys(names, theirs) | {"NO_PROXY": "*", "GOPROXY": "off"}
    command = python("import json, os; print(json.dumps(dict(os.environ)))", env=env)
    async with LocalExecutor().spawn(command, Policy({}, hosts=("a.test",))) as process:
        seen = json.loads(await output(process))
        assert "sesame" not in str([seen, *(each.cmdline() for each in proxies())])
    usual = [case(f"{scheme}_proxy") for scheme in ("http", "https", "all") for case in (str.lower, str.upper)]
    (ours,) = {seen[name] for name in (*usual, "npm_config_proxy", "npm_config_https_proxy")}
    assert ours.startswith("http://127.0.0.1:")
    assert seen["NO_PROXY"] == seen["no_proxy"] != "*"
    assert seen["GOPROXY"] == "off"


async def test_a_server_on_the_sandboxs_loopback_serves_the_sandbox_and_its_owner_only():
    code = """if True:
        import http.server, threading, urllib.error, urllib.request
        server = http.server.HTTPServer(("127.0.0.1", 8000), http.server.BaseHTTPRequestHandler)
        threading.Thread(target=server.serve_forever).start()
        try:
            urllib.request.urlopen("http://localhost:8000")
        except urllib.error.HTTPError as error:
            print(error.code)
    """
    async with LocalExecutor().spawn(python(code), Policy({}, hosts=("a.test",))) as process:
        await printed(process, b"501")
        with socket.socket() as outside:
            assert outside.connect_ex(("127.0.0.1", 8000)) != 0
        abandoned = asyncio.ensure_future(process.new_socket(socket.AF_INET))
        await asyncio.sleep(0)
        abandoned.cancel()
        with pytest.raises(OSError, match="not supported"):
            await process.new_socket(200)
        for inside in await asyncio.gather(*(process.new_socket(socket.AF_INET) for _ in range(3))):
            with inside:
                assert inside.connect_ex(("127.0.0.1", 8000)) == 0
    with pytest.raises(ProcessLookupError):
        await process.new_socket(socket.AF_INET)


async def test_with_no_host_and_nobody_to_tell_there_is_no_proxy():
    async with (
        origin() as (port, _),
        LocalExecutor().spawn(python(FETCH, f"http://127.0.0.1:{port}"), Policy({}, hosts=())) as process,
    ):
        assert await output(process) == b"unreachable\n"
        assert proxies() == []


async def test_a_killed_proxy_comes_back_on_the_same_ports():
    async with origin() as (port, _):
        command = python(f"input()\n{FETCH}", f"http://127.0.0.1:{port}", "http://b.test", stdin=True)
        async with LocalExecutor().spawn(command, Policy({}, hosts=(f"127.0.0.1:{port}",))) as process:
            (first,) = proxies()
            first.kill()
            await until(lambda: not first.is_running())
            process.write(b"\n")
            assert (await output(process)).split() == [b"hello", b"403"]
            (info,) = [each for each in services() if "proxy" in each.name]
            assert info.name.endswith(f" in {command.cwd}")
            assert info.restarts == 1
            assert "killed by signal 9" in info.last_error
    assert [each for each in services() if "proxy" in each.name] == []


@pytest.mark.parametrize("theirs", ["socks5://me:sesame@corp.test:1080", "http://me:sesame/@corp.test"])
async def test_if_the_proxy_cannot_start_neither_does_the_child(tmp_path, theirs):
    policy = Policy({tmp_path: Access.WRITE}, hosts=("a.test",))
    with pytest.raises(SpawnFailed, match=r"(?s)Nothing was started.*HTTPS_PROXY must be an http:// URL") as failure:
        await run(policy, "touch ran", cwd=tmp_path, env=ENV | {"HTTPS_PROXY": theirs})
    assert "sesame" not in str(failure.value)
    assert list(tmp_path.iterdir()) == []


async def test_a_start_that_is_cancelled_at_any_point_leaves_nothing():
    policy = Policy({}, hosts=("localhost:80",))
    for seconds in 0, 0.005, 0.01, 0.02, 0.04:
        starting = asyncio.create_task(run(policy, "sleep 600"))
        await asyncio.sleep(seconds)
        starting.cancel()
        await asyncio.wait([starting])
        assert starting.cancelled()
        assert processes() == []
    assert await succeeds(policy, "true")


async def test_on_macos_the_profile_opens_the_proxys_port_and_the_allowed_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(seatbelt, "PROGRAM", program(tmp_path / "sandbox-exec", 'printf "%s\\n%s" "$2" "$https_proxy"'))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert LocalExecutor().check_sandbox() == seatbelt.PROGRAM
    profile, _, door = (await run(Policy({}, hosts=("a.test", "localhost:81")), "true")).rpartition(":")
    assert profile.count("(remote ip") == 2
    assert '(remote ip "localhost:81")' in profile
    assert f'(remote ip "localhost:{door}")' in profile
