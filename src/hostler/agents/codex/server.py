"""Calls to `codex app-server`, and its refusals as hostler's errors."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

from msgspec import Raw
from msgspec.json import decode

from hostler.agents.base import step
from hostler.agents.codex import frames
from hostler.model.errors import AgentFailed, HostlerError, SessionLost, TooLarge
from hostler.rpc import jsonrpc
from hostler.rpc.calls import Calls

T = TypeVar("T")

NO_SUCH_TURN = "turn not found"
# Codex gives nearly every refusal the same code, so only its words tell them apart.
_REFUSALS: dict[str, type[HostlerError]] = {
    **dict.fromkeys(("rollout found", "failed to resolve rollout path", "is archived", NO_SUCH_TURN), SessionLost),
    **dict.fromkeys(("thread not loaded", "invalid thread id", "invalid session id"), SessionLost),
    "missing source rollout": SessionLost,  # of a fork whose source is archived
    "exceeds the maximum length": TooLarge,
}


class Server:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self.calls: Calls[jsonrpc.Message] = Calls()
        self._write = write

    async def exchange(self, method: str, **params: object) -> jsonrpc.Message:
        """The answer, even if it is a refusal."""
        return await self.calls.make(lambda call: self._write(jsonrpc.request(call, method, params)))

    async def call(self, method: str, **params: object) -> Raw:
        return result(method, await self.exchange(method, **params))

    async def read(self, kind: type[T], method: str, **params: object) -> T:
        async with step(f"Codex to answer {method}"):
            return decode(await self.call(method, **params), type=kind)

    async def pages(self, kind: type[frames.Page[T]], method: str, **params: object) -> AsyncIterator[Sequence[T]]:
        cursor = None
        while True:
            page = await self.read(kind, method, cursor=cursor, **params)
            yield page.data
            if not (cursor := page.next_cursor):
                return


def result(method: str, answer: jsonrpc.Message) -> Raw:
    if not answer.error:
        return answer.result
    reason = answer.error.message.strip()
    kind = next((kind for words, kind in _REFUSALS.items() if words in reason), AgentFailed)
    raise kind(f"Codex refused {method}: {reason}")
