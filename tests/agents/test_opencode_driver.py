"""The driver against a fake server, for what the real one cannot be made to show: stalls, breaks and the wire."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hostler.agents.base import Launch
from hostler.agents.opencode import AGENT
from hostler.agents.signals import Woke
from hostler.model.errors import AgentFailed, Misuse, SessionLost, TimedOut
from hostler.model.events import UserMessage
from hostler.model.prompts import Image, Reference
from hostler.model.settings import Settings

ANSWERS = {
    "/config": {},
    "/agent": [{"name": name, "mode": "primary", "permission": []} for name in ("build", "plan")],
    "/config/providers": {
        "providers": [{"id": "p", "models": {"org/m": {"limit": {"context": 9}, "variants": {"high": {}}}}}],
        "default": {"p": "org/m"},
    },
    "/instance/dispose": True,
    "/session": {"id": "ses_S"},
    "/session/ses_S/prompt_async": None,
}


class Fake:
    """It answers at once, but at the path `stall` only after `release`."""

    def __init__(self, stall=None):
        self.stall = stall
        self.stalled, self.release = asyncio.Event(), asyncio.Event()
        self.requests = []
        self.stream, self.signals = asyncio.Queue(), asyncio.Queue()

    def publish(self, kind, **properties):
        self.stream.put_nowait(json.dumps({"payload": {"type": kind, "properties": properties}}))

    async def handle(self, request):
        self.requests.append((request.path, dict(request.query), json.loads(await request.read() or "null")))
        if request.path == self.stall:
            self.stalled.set()
            await self.release.wait()
        if request.path == "/global/event":
            response = web.StreamResponse()
            await response.prepare(request)
            self.publish("server.connected")
            while record := await self.stream.get():
                await response.write(f"data: {record}\n\n".encode())
            return response
        if request.path == "/instance/dispose":
            self.publish("server.instance.disposed")
        return web.json_response(ANSWERS.get(request.path), status=200 if request.path in ANSWERS else 404)

    @asynccontextmanager
    async def driver(self, root, session=None, **settings):
        launch = Launch(cwd=root, env={"HOME": str(root)}, settings=Settings(**settings), session=session, cache=None)
        driver = AGENT.driver(launch, lambda line: None, self.signals.put_nowait)
        driver.invocation()
        async with RawTestServer(self.handle) as server:
            driver.receive(f"opencode server listening on http://127.0.0.1:{server.port}".encode())
            self.watching = asyncio.create_task(driver.watch())
            try:
                yield driver
            finally:
                self.watching.cancel()
                with suppress(asyncio.CancelledError, AgentFailed):
                    await self.watching


@pytest.fixture
async def advance(monkeypatch):
    """Stop the loop's clock, and give the test the means to move it."""
    loop = asyncio.get_running_loop()
    now = [loop.time()]
    monkeypatch.setattr(loop, "time", lambda: now[0])

    async def move(seconds):
        now[0] += seconds
        for _ in range(20):
            await asyncio.sleep(0)

    return move


STALLS = [("/global/event", "event channel"), ("/session", "create a session")]


@pytest.mark.parametrize("path", dict(STALLS))
async def test_a_step_may_take_20_seconds(tmp_path, advance, path):
    fake = Fake(path)
    async with fake.driver(tmp_path) as driver:
        starting = asyncio.create_task(driver.start())
        await fake.stalled.wait()
        await advance(20)
        fake.release.set()
        assert await starting == "ses_S"
    assert [request[0] for request in fake.requests].count(path) == 1


@pytest.mark.parametrize("path, name", STALLS)
async def test_a_step_fails_by_name_at_30_seconds_and_no_sooner(tmp_path, advance, path, name):
    fake = Fake(path)
    async with fake.driver(tmp_path) as driver:
        starting = asyncio.create_task(driver.start())
        await fake.stalled.wait()
        await advance(29.999)
        assert not starting.done()
        await advance(0.001001)
        assert starting.done()
        with pytest.raises(TimedOut, match=f"30 s .*{name}"):
            await starting
    assert fake.requests[-1][0] == path


@pytest.mark.parametrize(
    "settings, fields",
    [
        ({}, {}),
        ({"effort": "default", "mode": "build"}, {"agent": "build"}),
        (
            {"model": "p/org/m", "mode": "plan", "effort": "high"},
            {"agent": "plan", "variant": "high"},
        ),
    ],
)
async def test_a_prompt_names_its_directory_id_and_choices(tmp_path, settings, fields):
    fake = Fake()
    async with fake.driver(tmp_path, **settings) as driver:
        await driver.start()
        await driver.prompt(UserMessage("msg_1", "hi", (Image("image/png", b"png"), Reference("issue", 7, "Bug"))))
    image = {"type": "file", "mime": "image/png", "filename": "attachment-1.png", "url": "data:image/png;base64,cG5n"}
    parts = [{"type": "text", "text": "hi"}, image, {"type": "text", "text": "issue #7: Bug"}]
    body = {"messageID": "msg_1", "parts": parts, "model": {"providerID": "p", "modelID": "org/m"}, **fields}
    assert fake.requests[-1] == ("/session/ses_S/prompt_async", {"directory": str(tmp_path)}, body)


async def test_an_effort_that_the_model_lacks_is_refused_by_name(tmp_path):
    async with Fake().driver(tmp_path, effort="huge") as driver:
        with pytest.raises(Misuse, match="default, high"):
            await driver.start()


async def test_a_session_that_is_gone_is_lost(tmp_path):
    async with Fake().driver(tmp_path, "ses_gone") as driver:
        with pytest.raises(SessionLost):
            await driver.start()


async def test_the_stream_outlives_a_damaged_record(tmp_path):
    fake = Fake()
    async with fake.driver(tmp_path) as driver:
        await driver.start()
        fake.stream.put_nowait('{"payload": {"ty')
        fake.publish("session.status", sessionID="ses_S", status={"type": "busy"})
        assert await fake.signals.get() == [Woke()]


async def test_a_server_that_reloads_itself_is_a_failure(tmp_path):
    fake = Fake()
    async with fake.driver(tmp_path) as driver:
        await driver.start()
        fake.publish("server.instance.disposed")
        with pytest.raises(AgentFailed, match="reloaded"):
            await fake.watching
