"""The real OpenCode, behind a proxy that cuts its event stream."""

import asyncio
import json
from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import hostler
from hostler import events
from hostler.testing import Delegate, Gate, Say, Shell
from support import until


class Proxy:
    def __init__(self, address_file, http):
        self.address_file = address_file
        self.http = http
        self.open = asyncio.Event()
        self.open.set()
        self.failures = {}  # by the end of a path, how many more reads of it fail
        self.stream = None

    def cut(self):
        """The stream stays closed until `open` is set."""
        self.open.clear()
        self.stream.abort()

    async def until(self, path, condition):
        """Ask the server directly, as the conversation is blind."""
        async with asyncio.timeout(30):
            while True:
                async with self.http.get(self.address + path, headers=self.headers) as response:
                    if condition(answer := await response.json()):
                        return answer
                await asyncio.sleep(0.02)

    async def idle(self):
        await self.until("/session/status", lambda statuses: not statuses)

    async def handle(self, request):
        self.address = self.address_file.read_text().split()[-1]
        self.headers = {name: request.headers[name] for name in ("Authorization", "Content-Type", "Accept-Encoding")}
        if request.path == "/global/event":
            await self.open.wait()
            self.stream = request.transport
        if self.failures.get(end := request.path.rpartition("/")[2]):
            self.failures[end] -= 1
            return web.Response(status=500)
        url, body = self.address + request.raw_path, await request.read()
        async with self.http.request(request.method, url, headers=self.headers, data=body or None) as answer:
            headers = {name: value for name, value in answer.headers.items() if name.lower() == "x-next-cursor"}
            response = web.StreamResponse(status=answer.status, headers=headers)
            with suppress(ConnectionError, aiohttp.ClientError):
                await response.prepare(request)
                async for data in answer.content.iter_any():
                    await response.write(data)
            return response


@pytest.fixture
async def proxy(home):
    async with aiohttp.ClientSession() as http:
        proxy = Proxy(home.workspace / "address", http)
        async with RawTestServer(proxy.handle) as server:
            script = f'opencode "$@" | sed -u -e "/listening/w address" -e "s/:[0-9]*$/:{server.port}/"'
            (home.hostler_home / "config.toml").write_text(
                f"[agents.opencode]\ncommand = {json.dumps(['sh', '-c', script, 'sh'])}"
            )
            yield proxy


@pytest.fixture
async def workspace(home, proxy):
    async with hostler.Host() as host:
        yield await host.workspace(home.workspace)


def story(seen):
    """Without what depends on when the stream was back."""
    told = []
    for event in seen:
        match event:
            case events.TextDelta(text=text) if told and told[-1][0] == event.item:
                told[-1] = (event.item, told[-1][1] + text)
            case events.TextDelta(text=text):
                told.append((event.item, text))
            case events.ToolStarted(name=said) | events.ToolEnded(status=said) | events.TurnEnded(status=said):
                told.append((None, said))
            case events.TextRetracted() | events.Notice() | events.Raw():
                told.append((None, event))
    return [said for _, said in told]


async def test_a_turn_that_ends_unseen_is_told_once_though_reads_fail(workspace, proxy, model):
    gate = Gate()
    steps = [[Say(f"Step {number}."), Shell("true")] for number in range(3)]
    model.script([Say("Be"), gate, Say("gun."), Shell("true")], *steps, "Done.", "Next.")
    conversation = await workspace.conversation(agent="opencode")
    seen = []
    async for event in await conversation.send("go"):
        seen.append(event)
        if isinstance(event, events.TextDelta) and event.text == "Be":
            proxy.cut()
            gate.open()
            await proxy.until("/permission", bool)
            proxy.open.set()
        elif isinstance(event, events.RequestOpened) and story(seen).count("bash") < 4:
            await conversation.allow(event.request)
        elif isinstance(event, events.RequestOpened):
            proxy.cut()
            await conversation.allow(event.request)
            await proxy.idle()
            proxy.failures = {"message": 2, "status": 1}
            proxy.open.set()
    assert proxy.failures == {"message": 0, "status": 0}
    call = ["bash", "completed"]
    assert story(seen) == ["Begun.", *call, "Step 0.", *call, "Step 1.", *call, "Step 2.", *call, "Done.", "completed"]
    assert (seen[-1].text, seen[-1].usage.input_tokens) == ("Done.", 50)
    assert story([event async for event in await conversation.send("again")]) == ["Next.", "completed"]


async def test_closing_cancels_a_repair_that_is_under_way(workspace, proxy, model):
    model.script([Say("Be"), gate := Gate()])
    conversation = await workspace.conversation(agent="opencode")
    turn = await conversation.send("go")
    await gate.reached()
    proxy.cut()
    proxy.failures = {"message": 1000}
    proxy.open.set()
    await until(lambda: proxy.failures["message"] < 999)
    await conversation.close()
    assert ((await turn.result()).status, (await conversation.info()).live) == ("stopped", False)


async def test_text_that_streams_across_a_drop_is_whole(workspace, proxy, model):
    before, during = Gate(), Gate()
    model.script([Say("one "), before, Say("two "), during, Say(["three ", "four"], pace=0.2)])
    conversation = await workspace.conversation(agent="opencode")
    seen = []
    async for event in await conversation.send("go"):
        seen.append(event)
        if isinstance(event, events.TextDelta) and event.text == "one ":
            proxy.cut()
            before.open()
            await during.reached()
            proxy.open.set()
            during.open()
    assert story(seen) == ["one two three four", "completed"]


async def test_a_subagent_that_began_unseen_is_found_with_its_request(workspace, proxy, model):
    gate = Gate()
    model.script([gate, Delegate("Look around")], [Say("Looking."), Shell("true")], "Found.", "Done.")
    conversation = await workspace.conversation(agent="opencode", approve="auto")
    turn = await conversation.send("go")
    await gate.reached()
    proxy.cut()
    gate.open()
    await proxy.until("/permission", bool)
    proxy.open.set()
    seen = [event async for event in turn]
    assert story(event for event in seen if not event.subagent) == ["task", "completed", "Done.", "completed"]
    assert story(event for event in seen if event.subagent) == ["Looking.", "bash", "completed", "Found."]
    assert [event.text for event in seen if isinstance(event, events.UserMessage)] == ["go", "Look around"]
    assert [each.status for each in seen if isinstance(each, events.SubagentUpdated) and each.status] == [
        "running",
        "completed",
    ]


async def test_a_reload_that_went_unseen_does_not_leave_commands_unasked(workspace, proxy, home, model):
    conversation = await workspace.conversation(agent="opencode", approve="deny")
    assert story([event async for event in await conversation.send("go")])[-1] == "completed"
    proxy.cut()
    (await proxy.http.post(f"{proxy.address}/instance/dispose", headers=proxy.headers)).close()
    await proxy.until(
        "/agent", lambda agents: all(rule["permission"] != "todowrite" for rule in agents[0]["permission"])
    )
    model.script(Shell("touch unasked"))
    turn = await conversation.send("again")
    proxy.open.set()
    assert "reloaded" in [event async for event in turn][-1].error.message
    assert not (home.workspace / "unasked").exists()


async def test_a_stop_while_the_stream_is_down_ends_the_turn_once_it_is_back(workspace, proxy, model):
    gate = Gate()
    model.script([Say("Wait"), gate], "Next.")
    conversation = await workspace.conversation(agent="opencode")
    async for event in await conversation.send("go"):
        if isinstance(event, events.TextDelta):
            proxy.cut()
            stopping = asyncio.create_task(conversation.stop())
            await proxy.idle()
            proxy.open.set()
    await stopping
    assert event.status == "stopped"
    assert story([event async for event in await conversation.send("again")]) == ["Next.", "completed"]
