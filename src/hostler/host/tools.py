"""Python tools: an MCP server toward the agent, and a stream of calls toward the program that has the functions."""

import asyncio
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, Protocol

import msgspec

from hostler import protocol as ops
from hostler.home import at_socket
from hostler.host.names import new_id
from hostler.model.errors import HostlerError, Misuse
from hostler.model.settings import TOOL_SERVER, McpServer
from hostler.process.lifeline import INTERPRETER
from hostler.rpc import jsonrpc
from hostler.rpc.lines import LineSplitter
from hostler.rpc.stream import LineStream
from hostler.store import Record
from hostler.version import __version__

BRIDGE = Path(__file__).resolve().with_name("bridge.py")
NOBODY = "The program that provides this tool is not connected, so the tool cannot be used now."


def bridge_to(exchange: Path, record: Record) -> McpServer:
    return McpServer(command=(INTERPRETER, "-I", "-S", str(BRIDGE), str(exchange), _socket_name(record)))


def _socket_name(record: Record) -> str:
    return f"{record.id}.sock"


@asynccontextmanager
async def listen(exchange: Path, record: Record, serve: Callable[[LineStream], Awaitable[None]]) -> AsyncIterator[None]:
    """`serve` each connection of the bridge."""
    serving: set[asyncio.Task[None]] = set()

    async def serve_to_the_end(agent: LineStream) -> None:
        with suppress(HostlerError), closing(agent):
            await serve(agent)

    def accept() -> LineStream:
        stream = LineStream(LineSplitter("A tool call"))
        serving.add(task := asyncio.create_task(serve_to_the_end(stream)))
        task.add_done_callback(serving.discard)
        return stream

    address = exchange / _socket_name(record)
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        at_socket(str(address), listener.bind)
        server = await asyncio.get_running_loop().create_unix_server(accept, sock=listener.dup())
    try:
        yield
    finally:
        server.close()
        address.unlink(missing_ok=True)
        for task in serving:
            task.cancel()
        await asyncio.gather(*serving, return_exceptions=True)


class _Params(msgspec.Struct, rename="camel"):
    protocol_version: str = "2025-06-18"
    name: str = ""
    arguments: dict[str, Any] | None = None
    request_id: jsonrpc.Id | None = None
    client_info: dict[str, Any] = {}


_Provider = asyncio.Queue[ops.ToolMessage | HostlerError]


class User(Protocol):
    """One of an agent's connections."""

    def send(self, data: bytes) -> None: ...


class _Call(msgspec.Struct):
    agent: User
    id: jsonrpc.Id
    provider: _Provider


class ToolRelay:
    """Of several programs that provide the tools, the newest gets the calls."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._providers: list[_Provider] = []
        self._calls: dict[str, _Call] = {}
        self._wrap_results = False

    async def provide(self, names: Sequence[str]) -> AsyncGenerator[list[bytes], None]:
        if unknown := set(names) - {spec.name for spec in self._record.settings.tools}:
            raise Misuse(f"This conversation was not created with the tool {min(unknown)}. Begin a new one with it.")
        provider = _Provider()
        provider.put_nowait(ops.ToolsReady())
        self._providers.append(provider)
        try:
            while not isinstance(message := await provider.get(), HostlerError):
                yield [msgspec.json.encode(message)]
            raise message
        finally:
            self._providers.remove(provider)
            for call in [call for call, waiting in self._calls.items() if waiting.provider is provider]:
                self.finish(call, NOBODY, failed=True)

    def finish(self, call: str, text: str, *, failed: bool) -> None:
        if waiting := self._calls.pop(call, None):
            waiting.agent.send(self._result(waiting.id, text, failed))

    def cancel(self, agent: User | None = None, id: jsonrpc.Id | None = None) -> None:
        """One call, or all those of one connection, or all."""
        for call, waiting in list(self._calls.items()):
            if agent in (None, waiting.agent) and id in (None, waiting.id):
                waiting.provider.put_nowait(ops.ToolCancelled(call))
                self.finish(call, "The call was stopped.", failed=True)

    def fail_providers(self, error: HostlerError) -> None:
        for provider in self._providers:
            provider.put_nowait(error)

    async def serve(self, agent: LineStream) -> None:
        try:
            while True:
                for line in await agent.read():
                    await agent.write(self.answer(agent, line))
        finally:
            self.cancel(agent)

    def answer(self, agent: User, line: bytes) -> bytes:
        with suppress(msgspec.DecodeError, UnicodeError):
            return self._answer(agent, jsonrpc.decode(line))
        return b""

    def _answer(self, agent: User, message: jsonrpc.Message) -> bytes:
        """Empty for a notification, and for a call whose result comes later."""
        params = msgspec.json.decode(message.params, type=_Params | None) or _Params()
        if message.method == "notifications/cancelled" and params.request_id is not None:
            self.cancel(agent, params.request_id)
        if message.id is None:
            return b""
        match message.method:
            case "initialize":
                # Unless it is given an object, Gemini CLI parses the text into one, and fails on a number or a list.
                self._wrap_results = params.client_info.get("name") == "gemini-cli-mcp-client"
                about = {"name": TOOL_SERVER, "version": __version__}
                hello = {"protocolVersion": params.protocol_version, "capabilities": {"tools": {}}, "serverInfo": about}
                return jsonrpc.response(message.id, hello)
            case "ping":
                return jsonrpc.response(message.id, {})
            case "tools/list":
                specs = self._record.settings.tools
                listed = [{"name": s.name, "description": s.description, "inputSchema": s.schema} for s in specs]
                return jsonrpc.response(message.id, {"tools": listed})
            case "tools/call" if self._providers:
                call = new_id(12)
                self._calls[call] = _Call(agent, message.id, self._providers[-1])
                self._providers[-1].put_nowait(ops.ToolCall(call, params.name, params.arguments or {}))
                return b""
            case "tools/call":
                return self._result(message.id, NOBODY, True)
        return jsonrpc.failure(message.id, jsonrpc.Error(jsonrpc.METHOD_NOT_FOUND, "Method not found"))

    def _result(self, id: jsonrpc.Id, text: str, failed: bool) -> bytes:
        wrapped = {"structuredContent": {"result": text}} if self._wrap_results else {}
        return jsonrpc.response(id, {"content": [{"type": "text", "text": text}], "isError": failed, **wrapped})
