import asyncio
import re
import sys
from contextlib import asynccontextmanager
from subprocess import DEVNULL, PIPE

import pytest
from aiohttp import WSServerHandshakeError


@pytest.fixture
def command(tmp_path):
    @asynccontextmanager
    async def command(*words, shell=":", **env):
        argv = ["sh", "-c", f'{shell}; exec "$@"', "sh", sys.executable, "-m", "hostler", "relay", *words]
        process = await asyncio.create_subprocess_exec(
            *argv, cwd=tmp_path, env={"HOME": str(tmp_path), **env}, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    return command


async def url_of(process):
    return (await process.stdout.readline()).decode().strip()


async def ended(process):
    process.terminate()
    stdout, stderr = await process.communicate()
    assert (process.returncode, stdout) == (0, b"")
    return stderr.decode()


@pytest.mark.limit("channel.records:FRAME_BYTES")
async def test_it_serves_until_a_signal_and_writes_nothing(command, calling, tmp_path):
    (tmp_path / "secret").write_bytes("\ufeff\r\n open sesame \r\n\r\n".encode())
    words = ["--secret-file", "secret", "--max-streams", "1", "--max-connections", "100", "--max-frame", "256"]
    async with command(*words, shell="ulimit -Sn 64", HOSTLER_RELAY_SECRET="the file wins") as process:
        relay = calling(await url_of(process))
        assert re.fullmatch(r"ws://127\.0\.0\.1:\d+", relay.url)
        assert await relay.post("enrolments", credential="c" * 32, secret="the file wins") == (403, "wrong_secret")
        credentials = [await relay.enrol(secret="open sesame") for _ in range(70)]  # more than it had descriptors
        uplinks = [await relay.uplink(await relay.token(each), protocols=["odd"]) for each, _ in credentials]
        with pytest.raises(WSServerHandshakeError):
            await relay.uplink("wrong")
        device = await relay.dial(credentials[0][1])
        await device.send_bytes(bytes(256 * 1024 + 1))
        assert await relay.closed(device) in (1009, "dropped")  # the rest of the frame may reset the connection
        assert await ended(process) == ""
        assert await relay.closed(uplinks[1]) == 1001
    assert [path.name for path in tmp_path.iterdir()] == ["secret"]


async def test_it_warns_of_an_open_door_and_of_too_few_descriptors(command):
    async with command("--listen", "0.0.0.0:0", shell="ulimit -n 256") as process:
        await url_of(process)
        said = await ended(process)
    assert "--secret-file" in said
    assert "only 160 connections" in said


@pytest.mark.parametrize(
    ("words", "env", "cause"),
    [
        ([], {"HOSTLER_RELAY_SECRET": " "}, "HOSTLER_RELAY_SECRET must hold one line"),
        (["--secret-file", "two"], {}, "two must hold one line"),
        (["--secret-file", "missing"], {}, "Cannot read missing"),
        (["--listen", "8080"], {}, "HOST:PORT"),
    ],
)
async def test_a_slip_never_opens_the_relay(command, tmp_path, words, env, cause):
    (tmp_path / "two").write_text("hidden\nlines\n")
    async with command(*words, **env) as process:
        stdout, stderr = await process.communicate()
    assert (process.returncode, stdout) == (2, b"")
    assert cause in stderr.decode()
    assert b"hidden" not in stderr
