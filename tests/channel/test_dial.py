"""The dial, against a server that plays relay and host in one, so that either can misbehave."""

import asyncio
import socket
import traceback
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from yarl import URL

from hostler.channel.dial import dial, proxy_for
from hostler.channel.hello import Address, Hello, Welcome
from hostler.channel.noise import Broken, PrivateKey
from hostler.channel.records import Finished
from hostler.channel.responder import BAD_HANDSHAKE, Responder
from hostler.model.errors import Disconnected, Misuse, NotAllowed

HOST, DEVICE = PrivateKey.generate(), PrivateKey.generate()
HOST_ID, REGISTRATION = "a" * 32, "b" * 32
HELLO = Hello("api", "1.0", pairing="open-sesame", name="Ada's laptop")
WELCOME = Welcome("d1", "admin", "1.0", "the-workstation")


class Peer:
    def __init__(self, frames):
        self.frames, self.seen, self.unsent = frames, [], []
        self.responder = Responder(HOST, HOST_ID, REGISTRATION, 3)

    async def greet(self):
        await self.frames.send_json({"registration": REGISTRATION, "stream": 3})
        self.seen.append(await self.frames.receive_bytes())
        return self.responder.read(self.seen[0])

    async def accept(self):
        assert await self.greet() == (DEVICE.public, HELLO)
        self.stream = self.responder.accept(WELCOME, self.unsent.append)
        await self.flush()

    async def flush(self):
        while self.unsent:
            self.seen.append(self.unsent.pop(0))
            await self.frames.send_bytes(self.seen[-1])

    async def listen(self):
        async for message in self.frames:
            self.seen.append(message.data)
            self.stream.feed(message.data)
            await self.flush()


@asynccontextmanager
async def serving(answer):
    runner = web.ServerRunner(web.Server(answer, handler_cancellation=True))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def relay(play, key=HOST.public):
    async def answer(request):
        assert (request.path, request.headers.get("Authorization")) == (f"/prefix/v1/hosts/{HOST_ID}", None)
        await (frames := web.WebSocketResponse()).prepare(request)
        await play(Peer(frames))
        return frames

    async with serving(answer) as where:
        yield Address(f"http://{where}/prefix/", HOST_ID, key)


async def failure(address, **options):
    with pytest.raises(Exception) as caught:
        async with dial(address, DEVICE, HELLO, **options) as (stream, _):
            await stream.receive()
    assert HELLO.pairing not in "".join(traceback.format_exception(caught.value))
    return caught.value


async def test_messages_cross_and_the_relay_sees_none_of_their_words():
    request, reply = b'{"method": "turn.send", "prompt": "Fix /srv/app.py"}' * 100_000, b"It is fixed"
    done = asyncio.Future()

    async def play(peer):
        await peer.accept()
        await peer.stream.send(reply)
        await peer.flush()
        listening = asyncio.create_task(peer.listen())
        done.set_result((await peer.stream.receive(), await peer.stream.ended, b"".join(peer.seen)))
        await listening

    async with relay(play) as address:
        async with dial(address, DEVICE, HELLO, patience=100) as (stream, welcome):
            assert (welcome, await stream.receive()) == (WELCOME, reply)
            await stream.send(request)
        received, end, seen = await done
    assert received == request
    assert isinstance(end, Finished)
    for word in ("turn.send", "Fix /srv", "app.py", "is fixed", HELLO.pairing, HELLO.name, WELCOME.name):
        assert word.encode() not in seen
    assert DEVICE.public.raw not in seen


@pytest.mark.parametrize(("code", "said"), [(4404, "not connected"), (4429, "limits"), (1000, "cut"), (4999, "cut")])
async def test_the_relays_close_code_is_explained_and_its_words_are_not_shown(code, said):
    async with relay(lambda peer: peer.frames.close(code=code, message=HELLO.pairing.encode())) as address:
        error = await failure(address)
    assert type(error) is Disconnected
    assert said in str(error)


async def test_a_wrong_host_key_is_named():
    async def play(peer):
        with pytest.raises(Broken):
            await peer.greet()
        await peer.frames.close(code=BAD_HANDSHAKE)

    async with relay(play, key=PrivateKey.generate().public) as address:
        assert "key may have changed" in str(await failure(address))


async def test_a_refusal_is_raised_without_the_secret_that_it_echoes():
    async def play(peer):
        _, hello = await peer.greet()
        await peer.frames.send_bytes(peer.responder.refuse(NotAllowed(f"{hello.pairing} has expired.\x1b")))

    async with relay(play) as address:
        error = await failure(address)
    assert (type(error), str(error)) == (NotAllowed, "[redacted] has expired.")


async def test_only_the_host_can_answer():
    async def play(peer):
        await peer.greet()
        await peer.frames.send_bytes(PrivateKey.generate().public.raw + b'{"accepted": false, "code": "not_allowed"}')

    async with relay(play) as address:
        assert type(await failure(address)) is Broken


@pytest.mark.parametrize("authentic", [True, False])
async def test_only_the_hosts_own_close_is_a_clean_end(authentic):
    async def play(peer):
        await peer.accept()
        if authentic:
            peer.stream.close()
            await peer.flush()
        await peer.frames.close()

    async with relay(play) as address:
        assert type(await failure(address)) is (Finished if authentic else Disconnected)


@pytest.mark.limit("channel.dial:FRAME_LIMIT")
async def test_an_oversized_frame_ends_the_stream():
    async def play(peer):
        await peer.accept()
        await peer.frames.send_bytes(bytes(2**20 + 1))

    async with relay(play) as address:
        error = await failure(address)
    assert type(error) is Disconnected  # it never reached the records


@pytest.mark.parametrize("stage", ["nothing", "greet", "accept"])
async def test_a_stall_is_noticed_at_any_stage(stage):
    async def play(peer):
        if stage != "nothing":
            await getattr(peer, stage)()
        await asyncio.Future()

    async with relay(play) as address:
        error = await failure(address, patience=0.1)
    assert type(error) is Disconnected
    assert "within 0.1 s" in str(error) or "for 0.2 s" in str(error)


async def test_what_is_no_relay_is_named():
    async def redirect(request):
        return web.Response(status=302, headers={"Location": "/elsewhere"})

    async with serving(redirect) as where:
        assert "HTTP 302" in str(await failure(Address(f"ws://{where}", HOST_ID, HOST.public)))
    async with relay(lambda peer: peer.frames.send_str("Hi")) as address:
        assert "does not greet" in str(await failure(address))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{deaf.getsockname()[1]}"
        error = await failure(Address(f"ws://{where}", HOST_ID, HOST.public))
    assert str(error).startswith(f"Cannot reach the relay at {where}")
    for url in ("relay.example", "ftp://relay.example", "ws://["):
        assert type(await failure(Address(url, HOST_ID, HOST.public))) is Misuse


async def test_the_users_proxy_is_used(monkeypatch):
    async with relay(lambda peer: peer.frames.close(code=4404)) as address:
        monkeypatch.setenv("http_proxy", str(URL(address.relay).origin()))
        monkeypatch.setenv("no_proxy", "near.invalid")
        assert "not connected" in str(await failure(Address("ws://relay.invalid/prefix", HOST_ID, HOST.public)))
    assert [proxy_for(URL(url)) for url in ("ws://near.invalid:81", "ws://localhost", "ws://[::1]")] == [None] * 3
