"""Brings up one `opencode serve`, and finds or makes its session."""

import asyncio
import json
import os
import re
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext, suppress

from hostler.agents.base import ForkPoint, Invocation, Launch, step
from hostler.agents.opencode import choices, frames, rules, tools
from hostler.agents.opencode.channel import Channel, log
from hostler.agents.opencode.history import History
from hostler.agents.opencode.launch import USERNAME, Plan, first_start_alone, project_marker
from hostler.agents.opencode.login import recent_models
from hostler.agents.opencode.mirror import Mirror
from hostler.agents.opencode.server import connect
from hostler.agents.opencode.session import SessionDriver, now
from hostler.agents.opencode.timeline import Terms
from hostler.agents.opencode.translator import Translator
from hostler.agents.opencode.user import User
from hostler.agents.signals import Emit, Remembered
from hostler.model.catalog import NativeSession, Offer
from hostler.model.errors import AgentFailed, NotFound, SessionLost, Unsupported
from hostler.model.events import Notice
from hostler.model.settings import TOOL_SERVER, McpServer, Settings
from hostler.model.times import timestamp

_LISTENING = re.compile(rb"opencode server listening on (http://127\.0\.0\.1:\d+)")
_LONGEST_TIMER = 2**31 - 1  # milliseconds


class OpenCodeDriver(SessionDriver):
    _plan: Plan
    _choices: choices.Choices
    _terms: Terms

    def __init__(self, launch: Launch, write: Callable[[bytes], None], emit: Emit) -> None:
        self.mirror = Mirror(launch, emit, launch.settings.persistent) if launch.cache else None
        super().__init__(launch, write, self.mirror.emit if self.mirror else emit)
        self.channel = Channel(self._has_orders)
        self._harmless = [*rules.HARMLESS, *(tools.mcp_name(TOOL_SERVER, tool.name) for tool in launch.settings.tools)]
        self._born = now()
        self._password = secrets.token_urlsafe(32)
        self._marker = project_marker(launch.cwd)
        self._had_marker = os.path.lexists(self._marker)
        self._url = ""
        self._listening = asyncio.Event()

    def starting(self) -> AbstractAsyncContextManager[None]:
        return self.mirror.starting() if self.mirror else first_start_alone(self.launch)

    def clear_up(self) -> None:
        if self.mirror:
            self.mirror.clear_up()

    def invocation(self) -> Invocation:
        if self.launch.settings.model:
            choices.split_model(self.launch.settings.model)
        self._plan = Plan(self.launch, self._password, self.mirror)
        return self._plan.invocation

    def receive(self, line: bytes) -> None:
        if self._url or not (found := _LISTENING.search(line)):  # its frames come by HTTP, so this is none
            log.info("Skipped output of OpenCode: %r", line[:200])
            return
        self._url = found[1].decode()
        self._listening.set()

    async def watch(self) -> None:
        async with self.mirror.following(self.wanted) if self.mirror else nullcontext():
            await self._listening.wait()
            async with connect(self._url, USERNAME, self._password, self.launch.cwd, self.new_socket) as self._server:
                await self.channel.run(self._server)

    async def start(self) -> str:
        settings = self.launch.settings
        async with step("OpenCode's server to listen"):
            await self._listening.wait()
        async with step("the first record on OpenCode's event channel"):
            await self.channel.connected.wait()
        if self.mirror:
            await self.mirror.found()
        try:
            async with step("OpenCode to load its configuration"):
                config = await self._server.get("/config", choices.Config)
                agents = await self._server.get("/agent", list[choices.NativeAgent])
                if not self.launch.sessionless:
                    await self._give_orders(agents)
        finally:
            if not self._had_marker:
                with suppress(OSError, ValueError):
                    self._marker.unlink()
        # Until this call is done, an abort would also break the providers' loading, and with it every later prompt.
        async with step("OpenCode to load its providers"):
            providers = await self._server.get("/config/providers", choices.Providers)
        self._choices = choices.Choices(config, agents, providers, recent_models(User(self.launch.env)))
        mcp = tools.McpNames({*config.mcp, *settings.mcp_servers}, settings.allowed_tools)
        self._terms = Terms(self._choices.context_limits, mcp)
        if self.launch.sessionless:
            return ""

        await self.configure(settings)
        await self.until_wanted()
        adding = (self._add_server(name, server) for name, server in settings.mcp_servers.items())
        for error in filter(None, await asyncio.gather(*adding, return_exceptions=True)):
            raise error
        session = await self._open_session()
        if self.mirror:
            await self.mirror.push()
        self.follow(Translator(session, self._terms, self._born, now))
        if self._plan.distrust and (left_out := self._plan.distrust.left_out):
            names = ", ".join(os.path.relpath(path, self.launch.cwd) for path in left_out)
            self.emit([Notice("untrusted", f"OpenCode did not load {names}. To load them, pass `--trust`.")])
        return session

    async def _give_orders(self, agents: Sequence[choices.NativeAgent]) -> None:
        """Have plugin.js replace each agent's rules, which only OpenCode could work out."""
        orders = {
            "permissions": {agent.name: rules.asking(agent.permission, self._harmless) for agent in agents},
            "instructions": self._plan.distrust.instructions if self._plan.distrust else [],
            "system": self.launch.settings.instructions,
            "environment": self._plan.restored,
        }
        self.write(f"{json.dumps(orders)}\n".encode())  # as ASCII, since its reader also ends a line at U+2028
        await self._server.post("/instance/dispose")
        await self.channel.disposed.wait()
        if not await self._has_orders():
            raise Unsupported(
                "OpenCode did not load hostler's plugin, so it would run commands without asking. "
                "Unset OPENCODE_PURE and drop `--pure`, or run `hostler doctor`."
            )

    async def _has_orders(self) -> bool:
        async with step("OpenCode to list its rules"):
            agents = await self._server.get("/agent", list[choices.NativeAgent])
        return all(rules.asks(agent.permission, self._harmless) for agent in agents)

    async def _add_server(self, name: str, server: McpServer) -> None:
        config: dict[str, object] = (
            {"type": "remote", "url": server.url, "headers": server.headers, "enabled": True}
            if server.url
            else {"type": "local", "command": server.command, "environment": server.env, "enabled": True}
        )
        if name == TOOL_SERVER:
            config["timeout"] = _LONGEST_TIMER
        async with step(f"the MCP server {name} to start"):
            state = (await self._server.post("/mcp", {"name": name, "config": config}))[name]
        if state["status"] != "connected":
            cause = state.get("error", state["status"])
            raise AgentFailed(f"The MCP server {name} did not start: {cause}. Check its command or URL.")

    async def _open_session(self) -> str:
        if self.launch.session:
            return (await self._find(self.launch.session)).id
        if self.launch.fork:
            return await self._fork(self.launch.fork)
        async with step("OpenCode to create a session"):
            # Without a title, OpenCode would call the model for one.
            return str((await self._server.post("/session", {"title": f"hostler: {self.launch.cwd.name}"}))["id"])

    async def _find(self, session: str) -> frames.Session:
        with suppress(NotFound):
            if re.fullmatch(r"ses[\w-]+", session):
                async with step("OpenCode to find the session"):
                    found = await self._server.get(f"/session/{session}", frames.Session)
                if found.directory == os.path.realpath(self.launch.cwd):  # or its prompts would run in the other one
                    return found
        raise SessionLost(f"OpenCode has no session {session} in {self.launch.cwd}.")

    async def _fork(self, point: ForkPoint) -> str:
        """OpenCode cuts before a message. With none to name it copies all, even one that has only just been added."""
        await self._find(point.session)
        cut = await self._message_after(point)
        async with step("OpenCode to fork the session"):
            fork = await self._server.post(f"/session/{point.session}/fork", {"messageID": cut} if cut else {})
            if cut or not await self._message_after(point):
                return str(fork["id"])
            await self._server.post(f"/session/{fork['id']}", method="DELETE")
        return await self._fork(point)

    async def _message_after(self, point: ForkPoint) -> str | None:
        anchor, kept = int(point.anchor), False
        async with aclosing(self._server.messages(point.session, anchor - 1)) as pages:
            async for page in pages:
                kept = kept or any(message.info.time.created == anchor for message in page)
                if later := next((message for message in page if message.info.time.created > anchor), None):
                    break
        if not kept:
            raise SessionLost(f"OpenCode's session {point.session} no longer has that turn.")
        return later.info.id if later else None

    async def offer(self) -> Offer:
        return self._choices.offer()

    async def configure(self, settings: Settings) -> bool:
        self.chosen = self._choices.pick(settings)
        return True

    async def sessions(self, limit: int) -> list[NativeSession]:
        directory = os.path.realpath(self.launch.cwd)
        query = {"directory": directory, "roots": "true", "archived": "true", "limit": str(max(limit, 200))}
        async with step("OpenCode to list its sessions"):
            found = await self._server.get("/experimental/session", list[frames.Session], **query)
        return [
            NativeSession(
                id=each.id, cwd=each.directory, title=each.title or None, updated=timestamp(each.time.updated)
            )
            for each in found
            if each.directory == directory
        ][:limit]

    async def history(self, session: str) -> AsyncIterator[Sequence[Remembered]]:
        if self.mirror:
            await self.mirror.pull(lend=session)
        async for batch in History(self._server, self._terms, await self._find(session)).batches():
            if batch:
                yield batch

    async def archive(self, session: str, archived: bool) -> None:
        if self.mirror:
            await self.mirror.pull(adopt=session)
        with suppress(NotFound):
            async with step("OpenCode to archive the session"):
                # It ignores null, and its terminal takes 0 for not archived.
                await self._server.post(
                    f"/session/{session}", {"time": {"archived": now() if archived else 0}}, "PATCH"
                )
