"""A conversation in its host: what runs next, and how it closes or comes back after a crash."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from hostler.agents.base import Env
from hostler.host.directing.kin import Kin
from hostler.host.endings import CLOSED, INTERRUPTED, WITHDRAWN, as_agent_error
from hostler.host.history.recorder import Recorder
from hostler.host.launcher import Launcher
from hostler.host.names import title_of
from hostler.host.slot import Slot
from hostler.host.turns import continuation
from hostler.host.turns.queue import Queue
from hostler.host.turns.runner import Runner
from hostler.host.turns.turn import Phase, Turn
from hostler.model.errors import Closed, HostlerError, InvalidState, StoreFailed, TurnNotRunning
from hostler.model.events import Event, Failure, Spend, Status
from hostler.model.failures import failure_of
from hostler.model.prompts import Deny, Prompt, Reply
from hostler.model.views import State
from hostler.store import Queued, Record, Store

STORE_RETRY_SECONDS = 2


class Conversation:
    """It is active while it has a turn, a queue or a process."""

    def __init__(
        self,
        launcher: Launcher,
        store: Store,
        record: Record,
        slot_of: Callable[[str], Slot],
        set_active: Callable[["Conversation", bool], None],
    ) -> None:
        self.record = record
        self._launcher = launcher
        self._store = store
        self._set_active = set_active
        self._recorder = Recorder(store, record, self._on_store_failure)
        self._runner = Runner(launcher, self._recorder, slot_of, self._after_turn, self._advance)
        self._repair: asyncio.Task[None] | None = None
        self._starts = 0  # calls of `start` that are under way
        self._closes = 0
        self._held = False
        self.files = self._runner.files
        self.journal = self._recorder.journal
        self.requests = self._runner.requests
        self.slot = self._runner.slot
        self.queue = Queue(self._advance)
        self.on_close: Callable[[], Awaitable[object]] = asyncio.gather  # begins to end what runs beside the agent
        self.kin = Kin()

    @property
    def state(self) -> State:
        return "waiting" if self.requests.open else "running" if self._runner.turn else "idle"

    @property
    def busy(self) -> bool:
        return self.state != "idle" or self._runner.has_background_work or self._held

    @property
    def at_work(self) -> bool:
        turn = self._runner.turn
        return turn.phase is not Phase.STOPPING if turn else self._runner.has_background_work

    @property
    def turn_usage(self) -> Spend:
        """What the record does not hold yet."""
        return self._runner.turn.tally.usage.usage if self._runner.turn else Spend()

    @property
    def turn_seconds(self) -> float:
        return self._runner.turn.seconds if self._runner.turn else 0

    @property
    def last_open_turn(self) -> int | None:
        """The one that will end last, of those that are queued or running."""
        return next((turn.number for turn in reversed([self._runner.turn, *self.queue]) if turn), None)

    def is_open(self, number: int) -> bool:
        """Whether that turn is queued or running, without a query."""
        return any(turn and turn.number == number for turn in (self._runner.turn, *self.queue))

    @contextmanager
    def held(self) -> Iterator[None]:
        """No turn and no agent starts within the block. A prompt that comes meanwhile waits in the queue."""
        if self._held or self._starts:
            raise InvalidState(f"{self.record.id} is being started or rewound. Try again in a moment.")
        self._held = True
        try:
            self._advance()
            yield
        finally:
            self._held = False
            self._advance()

    async def send(self, prompt: Prompt, caller: Env | None) -> int:
        """Returns the turn's number, once the prompt is on disk."""
        if self._repair:
            raise StoreFailed("The store could not be written. Free some room on its disk, and send this again.")
        turn = self._enqueue(Queued(prompt))
        self.slot.caller = self.slot.caller if caller is None else caller
        self.resume_queue()
        await asyncio.sleep(0)  # so that the agent and the disk work at the same time
        self._store.database.sync()
        return turn.number

    async def start(self, caller: Env | None) -> None:
        """Have the agent ready for a prompt. One that has a turn is left as it is."""
        if self._runner.turn or self._held:
            return
        self.slot.caller = self.slot.caller if caller is None else caller
        self._starts += 1
        closes = self._closes
        try:
            async with self._runner.courier.room_to_start():
                if self._closes != closes:
                    raise Closed(f"{self.record.id} was closed before its agent had started.")
                await self._runner.courier.ready_agent()
        except Exception as error:
            raise as_agent_error(error) from None
        finally:
            self._starts -= 1
            self._advance()
        if self.record.archived:  # or removed, while this waited for another start
            await self.slot.release()

    async def steer(self, number: int | None, prompt: Prompt, *, deny_requests: bool) -> int:
        turn = self._runner.turn
        if not turn or number not in (None, turn.number):
            raise TurnNotRunning("That turn is not running. Send the message as a new prompt.")
        await self._runner.steer(turn, prompt)
        for request in self.requests.permissions() if deny_requests else ():
            self.respond(request, Deny("The user declined this, and sent a message instead."))
        return turn.number

    def respond(self, request: str, reply: Reply) -> None:
        keys = self.requests.close(request, reply)
        if error := self._recorder.commit():
            raise error
        if agent := self.slot.live:
            for key in keys:
                agent.reply(key, reply)
        self._advance()

    async def stop(self, number: int | None) -> None:
        running = self._runner.turn
        if running and number in (None, running.number):
            ending, children = self.halt() or self._repair, self.kin.close_children()
            assert ending
            await asyncio.wait([ending])
            await children
        elif number is not None:
            self._skip([turn for turn in self.queue if turn.number == number], "stopped", WITHDRAWN)
        else:
            self._skip([turn for turn in self.queue if turn.not_before is not None], "stopped", WITHDRAWN)
            if not self._runner.turn:
                children = self.kin.close_children()
                await self._runner.courier.stop_idle()
                await children

    def halt(self, why: Failure | None = None, status: Status = "stopped") -> asyncio.Task[None] | None:
        """Begin to stop the running turn, unless a repair is to end it."""
        return self._runner.stop(self._runner.turn, status, why) if self._runner.turn and not self._repair else None

    def charge(self, spent: Spend) -> None:
        """With what a descendant has just spent."""
        self.record.delegated += spent
        self.record.turn_charges += spent
        self.save()
        if turn := self._runner.turn:
            self.hear(replace(turn.tally.usage, delegated=turn.tally.usage.delegated + spent))

    def hear(self, event: Event) -> None:
        """Of a descendant."""
        self._recorder.log_from_below(event)
        self.journal.commit()

    def save(self) -> None:
        with suppress(StoreFailed):  # the next commit saves the record too, or ends the turn
            self._store.save(self.record)

    def withdraw(self, number: int) -> None:
        if not (turns := [turn for turn in self.queue if turn.number == number]):
            raise InvalidState(f"Turn {number} has begun, so it cannot be withdrawn. If it still runs, stop it.")
        self._skip(turns, "stopped", WITHDRAWN)

    def drop_queue(self, why: Failure) -> None:
        self._skip(list(self.queue), "failed", why)

    async def close(self, why: Failure | None = None) -> None:
        self._closes += 1
        self.drop_queue(why or CLOSED)
        others, children = self.on_close(), self.kin.close_children()
        await self._release(why, "stopped")
        await others
        await children
        await self.slot.tools.settle()

    async def shut_down(self) -> None:
        """Queued prompts stay in the store, for the next host."""
        self.queue.paused = True
        self._runner.woken = False
        await self._release(INTERRUPTED, "interrupted")
        await self.slot.tools.settle()
        await self.files.close()
        self._advance()
        self.journal.commit()
        if tasks := [task for task in (self._repair, self._runner.courier.idle_stop) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def recover(self, status: Status = "interrupted", error: Failure = INTERRUPTED) -> None:
        """End what the store shows open, and take its word for the queue."""
        unfinished = self._store.unfinished_turns(self.record)
        self.queue.reset(Turn(turn.number, turn.queued) for turn in unfinished if not turn.started)
        if self.record.restoring:
            self._runner.checkpointer.finish_rewind()
        self._recorder.reload()
        self._recorder.end_subagents(status)
        if self._runner.turn:
            self._runner.end(self._runner.turn, status, error)
        self.journal.commit()
        self._advance()

    def resume_queue(self) -> None:
        self.queue.paused = False
        self._advance()

    def _enqueue(self, queued: Queued) -> Turn:
        title = self.record.title or title_of(queued.prompt.text)
        self._store.enqueue(replace(self.record, turns=self.record.turns + 1, title=title), queued)
        self.record.turns += 1
        self.record.title = title
        turn = Turn(self.record.turns, queued)
        self.queue.add(turn)
        return turn

    def _advance(self) -> None:
        """Called after every change: begin the next turn if it is time, and keep the idle timer true."""
        runner = self._runner
        self.kin.on_change()
        if not (runner.turn or self._repair or self._held):
            if turn := self.queue.pop_due():
                self._begin(turn)
            elif runner.woken:
                self.record.turns += 1
                self._begin(Turn(self.record.turns))
        self.slot.set_idle(self.state == "idle" and not (runner.has_background_work or self._starts))
        occupied = runner.turn or self._repair or self._held or self.slot.occupied
        self._set_active(self, bool(occupied or any(self.queue)))

    def _begin(self, turn: Turn) -> None:
        objection = self.kin.objection(turn)
        self._runner.begin(turn)
        if objection:
            self.halt(objection)

    def _after_turn(self, turn: Turn, error: Failure | None) -> None:
        if self.record.descendants:  # they may work on, with what is left of the turn's limits
            self.record.turn_charges += turn.tally.usage.usage
        if error:
            self.kin.close_children()
        if error and error.code == "usage_limit" and not self._repair:
            try:
                notice, queued = continuation.plan(self._launcher, self.record, self.slot.caller, turn, error)
                if notice:
                    self._recorder.log(replace(notice, next_turn=self._enqueue(queued).number) if queued else notice)
                    self._recorder.commit()
            except StoreFailed as failure:
                self._on_store_failure(failure)
        self._advance()

    def _skip(self, turns: Sequence[Turn], status: Status, error: Failure) -> None:
        for turn in turns:
            self.queue.remove(turn)
            self._recorder.skip(turn, status, error)
        if failure := self._recorder.commit():
            raise failure
        self._advance()

    async def _release(self, why: Failure | None, status: Status) -> None:
        halt = self.halt(why, status)
        if agent := self.slot.live:
            agent.begin_end()
        await (asyncio.wait([halt]) if halt else self.slot.release())

    def _on_store_failure(self, error: StoreFailed) -> None:
        """What cannot be recorded must not go on. It is a crash of this conversation alone, and is mended like one."""
        if self._runner.turn:
            self._runner.turn.cancel_tasks()
        self._runner.deaf = True
        self.requests.open.clear()
        self._repair = self._repair or asyncio.create_task(self._mend(error))
        self._set_active(self, True)

    async def _mend(self, error: HostlerError) -> None:
        await self.slot.release(polite=False)
        while True:
            try:
                return await self._recover_from(error)
            except StoreFailed:  # it cannot even be read
                self._repair, self._runner.deaf = self._repair or asyncio.current_task(), True
                await asyncio.sleep(STORE_RETRY_SECONDS)

    async def _recover_from(self, error: HostlerError) -> None:
        for stored in self._store.find(self.record.id):  # unless it was removed meanwhile
            self.record.usage, self.record.grants, self.record.turns = stored.usage, stored.grants, stored.turns
        if self.journal.failures > 1:  # even the reserve is used up
            self.journal.fail_readers(error)
            await asyncio.sleep(STORE_RETRY_SECONDS)
        self._repair, self._runner.deaf = None, False
        self.recover("failed", failure_of(error))
