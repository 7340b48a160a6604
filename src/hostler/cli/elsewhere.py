"""A command on an execution server, attached to this terminal."""

import asyncio
import os
import signal
import stat
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from hostler.cli import terminal
from hostler.execution import remote
from hostler.execution.remote.executor import FIXED_SIZE
from hostler.model.errors import SandboxUnavailable, SpawnFailed
from hostler.model.settings import Sandbox
from hostler.process import Command

TIMED_OUT = 124
LEAVE_SECONDS = 3  # for the server to end the command


def run(on: str, token_file: str | None, argv: Sequence[str], cwd: str, sandbox: Sandbox, timeout: float | None) -> int:
    async def work() -> int:
        async with remote.connect(on, None if token_file is None else remote.read_token(token_file)) as executor:
            command = await _command(executor, argv, cwd)
            if sandbox == "off":
                return await _attached(executor, command, timeout)
            # Which paths to guard and to hide depends on that machine's disk and settings, so its hostler decides.
            inside = [
                executor.hostler or "hostler",
                "sandbox",
                "-C",
                str(command.cwd),
                "--sandbox",
                sandbox,
                "--",
                *argv,
            ]
            try:
                return await _attached(executor, replace(command, argv=inside, cwd=Path("/")), timeout)
            except SpawnFailed as error:
                raise SandboxUnavailable(f"{error} A sandbox needs hostler on the server's PATH.") from None

    return asyncio.run(terminal.until_killed(work()))


async def _command(executor: remote.RemoteExecutor, argv: Sequence[str], cwd: str) -> Command:
    if executor.home and cwd.partition("/")[0] == "~":
        cwd = executor.home + cwd[1:]
    directory = Path(await executor.resolve(os.path.join(executor.cwd, cwd)))
    if size := terminal.pty_size():
        env = {"TERM": os.environ.get("TERM", "dumb")}
        return Command(argv, directory, env, pty=size if executor.extended else FIXED_SIZE)
    # Codex's server cannot end an input, so a command there gets one only if something is redirected to it.
    return Command(argv, directory, {}, stdin=executor.extended or not stat.S_ISCHR(os.fstat(0).st_mode))


async def _attached(executor: remote.RemoteExecutor, command: Command, timeout: float | None) -> int:
    spawned = AsyncExitStack()
    child = await spawned.enter_async_context(executor.spawn(command, inherit=True))
    limit, interrupted = asyncio.timeout(timeout), False

    def interrupt() -> None:
        nonlocal interrupted
        if executor.connected:
            child.interrupt()
        elif not limit.expired():  # the command cannot hear it
            interrupted = True
            limit.reschedule(0)

    try:
        async with limit:
            return await terminal.attach(child, on_pty=bool(command.pty), interrupt=interrupt)
    except TimeoutError:
        if interrupted:
            return 128 + signal.SIGINT
        terminal.interject(f"The command timed out after {timeout:g} s.")
        return TIMED_OUT
    finally:
        try:
            async with asyncio.timeout(LEAVE_SECONDS):
                await spawned.aclose()
        except TimeoutError:
            terminal.interject("The server does not answer. It ends the command when it gives the session up.")
