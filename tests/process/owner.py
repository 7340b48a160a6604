"""Owns one tree until it is killed. Its arguments: a script, then options as JSON."""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path

from hostler.execution import LocalExecutor, Policy
from hostler.process import Command


def die_after(seconds):
    time.sleep(seconds)
    os.kill(os.getpid(), signal.SIGKILL)


async def main(script, sandboxed, markers=None, lifetime=None, fork=False, warm=False):
    executor = LocalExecutor(markers and Path(markers))
    if warm:  # one keeper is on its second tree, and others are idle
        await executor.__aenter__()
        true, policy = Command(["/bin/true"], Path.cwd(), {}), Policy({}) if sandboxed else None
        async with executor.spawn(true, policy) as first, executor.spawn(true, policy) as second:
            await asyncio.gather(first.wait(), second.wait())
        await executor.files(Policy({})).metadata("/")
    if lifetime is not None:  # runs at the spawn's first pause, just after the keeper is launched
        asyncio.get_running_loop().call_soon(die_after, lifetime)
    command = Command(["sh", "-c", script], Path.cwd(), {"PATH": os.defpath})
    async with executor.spawn(command, Policy({}) if sandboxed else None):
        if fork and os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], **json.loads(sys.argv[2])))
