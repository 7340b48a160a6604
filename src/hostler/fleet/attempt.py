"""One task as one conversation, from its making to its close."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Any, cast

from msgspec import Struct, field
from msgspec.structs import replace

from hostler.client.conversations import Conversation, Turn, deny_unattended
from hostler.client.hosts import Host
from hostler.client.options import Options, as_options
from hostler.fleet.brake import TRIES, Brake, is_limit, is_outage
from hostler.fleet.tasks import Task, TaskResult
from hostler.model.changes import Changes, Patches
from hostler.model.errors import Closed, Disconnected, HostlerError, Unsupported
from hostler.model.events import Event, Failure, RequestOpened, Spend, ToolStarted, TurnStarted, UserMessage
from hostler.model.failures import failure_of
from hostler.model.prompts import Attachment
from hostler.model.settings import Limits, Settings
from hostler.model.views import QueuedPrompt

# It holds the prompt, since the turn may have ended before the agent had that.
GO_ON = "The last turn was cut short. See what is already done, and go on from there. Its prompt was:\n\n"
MESSAGE_ID = "hostler.task"  # of each prompt that a task sends
SHARED = Failure("shared", "Files changed, but other tasks work in this directory too. Give each its own worktree.")


class Plan(Struct, frozen=True, kw_only=True):
    """What holds for every task, unless the task says otherwise."""

    agent: str | None = None
    cwd: str = "."
    on: str | None = None
    token_file: str | None = None
    worktree: bool = False
    setup: str | None = None
    check: str | None = None
    retries: int = 0
    attachments: tuple[Attachment, ...] = ()
    output: Any = None
    options: Options = field(default_factory=lambda: Options())
    patches: Patches | None = "readable"  # `None` for no diff
    shared: bool = False  # whether others work in its directory, so that no change is known to be its own
    attended: bool = False  # whether someone answers requests; if not, each is denied
    patient: bool = False  # whether a task waits out a rate limit


class Earlier(Struct, frozen=True):
    """The conversation that a task has already. It is prompted again if `go_on` holds for how it last ended."""

    conversation: str
    go_on: Callable[[TaskResult], bool]


Diffed = tuple[Changes | None, Failure | None]  # the changes if there are any, or why they are not known
Worker = Callable[[Task, Plan], Awaitable[TaskResult]]


def plan_of(settings: Settings, **rest: Any) -> Plan:
    """`rest` are the other fields of a `Plan`."""
    return Plan(agent=settings.agent, options=as_options(settings), **rest)


def options_of(task: Task, plan: Plan) -> Options:
    """Models and modes are each agent's own, so the plan's go only with the agent that it names."""
    options = plan.options.copy()
    if task.agent and plan.agent and task.agent.lower() != plan.agent.lower():
        options |= Options(model=None, mode=None, effort=None)
    return options | Options(model=task.model) if task.model else options


def blank(task: Task, plan: Plan) -> TaskResult:
    return TaskResult(id=task.id, status="failed", text="", usage=Spend(), seconds=0, agent=task.agent or plan.agent)


async def begin(host: Host, task: Task, plan: Plan) -> Conversation:
    workspace = await host.workspace(
        task.cwd or plan.cwd, worktree=plan.worktree, setup=plan.setup, on=plan.on, token_file=plan.token_file
    )
    return await workspace.conversation(task.agent or plan.agent, **options_of(task, plan))


async def attempt(
    host: Host,
    task: Task,
    plan: Plan,
    *,
    on_begin: Callable[[Conversation], None] = lambda conversation: None,
    on_event: Callable[[Event], None] = lambda event: None,
    begun: Conversation | None = None,
    earlier: Earlier | None = None,
    brake: Brake | None = None,
) -> TaskResult:
    """A task's own failure is a result. If this is cancelled, the turn is stopped.

    `on_begin` gets the conversation before it has the prompt, and `begun` is one that `begin` has made already.
    `on_event` gets the events of an `earlier` conversation too. It may end the task by raising a `HostlerError`.
    """
    began, work = time.monotonic(), None
    try:
        if earlier:
            conversation = await host.conversation(earlier.conversation, tools=plan.options.get("tools") or ())
        else:
            conversation = begun or await begin(host, task, plan)
        work, is_in_use = _Work(conversation, task, plan, on_event), False
        try:
            on_begin(conversation)
            await (work.rejoin(earlier.go_on) if earlier else work.prompt())
            await work.outlast_limits(brake or Brake())
            is_in_use = await _has_a_prompt_open(conversation)  # its user's, as the task's have all ended
        finally:
            if not is_in_use:
                with suppress(HostlerError):
                    await conversation.close()
        diff, diff_error = await work.diff()
        return replace(work.result, agent=conversation.agent, diff=diff, diff_error=diff_error)
    except HostlerError as error:
        known, seconds = work.result if work else blank(task, plan), round(time.monotonic() - began, 3)
        return replace(known, status="failed", error=failure_of(error), seconds=seconds)


async def diff_of(conversation: Conversation, turn: int | None, patches: Patches) -> Diffed:
    """What only a check wrote is no change by itself. Beside work it stays: it may be generated code.

    Raises `Disconnected` alone.
    """
    try:
        changes = await conversation.diff(turn, patches=patches)
    except Disconnected:
        raise
    except Unsupported:  # as outside a repository
        return None, None
    except HostlerError as error:
        return None, failure_of(error)
    return None if all(file.by_check for file in changes.files) else changes, None


def has_crashed(result: TaskResult) -> bool:
    return result.status == "interrupted" or (result.error is not None and result.error.code == Disconnected.code)


def was_cut(result: TaskResult) -> bool:
    """A turn that failed on its own has ended, like one that completed."""
    never_ran = result.error is not None and result.error.code == Closed.code
    return result.status in ("stopped", "interrupted") or never_ran or is_outage(result.error)


def _events_of(turn: Turn) -> aclosing[AsyncGenerator[Event, None]]:
    return aclosing(cast(AsyncGenerator[Event, None], aiter(turn)))


async def _has_a_prompt_open(conversation: Conversation) -> bool:
    info = await conversation.info()
    if info.queued or info.state == "idle":
        return bool(info.queued)
    async with _events_of(conversation.turn(info.turns)) as stream:
        return cast(TurnStarted, await anext(stream)).origin == "user"


async def _prompts(conversation: Conversation, last: int) -> list[tuple[int, UserMessage | QueuedPrompt]]:
    """Of each turn up to `last` that has one, without waiting for any to start."""
    prompts: dict[int, UserMessage | QueuedPrompt] = {each.turn: each for each in await conversation.queue()}
    for number in set(range(1, last + 1)) - prompts.keys():
        async with _events_of(conversation.turn(number)) as stream:
            if cast(TurnStarted, await anext(stream)).origin == "user":
                prompts[number] = cast(UserMessage, await anext(stream))
    return sorted(prompts.items())


class _Work:
    """The turns of one task, but none that a user sends. `result` is how the last ended, with the sums of all."""

    def __init__(self, conversation: Conversation, task: Task, plan: Plan, on_event: Callable[[Event], None]) -> None:
        self.result = replace(blank(task, plan), agent=conversation.agent, conversation=conversation.id)
        self._conversation = conversation
        self._task = task
        self._plan = plan
        self._on_event = on_event
        self._last_turn = 0
        self._ran_tools = False

    async def prompt(self) -> None:
        task, plan = self._task, self._plan
        check = task.check or plan.check
        turn = await self._conversation.send(
            GO_ON + task.prompt if self._last_turn else task.prompt,
            attachments=plan.attachments,
            message_id=MESSAGE_ID,
            output=plan.output,
            check=check,
            retries=plan.retries if check else 0,
        )
        await self._follow(turn)

    async def rejoin(self, go_on: Callable[[TaskResult], bool]) -> None:
        info = await self._conversation.info()
        if info.queued and info.state == "idle":  # a host that was restarted may be holding that back
            await self._conversation.close()
            go_on = was_cut
        for number in await self._own_turns(info.turns):
            await self._follow(self._conversation.turn(number, output=self._plan.output))
        if not self._last_turn or go_on(self.result):
            limits = {name: self._plan.options.get(name) or Limits() for name in ("limits", "turn_limits")}
            await self._conversation.configure(**cast(Any, limits))
            await self.prompt()

    async def outlast_limits(self, brake: Brake) -> None:
        for tries in range(TRIES if self._plan.patient else 0):
            if not (self.result.error and is_limit(self.result.error)):
                return
            await brake.back_off(self.result.error, tries)
            await self.prompt()

    async def diff(self) -> Diffed:
        plan = self._plan
        if not (plan.patches and (self._ran_tools or self.result.check or plan.setup)):
            return None, None
        turn = 1 if self._last_turn == 1 and not plan.worktree else None  # without what others have changed since
        changes, error = await diff_of(self._conversation, turn, "none" if plan.shared else plan.patches)
        return (None, SHARED) if changes and plan.shared else (changes, error)

    async def _own_turns(self, last: int) -> list[int]:
        """Those that `prompt` has sent, in earlier runs. Before the first with an id, version 0.3.0 may have."""
        own, has_ids = [], False
        for number, prompt in await _prompts(self._conversation, last):
            is_marked = prompt.message_id == MESSAGE_ID
            has_ids |= is_marked
            if is_marked if has_ids else prompt.text == (GO_ON if number > 1 else "") + self._task.prompt:
                own.append(number)
        return own

    async def _follow(self, turn: Turn | None) -> None:
        """To its end, and that of each turn with which `on_usage_limit` goes on."""
        while turn:
            if turn.notice:
                self._on_event(turn.notice)
                await self._conversation.info()  # which learns its new agent
            await self._add(turn)
            turn = await turn.sequel()

    async def _add(self, turn: Turn) -> None:
        began = None
        async with _events_of(turn) as stream:
            async for event in stream:
                self._on_event(event)
                if isinstance(event, TurnStarted):
                    began = event.time
                elif isinstance(event, ToolStarted):
                    self._ran_tools = True
                elif isinstance(event, RequestOpened) and not self._plan.attended:
                    await deny_unattended(self._conversation, event.request)
        ended, so_far, self._last_turn = await turn.result(), self.result, turn.number
        seconds = (datetime.fromisoformat(ended.time) - datetime.fromisoformat(began or ended.time)).total_seconds()
        self.result = replace(
            so_far,
            **{name: getattr(ended, name) for name in ("status", "text", "error", "output", "check")},
            usage=so_far.usage + ended.usage + ended.delegated,
            seconds=round(so_far.seconds + seconds, 3),
            denied=so_far.denied + ended.denied,
        )
