"""The one way in which drivers start programs."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from hostler.execution.policy import Policy
from hostler.process import Command, Process


class Executor(Protocol):
    def spawn(self, command: Command, policy: Policy | None = None) -> AbstractAsyncContextManager[Process]:
        """Run `command`, in a sandbox if there is a policy. Leaving the block, in any way, ends its whole tree."""
