"""The page's WebSocket, and the multiplexer behind it."""

import asyncio
import json
from contextlib import suppress

import pytest
from aiohttp import WSMsgType, WSServerHandshakeError

from hostler.client.multiplex import MAX_CALLS, KeyedLink, Multiplexer
from hostler.model.errors import Disconnected
from hostler.testing import Say
from hostler.web.socket import TOKEN_BYTES
from support import until


def call(id, method, key=None, **params):
    return {"id": id, "method": method, "params": params, "key": key}


async def test_one_socket_carries_calls_in_order_beside_a_stream(site, home, model):
    model.script(Say("Hello there."))
    id = (await site.create(home.workspace)).rpartition("/")[2]
    socket = await site.socket()
    send = {"method": "turn.send", "key": "once", "conversation": id, "prompt": {"text": "x" * 2 * TOKEN_BYTES}}
    for message in [
        call(1, **send),
        call(2, "events.stream", conversation=id, until_turn=1),  # refused, unless the turn was sent first
        call(3, **send),
        call(4, "conversation.configure", "twice", conversation=id, turn_limits={"seconds": 500}),
        call(5, "nothing"),
        call(6, "ping"),
        "nonsense",
    ]:
        await socket.send_json(message)
    answers, events = {}, []
    while len(answers) < 7:
        message = await socket.receive_json()
        if "page" in message:
            events += message["page"]
        else:
            answers[message.pop("id")] = message
    assert answers[1] == answers[3] == {"result": {"conversation": id, "turn": 1, "after": 0}}
    assert answers[2] == answers[6] == {"result": None}
    assert answers[4]["result"]["turn_limits"]["seconds"] == 500
    assert answers[5]["error"]["code"] == answers[None]["error"]["code"] == "misuse"
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert events[-1]["text"] == "Hello there."


@pytest.mark.limit("web.socket:TOKEN_BYTES")
async def test_a_socket_lasts_only_as_long_as_its_token(site, home):
    with pytest.raises(WSServerHandshakeError, match="403"):
        await site.http.ws_connect(f"{site.url}/api/socket", origin="http://example.test")
    async with site.http.ws_connect(f"{site.url}/api/socket") as stranger:
        await stranger.send_json(call(1, "conversation.create", cwd=str(home.workspace)))
        assert (await stranger.receive())[:2] == (WSMsgType.CLOSE, 4401)
    async with site.http.ws_connect(f"{site.url}/api/socket") as flooder:
        with suppress(ConnectionError):
            await flooder.send_str(site.token + " " * TOKEN_BYTES)
        assert (await flooder.receive()).type in (WSMsgType.CLOSED, WSMsgType.ERROR)

    reader = await site.socket(await site.new_token("read", name="reader"))
    await reader.send_json(call(1, "conversation.create", cwd=str(home.workspace)))
    assert (await reader.receive_json())["error"]["code"] == "not_allowed"
    await site.ok("DELETE", "/api/tokens/reader")
    assert (await reader.receive())[:2] == (WSMsgType.CLOSE, 4401)
    assert await site.ok("GET", "/api/conversations") == []


class Held(KeyedLink):
    """Its calls last until `release`, and its streams never run dry."""

    def __init__(self):
        super().__init__()
        self.release = asyncio.Event()
        self.ended = []
        self.pages = 0

    async def call(self, operation, key=None):
        try:
            await self.release.wait()
        finally:
            self.ended.append((type(operation).__name__, self.release.is_set()))

    async def stream(self, operation):
        try:
            while True:
                self.pages += 1
                yield [b'{"type": "as it was"}', b"{}"]
        finally:
            self.ended.append(("stream", False))


def serve(link, incoming, outgoing):
    async def receive():
        if (message := await incoming.get()) is None:
            raise Disconnected
        return json.dumps(message).encode()

    return asyncio.create_task(Multiplexer(link, outgoing.put).serve(receive))


async def test_a_stream_waits_for_its_reader_and_only_a_call_outlives_its_caller():
    link, incoming, outgoing = Held(), asyncio.Queue(), asyncio.Queue(1)
    serving = serve(link, incoming, outgoing)
    incoming.put_nowait(call(1, "conversations.stream"))
    incoming.put_nowait(call(2, "turn.wait", conversation="c"))
    incoming.put_nowait(call(3, "conversation.close", conversation="c"))
    incoming.put_nowait({"cancel": 3})
    await until(incoming.empty)
    assert link.pages == 2
    incoming.put_nowait({"cancel": 1})
    assert await until(lambda: link.ended) == [("stream", False)]
    incoming.put_nowait(None)
    await serving
    link.release.set()
    assert await outgoing.get() == b'{"id":1,"page":[{"type": "as it was"},{}]}'
    await outgoing.get()
    assert link.ended[1:] == [("Wait", False), ("Close", True)]


@pytest.mark.limit("client.multiplex:MAX_CALLS")
async def test_calls_under_way_are_bounded_and_a_cancel_makes_room():
    link, incoming, outgoing = Held(), asyncio.Queue(), asyncio.Queue()
    serving = serve(link, incoming, outgoing)
    for id in 0, *range(MAX_CALLS + 1):
        incoming.put_nowait(call(id, "turn.wait", conversation="c"))
    for message in {"cancel": 0}, call(0, "turn.wait", conversation="c"), call(-1, "ping"), None:
        incoming.put_nowait(message)
    await serving
    answers = [json.loads(outgoing.get_nowait()) for _ in range(outgoing.qsize())]
    codes = [(each["id"], each.get("error", {}).get("code")) for each in answers]
    assert codes == [(0, "misuse"), (MAX_CALLS, "too_large"), (-1, None)]
