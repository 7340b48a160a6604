"""Fair turns for the contenders, and their medians."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from statistics import median
from typing import Any, TypeVar

T = TypeVar("T")

SETTLE_SECONDS = 0.1  # an agent works on for a moment after its turn, which must not slow the next contender


async def interleave(
    subjects: Mapping[str, T], repeats: int, measure: Callable[[T], Awaitable[Any]], settle: float = SETTLE_SECONDS
) -> dict[str, list[Any]]:
    """Each round measures every subject once. The order rotates and reverses, so none always follows the same one."""
    order, samples = deque(subjects), defaultdict(list)
    for done in range(repeats):
        order.rotate()
        if done % len(order) == 0:
            order.reverse()
        for name in order:
            await asyncio.sleep(settle)
            samples[name].append(await measure(subjects[name]))
    return samples


def medians(seconds: Mapping[str, Sequence[float]], scale: float = 1e3) -> dict[str, float]:
    return {name: median(each) * scale for name, each in seconds.items()}
