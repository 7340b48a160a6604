"""A sidecar that gives each channel of a chat its own conversation. docs/sidecars.md shows how to set it up.

The chat is any server at CHAT_URL with these two calls. To use another, change `fetch` and `say`.

    GET /messages?after=ID    waits for people's messages, and gives [{"id": 1, "channel": "dev", "text": "Hi"}]
    POST /messages            takes {"channel": "dev", "text": "Hello"}
"""

import asyncio
import json
import os
from pathlib import Path

import aiohttp

import hostler
from hostler import details, events

STATE = Path("state.json")  # the working directory is the sidecar's own, and outlasts restarts


class Bridge:
    def __init__(self, host: hostler.Host, chat: aiohttp.ClientSession) -> None:
        self.host = host
        self.chat = chat
        self.state = json.loads(STATE.read_text()) if STATE.exists() else {"after": 0, "channels": {}}

    async def fetch(self) -> list[dict]:
        async with self.chat.get("/messages", params={"after": self.state["after"]}) as response:
            return await response.json()

    async def say(self, channel: str, text: str) -> None:
        await self.chat.post("/messages", json={"channel": channel, "text": text})

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                for message in await self.fetch():
                    channel = message["channel"]
                    try:
                        if turn := await self.take(channel, message["text"]):
                            tasks.create_task(self.relay(channel, turn))
                    except hostler.HostlerError as error:
                        await self.say(channel, str(error))
                    self.state["after"] = message["id"]
                    STATE.with_suffix(".new").write_text(json.dumps(self.state))
                    STATE.with_suffix(".new").replace(STATE)

    async def take(self, channel: str, text: str) -> hostler.Turn | None:
        """A message answers the channel's open request, if it has one. Any other is a prompt."""
        if known := self.state["channels"].get(channel):
            conversation = await self.host.conversation(known)
        else:
            conversation = await (await self.host.workspace(os.environ["WORKSPACE"])).conversation()
            self.state["channels"][channel] = conversation.id
        request = next((each for each in await self.host.requests() if each.conversation == conversation.id), None)
        if not request:
            return await conversation.send(text)
        if request.kind == "question":
            await conversation.answer(request.id, *text.splitlines())
        elif text.strip().lower() == "yes":
            await conversation.allow(request.id)
        else:
            await conversation.deny(request.id, text)
        return None

    async def relay(self, channel: str, turn: hostler.Turn) -> None:
        async for event in turn:
            match event:
                case events.RequestOpened(detail=details.Questions(questions)):
                    await self.say(channel, "\n".join(question.text for question in questions))
                case events.RequestOpened():
                    await self.say(channel, f"Say yes to allow {event.name}: {details.subject(event.detail)}")
                case events.TurnEnded():
                    await self.say(channel, str(event.error or event.text or event.status))


async def main() -> None:
    patient = aiohttp.ClientTimeout(total=None)
    async with (
        hostler.connect() as host,
        aiohttp.ClientSession(os.environ["CHAT_URL"], raise_for_status=True, timeout=patient) as chat,
    ):
        print("Connected.")
        await Bridge(host, chat).run()


asyncio.run(main())
