"""The daemon lets little garbage pile up, and once it is idle gives back the memory that its work took."""

import asyncio
import ctypes
import gc
from collections.abc import Callable
from contextlib import suppress

QUIET_SECONDS = 1  # it takes some 20 ms, which a program that has more to do should not wait for
ENDED_AGENTS = 8  # each leaves some 200 KiB in cycles
M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Before any thread starts. glibc would give each a heap of its own, whose free top no trim gives back."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


class Tidying:
    def __init__(self, is_idle: Callable[[], bool], drop_caches: Callable[[], None]) -> None:
        self._is_idle = is_idle
        self._drop_caches = drop_caches
        self._timer: asyncio.TimerHandle | None = None
        self._ended = 0

    def note_ended_agent(self, live: int) -> None:
        """Python would let dozens pile up, and its heap seldom shrinks. A collection is slower the more are `live`."""
        self._ended += 1
        if self._ended >= max(ENDED_AGENTS, live):
            self._collect()

    def soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(QUIET_SECONDS, self._tidy)

    def _tidy(self) -> None:
        if self._is_idle():
            self._drop_caches()
            self._collect()
            with suppress(AttributeError):  # only glibc has it, and keeps what is freed
                ctypes.CDLL(None).malloc_trim(0)

    def _collect(self) -> None:
        self._ended = 0
        gc.collect()  # a conversation and its agent refer to each other
