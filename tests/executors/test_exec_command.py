"""`hostler exec`, as the real program."""

import asyncio
import signal
import termios
from contextlib import ExitStack

import pytest

from cli.harness import Cli
from executors.machine import REMOTE, on
from executors.servers import TOKEN
from proxy import Proxy
from support import processes, until


@pytest.fixture
def cli(home):
    with ExitStack() as stack:
        yield Cli(home.workspace, stack)


@pytest.fixture
def words(url, tmp_path, workspace):
    return "exec", "--on", url, "--token-file", str(tmp_path / "server/token"), "-C", str(workspace)


@REMOTE
async def test_a_command_has_the_streams_and_its_exit_code_is_passed_on(cli, words, workspace, kind):
    script = 'head -c 5; echo " $PWD $FROM_SERVER"; echo trouble >&2; sleep 600 & exit 3'
    done = cli(*words, "--", "sh", "-c", script, input=b"typed", code=3)
    assert done.stdout == f"typed {workspace} yes\n"
    assert "trouble\n" in done.stderr
    assert not processes("sleep", "600") or kind == "codex"


@REMOTE
async def test_a_time_out_ends_the_command_and_its_children(cli, words):
    done = cli(*words, "--timeout", "1", "sh", "-c", "echo so far; sleep 600 & wait", code=124)
    assert "after 1 s" in done.stderr
    assert done.stdout in ("so far\n", "")  # on a busy machine the time may run out first
    await until(lambda: not processes("sleep", "600"))


@on("hostler")
async def test_a_terminal_is_passed_on_with_its_size_and_ctrl_c(cli, words):
    script = "trap 'stty size' WINCH; trap 'exit 5' INT; stty size; while :; do sleep 0.05; done"
    terminal = cli.terminal(*words, "sh", "-c", script)
    terminal.expect("24 80")
    termios.tcsetwinsize(terminal._descriptor, (30, 100))
    terminal.expect("30 100")
    terminal.type("\x03")
    assert terminal.exit_code() == 5
    assert terminal.echoes


@on("hostler")
async def test_signals_reach_the_command_or_end_it(cli, words):
    for number, code in (signal.SIGINT, 5), (signal.SIGTERM, 143):
        running = cli.start(*words, "sh", "-c", "trap 'exit 5' INT; echo ready; sleep 600 & wait")
        assert running.stdout.readline() == "ready\n"
        running.send_signal(number)
        assert running.wait() == code
        assert not processes("sleep", "600")


@on("hostler")
async def test_a_signal_ends_the_wait_for_a_server_that_is_out_of_reach(cli, url, words):
    async def signalled(number):
        async with Proxy(url) as proxy:
            running = cli.start(*words, "--on", proxy.url, "sh", "-c", "echo ready; exec sleep 600")
            assert await asyncio.to_thread(running.stdout.readline) == "ready\n"
            proxy.open = False
            proxy.cut()
            await until(lambda: proxy.turned_away)
            running.send_signal(number)
            assert "does not answer" in await asyncio.to_thread(running.stderr.read)
            return running.wait()

    assert await asyncio.gather(signalled(signal.SIGINT), signalled(signal.SIGTERM)) == [130, 143]


def test_there_is_a_sandbox_only_if_asked(cli, home):
    words = "exec", "--on", "hostler exec-server --listen stdio"
    (home.home / ".netrc").write_text("secret\n")
    script = "cat - ~/.netrc; for place in made .git/hooks/made; do touch $place && echo $place; done; true"
    for options, said in [
        (["--sandbox", "read-only"], ["typed"]),
        (["--sandbox", "workspace"], ["typed", "made"]),
        ([], ["typed", "secret", "made", ".git/hooks/made"]),
    ]:
        assert cli(*words, *options, "--", "sh", "-c", script, input=b"typed\n").stdout.split() == said


@on("codex")
async def test_what_cannot_run_says_why(cli, url, words, workspace):
    assert "token" in cli("exec", "--on", url, "true", code=1).stderr
    missing = cli("exec", "--on", url, "-C", "~/missing", "true", env={"HOSTLER_EXEC_TOKEN": TOKEN}, code=2)
    assert "server/home/missing is not a directory" in missing.stderr
    assert "needs hostler" in cli(*words, "--sandbox", "workspace", "touch", "ran", code=1).stderr
    assert not (workspace / "ran").exists()
    assert "Name a command" in cli(*words, code=2).stderr
