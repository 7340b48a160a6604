"""A turn, from the queue to its end."""

import asyncio
import time
from enum import Enum, auto

from hostler.agents.signals import Finished, Signal, Spent
from hostler.host.handle import Handle
from hostler.host.history.tally import Tally
from hostler.host.turns.limits import TimeLeft
from hostler.model.events import ReasoningDelta, TextDelta, ToolStarted
from hostler.store import Queued


class Phase(Enum):
    STARTING = auto()  # the agent does not have the prompt yet
    RUNNING = auto()
    CHECKING = auto()  # the agent has finished, and the prompt's check runs
    STOPPING = auto()  # how it ends is decided, and the agent's output is dropped


class Turn:
    def __init__(self, number: int, queued: Queued | None = None) -> None:
        self.number = number
        self.prompt = queued.prompt if queued else None  # None if the agent began the turn
        self.not_before = queued.not_before if queued else None
        self.phase = Phase.STARTING
        self.tally = Tally()
        self.dispatch: asyncio.Task[None] | None = None
        self.checking: asyncio.Task[None] | None = None
        self.halt: asyncio.Task[None] | None = None
        self.deadline: asyncio.TimerHandle | None = None
        self.allowed: TimeLeft | None = None  # by those who direct it
        self.steering = asyncio.Lock()
        self.held_end: Finished | None = None  # it came while a steer was under way
        self.put_off: list[Signal] | None = None  # what the agent has said since it finished this turn
        self.asked_again = False  # for an answer that fits the schema
        self.agent_finished = asyncio.Event()
        self.new_session: str | None = None  # becomes the conversation's once the agent shows work in it
        self.recovered_from: str | None = None  # when it began, if it was read back from the store
        self.prompted_ns: int | None = None  # when the agent got the prompt, by the clock of files
        self._running_since: float | None = None

    @property
    def seconds(self) -> float:
        """Since the agent got the prompt."""
        return 0 if self._running_since is None else asyncio.get_running_loop().time() - self._running_since

    def run(self) -> None:
        self.phase = Phase.RUNNING
        if self._running_since is None:
            self._running_since, self.prompted_ns = asyncio.get_running_loop().time(), time.time_ns()

    async def wind_down(self, agent: Handle | None) -> None:
        """Ask the agent to stop, and wait until it has and no command of this turn is left."""
        if self.dispatch:
            await asyncio.wait([self.dispatch])  # an abort must not overtake its prompt
        if agent and self._running_since is not None:
            await agent.abort()
            await self.agent_finished.wait()
            while self.tally.ran_tools and await agent.has_commands_younger_than(self.seconds):
                await asyncio.sleep(0.02)

    def cancel_tasks(self) -> None:
        for task in (self.dispatch, self.checking, self.halt, self.deadline):
            if task and task is not asyncio.current_task():
                task.cancel()


def shows_work(signal: Signal) -> bool:
    """Whether the prompt has surely reached the agent's transcript."""
    if isinstance(signal, Finished):
        return signal.status != "stopped"
    return isinstance(signal, TextDelta | ReasoningDelta | ToolStarted | Spent)
