"""A sandbox that is used again must be as good as a new one."""

import asyncio
import shutil
import sys
from functools import partial

import pytest

from execution.support import program, run, succeeds, write
from hostler import SandboxUnavailable
from hostler.execution import Access, LocalExecutor, Policy, pool
from process.support import Trees, until

PID = "echo $$"  # 2 in a new sandbox
PYTHON = f"{sys.executable} -I -S -c"
LIBC = "import ctypes; libc = ctypes.CDLL(None)"


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 600)


@pytest.fixture
def policy(tmp_path):
    guards = dict.fromkeys([tmp_path / ".git", tmp_path / "a/guarded", tmp_path / "notes.md"], Access.READ)
    return Policy({tmp_path: Access.WRITE, **guards}, hosts=())


async def test_a_sandbox_is_kept_for_an_equal_policy_only(tmp_path, policy):
    async with LocalExecutor() as executor:
        assert await run(policy, f"touch {tmp_path}/file; {PID}", executor=executor) == "2"
        assert await run(Policy(dict(policy.paths), hosts=()), PID, executor=executor) != "2"
        assert await run(Policy(policy.paths), PID, executor=executor) == "2"
        for unkept in Policy({tmp_path: Access.PRIVATE}), Policy({}, hosts=("a.test",)):
            assert [await run(unkept, PID, executor=executor) for _ in range(2)] == ["2", "2"]


def replaced(root):
    shutil.rmtree(root / ".git")
    return write(root / ".git/config")


def appeared(root):
    return write(root / "notes.md")


def repointed(root):
    (root / "a/guarded").unlink()
    (root / "a/guarded").symlink_to(root / "other")
    return write(root / "other/file")


def moved_to_a_new_parent(root):
    (root / "a").rename(root / "b")
    (root / "a").mkdir()
    (root / "b/guarded").rename(root / "a/guarded")
    return write(root / "a/guarded/file")


@pytest.mark.parametrize("change", [replaced, appeared, repointed, moved_to_a_new_parent])
@pytest.mark.parametrize("real", [True, False], ids=["real", "stand-in"])
async def test_a_change_outside_does_not_open_a_guarded_path(tmp_path, policy, change, real):
    if real:
        write(tmp_path / ".git/config")
    if change is repointed:
        (tmp_path / "a").mkdir()
        (tmp_path / "a/guarded").symlink_to(tmp_path / "first")
    if real:
        write(tmp_path / ("first" if change is repointed else "a/guarded") / "file")
    async with LocalExecutor() as executor:
        files = executor.files(policy)
        assert await succeeds(policy, f"touch {tmp_path}/file", executor=executor)
        await files.write(f"{tmp_path}/file", b"")
        guarded = change(tmp_path)
        assert not await succeeds(policy, f"echo changed > {guarded}", executor=executor)
        with pytest.raises(OSError, match="Read-only"):
            await files.write(str(guarded), b"changed")
    assert guarded.read_text() == "canary"


@pytest.mark.parametrize(
    ("leave", "look"),
    [
        ("touch /dev/shm/left", "test -e /dev/shm/left"),
        ("touch /dev/left", "test -e /dev/left"),
        (f"{PYTHON} '{LIBC}; assert libc.shmget(7, 1, 0o1600) >= 0'", "grep -q ' 7 ' /proc/sysvipc/shm"),
        (
            f"""{PYTHON} '{LIBC}; assert libc.mq_open(b"/q", 0o102, 0o600, None) >= 0'""",
            f"""{PYTHON} '{LIBC}; assert libc.mq_open(b"/q", 2) >= 0'""",
        ),
        (
            f"""{PYTHON} 'from socket import *; s = create_server(("127.0.0.1", 4000))
c = create_connection(s.getsockname()); s.accept()[0].close()'""",
            "grep -q :0FA0 /proc/net/tcp",
        ),
    ],
    ids=["shm", "dev", "sysv", "queue", "port"],
)
async def test_nothing_that_one_command_leaves_reaches_the_next(leave, look):
    async with LocalExecutor() as executor:
        works = partial(succeeds, Policy({}, hosts=()), executor=executor)
        assert await works(f"{leave} && {look}")
        assert not await works(look)


async def test_stand_ins_go_for_an_unsandboxed_command_after_a_while_and_with_the_block(tmp_path, policy, monkeypatch):
    async with LocalExecutor() as executor:

        async def use():
            await asyncio.gather(run(policy, ":", executor=executor), executor.files(policy).metadata(str(tmp_path)))

        await use()
        assert (tmp_path / ".git").exists()
        assert await run(None, "ls -A", cwd=tmp_path, executor=executor) == ""
        with monkeypatch.context() as patch:
            patch.setattr(pool, "IDLE_SECONDS", 0.01)
            await use()
            await until(lambda: not any(tmp_path.iterdir()))
        await use()
    assert list(tmp_path.iterdir()) == []


async def test_file_calls_share_one_helper_which_is_replaced_if_killed(tmp_path, policy):
    trees, path = Trees(tmp_path, policy), str(write(tmp_path / "file"))
    assert await LocalExecutor().files(policy).read(path) == b"canary"
    assert trees.living() == []
    async with LocalExecutor() as executor:
        assert set(await asyncio.gather(*(executor.files(policy).read(path) for _ in range(30)))) == {b"canary"}
        (helper,) = [process for process in trees.living() if "hostler-files" in process.cmdline()]
        (sandbox,) = trees.living("bwrap")
        helper.kill()
        await until(lambda: not sandbox.is_running())
        assert await executor.files(policy).read(path) == b"canary"
    assert trees.living() == []


async def test_a_sandbox_that_cannot_start_fails_each_call(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(program(tmp_path / "bwrap", "echo broken >&2; exit 1").parent))
    async with LocalExecutor() as executor:
        files = executor.files(Policy({}))
        calls = [run(Policy({}), ":", executor=executor), files.metadata("/"), files.metadata("/")]
        for error in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(error, SandboxUnavailable)
            assert "broken" in str(error)
