"""Starts Errand, and carries lines between it and the translator."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from msgspec import json

from hostler.agents.base import Driver, Invocation, Launch, step
from hostler.agents.signals import Emit
from hostler.execution import Access
from hostler.model.errors import SessionLost
from hostler.model.events import UserMessage
from hostler.model.prompts import Allow, Reply
from hostler_errand.translator import translate


class ErrandDriver(Driver):
    def __init__(self, launch: Launch, write: Callable[[bytes], None], emit: Emit, state: Path) -> None:
        super().__init__(launch, write, emit)
        self._state = state
        self._session: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    def invocation(self) -> Invocation:
        self._state.mkdir(mode=0o700, exist_ok=True)  # in the sandbox, the home is read-only
        return Invocation(args=["--hooks"] if self.launch.settings.trust else [], paths={self._state: Access.WRITE})

    def receive(self, line: bytes) -> None:
        match json.decode(line):
            case {"type": "opened" | "lost"} as frame:
                self._session.set_result(frame.get("session"))
            case frame:
                self.emit(translate(frame))

    async def start(self) -> str:
        self._send("open", session=self.launch.session)
        async with step("Errand to open its session"):
            session = await self._session
        if session is None:
            raise SessionLost(f"Errand no longer has the session {self.launch.session}.")
        return session

    async def prompt(self, message: UserMessage) -> None:
        self._send("prompt", id=message.item, text=message.text)

    async def reply(self, key: str, reply: Reply) -> None:
        self._send("reply", allow=isinstance(reply, Allow))

    async def abort(self) -> None:
        self._send("stop")

    def _send(self, kind: str, **fields: object) -> None:
        self.write(json.encode({"type": kind, **fields}) + b"\n")
