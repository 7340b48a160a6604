"""A Codex that is ended while it fills its index holds up no later one."""

import fcntl
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from clock import until
from hostler.agents import databases
from hostler.agents.codex.index import Index
from hostler.model.settings import Settings
from support import open_host, play

SQL_SHELL = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
for statement in sys.stdin:
    print(database.execute(statement).fetchall())
"""


def lease(directory):
    [state] = directory.glob("state_*.sqlite")
    with closing(sqlite3.connect(state)) as database:
        return database.execute("SELECT status, updated_at FROM backfill_state").fetchone()


@pytest.mark.parametrize("place", ["sandbox", "home", "sqlite_home"])
async def test_a_lease_that_nobody_renews_is_taken_over(home, place):
    codex = home.home / ".codex"
    if place == "sqlite_home":
        (codex / "config.toml").write_text(f'sqlite_home = "~/index"\n{(codex / "config.toml").read_text()}')
    async with open_host() as host:
        workspace = await host.workspace(home.workspace)
        conversation = await workspace.conversation("codex", sandbox="workspace" if place == "sandbox" else "off")
        await play(conversation, "Hello")
        await conversation.close()
        places = {"sandbox": home.hostler_home / "caches", "home": codex, "sqlite_home": home.home / "index"}
        [state] = (file for file in places[place].rglob("state_*.sqlite") if file.parent.name != "codex-seed")
        with closing(sqlite3.connect(state)) as database, database:
            database.execute("UPDATE backfill_state SET status = 'running', updated_at = ?", [int(time.time()) - 10])

        await play(conversation, "Again")
    assert lease(state.parent)[0] == "complete"


async def test_a_stop_during_the_first_start_leaves_the_users_codex_free_to_start(home):
    codex = home.home / ".codex"
    transcript = codex / f"sessions/2026/01/02/rollout-2026-01-02T03-04-05-{uuid.uuid4()}.jsonl"
    transcript.parent.mkdir(parents=True)
    async with open_host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("codex", sandbox="off")
        with transcript.open("w") as slow:  # whoever opens it now has to wait
            fcntl.fcntl(slow, fcntl.F_SETSIG, signal.SIGURG)  # as SIGIO would end the test
            fcntl.fcntl(slow, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            turn = await conversation.send("Hello")
            await until(lambda: fcntl.fcntl(slow, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
            await turn.stop()
            await conversation.close()
        assert (await turn.result()).status == "stopped"
        assert lease(codex) == ("running", 0)

        await play(conversation, "Again")
    assert lease(codex)[0] == "complete"


def test_starts_that_look_at_one_sandboxs_index_at_once_lose_none_of_its_rows(tmp_path, monkeypatch):
    (cache := tmp_path / "workspace").mkdir()
    launch = SimpleNamespace(cache=cache, sessionless=False, settings=Settings())
    reading, overtaken, visit = threading.Event(), threading.Event(), databases.visit

    @contextmanager
    def slow_at_first(*arguments):
        with visit(*arguments) as database:
            if not reading.is_set():
                database.execute("SELECT * FROM backfill_state").fetchall()
                reading.set()
                overtaken.wait(0.2)
            yield database

    def ask(statement):
        print(statement, file=codex.stdin, flush=True)
        return codex.stdout.readline().strip()

    monkeypatch.setattr(databases, "visit", slow_at_first)
    command = [sys.executable, "-IuSc", SQL_SHELL, cache / "state_5.sqlite"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as codex:
        ask("PRAGMA journal_mode = WAL")
        ask("CREATE TABLE backfill_state AS SELECT 'running' AS status, 1 AS updated_at")
        with ThreadPoolExecutor() as threads:
            threads.submit(Index(launch)._free, 0)  # for which the lease is fresh
            reading.wait()
            ask("CREATE TABLE threads AS SELECT 'kept'")
            Index(launch)._free(2)
            overtaken.set()
        ask("PRAGMA shrink_memory")  # so it reads the files again
        assert ask("SELECT * FROM threads, backfill_state") == "[('kept', 'running', 0)]"
