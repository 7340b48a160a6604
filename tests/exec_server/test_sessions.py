"""What a client finds after its connection has broken."""

import asyncio
import json

import pytest

from exec_server.support import Refused, embedded, encoded, joined, unix, websocket
from hostler.execution.server import limits
from proxy import Proxy
from support import PATIENCE, processes, until

COUNT = 1_500_000
NUMBERS = "".join(f"{number}\n" for number in range(1, COUNT + 1)).encode()  # several times what the server keeps


async def resume(client, session, **params):
    async with asyncio.timeout(PATIENCE):
        while True:
            try:
                return await client.greet(resumeSessionId=session, **params)
            except Refused as refusal:
                assert refusal.code == -32010
            await asyncio.sleep(0.02)


async def poll_to_the_end(client, id, after=0):
    """As a client would that ignores notifications."""
    chunks = []
    while True:
        polled = await client.call("process/read", processId=id, afterSeq=after, waitMs=60_000, maxBytes=300_000)
        assert polled["failure"] is None
        chunks += polled["chunks"]
        after = polled["nextSeq"] - 1
        if polled["closed"]:
            return joined(chunks), polled["exitCode"]


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(limits, "POLL_SECONDS", PATIENCE)


@pytest.mark.limit("execution.server.limits:UNCONFIRMED_BYTES")
async def test_output_that_vanished_in_a_half_open_connection_is_there_after_the_resume(
    url, monkeypatch, patient, tmp_path
):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.1)
    async with Proxy(url) as proxy, websocket(proxy.url) as old, websocket(url) as new:
        await old.greet()
        await old.start("p", f"echo 0; until [ -e {tmp_path}/go ]; do sleep .01; done; seq {COUNT}")
        await old.until(lambda: old.output("p"))
        proxy.swallow()
        (tmp_path / "go").touch()
        await until(lambda: proxy.dropped > limits.UNCONFIRMED_BYTES)

        await resume(new, old.session)
        assert new.session == old.session
        assert await poll_to_the_end(new, "p", after=1) == (NUMBERS, 0)
        proxy.cut()


async def test_a_detached_child_waits_and_notifications_go_on_from_the_first_poll(url, patient, tmp_path):
    async with websocket(url) as old:
        await old.greet()
        await old.start("p", f"until [ -e {tmp_path}/go ]; do sleep .01; done; exec seq {COUNT}")
    (tmp_path / "go").touch()
    (seq,) = await until(lambda: processes("seq", str(COUNT)))
    await until(lambda: seq.io_counters().write_chars > limits.KEPT_BYTES * 1.5)

    async with websocket(url) as new:
        await resume(new, old.session)
        polled = await new.call("process/read", processId="p", afterSeq=0, waitMs=0)
        assert new.notifications == []
        # It lets go of the place that the first poll holds.
        await new.call("process/read", processId="p", afterSeq=polled["nextSeq"] - 1, maxBytes=1)
        rest, _ = await poll_to_the_end(new, "p", polled["nextSeq"] - 1)
        await new.finished("p")
        assert joined(polled["chunks"]) + rest == joined(polled["chunks"]) + new.output("p") == NUMBERS
        numbers = [event["seq"] for event in new.events("p")]
        assert numbers == list(range(polled["nextSeq"], polled["nextSeq"] + len(numbers)))


async def test_a_client_that_does_not_poll_after_a_resume_is_notified_of_what_it_missed(url, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "POLL_SECONDS", 0.05)
    async with websocket(url) as old:
        await old.greet()
        await old.start("p", f"until [ -e {tmp_path}/go ]; do sleep .01; done; echo missed; exec sleep 904")
    (tmp_path / "go").touch()
    await until(lambda: processes("sleep", "904"))
    async with websocket(url) as new:
        await resume(new, old.session)
        assert await new.until(lambda: new.output("p")) == b"missed\n"


async def test_on_lines_our_client_confirms_output_by_answering_pings(tmp_path, patient):
    async with embedded(tmp_path / "s") as path:
        async with unix(path) as old:
            await old.greet(hostler=True)
            await old.send_text(
                json.dumps({"method": "pong", "params": old.notifications.pop()["params"]}, separators=",:")
            )
            await old.start("p", f"seq {COUNT}")
            await old.until(lambda: sum(len(str(each)) for each in old.notifications) > limits.UNCONFIRMED_BYTES)
        async with unix(path) as new:
            await resume(new, old.session)
            assert await poll_to_the_end(new, "p") == (NUMBERS, 0)


async def test_a_session_is_taken_over_only_from_a_connection_that_has_gone_silent(url, client, monkeypatch):
    await client.start("p", "cat", pipeStdin=True)
    await client.call("process/write", processId="p", chunk=encoded(b"once\n"), writeId="w")
    await client.until(lambda: client.output("p"))
    waiting = await client.send("process/read", processId="p", afterSeq=1, waitMs=600_000)
    await client.call("environment/status")
    async with websocket(url) as other:
        assert await other.code("initialize", clientName="test", resumeSessionId=client.session) == -32010
        assert await other.code("initialize", clientName="test", resumeSessionId="unknown") == -32600

        monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.05)  # `client` reads nothing meanwhile, so it sends no pong
        await resume(other, client.session)
        assert "session has moved" in (await client.refusal(waiting)).message

        again = await other.call("process/write", processId="p", chunk=encoded(b"once\n"), writeId="w")
        await other.call("process/closeStdin", processId="p")
        assert (again, await poll_to_the_end(other, "p")) == ({"status": "accepted"}, (b"once\n", 0))


async def test_a_connection_that_is_full_of_unread_answers_does_not_keep_a_child_from_the_next(
    url, monkeypatch, patient, tmp_path
):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.1)
    monkeypatch.setattr(limits, "UNSENT_BYTES", 2**20)
    (tmp_path / "large").write_bytes(bytes(2**20))
    async with websocket(url) as old, websocket(url) as new:
        await old.greet()
        await old.start("p", f"until [ -e {tmp_path}/go ]; do sleep .01; done; seq {COUNT}")
        for _ in range(40):
            await old.send("fs/readFile", path=(tmp_path / "large").as_uri())
        (tmp_path / "go").touch()
        await until(lambda: processes("seq", str(COUNT)))
        await resume(new, old.session)
        assert await poll_to_the_end(new, "p") == (NUMBERS, 0)


async def test_an_oversized_message_closes_its_websocket_and_the_session_can_be_resumed(url, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 1000)
    async with websocket(url) as old, websocket(url) as new:
        await old.greet()
        await old.start("p", "cat", pipeStdin=True)
        await old.send("process/write", processId="p", chunk="A" * 1000, writeId="w")
        async for _ in old.connection:
            pass
        assert old.connection.close_code == 1009
        await resume(new, old.session)
        assert await new.call("process/terminate", processId="p") == {"running": True}
        assert await poll_to_the_end(new, "p") == (b"", 143)


async def test_a_session_that_nobody_resumes_ends_with_its_processes(url, monkeypatch):
    monkeypatch.setattr(limits, "SESSION_SECONDS", 0.05)
    async with websocket(url) as old:
        await old.greet()
        await old.start("p", "setsid sleep 905 & exec sleep 905")
        await until(lambda: len(processes("sleep", "905")) == 2)
    await until(lambda: not processes("sleep", "905"))
    async with websocket(url) as new:
        assert await new.code("initialize", clientName="test", resumeSessionId=old.session) == -32600


@pytest.mark.limit("execution.server.limits:KEPT_BYTES")
async def test_a_poll_for_output_that_was_delivered_and_dropped_says_so(client):
    output, _ = await client.run("p", f"seq {COUNT}")
    polled = await client.call("process/read", processId="p")
    assert output == NUMBERS
    assert "no longer kept" in polled["failure"]
    assert NUMBERS.endswith(joined(polled["chunks"]))
    assert len(joined(polled["chunks"])) > limits.KEPT_BYTES / 2
