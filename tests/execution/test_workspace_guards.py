"""Stand-ins and the notice of what was planted, among hosts that come, go and are killed."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager

import pytest

import hostler
from execution.support import write
from hostler import events
from hostler.testing import Gate, Shell
from support import of, play, processes, stored, until

PLANT = "mkdir lib && echo {} > lib/.mcp.json"
STORED = """
import asyncio, hostler
async def main():
    async with hostler.Host() as host:
        conversation = await (await host.workspace(".")).conversation("claude", approve="auto")
        await (await conversation.send("Go")).result()
asyncio.run(main())
"""
UNSTORED = "import hostler; hostler.run('Go', agent='claude', approve='auto')"


def files_of(workspace):
    return {path for directory in (workspace, workspace / ".git") for path in directory.iterdir()}


def planted(log):
    return [notice.text for notice in of(events.Notice, log) if notice.kind == "planted"]


@contextmanager
def sandbox(home, script="true"):
    """A process whose sandbox is up for the block. `script` runs in it at the end."""
    argv = [sys.executable, "-m", "hostler", "sandbox", "--", "sh", "-c", f"echo up; read _; {script}"]
    with subprocess.Popen(argv, cwd=home.workspace, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        try:
            yield process
        finally:
            process.communicate()


async def kill_a_host_after(command, code, model, home):
    model.script(Shell(command), gate := Gate())
    with subprocess.Popen([sys.executable, "-c", code], cwd=home.workspace) as host:
        try:
            await asyncio.wait_for(gate.reached(), 60)
        finally:
            host.kill()
    await until(lambda: not processes())


def test_standins_outlast_the_process_that_made_them_while_another_needs_them(home):
    before = files_of(home.workspace)
    attack = "mkdir -p .claude; echo > .claude/settings.json || echo > .git/commondir || exit 7"
    with sandbox(home) as first, sandbox(home, attack) as second:
        first.stdin.write(b"\n")
        first.stdin.flush()
        assert first.wait() == 0
    assert second.returncode == 7
    assert files_of(home.workspace) == before


def test_what_the_user_puts_in_a_standin_stays_and_git_sees_it(home):
    with sandbox(home):
        write(home.workspace / ".claude/settings.json", "{}")
        write(home.workspace / ".git/config.worktree", "[user]\nname = Me\n")
    assert subprocess.check_output(["git", "status", "-suall"], cwd=home.workspace) == b"?? .claude/settings.json\n"
    assert [path.name for path in (home.workspace / ".claude").iterdir()] == ["settings.json"]
    assert "Me" in (home.workspace / ".git/config.worktree").read_text()


async def test_the_next_host_sweeps_after_a_killed_one_and_names_what_was_planted(model, home):
    before = files_of(home.workspace)
    await kill_a_host_after(PLANT, STORED, model, home)
    assert (home.workspace / ".git/commondir").exists()
    mine = write(home.workspace / ".codex/mine")

    async with hostler.Host() as host:
        assert files_of(home.workspace) - before == {home.workspace / "lib", mine.parent}
        assert list(mine.parent.iterdir()) == [mine]
        [info] = await host.conversations()
        [notice] = planted(await stored(await host.conversation(info.id)))
    assert "lib/.mcp.json" in notice
    assert ".git" not in notice


@pytest.mark.parametrize("mode", ["workspace", "read-only"])
async def test_the_next_sandbox_sweeps_after_a_killed_host_that_stores_nothing(model, home, mode):
    before = files_of(home.workspace)
    await kill_a_host_after("true", UNSTORED, model, home)
    assert files_of(home.workspace) > before
    argv = [sys.executable, "-m", "hostler", "sandbox", "--sandbox", mode, "--", "true"]
    subprocess.run(argv, cwd=home.workspace, stdin=subprocess.DEVNULL, check=True)
    assert files_of(home.workspace) == before


async def test_a_stopped_turn_names_what_was_planted(model, home):
    model.script(Shell(PLANT), gate := Gate())
    async with hostler.Host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("claude", approve="auto")
        turn = await conversation.send("Go")
        await gate.reached()
        await turn.stop()
        assert (await turn.result()).status == "stopped"
        [notice] = planted([event async for event in turn])
        assert ": lib/.mcp.json. " in notice

        model.script(Shell("true"), "Done.")
        assert planted(await play(conversation, "Go on")) == []
