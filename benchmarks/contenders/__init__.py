"""The ways to drive an agent. Each module here defines one `Contender`, as `CONTENDER`."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext

Hear = Callable[[str], None]
Ask = Callable[[str, Hear], Awaitable[None]]
"""Send a prompt, pass on each piece of text as it comes, and return when the turn ends."""


class Contender(ABC):
    one_shot = ""
    """A program that runs the prompt `argv[2]` with the agent at `argv[1]`, keeps nothing, and prints the answer."""

    def __init__(self, agent: str) -> None:
        self.agent = agent

    def host(self) -> AbstractAsyncContextManager[int | None]:
        """Run the server between the client and the agents, if there is one, and give its pid."""
        return nullcontext()

    @abstractmethod
    def conversation(self, cwd: str) -> AbstractAsyncContextManager[Ask]: ...
