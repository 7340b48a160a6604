"""Seeded noise, against the framing alone and against a server."""

import asyncio
import json
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exec_server.support import TOKEN, Refused, starting, workspace_write
from hostler.execution import wire
from hostler.model.errors import Disconnected
from hostler.rpc import framing
from hostler.rpc.framing import Control, Frames, Lines, Oversized

LIMIT = 300
PAYLOADS = st.one_of(st.binary(max_size=130), st.sampled_from([125, 126, LIMIT, LIMIT + 1, 2**16]).map(bytes))
UPGRADE = f"GET / HTTP/1.1\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"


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


def in_pieces(data, chance):
    cuts = sorted(chance.randint(0, len(data)) for _ in range(chance.choice([0, 3, 60])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def parsed(parser, data, chance):
    return [item for piece in in_pieces(data, chance) for item in parser.feed(piece)]


def within_limit(message):
    return message if len(message) <= LIMIT else Oversized(message[: framing.START_BYTES])


@given(st.lists(st.lists(PAYLOADS, min_size=1, max_size=3), max_size=4), st.integers())
def test_frames_give_the_same_messages_however_they_are_fragmented_masked_and_cut(messages, seed):
    chance, stream, expected = random.Random(seed), b"", []
    for fragments in messages:
        for number, fragment in enumerate(fragments, 1):
            if chance.random() < 0.3:
                stream += frame(0x89, b"ping", chance.randbytes(4))
                expected.append(Control(framing.PING, b"ping"))
            opcode = chance.choice([1, 2]) if number == 1 else 0
            stream += frame(opcode | (0x80 if number == len(fragments) else 0), fragment, chance.randbytes(4))
        expected.append(within_limit(b"".join(fragments)))
    assert parsed(Frames(LIMIT, client=False), stream, chance) == expected


@given(st.lists(PAYLOADS.map(lambda data: b"{" + data.replace(b"\n", b"")), max_size=5), st.integers())
def test_lines_give_the_same_messages_however_they_are_cut(messages, seed):
    stream = b"".join(message + b"\n" for message in messages)
    assert parsed(Lines(LIMIT), stream, random.Random(seed)) == [within_limit(message) for message in messages]


@pytest.mark.parametrize("client", [True, False])
def test_what_one_end_frames_the_other_reads(client):
    chance = random.Random(1)
    for size in (0, 125, 126, 2**16 - 1, 2**16, framing.FRAGMENT_BYTES, 2 * framing.FRAGMENT_BYTES + 1):
        message = chance.randbytes(size)
        stream = b"".join(Frames(0, client=client).message(in_pieces(message, chance)))
        assert parsed(Frames(size, client=not client), stream, chance) == [message]


@given(st.binary(max_size=400), st.integers())
def test_noise_is_parsed_or_refused_the_same_however_it_is_cut(noise, seed):
    def outcome(pieces):
        parser, items = Frames(LIMIT, client=False), []
        try:
            for piece in pieces:
                items.extend(parser.feed(piece))
        except Disconnected as error:
            items.append(str(error))
        return items

    stream = frame(0x81, b"sound") + b"\x82" + noise
    assert outcome(in_pieces(stream, random.Random(seed))) == outcome([stream])


@given(
    st.lists(st.binary(min_size=1, max_size=8).filter(lambda name: not set(name) & set(b"/\0:") and name.strip(b".")))
)
def test_any_path_survives_as_a_uri(names):
    path = "/" + b"/".join(names).decode(errors="surrogateescape")
    assert wire.to_path(wire.to_uri(path)) == path


async def exchange(url, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    try:
        with suppress(OSError):
            writer.write(data)
            writer.write_eof()
            return await reader.read()
    finally:
        writer.transport.abort()


@pytest.mark.parametrize(
    "broken",
    [b"\x81\x02{}", frame(0xC1, b"{}"), frame(0x83, b""), frame(0x80, b"x"), frame(0x09, b""), frame(0x89, bytes(126))],
    ids=["unmasked", "reserved bit", "unknown opcode", "stray fragment", "split ping", "long ping"],
)
async def test_a_broken_frame_closes_its_connection_with_the_reason(url, client, broken):
    _, _, answer = (await exchange(url, UPGRADE.encode() + broken)).partition(b"\r\n\r\n")
    assert (answer[0], int.from_bytes(answer[2:4])) == (0x88, 1002)
    assert b"broke the WebSocket protocol" in answer
    assert await client.call("environment/status") == {"status": "ready"}


async def test_damaged_streams_harm_no_other_connection(url, client):
    chance = random.Random(2)
    messages = b'{"id":1,"method":"initialize","params":{"clientName":"x"}}', b'{"method":"initialized"}', b"\xff"
    sound = UPGRADE.encode() + frame(0x89, b"p") + frame(0x8A, b"1") + b"".join(frame(0x81, each) for each in messages)
    assert b"sessionId" in await exchange(url, sound)
    for _ in range(200):
        stream = bytearray(sound)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(stream))
            stream[at : at + chance.randint(0, 2)] = chance.randbytes(chance.randint(0, 2))
        await exchange(url, stream)
    assert not await exchange(url, b"GET /" + b"a" * 100_000)
    assert await client.call("environment/status") == {"status": "ready"}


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
