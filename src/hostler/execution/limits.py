"""Limits on a tree's memory and processes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from hostler.execution.policy import Policy


@contextmanager
def enforced(policy: Policy, marker: str) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """Words to put before bubblewrap's command line, and words to put after it, before the keeper's."""
    yield (), ()


def sweep(markers: Collection[str]) -> None:
    return
