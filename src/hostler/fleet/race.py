"""One prompt for several agents, each in a worktree of its own, and the order in which they come out."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from hostler.client.conversations import Conversation
from hostler.client.hosts import Host
from hostler.fleet.attempt import Plan, attempt, begin, diff_of
from hostler.fleet.tasks import Task, TaskResult
from hostler.model import events
from hostler.model.errors import Disconnected, HostlerError, InvalidState
from hostler.model.failures import failure_of

T = TypeVar("T")

MEASURE_SECONDS = 2


class Lane:
    """One agent's part in a race. `result` is what is known so far, and holds as it is if the race is cut short."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.result = TaskResult(
            id=task.id, agent=task.agent, status="stopped", text="", usage=events.Spend(), seconds=0
        )
        self.conversation: Conversation | None = None
        self.over = False
        self.requests: dict[str, events.RequestOpened] = {}
        self.checks = 0  # runs that have begun
        self.retries = 0
        self._began: float | None = None
        self._unmeasured = False

    @property
    def started(self) -> bool:
        return self._began is not None

    @property
    def seconds(self) -> float:
        return self.result.seconds if self.over or self._began is None else time.monotonic() - self._began

    @property
    def passed(self) -> bool:
        return self.result.status == "completed"

    @property
    def changed(self) -> bool:
        return bool(self.result.diff or self.result.diff_error)

    @property
    def lines(self) -> tuple[int, int]:
        """Added and removed, but not by the check."""
        files = [file for file in self.result.diff.files if not file.by_check] if self.result.diff else []
        return sum(file.added for file in files), sum(file.removed for file in files)

    async def run(self, host: Host, plan: Plan, on_event: Callable[["Lane", events.Event], None]) -> None:
        def take(event: events.Event) -> None:
            self._take(event)
            on_event(self, event)

        self._began = time.monotonic()
        measuring = asyncio.create_task(self._keep_measuring())
        try:
            result = await attempt(host, self.task, replace(plan, patches=None), begun=self.conversation, on_event=take)
            self.result = replace(result, diff=self.result.diff)
        except asyncio.CancelledError:
            self.result = replace(self.result, seconds=round(self.seconds, 3))
            raise
        finally:
            measuring.cancel()
            self.over = True
            await self._measure()

    def _take(self, event: events.Event) -> None:
        match event:
            case events.RequestOpened(request):
                self.requests[request] = event
            case events.RequestClosed(request):
                self.requests.pop(request, None)
            case events.ToolStarted(_, events.CHECK_TOOL):
                self.checks += 1
            case events.ToolEnded():
                self._unmeasured = True
            case events.UserMessage():
                self.retries = self.checks
            case events.Usage(usage, delegated=delegated):
                self.result = replace(self.result, usage=usage + delegated)

    async def _keep_measuring(self) -> None:
        while True:
            await asyncio.sleep(MEASURE_SECONDS)
            if self._unmeasured:
                self._unmeasured = False
                await self._measure()

    async def _measure(self) -> None:
        assert self.conversation
        try:
            diff, diff_error = await diff_of(self.conversation, None, "none")
        except Disconnected as error:
            diff, diff_error = None, failure_of(error)
        self.result = replace(self.result, diff=diff, diff_error=diff_error)

    async def withdraw(self) -> None:
        """Remove its conversation, if that never got the prompt."""
        with suppress(HostlerError):
            if self.conversation and not (self.started and (await self.conversation.info()).turns):
                await self.conversation.remove(force=True)
                self.conversation, self.result = None, replace(self.result, conversation=None)


def lanes_for(prompt: str, entrants: Sequence[str]) -> list[Lane]:
    """Each entrant is AGENT or AGENT/MODEL. Those that are named more than once get numbers."""
    lanes, seen = [], Counter[str]()
    for entrant in entrants:
        agent, _, model = entrant.partition("/")
        seen[entrant] += 1
        name = f"{entrant} #{seen[entrant]}" if entrants.count(entrant) > 1 else entrant
        lanes.append(Lane(Task(id=name, prompt=prompt, agent=agent, model=model or None)))
    return lanes


def ranked(lanes: Iterable[Lane]) -> list[Lane]:
    """Best first. To change nothing is the smallest change, so it must not win for that."""
    return sorted(
        lanes,
        key=lambda lane: (
            not lane.passed,
            not lane.changed,
            lane.result.check is None,
            lane.checks,
            math.inf if lane.result.diff_error else sum(lane.lines),
            lane.seconds,
        ),
    )


def winner(lanes: Iterable[Lane]) -> Lane | None:
    """Without a check, nothing says whose work is right."""
    return next((lane for lane in ranked(lanes) if lane.passed and lane.result.check and lane.changed), None)


async def race(host: Host, lanes: Sequence[Lane], plan: Plan, on_event: Callable[[Lane, events.Event], None]) -> None:
    """Nobody gets the prompt until all can begin. A conversation that never got it is removed."""
    try:
        await _line_up(host, lanes, plan)
        for event in await lanes[0].conversation.history() if lanes[0].conversation else ():
            on_event(lanes[0], event)  # what is said of one new worktree holds for all
        await _all(lane.run(host, plan, on_event) for lane in lanes)
    finally:
        await _all(lane.withdraw() for lane in lanes)


async def _line_up(host: Host, lanes: Sequence[Lane], plan: Plan) -> None:
    async def make(lane: Lane) -> str | None:
        lane.conversation = await begin(host, lane.task, plan)
        lane.result = replace(lane.result, conversation=lane.conversation.id)
        worktree = (await lane.conversation.info()).worktree
        return worktree.base if worktree else None

    # An agent that answers for its offer can start, and no set-up command has run yet.
    agents, sandbox = dict.fromkeys(lane.task.agent for lane in lanes), plan.options.get("sandbox", "workspace")
    await _all(host.offer(agent, sandbox=sandbox) for agent in agents)
    if len(set(await _all(map(make, lanes)))) > 1:
        raise InvalidState("The checkout moved to another commit while the worktrees were made. Begin again.")


async def _all(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Raises the first error once all have ended, so that no worktree is made behind the caller's back."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
