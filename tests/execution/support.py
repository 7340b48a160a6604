import shlex
from pathlib import Path

from hostler.execution import LocalExecutor
from hostler.process import Command
from process.support import ENV, output


def write(path, text="canary"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def program(path, script="echo ran"):
    write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return path


async def run(policy, script, *, cwd=Path("/"), env=ENV, executor=None):
    async with (executor or LocalExecutor()).spawn(Command(["/bin/sh", "-c", script], cwd, env), policy) as process:
        return (await output(process)).decode().strip()


async def reads(policy, path):
    return await run(policy, f"cat {shlex.quote(str(path))}")


async def succeeds(policy, script, **options):
    return await run(policy, f"({script}) >&2 && echo yes", **options) == "yes"


async def can_write(policy, path):
    return await succeeds(policy, f"printf changed > {shlex.quote(str(path))}")
