"""When a turn has had enough: the user's limits, and an agent that goes round in circles."""

from collections import deque

from hostler.model.events import Event, Failure, Spend, TextDelta, ToolEnded, ToolStarted, Usage
from hostler.store import Record

LOOP_CALLS = 50
LOOP_VARIETY = 3
LONGEST_MESSAGE = 2**25  # characters, which are held until the turn ends
NOTHING = Spend()

TimeLeft = tuple[float, Failure]  # seconds, and what a turn is then stopped with


def over_limit(record: Record, usage: Spend = NOTHING) -> Failure | None:
    """`usage` is the running turn's, which the record does not hold yet. What descendants spend counts too."""
    settings = record.settings
    for whose, limits, spent in (
        ("turn", settings.turn_limits, usage + record.turn_charges),
        ("conversation", settings.limits, record.usage + usage + record.delegated),
    ):
        if limits.tokens and spent.input_tokens + spent.output_tokens >= limits.tokens:
            return _reached(whose, f"{limits.tokens:,} tokens")
        if limits.cost_usd and (spent.cost_usd or 0) >= limits.cost_usd:
            return _reached(whose, f"${limits.cost_usd:g}")
    return None


def time_left(record: Record, allowed: TimeLeft | None = None) -> TimeLeft | None:
    """For a new turn: the least of what its own limits leave and what it is `allowed`."""
    turn, whole = record.settings.turn_limits.seconds, record.settings.limits.seconds
    return soonest(
        (turn, _reached("turn", f"{turn:g} s")) if turn else None,
        (whole - record.seconds, _reached("conversation", f"{whole:g} s")) if whole else None,
        allowed,
    )


def soonest(*ends: TimeLeft | None) -> TimeLeft | None:
    return min(filter(None, ends), key=lambda end: end[0], default=None)


def _reached(whose: str, limit: str) -> Failure:
    way_on = "Send a prompt to go on" if whose == "turn" else "Raise the limit to go on"
    return Failure("limit", f"The {whose} reached its limit of {limit}. {way_on}.")


class LoopGuard:
    """Sees an agent that calls its model again and again with nothing new to show for it, or never ends a message."""

    def __init__(self) -> None:
        self._calls: dict[str, int] = {}
        self._results: deque[int] = deque(maxlen=LOOP_CALLS)
        self._silent_calls = 0
        self._message, self._characters = "", 0

    def check(self, event: Event) -> Failure | None:
        self._silent_calls = self._silent_calls + 1 if type(event) is Usage else 0
        if type(event) is TextDelta:
            earlier = self._characters if event.item == self._message else 0
            self._message, self._characters = event.item, earlier + len(event.text)
            if self._characters > LONGEST_MESSAGE:
                return _looping(f"wrote one message of more than {LONGEST_MESSAGE:,} characters")
        elif type(event) is ToolStarted:
            self._calls[event.item] = hash((event.name, repr(event.detail)))
        elif type(event) is ToolEnded and event.item in self._calls:
            self._results.append(hash((self._calls.pop(event.item), event.output, event.error)))
            if len(self._results) == LOOP_CALLS and len(set(self._results)) <= LOOP_VARIETY:
                return _looping(f"made {LOOP_CALLS} tool calls that only repeat each other, with the same results")
        return (
            _looping(f"called its model {LOOP_CALLS} times with no output")
            if self._silent_calls >= LOOP_CALLS
            else None
        )


def _looping(what: str) -> Failure:
    return Failure("loop", f"The agent {what}, so it was stopped. Send a prompt that tells it how to go on.")
