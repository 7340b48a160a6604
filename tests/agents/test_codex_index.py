"""A Codex that is ended while it fills its index holds up no later one."""

import fcntl
import signal
import sqlite3
import time
import uuid
from contextlib import closing

import pytest

from clock import until
from support import open_host, play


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
