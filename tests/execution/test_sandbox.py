import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import hostler
from execution.support import can_write, program, reads, run, succeeds, write
from hostler.execution import Access, LocalExecutor, Policy
from hostler.model.errors import SandboxUnavailable, SpawnFailed
from hostler.process.lifeline import KEEPER_PATHS, SCRIPT

READ, WRITE, HIDDEN, PRIVATE = Access.READ, Access.WRITE, Access.HIDDEN, Access.PRIVATE

pytestmark = pytest.mark.usefixtures("hostler_leak_check")


def connects(address):
    return f'{sys.executable} -S -c "import socket; socket.socket(socket.AF_UNIX).connect({address!r})"'


async def test_what_has_no_rule_is_read_only(tmp_path):
    file = write(tmp_path / "file")
    assert await reads(Policy({}), file) == "canary"
    assert not await can_write(Policy({}), file)


@pytest.mark.parametrize("on_directory", [True, False], ids=["directory", "file"])
@pytest.mark.parametrize("around", Access)
@pytest.mark.parametrize(("access", "readable", "writable"), [(READ, 1, 0), (WRITE, 1, 1), (HIDDEN, 0, 0)])
async def test_the_longest_path_wins(tmp_path, around, access, readable, writable, on_directory):
    file = write(tmp_path / "a b" / "inner" / "file")
    policy = Policy({file.parent if on_directory else file: access, tmp_path: around})
    assert await reads(policy, file) == ("canary" if readable else "")
    assert await can_write(policy, file) == writable
    assert file.read_text() == ("changed" if writable else "canary")


async def test_a_hidden_file_reads_as_empty_without_an_error(tmp_path):
    file = write(tmp_path / "file")
    assert await run(Policy({file: HIDDEN}), f"wc -c < {file}") == "0"


async def test_a_private_directory_starts_empty_and_keeps_nothing(tmp_path):
    write(tmp_path / "old")
    assert await run(Policy({tmp_path: PRIVATE}), "touch new; ls", cwd=tmp_path) == "new"
    assert os.listdir(tmp_path) == ["old"]


async def test_rules_nest_freely(tmp_path):
    for name in ("other", "hidden/secret", "hidden/open/file"):
        write(tmp_path / name)
    policy = Policy({tmp_path: PRIVATE, tmp_path / "hidden": HIDDEN, tmp_path / "hidden/open": WRITE})
    listing = await run(policy, "touch mine hidden/refused hidden/open/kept; find . -type f | sort", cwd=tmp_path)
    assert listing.split() == ["./hidden/open/file", "./hidden/open/kept", "./mine"]
    assert (tmp_path / "hidden/open/kept").exists()


async def test_missing_paths_are_skipped_but_a_private_directory_is_made(tmp_path):
    policy = Policy({tmp_path / access.value / "deep": access for access in Access})
    assert await can_write(policy, tmp_path / "private/deep/file")
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")] == ["private", "private/deep"]


async def test_a_hidden_socket_takes_no_connections(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "socket"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        assert await succeeds(Policy({}), connects(str(path)))
        assert not await succeeds(Policy({path: HIDDEN}), connects(str(path)))


async def test_the_network_stays_open():
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert await succeeds(Policy({}), f'{sys.executable} -S -c "{code}"')


async def test_hiding_a_link_hides_its_target(tmp_path):
    key = write(tmp_path / "vault/key")
    (tmp_path / ".ssh").symlink_to("vault")
    assert await reads(Policy({tmp_path / ".ssh": HIDDEN}), key) == ""


async def test_hiding_a_link_to_the_null_device_leaves_the_device_alone(tmp_path):
    (tmp_path / "history").symlink_to(os.devnull)
    assert await can_write(Policy({tmp_path / "history": HIDDEN}), os.devnull)


async def test_a_dotfile_managers_links_resolve_inside_a_private_directory(tmp_path):
    write(tmp_path / "store/v1/settings.json")
    (tmp_path / "store/current").symlink_to("v1")
    (tmp_path / "state").mkdir()
    settings = tmp_path / "state/settings.json"
    settings.symlink_to("../store/current/settings.json")
    policy = Policy({tmp_path / "store": HIDDEN, tmp_path / "state": PRIVATE, settings: READ})
    assert await reads(policy, settings) == "canary"
    assert not await can_write(policy, settings)


@pytest.mark.parametrize("access", Access)
@pytest.mark.parametrize("target", ["secrets", "secrets/key", "plain"])
async def test_a_planted_link_never_widens_access(tmp_path, access, target):
    key, plain = write(tmp_path / "secrets/key"), write(tmp_path / "plain/file")
    link = tmp_path / "workspace/link"
    link.parent.mkdir()
    link.symlink_to(tmp_path / target)
    policy = Policy({key.parent: HIDDEN, link.parent: WRITE, link: access})
    assert "canary" not in await run(policy, f"cat {key} {link} {link}/key")
    assert not await can_write(policy, plain)


async def test_a_link_in_a_writable_place_still_guards_its_target(tmp_path):
    hook = write(tmp_path / "scripts/hook")
    (tmp_path / "hooks").symlink_to("scripts")
    assert not await can_write(Policy({tmp_path: WRITE, tmp_path / "hooks": READ}), hook)


async def test_a_guarded_path_cannot_be_moved_aside(tmp_path):
    policy = Policy({tmp_path: WRITE, write(tmp_path / "a/b/guarded"): READ})
    await run(policy, "mv a/b/guarded a/b/x || mv -T a/b a/x; mv -T a x; touch a/b/sibling", cwd=tmp_path)
    assert not await can_write(policy, tmp_path / "a/b/guarded")
    assert (tmp_path / "a/b/guarded").read_text() == "canary"
    assert (tmp_path / "a/b/sibling").exists()


async def test_mounts_cannot_be_undone(tmp_path):
    key = write(tmp_path / "secrets/key")
    script = f"umount {key.parent}; unshare -Urm umount {key.parent}; cat {key}"
    assert await run(Policy({key.parent: HIDDEN}), script) == ""


async def test_kernel_settings_are_read_only_even_for_root():
    script = "find /proc -path '/proc/[0-9]*' -prune -o -type f -user 0 ! -perm -o+w -writable -print; echo end"
    assert await run(Policy({}), f"test -w /proc/sys/kernel/core_pattern || {{ {script}; }} > /dev/stdout") == "end"


async def test_the_sandbox_can_write_what_its_user_can(tmp_path):
    file = write(tmp_path / "theirs/file")
    if os.getuid() == 0 and len(Path("/proc/self/uid_map").read_text().split()[2]) > 1:  # other users exist here
        for path in (file, file.parent):
            os.chown(path, 1234, 1234)
            path.chmod(0o700)
    assert await succeeds(Policy({file.parent: WRITE}), "echo x > file && chmod +x file && mkdir new", cwd=file.parent)


async def test_the_tree_has_its_own_processes_and_ipc():
    theirs = await run(Policy({}), "readlink /proc/self/ns/pid /proc/self/ns/ipc")
    assert len(set(theirs.split()) - {os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "ipc")}) == 2


async def test_the_keeper_is_out_of_the_trees_reach():
    script = "for signal in INT TERM HUP STOP KILL; do kill -$signal 1; done; readlink /proc/1/fd/0; sleep 0.1; echo on"
    assert await run(Policy({}), f"test $PPID = 1 && {{ {script}; }}") == "on"


async def test_the_commands_environment_does_not_reach_the_keeper(tmp_path):
    env = {"PATH": os.defpath, "PYTHONHOME": str(tmp_path), "LD_PRELOAD": str(tmp_path / "missing.so")}
    assert await run(Policy({}), "echo $PYTHONHOME", env=env) == str(tmp_path)


@pytest.mark.parametrize("access", [HIDDEN, PRIVATE, WRITE])
async def test_the_keeper_runs_and_stays_read_only_under_any_rule(access):
    policy = Policy({Path(SCRIPT).parent.parent: access})
    assert await succeeds(policy, " && ".join(f"test -r {path} -a ! -w {path}" for path in KEEPER_PATHS))


def test_hostler_can_run_from_a_virtual_environment_in_the_workspace(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    shutil.copytree(Path(hostler.__file__).parent, tmp_path / "venv/src/hostler")
    code = """if True:
        import asyncio, pathlib
        from execution.support import run
        from hostler.execution import Access, Policy
        here = pathlib.Path.cwd()
        policy = Policy({here.parent: Access.PRIVATE, here: Access.WRITE})
        script = "echo > venv/src/hostler/process/keeper.py; echo home = / > venv/pyvenv.cfg; echo ran"
        print(*(asyncio.run(run(policy, script, cwd=here)) for _ in range(2)))
    """
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join([str(tmp_path / "venv/src"), *sys.path])}
    assert subprocess.check_output([tmp_path / "venv/bin/python", "-c", code], cwd=tmp_path, env=env) == b"ran ran\n"


async def test_a_missing_bubblewrap_names_the_package_and_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxUnavailable, match=r"not installed.*apt install bubblewrap.*--sandbox off"):
        LocalExecutor().check_sandbox()


async def test_another_copy_of_bubblewrap_is_used_unless_the_agent_could_write_it(tmp_path, monkeypatch):
    copy = Path(shutil.copy(LocalExecutor().check_sandbox(), tmp_path))
    monkeypatch.setenv("PATH", "/nowhere")
    executor = LocalExecutor(bubblewrap=[tmp_path / "absent", copy])
    assert executor.check_sandbox() == copy
    assert await run(Policy({}), "echo ran", executor=executor) == "ran"
    with pytest.raises(SandboxUnavailable, match="where the agent can write"):
        await run(Policy({tmp_path: WRITE}), "echo ran", executor=executor)


async def test_a_bubblewrap_planted_on_the_path_is_passed_over(tmp_path, monkeypatch):
    program(tmp_path / "bin/bwrap", "exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert await run(Policy({tmp_path: WRITE}), "echo ran") == "ran"


async def test_blocked_namespaces_fail_the_start_with_cause_and_fix(tmp_path, monkeypatch):
    real = LocalExecutor().check_sandbox()
    blocked = f"{real} --unshare-user --disable-userns --cap-drop ALL --dev-bind / /"
    program(tmp_path / "bwrap", f'exec {blocked} {real} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxUnavailable, match=r"\(bwrap: .*\)\. .*[Uu]ser namespaces.*--sandbox off"):
        await run(Policy({}), "echo ran")


@pytest.mark.parametrize("end", ["kill -KILL $$", "kill -TERM $$", "exit 137"])
async def test_a_bubblewrap_that_is_killed_as_it_starts_is_no_reason_to_go_without_one(tmp_path, monkeypatch, end):
    program(tmp_path / "bwrap", end)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SpawnFailed, match=r"ended early \(exit code -?\d+\)\.$"):
        await run(Policy({}), "echo ran")


async def test_a_sandbox_starts_though_a_guarded_path_is_removed_before_it_is_mounted(tmp_path, monkeypatch):
    real, work = LocalExecutor().check_sandbox(), tmp_path / "work"
    entry = write(work / "worktrees/other/gitdir").parent
    program(tmp_path / "bin/bwrap", f'[ -e {entry}/gitdir ] && /bin/rm -r {entry}\nexec {real} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    policy = Policy({work: WRITE, entry: READ})
    assert await run(policy, f"echo once >> {work}/runs; cat {work}/runs; touch {entry}/x && echo open") == "once"
    assert not entry.exists()


def test_other_platforms_have_no_sandbox(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SandboxUnavailable, match=r"needs Linux.*--sandbox off"):
        patch.setattr(sys, "platform", "freebsd14")
        LocalExecutor().check_sandbox()


async def test_the_fingerprint_follows_what_a_mount_would_lose(tmp_path):
    file = tmp_path / "config"
    policy = Policy({tmp_path: WRITE, file: READ})
    absent = policy.fingerprint()
    write(file)
    present = policy.fingerprint()
    assert present != absent

    assert await reads(policy, file) == "canary"
    write(file, "edited in place")
    write(tmp_path / "sibling")
    assert policy.fingerprint() == present

    for _ in range(2):  # the second may get the first inode number back
        write(tmp_path / "config.lock").replace(file)
        assert policy.fingerprint() != present
    file.unlink()
    assert hash(policy.fingerprint()) == hash(absent)
