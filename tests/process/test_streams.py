import asyncio
import os
import signal
import sys
from contextlib import suppress

import pytest
import uvloop

from hostler.model.errors import Misuse, SpawnFailed, StdinClosed
from hostler.process import Closed, Exited, Gap, Output
from hostler.process.events import REPLAY_BYTES
from process.support import ENV, collect, joined, output, printed

FLOOD = 4_000_000


async def test_events_are_numbered_and_keep_the_streams_apart(trees):
    async with trees.shell("echo out; echo err >&2; exit 3") as process:
        events = await collect(process.events())
    assert [event.seq for event in events] == [1, 2, 3, 4]
    assert (joined(events), joined(events, "stderr")) == (b"out\n", b"err\n")
    assert events[2:] == [Exited(3, 3), Closed(4)]


async def test_a_late_reader_gets_the_replay_from_where_it_asks(trees):
    async with trees.spawn("echo", "early") as process:
        await process.wait()
    assert await collect(process.events()) == [Output(1, "stdout", b"early\n"), Exited(2, 0), Closed(3)]
    assert await collect(process.events(after=2)) == [Closed(3)]
    assert await collect(process.events(after=3)) == []


async def test_all_that_the_child_wrote_comes_before_its_exit(trees, pty):
    async with trees.shell("head -c 310000 /dev/zero; printf end >&2", pty=pty) as process:
        stalled = process.events()
        with suppress(TimeoutError):  # on pipes, the child now exits while its last output waits unread
            await asyncio.wait_for(process.wait(), 0.3)
        events = await collect(stalled)
    assert [type(event) for event in events[-2:]] == [Exited, Closed]
    assert len(joined(events) + joined(events, "stderr")) == 310003


async def test_a_descendant_is_heard_after_the_exit(trees):
    async with trees.shell("(until [ -e go ]; do sleep 0.01; done; echo late) &") as process:
        await process.wait()
        (trees.directory / "go").touch()
        assert await collect(process.events()) == [Exited(1, 0), Output(2, "stdout", b"late\n"), Closed(3)]


async def test_a_detached_writer_keeps_no_reader_alive_after_terminate(trees, pty):
    async with trees.shell("setsid sh -c 'while :; do echo more; sleep 0.01; done' & sleep 600", pty=pty) as process:
        reader = asyncio.create_task(collect(process.events()))
        await printed(process, b"more")
        await process.terminate()
        assert isinstance((await reader)[-1], Closed)


async def test_a_flood_on_one_stream_does_not_block_the_other(trees):
    async with trees.shell("cat /dev/zero >&2 & read line; echo $line", stdin=True) as process:
        async for event in process.events():
            if event.seq == 20:
                process.write(b"through\n")
            if joined([event]):
                break
    assert event.data == b"through\n"


@pytest.mark.limit("process.events:REPLAY_BYTES")
async def test_unread_output_is_bounded_and_the_gap_is_reported(trees):
    async with trees.shell(f"head -c {FLOOD} /dev/zero") as process:
        await process.wait()
        gap, following, *rest = await collect(process.events())
    assert gap == Gap(following.seq - 1, following.seq - 1)
    assert REPLAY_BYTES // 2 < len(joined([following, *rest])) <= REPLAY_BYTES


async def test_a_slow_reader_slows_the_child_and_misses_nothing(trees):
    async with trees.shell(f"read line; head -c {FLOOD} /dev/zero", stdin=True) as process:
        events = process.events()
        process.write(b"\n")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.2)
        assert len(joined(await collect(events))) == FLOOD


async def test_a_reader_that_comes_at_once_misses_nothing(trees):
    for _ in range(10):
        async with trees.spawn("head", "-c", str(FLOOD), "/dev/zero") as process:
            assert len(await output(process)) == FLOOD


async def test_a_dropped_reader_no_longer_slows_the_child(trees):
    async with trees.shell(f"head -c {FLOOD} /dev/zero") as process:
        events = process.events()
        await asyncio.sleep(0.1)
        del events
        assert await process.wait() == 0


async def test_a_reader_survives_a_cancelled_wait(trees):
    async with trees.spawn("cat", stdin=True) as process:
        events = process.events()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.01)
        process.write(b"still here")
        assert await anext(events) == Output(1, "stdout", b"still here")


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def test_a_burst_of_lines_arrives_whole_and_so_does_what_follows(trees, new_loop):
    code = "import os\nfor n in range(20000): os.write(1, b'%299d\\n' % n)\nprint(input())"

    async def run():
        async with trees.python(code, stdin=True) as process:
            seen = bytearray()
            async for event in process.events():
                seen += joined([event])
                if isinstance(event, Output) and seen.endswith(b" 19999\n"):
                    process.write(b"20000\n")
            return seen

    with asyncio.Runner(loop_factory=new_loop) as runner:
        assert list(map(int, runner.run(run()).split())) == list(range(20001))


async def test_stdin_is_closed_unless_asked_for(trees):
    async with trees.spawn("cat") as process:
        with pytest.raises(StdinClosed, match="cat"):
            process.write(b"x")
        assert await process.wait() == 0


async def test_buffered_input_is_delivered_before_stdin_closes(trees):
    async with trees.spawn("wc", "-c", stdin=True) as process:
        process.write(bytes(FLOOD))
        process.write(b"x")
        process.close_stdin()
        with pytest.raises(StdinClosed):
            process.write(b"x")
        await process.drain()
        assert int(await output(process)) == FLOOD + 1


async def test_input_that_the_child_will_never_read_is_reported(trees):
    async with trees.shell("read line; exec <&-; sleep 600", stdin=True) as process:
        process.write(b"\n" * FLOOD)
        with pytest.raises(StdinClosed):
            await process.drain()
        with pytest.raises(StdinClosed):
            process.write(b"x")


async def test_closing_stdin_ends_a_filter(trees, pty):
    async with trees.spawn("cat", stdin=True, pty=pty) as process:
        process.write(b"line\n")
        process.close_stdin()
        assert await process.wait() == 0


async def test_interrupt_reaches_the_child(trees, pty):
    async with trees.spawn("sleep", "600", pty=pty) as process:
        process.interrupt()
        assert await process.wait() == -signal.SIGINT


async def test_only_a_pty_can_be_resized(trees):
    async with trees.spawn("true") as process:
        with pytest.raises(Misuse, match="PTY"):
            process.resize(1, 1)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("no-such-program", "no such program"),
        ("./plain", "Permission denied"),
        ("./orphan", "interpreter is missing"),
    ],
)
async def test_a_program_that_cannot_run_fails_the_start_by_name(trees, pty, program, reason):
    (trees.directory / "plain").write_text("#!/bin/sh\n")
    (trees.directory / "orphan").write_text("#!/no/such/shell\n")
    (trees.directory / "orphan").chmod(0o755)
    with pytest.raises(SpawnFailed, match=f"{program}.*{reason}"):
        async with trees.spawn(program, pty=pty):
            pytest.fail("a process that never ran has no handle")
    assert trees.living() == []


async def test_a_missing_working_directory_fails_the_start_by_name(trees):
    trees.directory /= "nowhere"
    with pytest.raises(SpawnFailed, match="nowhere"):
        async with trees.spawn("true"):
            pytest.fail("a process that never ran has no handle")


async def test_the_child_gets_its_own_environment_however_large(trees, monkeypatch):
    monkeypatch.setenv("OURS", "1")
    env = {**ENV, **{f"BIG{n}": "é" * 50_000 for n in range(5)}}
    async with trees.spawn("env", env=env) as process:
        seen = dict(line.split("=") for line in (await output(process)).decode().splitlines())
    seen.pop("HOSTLER_TREE", None)
    assert seen == env


async def test_the_child_starts_with_default_signals(trees):
    async with trees.shell("yes | head -c 1; kill -PIPE $$") as process:
        assert (await process.wait(), await output(process, "stderr")) == (-signal.SIGPIPE, b"")


async def test_the_child_inherits_the_named_descriptors_and_no_others(trees, pty):
    with open(os.devnull) as named, open(os.devnull) as unnamed:
        os.set_inheritable(unnamed.fileno(), True)
        async with trees.shell("ls /proc/$$/fd; :", pty=pty, pass_fds=[named.fileno()]) as process:
            assert set(map(int, (await output(process)).split())) == {0, 1, 2, named.fileno()}


async def test_a_repl_in_a_pty_sees_resizes_and_extra_descriptors(trees):
    with open(trees.directory / "side", "wb") as side:
        async with trees.spawn(sys.executable, "-I", pty=(24, 80), pass_fds=[side.fileno()]) as process:
            await printed(process, b">>>")
            process.write(b"import os; tuple(os.get_terminal_size())\n")
            await printed(process, b"(80, 24)")
            process.resize(50, 132)
            process.write(b"os.write(%d, b'hello'), *os.get_terminal_size()\n" % side.fileno())
            await printed(process, b"(5, 132, 50)")
    assert (trees.directory / "side").read_bytes() == b"hello"
