"""ACP's methods, on the daemon. A session is a conversation, and has its id."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from hostler.acp import frames, inputs
from hostler.acp.editor import Editor, Json, log, on_stdio
from hostler.acp.session import Session
from hostler.client.conversations import Conversation
from hostler.client.hosts import Host, connect
from hostler.client.options import Options
from hostler.model.catalog import Offer
from hostler.model.errors import Disconnected, HostlerError, Misuse, NotFound
from hostler.model.events import Failure
from hostler.model.failures import failure_of
from hostler.model.nesting import decode_json
from hostler.model.settings import McpServer
from hostler.model.views import ConversationInfo
from hostler.rpc import jsonrpc
from hostler.version import __version__

VERSION = 1
PAGE_SESSIONS = 100

_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}},
}


async def serve(agent: str | None, options: Options) -> None:
    """Until the input ends or a signal says to stop. `options` hold for each new session."""
    async with on_stdio() as editor, AsyncExitStack() as stack:
        server = Server(editor, stack, agent, options)
        listening = asyncio.create_task(server.listen())
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, listening.cancel)
        try:
            with suppress(Disconnected, asyncio.CancelledError):
                await listening
        finally:
            await server.leave()


class Server:
    def __init__(self, editor: Editor, stack: AsyncExitStack, agent: str | None, options: Options) -> None:
        self._editor = editor
        self._stack = stack
        self._agent = agent and agent.lower()
        self._options = options
        self._abilities = frames.Abilities()
        self._connected: Host | None = None
        self._connecting = asyncio.Lock()
        self._offers: dict[tuple[str, str], asyncio.Task[Offer]] = {}
        self._sessions: dict[str, Session] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._methods: dict[str, tuple[type, Callable[[Any], Awaitable[Json | Failure]]]] = {
            "initialize": (frames.Initialize, self._initialize),
            "session/new": (frames.New, self._new),
            "session/load": (frames.Open, partial(self._reopen, replay=True)),
            "session/resume": (frames.Open, partial(self._reopen, replay=False)),
            "session/list": (frames.List, self._list),
            "session/prompt": (frames.Prompt, self._prompt),
            "session/cancel": (frames.About, self._cancel),
            "session/set_mode": (frames.SetMode, self._set_mode),
            "session/set_config_option": (frames.SetOption, self._set_option),
            "session/close": (frames.About, self._close),
            "session/delete": (frames.About, self._delete),
        }

    async def listen(self) -> None:
        while True:
            message = await self._editor.receive()
            call = asyncio.create_task(self._answer(message))
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)
            await asyncio.sleep(0)  # so that calls begin in their order, and before the input's end is seen

    async def leave(self) -> None:
        """Close each session, also one that is still being opened."""
        self._editor.stop_waiting()
        while self._sessions or self._calls:
            closing = [self._sessions.pop(id).close() for id in list(self._sessions)]
            for error in filter(None, await asyncio.gather(*closing, return_exceptions=True)):
                log.warning("A session could not be closed. %s", error)
            if self._calls and not self._sessions:
                await asyncio.wait(self._calls, return_when=asyncio.FIRST_COMPLETED)

    async def _answer(self, message: jsonrpc.Message) -> None:
        call, editor = message.id, self._editor
        if message.method not in self._methods:
            if call is not None:
                editor.refuse(call, jsonrpc.METHOD_NOT_FOUND, f"hostler has no method {message.method!r}.")
            return
        shape, method = self._methods[message.method]
        try:
            outcome = await method(_decode(message, shape))
        except HostlerError as error:
            outcome = failure_of(error)
        except Exception:
            log.exception("%s failed", message.method)
            outcome = Failure(HostlerError.code, "`hostler acp` failed. Its standard error says why.")
        if call is None:
            if isinstance(outcome, Failure):
                log.warning("%s failed. %s", message.method, outcome)
        elif isinstance(outcome, Failure):
            editor.fail(call, outcome)
        else:
            editor.respond(call, outcome)

    async def _initialize(self, params: frames.Initialize) -> Json:
        self._abilities = params.client_capabilities or frames.Abilities()
        about = {"name": "hostler", "version": __version__}
        return {"protocolVersion": VERSION, "agentCapabilities": _CAPABILITIES, "agentInfo": about, "authMethods": []}

    async def _new(self, params: frames.New) -> Json:
        workspace = await (await self._host()).workspace(_absolute(params.cwd))
        servers = self._servers_of(params)
        conversation = await workspace.conversation(self._agent, **self._options)
        session = self._session_of(conversation, is_new=True)
        return {"sessionId": conversation.id, **await session.open(servers, replay=False)}

    async def _reopen(self, params: frames.Open, *, replay: bool) -> Json:
        servers = self._servers_of(params)
        conversation = await self._find(params.session_id)
        info = await conversation.info()
        if not _is_in(info, _absolute(params.cwd)):
            raise Misuse(f"{info.id} works in {info.cwd}{f' on {info.on}' if info.on else ''}. Open it from there.")
        return await self._session_of(conversation, is_new=False).open(servers, replay=replay)

    async def _list(self, params: frames.List) -> Json:
        """The cursor is the place of the last one listed, so it holds while conversations come and go."""
        cwd = None if params.cwd is None else _absolute(params.cwd)
        host, limit = await self._host(), 2 * PAGE_SESSIONS
        while True:  # it reads no further back than the page needs
            recent = (await host.conversations(limit=limit))[:limit]
            infos = [
                info
                for info in recent
                if self._agent in (None, info.agent) and (not params.cursor or _place(info) < params.cursor)
                if not info.on and (cwd is None or _is_in(info, cwd))
            ]
            if len(infos) > PAGE_SESSIONS or len(recent) < limit:
                break
            limit *= 8
        page = infos[:PAGE_SESSIONS]
        sessions = [{"sessionId": i.id, "cwd": i.cwd, "title": i.title or None, "updatedAt": i.updated} for i in page]
        return {"sessions": sessions, "nextCursor": _place(page[-1]) if len(infos) > len(page) else None}

    async def _prompt(self, params: frames.Prompt) -> Json | Failure:
        ended = await self._session(params).prompt(inputs.prompt_of(params.prompt))
        if ended is None:
            return {"stopReason": "cancelled"}
        if ended.status == "completed":
            return {"stopReason": "end_turn"}
        return ended.error or Failure("turn_failed", f"The turn ended as {ended.status}.")

    async def _cancel(self, params: frames.About) -> Json:
        await self._session(params).cancel()
        return {}

    async def _set_mode(self, params: frames.SetMode) -> Json:
        await self._session(params).choose("mode", params.mode_id)
        return {}

    async def _set_option(self, params: frames.SetOption) -> Json:
        return {"configOptions": (await self._session(params).choose(params.config_id, params.value))["configOptions"]}

    async def _close(self, params: frames.About) -> Json:
        if session := self._sessions.pop(params.session_id, None):
            await session.close()
        return {}

    async def _delete(self, params: frames.About) -> Json:
        await self._close(params)
        with suppress(NotFound):
            await (await self._find(params.session_id)).remove()
        return {}

    async def _host(self) -> Host:
        async with self._connecting:
            self._connected = self._connected or await self._stack.enter_async_context(connect())
            return self._connected

    async def _find(self, id: str) -> Conversation:
        conversation = await (await self._host()).conversation(id)
        if conversation.id != id:
            raise NotFound(f"There is no session {id!r}. Give its whole id.")
        return conversation

    def _servers_of(self, params: frames.New) -> dict[str, McpServer]:
        return inputs.servers_of(params.mcp_servers, self._options.get("mcp_servers", {}))

    def _session(self, params: frames.About) -> Session:
        if params.session_id not in self._sessions:
            raise NotFound(f"The session {params.session_id!r} is not open. Load or resume it first.")
        return self._sessions[params.session_id]

    def _session_of(self, conversation: Conversation, *, is_new: bool) -> Session:
        session = Session(self._editor, self._abilities, conversation, self._offer_for, is_new=is_new)
        return self._sessions.setdefault(conversation.id, session)

    async def _offer_for(self, info: ConversationInfo) -> Offer:
        """It takes a process of the agent's, so it is read once for a workspace."""
        key = info.agent, info.cwd
        if key not in self._offers:
            self._offers[key] = asyncio.create_task(self._read_offer(info))
        return await asyncio.shield(self._offers[key])

    async def _read_offer(self, info: ConversationInfo) -> Offer:
        try:
            return await (await (await self._host()).workspace(info.cwd)).offer(info.agent, sandbox=info.sandbox)
        except HostlerError as error:  # a history opens even if its agent is gone, and a prompt says what is wrong
            log.warning("%s has no models or modes to offer. %s", info.agent, error)
            return Offer()


def _decode(message: jsonrpc.Message, shape: type) -> Any:
    params = b"{}" if bytes(message.params) == b"null" else message.params
    return decode_json(params, shape, f"The params of {message.method} cannot be used")


def _absolute(cwd: str) -> str:
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise Misuse(f"The `cwd` {cwd!r} is not an absolute path. Give the whole path.")
    return cwd


def _is_in(info: ConversationInfo, cwd: str) -> bool:
    return not info.on and os.path.realpath(info.cwd) == os.path.realpath(cwd)


def _place(info: ConversationInfo) -> str:
    return f"{info.updated} {info.id}"
