"""Speaks to one ACP agent over its standard streams."""

import asyncio
import os
import shutil
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any, TypeVar

from msgspec import ValidationError
from msgspec.json import decode

from hostler.agents.acp import frames, gemini
from hostler.agents.acp.choices import Choices
from hostler.agents.acp.launch import Plan
from hostler.agents.acp.translator import Replay, Translator, outcome, refusal
from hostler.agents.base import Driver, Invocation, Launch, step
from hostler.agents.damage import rpc_message, whole_characters
from hostler.agents.signals import Emit, Finished, Remembered, Signal
from hostler.model.catalog import NativeSession, Offer
from hostler.model.errors import AgentFailed, NotLoggedIn, SessionLost, Unsupported
from hostler.model.events import Notice, Raw, UserMessage
from hostler.model.prompts import Allow, Attachment, Image, Reply
from hostler.model.settings import McpServer, Settings
from hostler.model.times import timestamp
from hostler.rpc import jsonrpc
from hostler.rpc.calls import Calls
from hostler.version import __version__

T = TypeVar("T")

INSTRUCTIONS = "<instructions>\nThese hold for the whole conversation."
GEMINI_TRUST = "Gemini CLI starts MCP servers, and so Python tools, only in a folder that it trusts. Pass `--trust`."


class AcpDriver(Driver):
    def __init__(
        self, title: str, state: Sequence[str], launch: Launch, write: Callable[[bytes], None], emit: Emit
    ) -> None:
        self._plan = Plan(launch, state, emit)
        self._mirror = self._plan.mirror
        self._speaking = asyncio.Lock()  # an abort must not overtake its prompt
        super().__init__(launch, write, self._mirror.emit if self._mirror else emit)
        self._title = title
        self._cwd = str(launch.cwd.resolve())  # as the agent will see it
        self._calls: Calls[jsonrpc.Message] = Calls()
        self._translator = Translator(title, launch.settings, resumed=launch.session is not None)
        self._capabilities = frames.Capabilities()
        self._choices = Choices(title, frames.Session())
        self._session = launch.session or ""
        self._prompt: str | None = None  # the id of the open `session/prompt`
        self._instructions = launch.settings.instructions  # until the session is known to hold them
        self._replaying: Callable[[dict[str, Any]], None] | None = None

    def invocation(self) -> Invocation:
        return self._plan.invocation()

    def starting(self) -> AbstractAsyncContextManager[None]:
        return self._mirror.starting() if self._mirror else nullcontext()

    def clear_up(self) -> None:
        if self._mirror:
            self._mirror.clear_up()

    async def watch(self) -> None:
        if self._mirror:
            async with self._mirror.following(self.wanted):
                await asyncio.Future()

    def receive(self, line: bytes) -> None:
        message = rpc_message(line)
        signals: Sequence[Signal] = ()
        if message.method is None:
            self._calls.answer(message.id, message)
            if self._prompt and message.id == self._prompt:
                signals = self._finish(message)
        elif message.id is not None:
            signals = self._request(message.id, message)
        elif message.method == "session/request_permission":
            raise ValueError("Its request for permission has no id.")
        elif params := _update(message):
            if self._replaying:
                self._replaying(params.update)
            if params.session_id == self._session:
                signals = self._translator.update(params.update)
        elif self._translator.running:
            signals = [Raw(decode(whole_characters(line)))]
        if signals:
            self.emit(signals)

    async def start(self) -> str:
        # Neither `fs` nor `terminal` is offered: they would run in the host, outside the sandbox.
        client = {"clientCapabilities": {}, "clientInfo": {"name": "hostler", "version": __version__}}
        agent = await self._call("initialize", frames.Initialized, protocolVersion=frames.VERSION, **client)
        if agent.protocol_version != frames.VERSION:
            raise Unsupported(
                f"{self._title} speaks ACP {agent.protocol_version}, and hostler only {frames.VERSION}. "
                "Upgrade the older one."
            )
        self._capabilities = agent.agent_capabilities
        self._translator.program = agent.agent_info.name if agent.agent_info else ""
        self._plan.check(self._title, self._translator.program)
        if self._mirror:
            await self._mirror.found()
        if self.launch.sessionless:
            return ""
        settings = self.launch.settings
        servers = [self._server(name, server) for name, server in settings.mcp_servers.items()]
        left_out = self._plan.distrust.left_out if self._plan.distrust else []
        if self._translator.program == "gemini-cli" and not settings.trust:
            left_out = gemini.left_out(self.launch.cwd)
            self._instructions = "\n\n".join(filter(None, (*gemini.instructions(self.launch), self._instructions)))
            if servers:
                self.emit([Notice("untrusted", GEMINI_TRUST)])
        if names := ", ".join(os.path.relpath(path, self.launch.cwd) for path in left_out):
            self.emit([Notice("untrusted", f"{self._title} did not load {names}. To load them, pass `--trust`.")])
        await (self._resume(servers) if self._session else self._open(servers))
        await self.configure(settings)
        if self._mirror:
            await self._mirror.push()
        return self._session

    async def prompt(self, message: UserMessage) -> None:
        if self._mirror:
            async with self._speaking:
                await self._mirror.before_prompt()
        instructions = self._instructions and f"{INSTRUCTIONS}\n\n{self._instructions}\n</instructions>\n\n"
        blocks = [self._block(part) for part in (instructions, message.text, *message.attachments) if part]
        self._prompt = f"prompt-{message.item}"
        self._translator.begin(message.item)
        self.write(jsonrpc.request(self._prompt, "session/prompt", {"sessionId": self._session, "prompt": blocks}))

    async def abort(self) -> None:
        async with self._speaking:
            if self._translator.running:
                answers, withdrawn = self._translator.cancel()
                self.write(jsonrpc.notification("session/cancel", {"sessionId": self._session}) + answers)
                if withdrawn:
                    self.emit(withdrawn)

    async def reply(self, key: str, reply: Reply) -> None:
        self.write(self._translator.answer(key, "allow_once" if isinstance(reply, Allow) else "reject_once"))

    async def offer(self) -> Offer:
        if not self._session:  # ACP tells of models and modes only for a session
            await self._open([])
        return self._choices.offer()

    async def configure(self, settings: Settings) -> bool:
        for method, params in self._choices.changes(settings):
            self._choices.learn(await self._call(method, frames.Session, sessionId=self._session, **params))
        return True

    async def sessions(self, limit: int) -> list[NativeSession]:
        self._check_import()
        found: list[NativeSession] = []
        cursor: dict[str, str] = {}
        async with step(f"{self._title} to list its sessions"):
            while len(found) < limit:
                page = await self._call("session/list", frames.Listing, cwd=self._cwd, **cursor)
                found += [_native(each) for each in page.sessions if each.cwd == self._cwd]
                if not page.next_cursor:
                    break
                cursor = {"cursor": page.next_cursor}
        return sorted(found, key=lambda each: each.updated, reverse=True)[:limit]

    async def history(self, session: str) -> AsyncIterator[Sequence[Remembered]]:
        self._check_import()
        if self._mirror:
            await self._mirror.pull(lend=session)
        replay = Replay(self._translator.program, self.launch.settings)
        batches: asyncio.Queue[list[Remembered] | None] = asyncio.Queue()
        loading = asyncio.create_task(
            self._reopen("load", session, [], lambda update: batches.put_nowait(replay.update(update)))
        )
        loading.add_done_callback(lambda _: batches.put_nowait(None))
        try:
            while (batch := await batches.get()) is not None:
                if batch:
                    yield batch
            loading.result()
        finally:
            loading.cancel()
        yield replay.end()

    async def _open(self, servers: Sequence[object]) -> None:
        opened = await self._call("session/new", frames.Session, cwd=self._cwd, mcpServers=servers)
        if not opened.session_id:
            raise AgentFailed(f"{self._title} gave its new session no id.")
        self._session, self._choices = opened.session_id, Choices(self._title, opened)

    async def _resume(self, servers: Sequence[object]) -> None:
        """`resume` is quicker, but only a replay shows whether the session ever got its instructions."""

        def replayed(update: dict[str, Any]) -> None:
            match update:
                case {"sessionUpdate": "user_message_chunk", "content": {"text": str(text)}} if INSTRUCTIONS in text:
                    self._instructions = ""

        verbs = ("load", "resume") if self._instructions else ("resume", "load")
        if not (verb := next(filter(self._capabilities.can, verbs), None)):
            raise SessionLost(f"{self._title} cannot resume a session.")
        try:
            self._choices = Choices(self._title, await self._reopen(verb, self._session, servers, replayed))
        except NotLoggedIn as error:  # Gemini CLI takes a bare key for a new session, and that one will tell
            raise SessionLost(str(error)) from None

    async def _reopen(
        self, verb: str, session: str, servers: Sequence[object], replayed: Callable[[dict[str, Any]], None]
    ) -> frames.Session:
        self._replaying = replayed
        try:
            params = {"sessionId": session, "cwd": self._cwd, "mcpServers": servers}
            return await self._call(f"session/{verb}", frames.Session, **params)
        except AgentFailed as error:  # agents give a missing session no code of its own
            raise SessionLost(str(error)) from None
        finally:
            self._replaying = None

    def _request(self, id: jsonrpc.Id, message: jsonrpc.Message) -> Sequence[Signal]:
        if message.method == "session/request_permission":
            with suppress(ValidationError):
                if not (signals := self._translator.ask(id, decode(message.params, type=frames.Permission))):
                    self.write(outcome(id, None))
                return signals
        error = jsonrpc.Error(jsonrpc.METHOD_NOT_FOUND, f"hostler cannot answer this {message.method}.")
        self.write(jsonrpc.failure(id, error))
        if message.method == "fs/write_text_file":  # OpenCode sends one for each edit, which it has made itself
            return ()
        return [Notice("warning", f"{self._title} sent a request that hostler cannot answer: {message.method}.")]

    def _finish(self, answer: jsonrpc.Message) -> list[Signal]:
        self._prompt = None
        signals = self._translator.finish(answer)
        if signals[-1] == Finished("completed"):  # an agent may forget a prompt that got no answer
            self._instructions = ""
        answers, withdrawn = self._translator.cancel()
        self.write(answers)
        return [*withdrawn, *signals]

    def _block(self, part: str | Attachment) -> dict[str, str]:
        if not isinstance(part, Image):
            return {"type": "text", "text": str(part)}
        if not self._capabilities.prompt_capabilities.get("image"):
            raise Unsupported(f"{self._title} lacks the feature `images`. Name the image's path in the prompt.")
        return {"type": "image", "mimeType": part.media_type, "data": b64encode(part.data).decode()}

    def _server(self, name: str, server: McpServer) -> dict[str, object]:
        if server.url:
            if not self._capabilities.mcp_capabilities.get("http"):
                raise Unsupported(f"{self._title} takes no MCP server over HTTP. Give {name} a `command`.")
            return {"type": "http", "name": name, "url": server.url, "headers": _pairs(server.headers)}
        program, *args = server.command  # ACP wants an absolute path
        wanted = os.path.join(self._cwd, program) if os.sep in program else program
        if not (found := shutil.which(wanted, path=server.env.get("PATH", self.launch.env.get("PATH")))):
            raise AgentFailed(f"The MCP server {name} cannot start: `{program}` is missing or not executable.")
        return {"name": name, "command": found, "args": args, "env": _pairs(server.env)}

    def _check_import(self) -> None:
        if not (self._capabilities.can("list") and self._capabilities.can("load")):
            raise Unsupported(f"{self._title} lacks the feature `import`: it cannot both list and load its sessions.")

    async def _call(self, method: str, result: type[T], **params: object) -> T:
        async with step(f"{self._title} to answer {method}"):
            answer = await self._calls.make(lambda call: self.write(jsonrpc.request(call, method, params)))
        if answer.error:
            raise refusal(self._title, method, answer.error)
        try:
            return decode(b"{}" if bytes(answer.result) == b"null" else answer.result, type=result)
        except ValidationError as error:
            raise AgentFailed(f"{self._title}'s answer to {method} is not ACP: {error}.") from None


def _update(message: jsonrpc.Message) -> frames.Update | None:
    with suppress(ValidationError):
        return decode(message.params, type=frames.Update) if message.method == "session/update" else None
    return None


def _pairs(values: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _native(listed: frames.Listed) -> NativeSession:
    updated = timestamp(round(listed.updated_at.timestamp() * 1000) if listed.updated_at else 0)
    return NativeSession(id=listed.session_id, cwd=listed.cwd, title=listed.title, updated=updated)
