"""A daemon that has gone idle gives back the memory that its work took."""

import asyncio
import ctypes
import gc
from collections.abc import Callable
from contextlib import suppress

QUIET_SECONDS = 1  # it takes some 20 ms, which a program that has more to do should not wait for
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

    def soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(QUIET_SECONDS, self._tidy)

    def _tidy(self) -> None:
        if self._is_idle():
            self._drop_caches()
            gc.collect()  # a conversation and its agent refer to each other
            with suppress(AttributeError):  # only glibc has it, and keeps what is freed
                ctypes.CDLL(None).malloc_trim(0)
