"""Limits on number that no other test comes near. The `limit` mark puts each under a memory cap."""

import asyncio
import subprocess
from itertools import count

import msgspec
import pytest
from aiohttp import web

from capped import MIB
from exec_server.support import embedded, encoded, starting, websocket
from hostler import Misuse, protocol
from hostler.agents.damage import storable
from hostler.agents.signals import Spent
from hostler.cli import sessions
from hostler.config import load_config
from hostler.execution import repository
from hostler.execution.files.local import LocalFiles
from hostler.fleet.roster import Roster
from hostler.home import Home
from hostler.host import premises
from hostler.host.operations import machine
from hostler.model.errors import BadConfig, Disconnected, TooLarge
from hostler.model.events import Spend
from hostler.model.settings import Settings
from hostler.remote.relay import Relay
from support import PATIENCE


@pytest.mark.limit("agents.damage:_MOST_SPENT", "config:Config.spares", "protocol:CreatePairing.seconds")
def test_a_figure_past_its_limit_is_refused_or_counts_as_nothing(home):
    assert storable(most := Spent(Spend(10**10 - 1))) == most
    assert storable(Spent(Spend(10**10 + 1))) == Spent(Spend())
    with pytest.raises(Misuse, match="<= 86400"):
        protocol.decode("pairing.create", msgspec.Raw(b'{"seconds":86401}'))
    (home.hostler_home / "config.toml").write_text("spares = 65")
    with pytest.raises(BadConfig, match="64"):
        load_config(Home())


@pytest.mark.limit("host.premises:MAX_FILES", "host.operations.machine:MAX_DIRECTORIES MAX_ENTRIES_READ")
def test_a_crowded_directory_is_read_only_in_part(tmp_path, monkeypatch):
    for number in range(2001):
        (tmp_path / str(number)).mkdir()
    with pytest.raises(TooLarge, match="over 2000 files"):
        premises._stamps([tmp_path])
    assert len(machine._directories(f"{tmp_path}/")) == 100
    monkeypatch.setattr(machine, "MAX_ENTRIES_READ", 7)
    assert len(machine._directories(f"{tmp_path}/")) == 7


@pytest.mark.limit("execution.repository:MAX_GUARDED")
def test_only_so_many_submodules_and_worktrees_are_guarded(tmp_path):
    git = (top := tmp_path / "top") / ".git"
    for number in range(40):
        for kind, name in ("modules", "HEAD"), ("worktrees", "gitdir"):
            (directory := git / kind / str(number)).mkdir(parents=True)
            (directory / name).write_text(f"{tmp_path}/{number}/.git\n")
    guarded = list(repository.guarded_parts(git, top, top, {"HOME": str(tmp_path)}))
    assert sum(path.match("modules/*/hooks") for path in guarded) == 32
    assert sum(path.match("worktrees/*") for path in guarded) == 32


@pytest.mark.limit("fleet.roster:MOST_FAULTS")
def test_a_batch_of_endless_bad_rows_is_not_read_to_its_end():
    with pytest.raises(Misuse, match=r"line 1000: Bad\.\nThe rest was not read\.$"):
        Roster().fill(((line, Misuse("Bad.")) for line in count(1)), lambda task: task, "line")


@pytest.mark.limit("cli.sessions:MOST")
def test_import_completes_the_ids_of_only_the_newest_sessions(home, monkeypatch):
    for prompt in "Older", "Newer":
        subprocess.run(["codex", "exec", prompt], cwd=home.workspace, input=b"", capture_output=True, check=True)
    place = str(home.workspace), Settings(agent="codex")
    newer, older = (session.id for session in sessions.importable(*place, 10))
    monkeypatch.setattr(sessions, "MOST", 1)
    assert [sessions.find(*place, id[:-1])[1] for id in (newer, older)] == [newer, older[:-1]]


@pytest.mark.limit("remote.relay:ANSWER_BYTES")
async def test_a_relays_endless_answer_is_not_read():
    async def answer(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b" " * MIB)

    await (runner := web.ServerRunner(web.Server(answer, handler_cancellation=True))).setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        with pytest.raises(Disconnected, match="HTTP 200"):
            async with Relay(f"ws://127.0.0.1:{runner.addresses[0][1]}", "c" * 32, None).uplink("0" * 32, PATIENCE):
                pass
    finally:
        await runner.cleanup()


@pytest.mark.limit("execution.server.limits:WRITE_IDS", "execution.wire.messages:MAX_NAME")
async def test_the_execution_server_forgets_the_oldest_write_id():
    async with embedded() as url, websocket(url) as client:
        await (await client.greet()).call("process/start", **starting("p", "cat", pipeStdin=True))
        assert await client.code("process/write", processId="p", writeId="w" * 1025, chunk="") == -32602
        for id in map(str, range(4097)):
            await client.send("process/write", processId="p", writeId=id, chunk="")
        for id in "1", "0":
            await client.call("process/write", processId="p", writeId=id, chunk=encoded(id.encode()))
        await client.call("process/closeStdin", processId="p")
        assert (await client.finished("p"))[0] == b"0"


@pytest.mark.limit("execution.server.limits:READS")
async def test_whole_files_are_read_a_few_at_a_time(tmp_path, monkeypatch):
    begun, go, read = [], asyncio.Event(), LocalFiles.read_converted

    async def held(*arguments, **options):
        begun.append(None)
        await go.wait()
        return await read(*arguments, **options)

    monkeypatch.setattr(LocalFiles, "read_converted", held)
    (file := tmp_path / "file").write_bytes(b"text")
    async with embedded() as url, websocket(url) as client:
        await client.greet()
        calls = [await client.send("fs/readFile", path=file.as_uri()) for _ in range(20)]
        await client.call("environment/status")
        assert len(begun) == 16
        go.set()
        assert [await client.answer(call) for call in calls] == [{"dataBase64": encoded(b"text")}] * 20
