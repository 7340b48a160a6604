"""Calls that wait for their answers."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Calls(Generic[T]):
    """Matches answers to calls by id, for any protocol that interleaves them."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._waiting: dict[object, asyncio.Future[T]] = {}

    async def make(self, send: Callable[[str], None]) -> T:
        """Give `send` a new id, and wait for the answer to it."""
        call = str(next(self._ids))
        self._waiting[call] = asyncio.get_running_loop().create_future()
        try:
            send(call)
            return await self._waiting[call]
        finally:
            del self._waiting[call]

    def answer(self, call: object, value: T) -> None:
        """An answer that nobody waits for any more is dropped."""
        waiting = self._waiting.get(call)
        if waiting and not waiting.done():
            waiting.set_result(value)
