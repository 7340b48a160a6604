"""The one turn machine.

A turn opens in `begin` and closes in `end`, both synchronous, so no order of events can end it twice. All the
waiting is done by tasks of the turn: `_dispatch` hands its prompt over, `_judge` runs its check, `_halt` stops it,
and `_conclude` takes a checkpoint and looks for what its tools have planted.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from hostler.agents.damage import storable
from hostler.agents.signals import Asked, Background, Finished, Signal, Spent, Withdrawn, Woke
from hostler.host.endings import as_agent_error
from hostler.host.files import Files
from hostler.host.history.recorder import Recorder
from hostler.host.inventory import with_login_path
from hostler.host.launcher import Launcher
from hostler.host.slot import Slot
from hostler.host.turns import handover, limits, verdicts
from hostler.host.turns.checkpointer import Checkpointer
from hostler.host.turns.courier import STOP_SECONDS, Courier
from hostler.host.turns.lookout import Lookout
from hostler.host.turns.requests import Requests
from hostler.host.turns.turn import Phase, Turn, shows_work
from hostler.model.errors import AgentFailed, HostlerError, NotLoggedIn
from hostler.model.events import BaseEvent, Failure, Notice, Status, ToolEnded, ToolStarted, Usage, UserMessage
from hostler.model.failures import failure_of
from hostler.model.prompts import Deny, Prompt
from hostler.store import Position


class Runner:
    """Runs the turns that it is given, one at a time. It calls `on_end` after each, and `on_change` after any news."""

    def __init__(
        self,
        launcher: Launcher,
        recorder: Recorder,
        slot_of: Callable[[str], Slot],
        on_end: Callable[[Turn, Failure | None], None],
        on_change: Callable[[], None],
    ) -> None:
        self._launcher = launcher
        self._recorder = recorder
        self._record = recorder.record
        self._on_end = on_end
        self._on_change = on_change
        self._background = False
        self._lookout = Lookout(self._record)
        self.requests = Requests(self._record, recorder.log)
        self.slot = Slot(launcher, self._record, slot_of, self._on_signals, self._on_agent_end, on_change)
        self.files = Files(launcher, recorder, self.slot)
        self.checkpointer = Checkpointer(self.files)
        self.courier = Courier(
            launcher, recorder, self.slot, self.checkpointer, self._lookout, lambda: self.has_background_work
        )
        self.woken = False  # the agent works on something of its own
        self.deaf = False  # the store has failed, so nothing that the agent says can be kept

    @property
    def turn(self) -> Turn | None:
        return self._recorder.turn

    @property
    def has_background_work(self) -> bool:
        return self._background or bool(self._recorder.subagents.running)

    def begin(self, turn: Turn) -> None:
        journal = self._recorder.journal
        earlier = journal.last_seq
        self.checkpointer.begin(turn)
        if message := self._recorder.open(turn):
            turn.dispatch = asyncio.create_task(self._dispatch(turn, message, earlier))
        else:
            self._run(turn)
        # Committed before the agent has the prompt, so that no crash makes it run twice; synced while it reads it.
        journal.save_record()
        journal.commit()
        asyncio.get_running_loop().call_soon(journal.sync)

    def end(self, turn: Turn, status: Status, error: Failure | None, output: object = None) -> None:
        if self.deaf or turn is not self.turn:  # after a store failure, the repair alone ends the turn
            return
        turn.cancel_tasks()
        self.requests.expire(lambda asked: not asked.subagent)
        for notice in self._lookout.report(turn):
            self._recorder.log(notice)
        error = error and with_login_path(error, self._launcher, self._record, self.slot.caller)
        self._recorder.close(turn, status, error, output)
        self.checkpointer.end(turn)  # last, so that readers are woken before its work is done
        self._on_end(turn, error)

    def stop(self, turn: Turn, status: Status = "stopped", error: Failure | None = None) -> asyncio.Task[None]:
        """The first reason to stop a turn is the one that it ends with."""
        if not turn.halt:
            if turn.phase in (Phase.STARTING, Phase.CHECKING):
                turn.cancel_tasks()
                if not self.woken:
                    turn.agent_finished.set()
            turn.phase = Phase.STOPPING
            turn.halt = asyncio.create_task(self._halt(turn, status, error))
            self.requests.expire()
        return turn.halt

    async def steer(self, turn: Turn, prompt: Prompt) -> None:
        async with turn.steering:
            try:
                await self.courier.steer(turn, prompt)
            finally:
                if (held := turn.held_end) and turn is self.turn:
                    turn.held_end = None
                    self._finish(turn, held)

    async def _dispatch(self, turn: Turn, message: UserMessage, earlier: int) -> None:
        if failure := self._limit_reached():
            self.stop(turn, "stopped", failure)
            return
        try:
            await self.courier.prompt(turn, message, earlier, self._run)
        except Exception as error:
            turn.agent_finished.set()
            self.stop(turn, "failed", failure_of(as_agent_error(error)))  # it may have the prompt all the same

    def _run(self, turn: Turn) -> None:
        turn.run()
        self._record.position = None
        if not turn.deadline and (left := limits.time_left(self._record, allowed=turn.allowed)):
            turn.deadline = asyncio.get_running_loop().call_later(left[0], self.stop, turn, "stopped", left[1])

    def _limit_reached(self) -> Failure | None:
        left = limits.time_left(self._record)
        return left[1] if left and left[0] <= 0 else limits.over_limit(self._record)

    def _finish(self, turn: Turn, finished: Finished) -> None:
        if finished.anchor and self._record.session and self._record.settings.persistent:
            self._record.position = Position(self._record.agent, self._record.session, finished.anchor)
        if turn.phase is Phase.STOPPING:
            turn.agent_finished.set()
        elif finished.status == "completed":
            self._judge(turn)
        else:
            agent, error = self.slot.live, finished.error
            self._conclude(turn, finished.status, error)
            if agent and error and error.code == NotLoggedIn.code and self.turn in (None, turn):
                agent.begin_end()  # a process reads its login once

    def _conclude(self, turn: Turn, status: Status, error: Failure | None, output: object = None) -> None:
        """End the turn, after a look at the workspace if one is due. What the agent says meanwhile comes after it."""

        async def look_and_end() -> None:
            await self._look(turn)
            self.end(turn, status, error, output)
            self._on_signals(turn.put_off or ())

        if self._lookout.due or self.checkpointer.due:
            turn.phase, turn.put_off = Phase.STOPPING, []
            turn.halt = asyncio.create_task(look_and_end())
            self.requests.expire(lambda asked: not asked.subagent)
        else:
            self.end(turn, status, error, output)

    async def _look(self, turn: Turn) -> None:
        self.checkpointer.finish(turn)
        await self._lookout.look()
        await self.checkpointer.ready()

    def _judge(self, turn: Turn) -> None:
        verdict = verdicts.on_answer(turn)

        async def check() -> None:
            caller, log = self.slot.caller, self._recorder.log
            async with self.checkpointer.checking(alone=not self.has_background_work):
                objection = await verdicts.on_work(turn, self._launcher, self._record, caller, log)
            self._follow(turn, objection or verdict)

        if isinstance(verdict, verdicts.Accepted) and turn.prompt and turn.prompt.check:
            self._saw_tool()
            turn.phase, turn.checking = Phase.CHECKING, asyncio.create_task(check())
        else:
            self._follow(turn, verdict)

    def _follow(self, turn: Turn, verdict: verdicts.Verdict) -> None:
        match verdict:
            case verdicts.Accepted(output):
                self._conclude(turn, "completed", None, output)
            case Failure():
                self._conclude(turn, "failed", verdict)
            case verdicts.Objection(text, evidence):
                turn.phase, earlier = Phase.STARTING, self._recorder.journal.last_seq
                self._recorder.log(message := handover.message_for(self._record, Prompt(text)))
                turn.dispatch = asyncio.create_task(
                    self._dispatch(turn, replace(message, text=text + evidence), earlier)
                )

    def _saw_tool(self) -> None:
        self._lookout.saw_tool(self.slot.live)
        self.checkpointer.saw_tool()

    async def _halt(self, turn: Turn, status: Status, error: Failure | None) -> None:
        """Ask the agent first. If the turn or its commands outlast the wait, end the tree."""
        agent, quiet = self.slot.live, False
        self.slot.tools.cancel()
        if turn.checking:
            await asyncio.wait([turn.checking])
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await turn.wind_down(agent)
                quiet = agent is not None and agent.session is not None and not agent.error
        if not quiet:
            await self.slot.release(polite=False)
        await self._look(turn)
        self.end(turn, status, error)

    def _on_signals(self, signals: Sequence[Signal]) -> None:
        for signal in map(storable, signals):
            if self.deaf:
                return
            turn = self.turn
            if turn and turn.put_off is not None:
                turn.put_off.append(signal)
                continue
            if isinstance(signal, ToolStarted | ToolEnded):
                self._saw_tool()
            if turn and turn.new_session and shows_work(signal):
                self._record.session, turn.new_session = turn.new_session, None
                self._recorder.journal.save_record()
            if not isinstance(signal, BaseEvent):
                self._on_fact(signal, turn)
                self._on_change()
            elif signal.subagent:
                self._recorder.log(signal)
                self._on_change()
            elif (turn and turn.phase is not Phase.STOPPING) or _is_told_once(signal):
                self._recorder.log(signal)
            elif turn and isinstance(signal, ToolStarted):  # it crossed the stop on its way, and must be waited for
                turn.tally.ran_tools = True
            if failure := self._recorder.looping:
                self._recorder.forget_loop()
                self._enough(failure)

    def _enough(self, reason: Failure) -> None:
        """Stop the turn, or between turns, the background work."""
        if self.turn:
            self.stop(self.turn, "stopped", reason)
        elif agent := self.slot.live:
            self._recorder.log(Notice("warning", f"Background work was ended. {reason}"))
            agent.begin_end()

    def _on_fact(self, fact: Signal, turn: Turn | None) -> None:
        match fact:
            case Asked(key) if agent := self.slot.live:
                if turn and turn.phase is Phase.STOPPING:
                    agent.reply(key, Deny())
                elif reply := self.requests.ask(fact):
                    agent.reply(key, reply)
            case Withdrawn(key):
                self.requests.expire(lambda asked: asked.key == key)
            case Spent(usage, used, most) if turn:
                last = turn.tally.usage
                used, most = used or last.context_used, most or last.context_max
                self._recorder.log(Usage(last.usage + usage, used, most, last.delegated))
                if failure := limits.over_limit(self._record, turn.tally.usage.usage):
                    self._enough(failure)
            case Spent(usage):
                self._recorder.spend_between_turns(usage)
                if failure := limits.over_limit(self._record):
                    self._enough(failure)
            case Background(active):
                self._background = active
            case Woke():
                self.woken = True
            case Finished():
                self.woken = False
                if turn and turn.phase is Phase.RUNNING and turn.steering.locked():
                    turn.held_end = fact
                elif turn and turn.phase in (Phase.RUNNING, Phase.STOPPING):
                    self._finish(turn, fact)

    def _on_agent_end(self, error: HostlerError) -> None:
        self.woken = self._background = False
        if self.deaf:
            return
        self.requests.expire()
        self._recorder.end_subagents("failed" if isinstance(error, AgentFailed) else "stopped")
        turn = self.turn
        if turn and turn.phase is Phase.RUNNING:
            self._conclude(turn, "failed", failure_of(error))
        elif turn and turn.phase is Phase.STOPPING:
            turn.agent_finished.set()
            if turn.put_off:  # anything else would be taken for news of the next agent
                turn.put_off = [signal for signal in turn.put_off if isinstance(signal, Spent)]
            if turn.dispatch:
                turn.dispatch.cancel()


def _is_told_once(event: BaseEvent) -> bool:
    return isinstance(event, Notice) and event.kind == "host_refused"
