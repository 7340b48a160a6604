"""The host's end of a relay, in this process, where its patience can be short."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count

import msgspec
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from hostler.channel.dial import dial
from hostler.channel.envelope import Kind, decode, encode
from hostler.channel.hello import Address, Hello, Welcome
from hostler.channel.noise import DeviceHandshake, PrivateKey, prologue
from hostler.channel.responder import BAD_HANDSHAKE, Responder
from hostler.model.errors import Disconnected, HostlerError, Misuse
from hostler.relay.limits import Limits
from hostler.relay.server import open_relay
from hostler.remote import switchboard
from hostler.remote.relay import Relay
from hostler.remote.switchboard import Switchboard
from hostler.remote.uplink import LONGEST_PAUSE, SHORTEST_PAUSE, BackOff, Uplink
from proxy import Proxy
from support import PATIENCE, until

HOST_KEY, DEVICE_KEY = PrivateKey.generate(), PrivateKey.generate()
CREDENTIAL = "credential-of-the-host"
HELLO = Hello("api", "0")


def admit(key, hello):
    async def echo(stream):
        while True:
            await stream.send(await stream.receive())

    return Welcome("d", "admin", "0", "host"), lambda stream: asyncio.create_task(echo(stream))


@asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError, Disconnected):
            await task


@asynccontextmanager
async def uplink(url, patience=PATIENCE):
    """Gives what it has reported so far, each as its state and its reason."""
    reports = []
    link = Uplink(Relay(url, CREDENTIAL), HOST_KEY, admit, lambda *report: reports.append(report), patience)
    async with running(link.run()):
        yield reports


def reported(reports, state, words=""):
    return until(lambda: any(each == state and words in (reason or "") for each, reason in reports))


def device(url):
    return dial(Address(url, Relay(url, CREDENTIAL).host, HOST_KEY.public), DEVICE_KEY, HELLO, patience=PATIENCE)


async def test_a_relay_that_falls_silent_is_noticed_before_and_after_the_handshake():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        async with uplink(f"ws://127.0.0.1:{mute.getsockname()[1]}", patience=0.05) as reports:
            await reported(reports, "failed", "did not answer")

    async with open_relay() as relay, Proxy(relay.url) as network, uplink(network.url, patience=0.3) as reports:
        await until(lambda: reports and reports[-1][0] == "connected")
        reports.clear()
        network.swallow()
        await reported(reports, "failed", "silent")
        await reported(reports, "connected")


async def test_a_stream_that_is_not_read_holds_up_no_other_and_a_twin_does_not_fight_back():
    async with open_relay() as relay, uplink(relay.url) as reports:
        await reported(reports, "connected")
        async with device(relay.url) as (stuck, _), device(relay.url) as (lively, _):
            for _ in range(5):
                await stuck.send(bytes(2**20))
            await lively.send(b"hello")
            assert await lively.receive() == b"hello"
        async with uplink(relay.url):
            await reported(reports, "failed", "taken its place")


class ScriptedRelay:
    """Refuses its calls as `script` says, by path, in words that echo the caller's secrets."""

    def __init__(self):
        self.script, self.calls = {}, []
        self._tokens = count(1)

    async def answer(self, request):
        path = request.url.name
        self.calls.append(f"{path} {request.headers.get('Authorization', '')}".strip())
        if self.script.get(path):
            status, code = self.script[path].pop(0)
            error = {"code": code, "message": f"{await request.text()} {self.calls[-1]}"}
            return web.json_response({"error": error}, status=status, headers={"Location": "/elsewhere"})
        if path != "uplink":
            return web.json_response({"token": f"token{next(self._tokens)}"} if path == "tokens" else {"host": ""})
        frames = web.WebSocketResponse()
        await frames.prepare(request)
        await frames.receive()
        return frames

    @asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(web.Server(self.answer))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def attempt(self, relay, **script):
        """The calls that it made, and last its error, if any."""
        self.script, self.calls = script, []
        try:
            async with relay.uplink("0" * 32, PATIENCE):
                return self.calls
        except HostlerError as error:
            assert not [word for word in (CREDENTIAL, "sesame", "token1", "token2", "token3") if word in str(error)]
            return [*self.calls, error.code]


async def test_it_refreshes_a_stale_token_and_enrols_again_only_when_it_is_unknown():
    async with (scripted := ScriptedRelay()).serving() as address:
        attempt = partial(scripted.attempt, Relay(f"ws://{address}/prefix", CREDENTIAL, "sesame"))
        unknown, stale = (404, "unknown_host"), (401, "bad_token")
        assert await attempt(tokens=[unknown]) == ["tokens", "enrolments", "tokens", "uplink Bearer token1"]
        assert await attempt() == ["uplink Bearer token1"]
        assert await attempt(uplink=[stale]) == ["uplink Bearer token1", "tokens", "uplink Bearer token2"]
        assert await attempt(uplink=[(307, "")]) == ["uplink Bearer token2", "disconnected"]
        assert (await attempt(uplink=[stale], tokens=[(404, "other")]))[1:] == ["tokens", "disconnected"]
        for refusal in "secret_needed", "wrong_secret":
            script = {"uplink": [stale], "tokens": [unknown], "enrolments": [(403, refusal)]}
            assert (await attempt(**script))[-2:] == ["enrolments", "not_logged_in"]
        assert await attempt(tokens=[(307, "")]) == ["tokens", "disconnected"]
        assert await attempt() == ["tokens", "uplink Bearer token3"]


async def test_a_full_relay_is_not_taken_for_a_wrong_url():
    async with open_relay(limits=Limits(connections=0)) as relay, uplink(relay.url) as reports:
        await reported(reports, "failed", "full or down")


async def test_it_goes_by_the_proxy_and_in_the_clear_only_to_a_private_address(monkeypatch):
    def resolve(name, *_):
        if name == "unknown.test":
            raise socket.gaierror
        return [(0, 0, 0, "", ({"near.test": "192.168.1.2", "far.test": "2000::1"}[name], 80))]

    async with (proxy := ScriptedRelay()).serving() as address:
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://{address}")
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        assert await proxy.attempt(Relay("ws://near.test", CREDENTIAL)) == ["tokens", "uplink Bearer token1"]
        for url in "ws://far.test", "ws://unknown.test":
            assert await proxy.attempt(Relay(url, CREDENTIAL)) == [Misuse.code]
        assert (await proxy.attempt(Relay("ws://far.test", CREDENTIAL, cleartext=True)))[-1] == "uplink Bearer token2"


@given(st.lists(st.one_of(st.floats(0, 600), st.none()), max_size=60))
def test_a_pause_is_short_in_a_short_outage_and_never_nothing_or_endless(steps):
    back_off, now, down_since = BackOff(), 0.0, None
    for attempt_seconds in steps:
        if attempt_seconds is None:
            back_off.recovered()
            down_since = None
            continue
        now += attempt_seconds
        down_since = now if down_since is None else down_since
        pause = back_off.pause(now)
        assert SHORTEST_PAUSE / 2 <= pause <= LONGEST_PAUSE
        assert pause <= 1 if now - down_since <= 10 else pause >= 0.5
        now += pause
    assert len({back_off.pause(now) for _ in range(5)}) > 1


class Board:
    """A switchboard, with the test for its relay."""

    def __init__(self, patience=PATIENCE):
        self.answered, self.closed, self.checked = set(), {}, []
        self._inbox = asyncio.Queue()
        self.serving = running(Switchboard(self._responder, admit, self._hear, patience).serve(self._inbox.get))

    def send(self, *messages):
        for message in messages:
            self._inbox.put_nowait(message)

    def open(self, id, *frames):
        self.send(encode(Kind.OPEN, id), *(encode(Kind.DATA, id, frame) for frame in frames))

    def _responder(self, id):
        self.checked.append(id)
        return Responder(HOST_KEY, "host", "registration", id)

    def _hear(self, message):
        kind, id, payload = decode(message)
        if kind is Kind.DATA:
            self.answered.add(id)
        else:
            self.closed[id] = int.from_bytes(payload)


def handshake(id):
    ours = DeviceHandshake(DEVICE_KEY, HOST_KEY.public, prologue("host", "registration", id))
    return ours.write(msgspec.json.encode(HELLO))


@pytest.mark.limit("remote.switchboard:RELAY_FAULTS")
async def test_a_bad_handshake_resets_its_stream_and_a_broken_relay_loses_the_uplink():
    async with (board := Board()).serving as serving:
        board.open(1, first := handshake(1))
        await until(lambda: board.answered)
        board.open(2, first)
        board.open(3, b"")
        board.open(4, bytes(switchboard.HANDSHAKE_BYTES + 1))
        board.open(5, handshake(5), handshake(5))
        board.send(b"", b"\x09" * 9, encode(Kind.DATA, 99, first))
        board.open(6, handshake(6))
        await until(lambda: len(board.closed) == 4 and 6 in board.answered)
        assert board.closed == dict.fromkeys((2, 3, 4, 5), BAD_HANDSHAKE)
        assert (board.answered, sorted(board.checked)) == ({1, 6}, [1, 2, 3, 6])

        board.open(2, handshake(2))
        board.send(encode(Kind.DATA, 6, b"forged" * 20))
        await until(lambda: 6 in board.closed)
        assert (1 in board.closed, 2 in board.answered) == (False, False)
        board.send(*[b""] * switchboard.RELAY_FAULTS)
        with pytest.raises(Disconnected, match="breaking its protocol"):
            await serving

    async with (board := Board(patience=0.01)).serving:
        board.open(1)
        await until(lambda: 1 in board.closed)


@pytest.mark.limit("remote.switchboard:MAX_UNPROVEN FAILURES_A_SECOND")
async def test_a_crowd_of_strangers_is_bounded_and_keeps_no_device_out(monkeypatch):
    monkeypatch.setattr(switchboard, "FAILURES_A_SECOND", 2)
    crowd = range(2, 3 * switchboard.MAX_UNPROVEN)
    async with (board := Board()).serving:
        board.open(1, handshake(1))
        await until(lambda: board.answered)
        for id in crowd:
            board.open(id, *[b"x" * 200] * (id % 2))
        await until(lambda: len(board.checked) > 3)
        board.open(crowd.stop, handshake(crowd.stop))
        await until(lambda: crowd.stop in board.answered)
        assert 1 not in board.closed
        assert len(crowd) - len(board.closed) <= switchboard.MAX_UNPROVEN
        assert len(board.checked) < 2 * PATIENCE + 10
