"""Speaks to one `opencode serve`."""

import asyncio
import logging
import os
import re
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, aclosing, suppress

import msgspec

from hostler.agents.base import Driver, Invocation, Launch, step
from hostler.agents.opencode import choices, frames, rules
from hostler.agents.opencode.launch import USERNAME, Plan, first_start_alone, project_marker
from hostler.agents.opencode.server import Server, connect
from hostler.agents.opencode.translator import Translator
from hostler.agents.signals import Emit, Signal
from hostler.model.errors import AgentFailed, NotFound, SessionLost, Unsupported
from hostler.model.events import Notice, UserMessage
from hostler.model.prompts import Allow, Answer, Deny, Reply

log = logging.getLogger(__name__)

_LISTENING = re.compile(rb"opencode server listening on (http://127\.0\.0\.1:\d+)")


class OpenCodeDriver(Driver):
    _plan: Plan
    _server: Server

    def __init__(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> None:
        super().__init__(launch, write, emit)
        self._password = secrets.token_urlsafe(32)
        self._marker = project_marker(launch.cwd)
        self._had_marker = os.path.lexists(self._marker)
        self._url = ""
        self._session = ""
        self._translator = Translator("", {})
        self._denials: dict[str | None, dict[str, str]] = {}  # by session and request, the messages not yet sent
        self._listening = asyncio.Event()
        self._connected = asyncio.Event()
        self._disposed = asyncio.Event()
        self._heard = asyncio.Event()
        self._speaking = asyncio.Lock()  # an abort must neither overtake its prompt nor hit the next one

    def starting(self) -> AbstractAsyncContextManager[None]:
        return first_start_alone(self.launch)

    def invocation(self) -> Invocation:
        if self.launch.settings.model:
            choices.split_model(self.launch.settings.model)
        self._plan = Plan(self.launch, self._password)
        return self._plan.invocation

    def receive(self, line: bytes) -> None:
        if self._url or not (found := _LISTENING.search(line)):
            raise ValueError("This is not the server's address.")
        self._url = found[1].decode()
        self._listening.set()

    async def watch(self) -> None:
        await self._listening.wait()
        async with (
            connect(self._url, USERNAME, self._password, self.launch.cwd) as self._server,
            aclosing(self._server.events()) as reads,
        ):
            async for records in reads:
                if signals := [signal for record in records for signal in self._translate(record)]:
                    self.emit(signals)
                self._heard.set()
                if self._translator.is_looping and not self._speaking.locked():
                    await self.abort()
        raise AgentFailed("OpenCode closed its event stream. Send the prompt again to go on in a new process.")

    def _translate(self, record: bytes) -> list[Signal]:
        self._connected.set()
        try:
            payload = frames.decode(record)
            signals = self._translator.receive(payload)
        except Exception:
            log.warning("Skipped an event of OpenCode's: %r", record[:500], exc_info=True)
            return []
        if payload.type == "server.instance.disposed":
            if self._disposed.is_set():  # it would come back without the rules that make it ask
                raise AgentFailed("OpenCode reloaded itself. Send the prompt again to go on in a new process.")
            self._disposed.set()
        return signals

    async def start(self) -> str:
        async with step("OpenCode's server to listen"):
            await self._listening.wait()
        async with step("the first record on OpenCode's event channel"):
            await self._connected.wait()
        try:
            async with step("OpenCode to load its configuration"):
                model = self.launch.settings.model or (await self._server.get("/config", choices.Config)).model
                choices.check_mode(self.launch.settings.mode, await self._configure())
        finally:
            if not self._had_marker:
                with suppress(OSError, ValueError):
                    self._marker.unlink()
        # Until this call is done, an abort would also break the providers' loading, and with it every later prompt.
        async with step("OpenCode to load its providers"):
            providers = await self._server.get("/config/providers", choices.Providers)
        choices.check_model(model, providers)
        self._session = await (self._resume(self.launch.session) if self.launch.session else self._create())
        self._translator = Translator(self._session, providers.context_limits())

        if self._plan.distrust and (left_out := self._plan.distrust.left_out):
            names = ", ".join(os.path.relpath(path, self.launch.cwd) for path in left_out)
            self.emit([Notice("untrusted", f"OpenCode did not load {names}. To load them, pass `--trust`.")])
        return self._session

    async def _configure(self) -> list[choices.NativeAgent]:
        """Read each agent's rules, as only OpenCode can work them out, and have plugin.js replace them."""
        agents = await self._server.get("/agent", list[choices.NativeAgent])
        orders = {
            "permissions": {agent.name: rules.asking(agent.permission) for agent in agents},
            "instructions": self._plan.distrust.instructions if self._plan.distrust else [],
            "environment": self._plan.restored,
        }
        self.write(msgspec.json.encode(orders) + b"\n")
        await self._server.post("/instance/dispose")
        await self._disposed.wait()
        agents = await self._server.get("/agent", list[choices.NativeAgent])
        if not all(rules.asks(agent.permission) for agent in agents):
            raise Unsupported(
                "OpenCode did not load hostler's plugin, so it would run commands without asking. "
                "Unset OPENCODE_PURE and drop `--pure`, or run `hostler doctor`."
            )
        return agents

    async def _create(self) -> str:
        async with step("OpenCode to create a session"):
            # Without a title, OpenCode would call the model for one.
            return str((await self._server.post("/session", {"title": f"hostler: {self.launch.cwd.name}"}))["id"])

    async def _resume(self, session: str) -> str:
        with suppress(NotFound):
            async with step("OpenCode to find the session"):
                found = await self._server.get(f"/session/{session}", frames.Session)
            if found.directory == os.path.realpath(self.launch.cwd):  # or its prompts would run in the other one
                return session
        raise SessionLost(f"OpenCode has no session {session} in {self.launch.cwd}.")

    async def prompt(self, message: UserMessage) -> None:
        body = choices.prompt_body(message, self.launch.settings)
        async with self._speaking:
            self._translator.prompted(message.item)
            try:
                async with step("OpenCode to take the prompt"):
                    await self._server.post(f"/session/{self._session}/prompt_async", body)
            except Exception:
                self._translator.refused()
                raise

    async def abort(self) -> None:
        async with self._speaking:
            while self._translator.is_dispatching:
                self._heard.clear()
                await self._heard.wait()
            self._translator.aborting()
            await self._server.post(f"/session/{self._session}/abort")
            # They stay open, and allowing one would still make its edit.
            self._denials.clear()
            for request in await self._server.get("/permission", list[frames.Identified]):
                await self._answer(f"/permission/{request.id}/reply", {"reply": "reject"})
            for request in await self._server.get("/question", list[frames.Identified]):
                await self._answer(f"/question/{request.id}/reject")

    async def reply(self, key: str, reply: Reply) -> None:
        session = self._translator.answered(key)
        match reply:
            case Answer(answers):
                await self._answer(f"/question/{key}/reply", {"answers": answers})
            case Allow():
                await self._answer(f"/permission/{key}/reply", {"reply": "once"})
            case Deny() if key.startswith("que"):
                await self._answer(f"/question/{key}/reject")
            case Deny(message):
                self._denials.setdefault(session, {})[key] = message
        # A rejection also rejects the session's other requests, so it waits until those have their own answers.
        if not self._translator.is_asking(session):
            for denied, message in self._denials.pop(session, {}).items():
                await self._answer(f"/permission/{denied}/reply", {"reply": "reject", "message": message})

    async def _answer(self, path: str, body: object = None) -> None:
        with suppress(NotFound):  # the request has just been closed
            async with step("OpenCode to take the reply"):
                await self._server.post(path, body)
