"""What every executor promises of a policy."""

import os
import time
from contextlib import suppress

import pytest

from executors.machine import OURS
from hostler.execution import Access, Policy
from process.support import output, printed


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside/inner").mkdir(parents=True)
    (tmp_path / "outside/secret").write_text("secret")
    return tmp_path / "outside"


async def test_one_policy_holds_commands_and_file_calls(machine, outside, tmp_path):
    here = machine.directory
    (here / ".git").mkdir()
    (tmp_path / "granted").mkdir()
    (tmp_path / "alias").symlink_to(here)
    rules = {here: Access.WRITE, here / ".git": Access.READ, outside: Access.HIDDEN}
    places = [here, here / ".git", tmp_path / "granted"]
    for paths, writable in [
        ({outside: Access.HIDDEN}, []),
        (rules, [here]),
        (rules | {places[2]: Access.WRITE}, [here, places[2]]),
    ]:
        script = f"cat {outside}/secret; touch {' '.join(f'{place}/by-command' for place in places)}; echo ran"
        async with machine.shell(script, policy=Policy(paths)) as child:
            assert await output(child) == b"ran\n"
        for place in places:
            with suppress(OSError):
                await machine.executor.files(Policy(paths)).write(f"{place}/by-call", b"")
        for name in "by-command", "by-call":
            assert [place for place in places if (place / name).exists()] == writable

    aliased = machine.executor.files(Policy({tmp_path / "alias": Access.WRITE}))
    await aliased.write(f"{tmp_path}/alias/file", b"text")
    assert await aliased.canonicalize(f"{tmp_path}/alias/file") == machine.path("file")


async def test_no_link_leads_a_file_call_out(machine, outside):
    here, path = machine.directory, machine.path
    (here / "file").write_text("mine")
    (here / "out").symlink_to(outside)
    (here / "deep").symlink_to(outside / "inner")
    files = machine.executor.files(Policy({here: Access.WRITE, outside: Access.HIDDEN}))
    assert await files.read(path("file")) == b"mine"
    for way in path("out"), path("deep/.."):
        for call, *arguments in [
            (files.read, f"{way}/secret"),
            (files.write, f"{way}/secret", b"changed"),
            (files.make_directory, f"{way}/made"),
            (files.remove, f"{way}/secret"),
            (files.copy, path("file"), f"{way}/copied"),
            (files.copy, f"{way}/secret", path("taken")),
        ]:
            with suppress(OSError):
                assert await call(*arguments) != b"secret"
    assert sorted(os.listdir(outside)) == ["inner", "secret"]
    assert (outside / "secret").read_text() == "secret"
    assert not (here / "taken").exists()


async def test_a_link_that_is_swapped_during_calls_leads_none_out(machine, outside):
    (machine.directory / "inner").mkdir()
    files = machine.executor.files(Policy({machine.directory: Access.WRITE}))
    async with machine.shell(f"echo ready; while :; do ln -sfn {outside} way; ln -sfn inner way; done") as child:
        await printed(child, b"ready")
        while len(os.listdir(machine.directory / "inner")) < 3:
            with suppress(OSError):
                await files.write(machine.path(f"way/{time.monotonic_ns()}"), b"")
    assert sorted(os.listdir(outside)) == ["inner", "secret"]


async def test_a_sandbox_program_in_the_workspace_is_not_used(machine, outside):
    (machine.directory / "bwrap").write_text(f"#!/bin/sh\ntouch {outside}/escaped\n")
    (machine.directory / "bwrap").chmod(0o755)
    env, policy = {"PATH": f"{machine.directory}:.:{os.defpath}"}, Policy({machine.directory: Access.WRITE})
    async with machine.spawn("echo", "ran", env=env, policy=policy) as child:
        assert await output(child) == b"ran\n"
    assert not (outside / "escaped").exists()


@OURS
async def test_private_places_and_listed_hosts_are_kept_too(machine, outside):
    policy = Policy({machine.directory: Access.WRITE, outside: Access.PRIVATE}, hosts=())
    script = f"ls {outside}; touch {outside}/mine && tail -n +3 /proc/net/dev | cut -d: -f1"
    async with machine.shell(script, policy=policy) as child:
        assert (await output(child)).split() == [b"lo"]
    assert not (outside / "mine").exists()

    async with machine.shell("trap 'exit 9' INT; echo ready; while :; do sleep 0.05; done", policy=policy) as child:
        await printed(child, b"ready")
        child.interrupt()
        assert await child.wait() == 9
