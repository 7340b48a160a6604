"""Mount points for read-only paths that do not exist yet."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hostler.execution.policy import Policy


@contextmanager
def held(policy: Policy, markers: Path | None) -> Iterator[None]:
    yield


def sweep(markers: Path) -> None:
    return
