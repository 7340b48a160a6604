import asyncio
import gc
import struct
import tracemalloc
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import WSServerHandshakeError
from yarl import URL

from hostler.channel.envelope import Kind
from hostler.relay.limits import KIB, MIB

FRAME = bytes(256 * KIB)
UPGRADE = b"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %b==" % (
    b"A" * 22
)


@asynccontextmanager
async def raw(relay, host=None):
    """A TCP connection, which is a device of `host` if there is one."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(relay.url).port)
    try:
        if host:
            writer.write(b"GET /v1/hosts/%b HTTP/1.1\r\nHost: relay\r\n%b\r\n\r\n" % (host.id.encode(), UPGRADE))
            await reader.readuntil(b"}")
            assert (await host.receive()).kind is Kind.OPEN
        yield reader, writer
    finally:
        writer.transport.abort()


def header(length):
    return struct.pack("!BBQ4x", 0x82, 0xFF, length)


async def test_a_frame_over_the_limit_is_refused_from_its_header(start):
    relay = await start()
    host = await relay.host()
    async with raw(relay, host) as (reader, writer):
        writer.write(header(MIB + 1))
        assert await reader.read() == b"\x88\x02" + (1009).to_bytes(2)
    assert await host.receive() == (Kind.CLOSE, 1, b"")
    await host.device()


@pytest.mark.limit("relay.limits:Limits.connections")
async def test_a_full_relay_refuses_newcomers_and_still_answers(start):
    relay = await start(connections=2)
    host = await relay.host()
    device, stream = await host.device()
    assert await relay.closed(await relay.dial(host.id)) == 4429
    with pytest.raises(WSServerHandshakeError, match="503"):
        await relay.host()
    assert (await relay.http.get(f"{relay.url}/health")).ok
    await host.echoes(device, stream)
    host.socket = await relay.uplink(await relay.token(host.credential))  # in place of its old one
    await host.device()


@pytest.mark.limit("relay.limits:Limits.streams")
async def test_an_unanswered_device_gives_way_and_an_answered_one_does_not(start):
    relay = await start(streams=2)
    host = await relay.host()
    first = await host.device()
    silent, _ = await host.device(answered=False)
    third = await relay.dial(host.id)
    assert [await host.receive(), await host.receive()] == [(Kind.CLOSE, 2, b""), (Kind.OPEN, 3, b"")]
    assert (await relay.closed(silent), (await third.receive_json())["stream"]) == (4429, 3)
    await host.echoes(third, 3)
    assert await relay.closed(await relay.dial(host.id)) == 4429
    await host.echoes(*first)


@pytest.mark.limit("relay.limits:Limits.callers")
async def test_silent_callers_cannot_keep_a_host_out(start):
    relay = await start(callers=2, handshake_seconds=600)
    async with raw(relay) as (oldest, _), raw(relay), raw(relay):
        assert await oldest.read() == b""
        await (await relay.host()).device()


async def test_a_request_or_a_handshake_that_never_ends_is_dropped(start):
    relay = await start(handshake_seconds=0.5)
    host = await relay.host()
    answered = await host.device()
    silent, stream = await host.device(answered=False)
    async with raw(relay) as (reader, writer):
        writer.write(b"POST /v1/tokens HTTP/1.1\r\nHost: relay\r\nContent-Length: 9\r\n\r\n{")
        assert await reader.read() == b""
    assert (await relay.closed(silent), await host.receive()) == ("dropped", (Kind.CLOSE, stream, b""))
    await host.echoes(*answered)


async def test_a_host_that_answers_no_ping_is_dropped_and_an_idle_one_stays(start):
    relay = await start(silence_seconds=0.5)
    idle = await relay.host()
    heard = asyncio.create_task(idle.receive())  # which answers pings
    vanished = await relay.host(autoping=False)
    assert await relay.closed(vanished.socket) == "dropped"
    assert await relay.closed(await relay.dial(vanished.id)) == 4404
    await relay.dial(idle.id)
    assert await heard == (Kind.OPEN, 1, b"")


@pytest.mark.limit("relay.limits:Limits.enrolments")
async def test_unused_enrolments_make_room_and_a_connected_host_keeps_its_own(start):
    relay = await start(enrolments=2)
    host = await relay.host()
    oldest, *others = [(await relay.enrol())[0] for _ in range(3)]
    assert await relay.post("tokens", credential=oldest) == (404, "unknown_host")
    assert all([await relay.token(credential) for credential in (*others, host.credential)])


async def test_an_unused_enrolment_expires(start):
    relay = await start(enrolment_seconds=0, silence_seconds=0.5)
    credential, _ = await relay.enrol()
    while await relay.post("tokens", credential=credential) != (404, "unknown_host"):
        await asyncio.sleep(0.02)


@pytest.mark.limit("relay.limits:Limits.buffer_bytes")
@pytest.mark.parametrize("limit", ["buffer_bytes", "total_bytes"])
async def test_a_device_that_does_not_read_stalls_no_other_and_is_dropped(start, limit):
    relay = await start(**{"buffer_bytes": 2**40, "total_bytes": 2**40, limit: 4 * MIB})
    host = await relay.host()
    (_, stalled), (quick, stream) = await host.device(), await host.device()
    heard, sent = asyncio.create_task(host.receive()), 0
    while not heard.done():
        await host.send(Kind.DATA, stalled, FRAME)
        await host.send(Kind.DATA, stream, b"through")
        assert await quick.receive_bytes() == b"through"
        assert (sent := sent + len(FRAME)) < 256 * MIB
    assert (await heard, sent > 3 * MIB) == ((Kind.CLOSE, stalled, b""), True)
    await host.echoes(quick, stream)


async def test_frames_that_are_never_finished_count_as_buffered(start):
    relay = await start(total_bytes=MIB)
    host = await relay.host()
    healthy = await host.device()
    async with raw(relay, host) as (_, one), raw(relay, host) as (_, other):
        for writer in one, other:
            writer.write(header(MIB) + bytes(600 * KIB))
        assert await host.receive() in [(Kind.CLOSE, 2, b""), (Kind.CLOSE, 3, b"")]
        await host.echoes(*healthy)


async def test_a_flood_slows_its_sender_and_costs_the_host_nothing(start):
    relay = await start(buffer_bytes=MIB)
    host = await relay.host()
    (flooding, _), (polite, stream) = await host.device(), await host.device()
    sent = 0

    async def flood():
        nonlocal sent
        with suppress(ConnectionError):
            while sent < 1024:
                await flooding.send_bytes(FRAME)
                sent += 1

    task, before = asyncio.create_task(flood()), -1
    while sent > before:  # the host reads nothing meanwhile
        before = sent
        await asyncio.sleep(0.05)
    await polite.send_bytes(b"me too")
    while (envelope := await host.receive()).stream != stream:
        assert (envelope.kind, envelope.payload) == (Kind.DATA, FRAME)
    assert (envelope.payload, task.done()) == (b"me too", False)
    task.cancel()


@pytest.mark.parametrize("host_closes", [True, False])
async def test_a_device_gets_one_close_frame_as_browsers_demand(start, host_closes):
    relay = await start()
    host = await relay.host()
    async with raw(relay, host) as (reader, writer):
        if host_closes:
            await host.send(Kind.CLOSE, 1, (4403).to_bytes(2))
            assert await reader.readexactly(4) == b"\x88\x02" + (4403).to_bytes(2)
        writer.write(b"\x88\x80" + bytes(4))
        assert await reader.read() == (b"" if host_closes else b"\x88\x02" + (1000).to_bytes(2))


async def test_what_a_dropped_device_held_is_freed_at_once(start):
    relay = await start(total_bytes=MIB)
    host = await relay.host()
    gc.disable()
    tracemalloc.start()
    try:
        for stream in range(1, 11):
            async with raw(relay, host) as (_, writer):
                writer.write(header(MIB) + bytes(MIB - 1))
                assert await host.receive() == (Kind.CLOSE, stream, b"")
        assert tracemalloc.get_traced_memory()[0] < 5 * MIB
    finally:
        tracemalloc.stop()
        gc.enable()
