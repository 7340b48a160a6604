"""What is particular to file calls in a sandbox. Those that every executor shares are in `executors`."""

import asyncio
import errno
import os
import resource
import socket
import threading
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest
import uvloop

from execution.support import write
from hostler.execution import Access, LocalExecutor, Policy
from hostler.execution.executor import WalkLimits
from hostler.execution.files import HelperEnded, LocalFiles, open_helper
from hostler.execution.files.sandbox import _Channel
from hostler.model.errors import SandboxUnavailable, TooLarge
from hostler.process import Command
from support import until


@asynccontextmanager
async def sandboxed(spawn, policy):
    async with open_helper(spawn, policy) as call:
        yield LocalFiles(call)


@pytest.fixture
def work(tmp_path):
    write(tmp_path / "work/file", "mine")
    write(tmp_path / "outside/file")
    write(tmp_path / "secret/key")
    return tmp_path / "work"


def confined(work, rules=()):
    paths = {work: Access.WRITE, work.parent / "secret": Access.HIDDEN, **dict(rules)}
    return sandboxed(LocalExecutor().spawn, Policy(paths))


def helper():
    (found,) = [child for child in psutil.Process().children(recursive=True) if "hostler-files" in child.cmdline()]
    return found


def snapshot(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


async def refusal(call):
    with pytest.raises(OSError) as caught:
        await call
    return caught.value.errno


async def test_no_link_leads_out_nor_a_link_and_then_the_parent(work):
    outside, secret = work.parent / "outside", work.parent / "secret"
    for name, target in {"out": outside, "key": secret / "key", "sec": secret, "new": outside / "new"}.items():
        (work / name).symlink_to(target)
    before = snapshot(outside), snapshot(secret)
    async with confined(work) as files:
        for out in f"{work}/out", f"{work}/sec/../outside":
            assert await refusal(files.write(f"{out}/file", b"x")) == errno.EROFS
            assert await refusal(files.make_directory(f"{out}/a/b")) == errno.EROFS
            assert await refusal(files.remove(f"{out}/file")) == errno.EROFS
            assert await refusal(files.copy(f"{work}/file", f"{out}/copy")) == errno.EROFS
        assert await refusal(files.write(f"{work}/new", b"x")) == errno.EROFS
        for hidden in f"{work}/sec", f"{work}/out/../secret":
            assert await refusal(files.read(f"{hidden}/key")) == errno.EACCES
            assert await refusal(files.entries(hidden)) == errno.EACCES
            assert await refusal(files.remove(f"{hidden}/key")) == errno.EACCES
            assert await refusal(files.copy(f"{hidden}/key", f"{work}/stolen")) == errno.EACCES
        await refusal(files.read(f"{work}/key"))
        await files.remove(f"{work}/out/")
    assert (snapshot(outside), snapshot(secret)) == before
    assert sorted(os.listdir(work)) == ["file", "key", "new", "sec"]


async def test_a_link_that_is_swapped_during_calls_never_leads_out(work):
    write(work / "real/key", "mine")
    before, stop = snapshot(work.parent / "secret"), threading.Event()

    def swap():
        while not stop.wait(0.00001):
            for target in work / "real", work.parent / "secret", work.parent / "outside":
                (work / "next").symlink_to(target)
                (work / "next").replace(work / "link")

    swapping = asyncio.create_task(asyncio.to_thread(swap))
    seen, calls = set(), 0
    try:
        async with confined(work) as files:
            while (calls := calls + 1) < 300 or len(seen) < 2:
                with suppress(OSError):
                    await files.write(f"{work}/link/file", b"changed")
                try:
                    seen.add(await files.read(f"{work}/link/key"))
                except OSError:
                    seen.add(None)
    finally:
        stop.set()
        await swapping
    assert seen == {b"mine", None}
    assert (work.parent / "outside/file").read_text() == "canary"
    assert snapshot(work.parent / "secret") == before


async def test_a_root_works_through_its_alias_even_where_the_alias_is_hidden(work):
    (alias := work.parent / "secret/alias").symlink_to(work)
    policy = Policy({alias.parent: Access.HIDDEN, alias: Access.WRITE})
    async with sandboxed(LocalExecutor().spawn, policy) as files:
        await files.write(f"{alias}/made", b"x")
        assert await files.canonicalize(f"{alias}/made") == f"{work}/made"
    assert (work / "made").read_bytes() == b"x"


async def test_what_exists_only_in_the_sandbox_is_refused_rather_than_faked(work):
    token, private = write(work / "sub/token"), work.parent / "outside"
    async with confined(work, {token: Access.HIDDEN, private: Access.PRIVATE}) as files:
        for call in (
            files.read(str(token)),
            files.metadata(str(token)),
            files.copy(f"{work}/sub", f"{work}/copy", recursive=True),
            files.read(f"{private}/file"),
            files.write(f"{private}/lost", b"x"),
            files.make_directory(f"{private}/a/b"),
            files.copy(f"{work}/file", f"{private}/lost"),
            files.write("/dev/shm/lost", b"x"),
            files.read("/proc/self/environ"),
            files.write("/proc/self/comm", b"x"),
            files.entries("/proc/self/fd"),
        ):
            assert await refusal(call) == errno.EACCES
        walk = await files.walk(str(work.parent), WalkLimits())
        assert [path for path, _ in walk.errors] == [str(private), f"{work.parent}/secret"]
    assert not (work / "copy/token").exists()


async def test_magic_links_show_no_more_than_the_sandbox(work):
    outside, key = work.parent / "outside/file", work.parent / "secret/key"
    with open(key), open(outside, "r+"):  # the owner's descriptors are not the helper's
        async with confined(work) as files:
            for process in "/proc/self", "/proc/1":
                starts = [f"{process}/root", f"{process}/cwd", *(f"{process}/fd/{number}" for number in range(32))]
                for start in starts:
                    for path in start, f"{start}{'/..' * 12}{key}":
                        await refusal(files.read(path))
                    for path in start, f"{start}{'/..' * 12}{outside}":
                        await refusal(files.write(path, b"x"))
    assert outside.read_text() == "canary"


async def test_a_stand_in_is_missing_to_every_call_and_cannot_be_made(work):
    async with confined(work, {work / ".git": Access.READ, work / "a.json": Access.READ}) as inside:
        assert sorted(os.listdir(work)) == [".git", "a.json", "file"]
        for files in inside, LocalFiles():
            assert [entry.file_name for entry in await files.entries(str(work))] == ["file"]
            assert (await files.walk(str(work), WalkLimits())).entries == [(f"{work}/file", False)]
            for call in (
                files.metadata(f"{work}/.git"),
                files.entries(f"{work}/.git"),
                files.read(f"{work}/.git/.gitignore"),
                files.read(f"{work}/a.json"),
            ):
                assert await refusal(call) == errno.ENOENT
        for call in (
            inside.make_directory(f"{work}/.git"),
            inside.write(f"{work}/.git/config", b"x"),
            inside.write(f"{work}/a.json", b"x"),
        ):
            assert await refusal(call) == errno.EROFS
        await LocalFiles().copy(str(work), f"{work.parent}/copy", recursive=True)
        await LocalFiles().make_directory(f"{work}/.git")
    assert os.listdir(work.parent / "copy") == ["file"]
    assert sorted(os.listdir(work)) == [".git", "file"]


async def test_many_calls_at_once_each_get_their_own_file_and_cancelled_ones_leak_nothing(work):
    paths = [str(write(work / f"{number}{'x' * 200}", str(number))) for number in range(200)] * 4
    async with confined(work) as files:
        await files.read(paths[0])
        before = psutil.Process().num_fds(), helper().num_fds()
        reads = [asyncio.create_task(files.read(path)) for path in paths]
        walks = [asyncio.create_task(files.walk(str(work), WalkLimits())) for _ in range(40)]
        await asyncio.sleep(0)
        for read in reads[::2]:
            read.cancel()
        assert await asyncio.gather(*reads[1::2]) == [Path(path).read_bytes() for path in paths[1::2]]
        assert {len(walk.entries) for walk in await asyncio.gather(*walks)} == {201}
        await until(lambda: psutil.Process().num_fds() == before[0] and helper().num_fds() <= before[1])


async def test_an_owner_that_is_out_of_descriptors_fails_one_call_and_goes_on(work):
    async with confined(work) as files:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            number = await refusal(files.read(f"{work.parent}/outside/file"))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert number == errno.EMFILE
        assert await files.read(f"{work}/file") == b"mine"


async def test_a_slow_call_holds_up_no_other(work):
    """A sparse file takes long to copy, and the copy ends as soon as the file is cut."""
    with open(work / "endless", "wb") as endless:
        endless.truncate(8 << 30)
        async with confined(work) as files:
            copy = asyncio.create_task(files.copy(f"{work}/endless", f"{work}/copy"))
            async with asyncio.timeout(20):
                while not (work / "copy").exists():
                    await asyncio.sleep(0)
            assert await files.read(f"{work}/file") == b"mine"
            endless.truncate(0)
            await copy
    assert (work / "copy").stat().st_size < 8 << 30
    (work / "copy").unlink()


async def test_the_helpers_death_fails_calls_in_flight_and_later_ones_but_not_open_files(work):
    async with confined(work) as files, files.open(f"{work}/file") as file:
        helper().suspend()
        await until(lambda: helper().status() == psutil.STATUS_STOPPED)
        calls = [asyncio.create_task(call) for call in (files.read(f"{work}/file"), files.entries(str(work)))]
        await asyncio.sleep(0)
        helper().kill()
        for call in *calls, files.metadata(str(work)):
            with pytest.raises(HelperEnded, match="helper ended"):
                await call
        assert await file.read(1, 9) == b"ine"


def test_a_helper_that_dies_amid_an_answer_with_a_call_unread_fails_that_call_on_uvloop():
    async def call():
        ours, theirs = socket.socketpair()
        with theirs:
            waiting = asyncio.create_task(_Channel(ours).call("metadata", "/"))
            await asyncio.sleep(0)
            theirs.send(b"[0,")
        await asyncio.wait_for(waiting, 30)

    with pytest.raises(HelperEnded, match="helper ended"):
        uvloop.run(call())


@pytest.mark.parametrize("answer", ["nonsense", "[7,0,null]", "[0,0,1]", "[0,1,1]", "[0,2,{}]", "[" * 5000])
async def test_an_answer_that_makes_no_sense_ends_the_helper(answer):
    script = "import os,sys;f=open(int(sys.argv[1]),'rb');f.readline();f.readline();os.write(f.fileno(),%r);f.read()"

    @asynccontextmanager
    async def impostor(command, policy):
        argv = [command.argv[0], "-IS", "-c", script % f"{answer}\n".encode(), command.argv[-1]]
        async with LocalExecutor().spawn(Command(argv, command.cwd, {}, True, pass_fds=command.pass_fds)) as child:
            yield child

    async with sandboxed(impostor, Policy({})) as files:
        with pytest.raises(HelperEnded, match="makes no sense"):
            await files.read("/file")


async def test_odd_names_and_sizes_get_the_same_answers_in_the_sandbox_as_outside(work):
    odd = f"{work}/a\udcff\n"
    with open(work / "huge", "wb") as huge:
        huge.truncate((512 << 20) + 1)
    os.mkfifo(work / "fifo")
    async with confined(work) as inside:
        for files in inside, LocalFiles():
            for data in os.urandom(3 << 20), b"shorter", b"":
                await files.write(odd, data)
                assert await files.read(odd) == data
            assert await files.canonicalize(odd) == odd
            assert (await files.entries(str(work)))[0].file_name == "a\ufffd\n"
            with pytest.raises(TooLarge):
                await files.read(f"{work}/huge")
            with pytest.raises(TooLarge):
                await files.walk(str(work), WalkLimits(max_depth=65))
            for call in (
                files.read("relative"),
                files.read(f"{work}/\0"),
                files.write(f"{work}/fifo", b"x"),
                files.copy(f"{work}/file", f"{work}/fifo"),
                files.copy(f"{work}/file", f"{work}/./file"),
            ):
                assert await refusal(call) == errno.EINVAL
            assert await refusal(files.read("/a" * 500_000)) == errno.ENAMETOOLONG
            assert await files.read(f"{work}/file") == b"mine"


async def test_a_file_that_holds_more_than_its_size_says_is_read_whole():
    assert await LocalFiles().read("/proc/self/cmdline") == Path("/proc/self/cmdline").read_bytes()


@pytest.mark.limit("execution.files.sandbox:MAX_ANSWER")
async def test_a_helper_that_answers_too_much_fails_the_call(work, monkeypatch):
    monkeypatch.setattr("hostler.execution.files.sandbox.MAX_ANSWER", 2**14)
    for number in range(200):
        (work / f"{number:0200}").touch()
    async with confined(work) as files:
        with pytest.raises(SandboxUnavailable, match="answered with more than"):
            await files.entries(str(work))
