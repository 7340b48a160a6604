"""The one way in which drivers start programs."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import PurePath
from typing import Protocol

from hostler.execution.policy import Policy
from hostler.process import Command, Process


class Executor(Protocol):
    path_flavour: type[PurePath]  # of the machine that it runs commands on

    async def resolve(self, directory: str) -> str:
        """Where an absolute path leads. Raises `Misuse` unless that is a directory."""

    def spawn(
        self, command: Command, policy: Policy | None = None, on_refused: Callable[[str], None] | None = None
    ) -> AbstractAsyncContextManager[Process]:
        """Run `command`, in a sandbox if there is a policy. Leaving the block, in any way, ends its whole tree.

        `on_refused` hears once of each host that the policy keeps it from, written as the pattern that would allow it.
        """
