"""Files each event under its turn or its subagent, and closes what they leave open."""

from collections.abc import Callable

from hostler.host.history.journal import Journal
from hostler.host.history.subagents import Subagents
from hostler.host.turns import handover
from hostler.host.turns.limits import LoopGuard
from hostler.host.turns.turn import Turn
from hostler.model.errors import StoreFailed
from hostler.model.events import (
    Event,
    Failure,
    RequestClosed,
    RequestOpened,
    Spend,
    Status,
    TurnStarted,
    Usage,
    UserMessage,
)
from hostler.store import Record, Store


class Recorder:
    def __init__(self, store: Store, record: Record, on_failure: Callable[[StoreFailed], None]) -> None:
        self.store = store
        self.record = record
        self.journal = Journal(store, record, on_failure)
        self.subagents = Subagents.stored(store, record, self.journal.last_seq)
        self.turn: Turn | None = None
        self.looping: Failure | None = None
        self._loop_guard = LoopGuard()

    def log(self, event: Event) -> None:
        turn = self.turn
        if event.subagent and not isinstance(event, RequestOpened | RequestClosed):
            admitted = self.subagents.admit(event)
        else:
            admitted = [event] if not turn or turn.tally.admit(event) else []
        for each in admitted:
            self.journal.add(each, turn.number if turn else None)
            self.looping = self.looping or self._loop_guard.check(each)

    def log_from_below(self, event: Event) -> None:
        """News of a director's descendant, which says nothing of whether the director goes round in circles."""
        if self.turn:
            self.turn.tally.admit(event)
        self.journal.add(event, self.turn.number if self.turn else None)

    def forget_loop(self) -> None:
        self.looping, self._loop_guard = None, LoopGuard()

    def commit(self) -> StoreFailed | None:
        """To the disk. An error is returned, for those who have a caller to tell."""
        return self.journal.commit(durable=True)

    def open(self, turn: Turn) -> UserMessage | None:
        self.turn = turn
        self.forget_loop()
        return self._log_start(turn)

    def close(self, turn: Turn, status: Status, error: Failure | None, output: object = None) -> None:
        self.turn, self.record.last_status = None, status
        self._log_end(turn, status, error, output)
        self.commit()

    def skip(self, turn: Turn, status: Status, error: Failure | None) -> None:
        """A queued turn that will never run still starts and ends, so that whoever waits for it learns why."""
        self._log_start(turn)
        self._log_end(turn, status, error, None)

    def spend_between_turns(self, usage: Spend) -> None:
        if usage != Spend():
            self.record.usage += usage
            self.journal.save_record()
            self.log(Usage(usage))

    def end_subagents(self, status: Status) -> None:
        for event in self.subagents.end_all(status):
            self.journal.add(event, self.turn.number if self.turn else None)

    def reload(self) -> None:
        """Take the store's word for the open turn, the subagents and the requests, which no agent waits for now."""
        self.turn = None
        self.subagents = Subagents.stored(self.store, self.record, self.journal.last_seq)
        for cut in self.store.unfinished_turns(self.record):
            if cut.started:
                self.turn = Turn(cut.number)
                self.record.position = None
                for event in self.store.events(self.record, cut.started, self.journal.last_seq):
                    if event.turn == cut.number and not event.subagent:
                        self.turn.recovered_from = self.turn.recovered_from or event.time
                        self.turn.tally.admit(event)
        for request in self.store.open_requests(self.record):
            self.log(RequestClosed(request, "expired"))

    def _log_start(self, turn: Turn) -> UserMessage | None:
        self.journal.add(TurnStarted("user" if turn.prompt else "agent"), turn.number)
        if not turn.prompt:
            return None
        message = handover.message_for(self.record, turn.prompt)
        self.journal.add(message, turn.number)
        return message

    def _log_end(self, turn: Turn, status: Status, error: Failure | None, output: object) -> None:
        for event in turn.tally.closing_events(status, error, output):
            self.journal.add(event, turn.number)
        self.record.usage += turn.tally.usage.usage
        self.record.seconds += turn.seconds
