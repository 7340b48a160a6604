"""Answering a line of JSON-RPC from a link, as the daemon's sockets do."""

from contextlib import aclosing
from typing import Any

import msgspec

from hostler import protocol as ops
from hostler.client.links import Link
from hostler.client.multiplex import as_daemon_error
from hostler.model.errors import HostlerError, Misuse
from hostler.model.nesting import decode_json
from hostler.rpc import jsonrpc
from hostler.rpc.stream import LineStream


async def answer(link: Link, stream: LineStream, line: bytes) -> bytes:
    """The response. What a stream yields has been written before it."""
    try:
        message = decode_json(msgspec.Raw(line), jsonrpc.Message, "That line is not a JSON-RPC request")
    except Misuse as error:
        return failure(None, error, jsonrpc.PARSE_ERROR)
    try:
        operation = ops.decode(message.method or "", message.params)
        return jsonrpc.response(message.id, await _perform(link, stream, operation))
    except Exception as error:  # if it is this caller that has left, the write of the answer says so again
        return failure(message.id, as_daemon_error(error))


async def _perform(link: Link, stream: LineStream, operation: ops.Operation[Any]) -> object:
    match operation:
        case _ if isinstance(operation, ops.Streaming):
            with stream.cancelling_on_loss():
                async with aclosing(link.stream(operation)) as pages:
                    async for page in pages:
                        await stream.write(b"\n".join([*page, b""]))
            return None
        case _ if isinstance(operation, ops.Wait) or getattr(operation, "worktree", False):  # as for a set-up command
            with stream.cancelling_on_loss():
                return await link.call(operation)
        case _:  # it is carried out even if its caller leaves
            return await link.call(operation)


def failure(call: jsonrpc.Id | None, error: HostlerError, number: int = jsonrpc.APPLICATION_ERROR) -> bytes:
    return jsonrpc.failure(call, jsonrpc.Error(number, str(error), {"code": error.code}))
