"""The ways to drive an agent. Each module here defines one `Contender`, as `CONTENDER`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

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


class Conversation(ABC):
    """Its agent starts with the first prompt, and again with the first after `close`."""

    @abstractmethod
    async def send(self, prompt: str) -> None: ...

    @abstractmethod
    async def first_text(self) -> str: ...

    @abstractmethod
    async def follow(self, hear: Hear) -> bool:
        """Pass on the rest of the turn's text. Whether the turn completed."""

    @abstractmethod
    async def steer(self, text: str) -> None: ...

    @abstractmethod
    async def stop(self) -> None: ...

    @abstractmethod
    async def fork(self) -> "Conversation": ...

    @abstractmethod
    async def close(self) -> None: ...

    async def ask(self, prompt: str, hear: Hear) -> None:
        await self.send(prompt)
        await self.follow(hear)


class FullContender(Contender):
    """One that is also measured at steering, stopping, forking, resuming and calling a tool."""

    @abstractmethod
    async def begin(self, cwd: str, *, tool: bool = False) -> Conversation:
        """With `tool`, the model is offered `script.echo`."""

    @asynccontextmanager
    async def conversation(self, cwd: str) -> AsyncIterator[Ask]:
        conversation = await self.begin(cwd)
        yield conversation.ask
        await conversation.close()
