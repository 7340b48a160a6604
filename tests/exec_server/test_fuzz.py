"""Seeded noise, against the line splitter and against a server."""

import asyncio
import json
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exec_server.support import TOKEN, Refused, starting, workspace_write
from hostler.execution import wire
from hostler.execution.server import limits
from hostler.rpc.lines import LineSplitter

LIMIT = 300
HELLO = b'{"id":1,"method":"initialize","params":{"clientName":"x"}}'
PAYLOADS = st.one_of(st.binary(max_size=130), st.sampled_from([125, 126, LIMIT, LIMIT + 1, 2**16]).map(bytes))
UPGRADE = (
    "GET / HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    f"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
).encode()


def frame(first, payload, mask=b"\1\2\3\4"):
    size = len(payload)
    length = (
        bytes([128 + size])
        if size < 126
        else b"\xfe" + size.to_bytes(2)
        if size < 2**16
        else b"\xff" + size.to_bytes(8)
    )
    return bytes([first]) + length + mask + bytes(byte ^ mask[at % 4] for at, byte in enumerate(payload))


def damaged(data, chance):
    stream = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(stream))
        stream[at : at + chance.randint(0, 2)] = chance.randbytes(chance.randint(0, 2))
    return stream


def in_pieces(data, chance):
    cuts = sorted(chance.randint(0, len(data)) for _ in range(chance.choice([0, 3, 60])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@given(st.lists(PAYLOADS.map(lambda data: data.replace(b"\n", b"")), max_size=5), st.integers())
def test_however_lines_are_cut_only_those_past_the_limit_are_clipped(messages, seed):
    splitter, stream = LineSplitter("", LIMIT, clip=True), b"".join(message + b"\n" for message in messages)
    lines = [line for piece in in_pieces(stream, random.Random(seed)) for line in splitter.feed(piece)]
    assert [line[: LIMIT + 1] for line in lines] == [message[: LIMIT + 1] for message in messages]


@given(
    st.lists(st.binary(min_size=1, max_size=8).filter(lambda name: not set(name) & set(b"/\0:") and name.strip(b".")))
)
def test_any_path_survives_as_a_uri(names):
    path = "/" + b"/".join(names).decode(errors="surrogateescape")
    assert wire.to_path(wire.to_uri(path)) == path


async def exchange(url, data, *, until=None):
    """What comes back, after the upgrade, before `until` or the end."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    try:
        writer.write(UPGRADE)
        await reader.readuntil(b"\r\n\r\n")
        writer.write(data)
        return await (reader.readuntil(until) if until else reader.read())
    finally:
        writer.transport.abort()


async def test_a_message_may_come_in_fragments_with_a_ping_between_them(url):
    stream = frame(0x01, HELLO[:9]) + frame(0x89, b"p") + frame(0x80, HELLO[9:])
    assert (await exchange(url, stream, until=b"sessionId")).startswith(b"\x8a\x01p")


@pytest.mark.parametrize(
    "broken",
    [frame(0xC1, b"{}"), frame(0x83, b""), frame(0x80, b"x"), frame(0x09, b""), frame(0x89, bytes(126))],
    ids=["reserved bit", "unknown opcode", "stray fragment", "split ping", "long ping"],
)
async def test_a_broken_frame_closes_its_connection_with_the_reason(url, client, broken):
    assert await exchange(url, broken) == b"\x88\x02" + (1002).to_bytes(2)
    assert await client.call("environment/status") == {"status": "ready"}


async def test_damaged_streams_harm_no_other_connection(url, client):
    chance, messages = random.Random(2), (HELLO, b'{"method":"initialized"}', b"\xff")
    sound = frame(0x89, b"p") + frame(0x8A, b"1") + b"".join(frame(0x81, each) for each in messages)
    assert b"sessionId" in await exchange(url, sound, until=b"-32600")
    for _ in range(200):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        with suppress(OSError):
            writer.write(damaged(UPGRADE, chance) if chance.random() < 0.5 else UPGRADE)
            with suppress(TimeoutError):  # the head may have lost its end
                await asyncio.wait_for(reader.read(1), 0.05)
            writer.write(damaged(sound, chance))
            writer.write_eof()
            await reader.read()
        writer.transport.abort()
    assert await client.call("environment/status") == {"status": "ready"}


async def test_a_connection_that_never_upgrades_is_closed(url, monkeypatch):
    monkeypatch.setattr(limits, "HANDSHAKE_SECONDS", 0.05)
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    assert await reader.read() == b""
    writer.close()


async def test_params_of_any_shape_get_an_answer_with_a_known_code(client, tmp_path):
    """The `url` fixture fails the test if a request raised anything unforeseen."""
    chance, path = random.Random(3), (tmp_path / "f").as_uri()
    odd = [
        None,
        True,
        -1,
        0,
        2**64,
        1e308,
        "",
        "\0",
        "\ud800",
        "x" * 5000,
        "=",
        [],
        [[]],
        [""],
        ["\0"],
        {},
        {"=": "\0"},
    ]
    odd += [f"{path}%00", f"{path}/" + "x" * 5000, f"{path}?", "file://[", {"inherit": "all"}, {"permissions": {}}]
    sound = {
        "process/start": starting("", "true", cwd=tmp_path.as_uri(), arg0="x", envPolicy=None, size=[1, 1], umask=0),
        "process/read": {"processId": "p", "afterSeq": 0, "maxBytes": 1, "waitMs": 1},
        "process/write": {"processId": "p", "chunk": "YQ==", "writeId": "w"},
        "process/resize": {"processId": "p", "rows": 1, "columns": 1},
        "process/signal": {"processId": "p", "signal": "interrupt"},
        "process/closeStdin": {"processId": "p"},
        "fs/writeFile": {"path": path, "dataBase64": "YQ==", "sandbox": None},
        "fs/readFile": {"path": path, "followSymlinks": True},
        "fs/getMetadataBatch": {"paths": [path]},
        "fs/walk": {"path": path, "options": {}},
        "fs/copy": {"sourcePath": path, "destinationPath": f"{path}2", "recursive": False},
        "fs/open": {"handleId": "h", "path": path, "mode": "read"},
        "fs/readBlock": {"handleId": "h", "offset": 0, "len": 1},
        "fs/writeBlock": {"handleId": "h", "offset": 0, "chunk": "YQ=="},
        "fs/watchMissing": {"watchId": 1, "missing": [path], "present": path},
        "environmentConfig/read": {"cwd": path, "configPaths": [["a"]], "requirementsPaths": []},
        "http/request": {"method": "GET", "url": "http://", "requestId": "r", "headers": [], "timeoutMs": 1},
    }
    await client.run("p", "echo x", tty=True)
    await client.call("fs/writeFile", path=path, dataBase64="", sandbox=workspace_write(tmp_path))
    codes = set()
    for number in range(1500):
        method, params = chance.choice(list(sound.items()))
        params = params | ({"processId": str(number)} if method == "process/start" else {})
        params[chance.choice(list(params))] = chance.choice(odd)
        await client.send_text(json.dumps({"id": -1, "method": method, "params": params}))
        try:
            await client.answer(-1)
        except Refused as refusal:
            codes.add(refusal.code)
    assert codes == {-32600, -32602, -32603, -32004}
