import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hostler import events
from hostler.testing import Shell
from support import of, open_host, play, processes, stored, until

SLEEP = ("sleep", "600")
ROUNDS_OF_FOUR = {"claude": 5, "codex": 5, "opencode": 1}  # OpenCode takes seconds to start

HOST = """
import asyncio, sys
import hostler

async def main(agent, cwd, sandbox):
    async with hostler.Host() as host:
        conversation = await (await host.workspace(cwd)).conversation(agent, approve="auto", sandbox=sandbox)
        await (await conversation.send("Remember the heron")).result()

asyncio.run(main(*sys.argv[1:]))
"""


def add_mcp_server(home, program, argument):
    """To each agent's own settings."""
    (home / ".claude.json").write_text(json.dumps({"mcpServers": {"mine": {"command": program, "args": [argument]}}}))
    with (home / ".codex/config.toml").open("a") as codex:
        codex.write(f'\n[mcp_servers.mine]\ncommand = "{program}"\nargs = ["{argument}"]\n')
    opencode = home / ".config/opencode/opencode.json"
    servers = {"mcp": {"mine": {"type": "local", "command": [program, argument]}}}
    opencode.write_text(json.dumps(json.loads(opencode.read_text()) | servers))


async def test_closed_conversations_leave_no_mcp_server_and_no_open_file(begin, home, agent):
    server = shutil.copy(Path(__file__).with_name("programs") / "stubborn_mcp_server.py", home.home)
    add_mcp_server(home.home, sys.executable, server)
    files = psutil.Process().num_fds()

    for _ in range(ROUNDS_OF_FOUR[agent]):
        conversations = [await begin() for _ in range(4)]
        await asyncio.gather(*(play(conversation, "Hello") for conversation in conversations))
        await until(lambda: len(processes(*SLEEP)) >= 4)
        await asyncio.gather(*(conversation.close() for conversation in conversations))
        assert processes() == []

    await until(lambda: psutil.Process().num_fds() <= files)  # the scripted model closes its ends a moment later


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
async def test_a_killed_host_takes_its_whole_tree_and_nothing_else(model, home, agent, launcher, sandbox):
    launcher('$agent "$@"; exit')
    model.script(Shell("(trap '' TERM HUP; setsid sleep 600 >/dev/null 2>&1 &); sleep 600"))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=home.workspace) as bystander:
        doomed = await asyncio.create_subprocess_exec(sys.executable, "-c", HOST, agent, home.workspace, sandbox)
        await until(lambda: len(processes(*SLEEP)) == 2)

        doomed.kill()
        await doomed.wait()

        await until(lambda: [process.pid for process in processes()] == [bystander.pid])
        before = len(model.requests)  # an agent may make one more call in its grace period
        async with open_host() as host:
            [info] = await host.conversations()
            conversation = await host.conversation(info.id)
            assert [end.status for end in of(events.TurnEnded, await stored(conversation))] == ["interrupted"]
            await play(conversation, "Go on")
        [resumed] = model.requests[before:]  # the cut turn is never run again
        assert resumed.prompt.endswith("Go on")  # after the history, if the agent had yet to write its transcript
        assert "Remember the heron" in resumed.text
        assert bystander.poll() is None
