"""A turn, from the queue to its end."""

import asyncio
from enum import Enum, auto

from hostler.agents.signals import Finished, Signal, Spent
from hostler.host.agent_process import AgentProcess
from hostler.host.tally import Tally
from hostler.model.errors import AgentExited, HostlerError
from hostler.model.events import Failure, ReasoningDelta, TextDelta, ToolStarted
from hostler.model.prompts import Prompt


class Phase(Enum):
    STARTING = auto()  # the agent does not have the prompt yet
    RUNNING = auto()
    STOPPING = auto()  # how it ends is decided, and the agent's output is dropped


class Turn:
    def __init__(self, number: int, prompt: Prompt | None) -> None:
        self.number = number
        self.prompt = prompt  # None if the agent began the turn
        self.phase = Phase.STARTING
        self.tally = Tally()
        self.dispatch: asyncio.Task[None] | None = None
        self.halt: asyncio.Task[None] | None = None
        self.agent_finished = asyncio.Event()
        self.new_session: str | None = None  # becomes the conversation's once the agent shows work in it
        self._running_since: float | None = None

    def run(self) -> None:
        self.phase = Phase.RUNNING
        self._running_since = asyncio.get_running_loop().time()

    async def wind_down(self, process: AgentProcess | None) -> None:
        """Ask the agent to stop, and wait until it has and no command of this turn is left."""
        if self.dispatch:
            await asyncio.wait([self.dispatch])  # an abort must not overtake its prompt
        if process and self._running_since is not None:
            await process.abort()
            await self.agent_finished.wait()
            clock = asyncio.get_running_loop().time
            while self.tally.ran_tools and await process.has_commands_younger_than(clock() - self._running_since):
                await asyncio.sleep(0.02)

    def cancel_tasks(self) -> None:
        for task in (self.dispatch, self.halt):
            if task and task is not asyncio.current_task():
                task.cancel()


def shows_work(signal: Signal) -> bool:
    """Whether the prompt has surely reached the agent's transcript."""
    if isinstance(signal, Finished):
        return signal.status != "stopped"
    return isinstance(signal, TextDelta | ReasoningDelta | ToolStarted | Spent)


def failure_of(error: HostlerError) -> Failure:
    return Failure(error.code, str(error), error.exit_code if isinstance(error, AgentExited) else None)
