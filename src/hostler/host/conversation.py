"""The one turn machine.

A turn opens in `_begin` and closes in `_end`, both synchronous, so no order of events can end it twice. All the
waiting is done by two tasks of the turn: `_dispatch`, which hands its prompt over, and `_halt`, which stops it.
"""

import asyncio
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from hostler.agents.base import Env, step
from hostler.agents.signals import Asked, Background, Finished, Signal, Spent, Withdrawn, Woke
from hostler.host.agent_process import AgentProcess, explained
from hostler.host.journal import Journal
from hostler.host.launcher import Launcher
from hostler.host.recap import recap
from hostler.host.requests import Requests
from hostler.host.slot import Slot
from hostler.host.turn import Phase, Turn, failure_of, shows_work
from hostler.model.errors import Closed, HostlerError, StoreFailed
from hostler.model.events import (
    BaseEvent,
    Event,
    Failure,
    Notice,
    RequestClosed,
    Status,
    TurnStarted,
    Usage,
    UserMessage,
)
from hostler.model.prompts import Deny, Prompt, Reply
from hostler.model.views import State
from hostler.store import Record, Store

RUN_START_SECONDS = 60
STOP_SECONDS = 2
STORE_RETRY_SECONDS = 2

INTERRUPTED = Failure("interrupted", "The host went down during this turn. Send a prompt to go on.")
CLOSED = failure_of(Closed("The conversation was closed before this prompt was sent."))


class Conversation:
    """It is active while it has a turn or a process."""

    def __init__(
        self, launcher: Launcher, store: Store, record: Record, set_active: Callable[["Conversation", bool], None]
    ) -> None:
        self.record = record
        self.journal = Journal(store, record, self._on_store_failure)
        self.requests = Requests(record, self._log)
        self.slot = Slot(launcher, self._on_signals, self._on_process_end, self._advance)
        self._store = store
        self._set_active = set_active
        self._queue: deque[Turn] = deque()
        self._turn: Turn | None = None
        self._woken = False  # the agent works on something of its own
        self._background = False
        self._idle_stop: asyncio.Task[None] | None = None
        self._repair: asyncio.Task[None] | None = None
        self._shut = False

    @property
    def state(self) -> State:
        return "waiting" if self.requests.open else "running" if self._turn or self._queue else "idle"

    def is_open(self, number: int) -> bool:
        """Whether that turn is queued or running, without a query."""
        return any(turn and turn.number == number for turn in (self._turn, *self._queue))

    def send(self, prompt: Prompt, caller: Env | None) -> int:
        """Returns the turn's number, once the prompt is on disk."""
        if self._repair:
            raise StoreFailed("The store could not be written. Free some room on its disk, and send this again.")
        title = self.record.title or " ".join(prompt.text[:400].split())[:80]
        self._store.enqueue(replace(self.record, turns=self.record.turns + 1, title=title), prompt)
        self.record.turns += 1
        self.record.title = title
        self.slot.caller = self.slot.caller if caller is None else caller
        turn = Turn(self.record.turns, prompt)
        self._queue.append(turn)
        self._advance()
        if self._turn is not turn:  # beginning a turn has synced already
            self._store.database.sync()
        return turn.number

    def respond(self, request: str, reply: Reply) -> None:
        keys = self.requests.close(request, reply)
        if error := self.journal.commit(durable=True):
            raise error
        if process := self.slot.live:
            for key in keys:
                process.reply(key, reply)
        self._advance()

    async def stop(self, number: int | None) -> None:
        if self._turn and number in (None, self._turn.number):
            await asyncio.wait([self._stop_turn(self._turn, "stopped")])
        elif number is not None:
            self._drop_queued([turn for turn in self._queue if turn.number == number], "stopped", None)
        elif process := self.slot.live:
            self._idle_stop = self._idle_stop or asyncio.create_task(self._stop_idle(process))
            await asyncio.wait([self._idle_stop])

    async def close(self) -> None:
        self._drop_queued(list(self._queue), "failed", CLOSED)
        await self._release("stopped")

    async def shut_down(self) -> None:
        """Queued prompts stay in the store, for the next host."""
        self._shut = True
        await self._release("interrupted", INTERRUPTED)
        if tasks := [task for task in (self._repair, self._idle_stop) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        self.journal.commit()

    def recover(self, status: Status = "interrupted", error: Failure = INTERRUPTED) -> None:
        """Take the store's word for everything: end the turn that it shows open, and go on with its queue."""
        unfinished = self._store.unfinished_turns(self.record)
        self._queue = deque(Turn(turn.number, turn.prompt) for turn in unfinished if not turn.started)
        self._turn = None
        for cut in unfinished:
            if cut.started:
                self._turn = Turn(cut.number, None)
                for event in self._store.events(self.record, cut.started, self.journal.last_seq):
                    self._turn.tally.admit(event)
        for request in self._store.open_requests(self.record):
            self._log(RequestClosed(request, "expired"))
        if self._turn:
            self._end(self._turn, status, error)
        else:
            self._advance()

    def _advance(self) -> None:
        """Called after every change: begin the next turn if it is time, and keep the idle timer true."""
        if not (self._turn or self._shut or self._repair):
            if self._queue:
                self._begin(self._queue.popleft())
            elif self._woken:
                self.record.turns += 1
                self._begin(Turn(self.record.turns, None))
        self.slot.set_idle(self.state == "idle" and not self._background)
        self._set_active(self, bool(self._turn or self._repair or self.slot.occupied))

    def _begin(self, turn: Turn) -> None:
        self._turn = turn
        earlier = self.journal.last_seq
        if message := self._log_start(turn):
            turn.dispatch = asyncio.create_task(self._dispatch(turn, message, earlier))
        else:
            turn.run()
        self.journal.commit(durable=True)  # before the agent acts, so that no crash can make it run twice

    def _log_start(self, turn: Turn) -> UserMessage | None:
        self.journal.add(TurnStarted("user" if turn.prompt else "agent"), turn.number)
        if not turn.prompt:
            return None
        item = self.record.message_prefix + str(uuid.uuid4())
        message = UserMessage(item, turn.prompt.text, turn.prompt.attachments, turn.prompt.message_id)
        self.journal.add(message, turn.number)
        return message

    def _end(self, turn: Turn, status: Status, error: Failure | None) -> None:
        turn.cancel_tasks()
        self.requests.expire(lambda asked: not (asked.subagent or asked.by_subagent))
        self._turn = None
        for event in turn.tally.closing_events(status, error):
            self.journal.add(event, turn.number)
        self.record.usage += turn.tally.usage.usage
        self.journal.commit(durable=True)
        self._advance()

    def _drop_queued(self, turns: Sequence[Turn], status: Status, error: Failure | None) -> None:
        for turn in turns:
            self._queue.remove(turn)
            self._log_start(turn)
            for event in turn.tally.closing_events(status, error):
                self.journal.add(event, turn.number)
        if failure := self.journal.commit(durable=True):
            raise failure

    async def _dispatch(self, turn: Turn, message: UserMessage, earlier: int) -> None:
        try:
            async with step("the agent to take the prompt", RUN_START_SECONDS):
                if self._idle_stop:
                    await asyncio.wait([self._idle_stop])
                process = await self.slot.ready(self.record)
                if process.session != self.record.session:
                    turn.new_session = process.session
                    message = self._with_history(message, earlier)
                turn.run()
                await process.driver.prompt(message)
        except Exception as error:
            turn.agent_finished.set()
            self._stop_turn(turn, "failed", failure_of(explained(error)))  # it may have the prompt all the same

    def _with_history(self, message: UserMessage, earlier: int) -> UserMessage:
        history = recap(self._store.events(self.record, 1, earlier, newest_first=True))
        if history:
            text = (
                "The agent has no transcript of the earlier turns, so its context was rebuilt from the stored history."
            )
            self._log(Notice("context_rebuilt", text))
        return replace(message, text=history + message.text)

    def _stop_turn(self, turn: Turn, status: Status, error: Failure | None = None) -> asyncio.Task[None]:
        """The first reason to stop a turn is the one that it ends with."""
        if not turn.halt:
            if turn.phase is Phase.STARTING:
                turn.cancel_tasks()
            turn.phase = Phase.STOPPING
            turn.halt = asyncio.create_task(self._halt(turn, status, error))
            self.requests.expire()
        return turn.halt

    async def _halt(self, turn: Turn, status: Status, error: Failure | None) -> None:
        """Ask the agent first. If the turn or its commands outlast the wait, end the tree."""
        process, quiet = self.slot.live, False
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await turn.wind_down(process)
                quiet = process is not None and process.session is not None and not process.error
        if not quiet:
            await self.slot.release(polite=False)
        self._end(turn, status, error)

    async def _stop_idle(self, process: AgentProcess) -> None:
        try:
            if not self._background:
                with suppress(TimeoutError):
                    return await asyncio.wait_for(process.abort(), STOP_SECONDS)
            await process.end()
        finally:
            self._idle_stop = None

    async def _release(self, status: Status, error: Failure | None = None) -> None:
        halt = self._turn and not self._repair and self._stop_turn(self._turn, status, error)
        if process := self.slot.live:
            process.begin_end()
        await (asyncio.wait([halt]) if halt else self.slot.release())

    def _on_signals(self, signals: Sequence[Signal]) -> None:
        for signal in signals:
            if self._repair:
                return
            turn = self._turn
            if turn and turn.new_session and shows_work(signal):
                self.record.session, turn.new_session = turn.new_session, None
                self.journal.save_record()
            if not isinstance(signal, BaseEvent):
                self._on_fact(signal, turn)
            elif turn and turn.phase is not Phase.STOPPING:
                self._log(signal)

    def _on_fact(self, fact: Signal, turn: Turn | None) -> None:
        match fact:
            case Asked(key) if process := self.slot.live:
                if turn and turn.phase is Phase.STOPPING:
                    process.reply(key, Deny())
                elif reply := self.requests.ask(fact):
                    process.reply(key, reply)
            case Withdrawn(key):
                self.requests.expire(lambda asked: asked.key == key)
            case Spent(usage, used, most) if turn:
                last = turn.tally.usage
                self._log(Usage(last.usage + usage, used or last.context_used, most or last.context_max))
            case Spent(usage):
                self.record.usage += usage
            case Background(active):
                self._background = active
            case Woke():
                self._woken = True
            case Finished(status, error):
                self._woken = False
                if turn and turn.phase is Phase.RUNNING:
                    self._end(turn, status, error)
                elif turn and turn.phase is Phase.STOPPING:
                    turn.agent_finished.set()
        self._advance()

    def _on_process_end(self, error: HostlerError) -> None:
        self._woken = self._background = False
        if self._repair:
            return
        self.requests.expire()
        turn = self._turn
        if turn and turn.phase is Phase.RUNNING:
            self._end(turn, "failed", failure_of(error))
        elif turn and turn.phase is Phase.STOPPING:
            turn.agent_finished.set()
            if turn.dispatch:
                turn.dispatch.cancel()

    def _on_store_failure(self, error: StoreFailed) -> None:
        """What cannot be recorded must not go on. It is a crash of this conversation alone, and is mended like one."""
        if self._turn:
            self._turn.cancel_tasks()
        self.requests.open.clear()
        if not self._shut:
            self._repair = self._repair or asyncio.create_task(self._mend(error))
            self._set_active(self, True)

    async def _mend(self, error: StoreFailed) -> None:
        await self.slot.release(polite=False)
        [stored] = self._store.find(self.record.id)
        self.record.usage, self.record.grants = stored.usage, stored.grants
        if self.journal.failures > 1:  # even the reserve is used up
            self.journal.fail_readers(error)
            await asyncio.sleep(STORE_RETRY_SECONDS)
        self._repair = None
        self.recover("failed", failure_of(error))

    def _log(self, event: Event) -> None:
        if not self._turn:
            self.journal.add(event, None)
        elif self._turn.tally.admit(event):
            self.journal.add(event, self._turn.number)
