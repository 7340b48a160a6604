"""The connection of a `hostler mcp`. After one call that sets its ceiling, it speaks MCP."""

import msgspec

from hostler.host.core import Core
from hostler.host.directing.mandate import outsider
from hostler.mcp.stdio import METHOD
from hostler.model.nesting import decode_json
from hostler.model.settings import Settings
from hostler.rpc import jsonrpc
from hostler.rpc.stream import LineStream


class _Ceiling(msgspec.Struct, forbid_unknown_fields=True):
    cwd: str
    settings: Settings
    environment: dict[str, str]


class _Greeting(msgspec.Struct):
    id: jsonrpc.Id
    params: _Ceiling


def is_greeting(line: bytes) -> bool:
    return line.find(b'"method": "%b"' % METHOD.encode(), 0, 80) > 0


async def serve(core: Core, stream: LineStream, line: bytes) -> None:
    """Until the end of its input, which ends in `Disconnected`."""
    greeting = decode_json(line, _Greeting, f"Bad argument for {METHOD}")
    ceiling, stream.half_open = greeting.params, True
    async with outsider(core, ceiling.cwd, ceiling.settings, ceiling.environment) as tools:
        await stream.write(jsonrpc.response(greeting.id, None))
        await tools.serve(stream)
