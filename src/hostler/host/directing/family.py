"""Conversations that direct others: who is whose, what they ask and spend together, and how they stop together."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from hostler.host.conversation import Conversation
from hostler.host.directing import ceiling
from hostler.host.directing.kin import Kin
from hostler.host.endings import WITH_PARENT
from hostler.host.launcher import Launcher
from hostler.host.turns import limits
from hostler.host.turns.turn import Turn
from hostler.model.errors import HostlerError, InvalidState, NotAllowed, NotFound
from hostler.model.events import Event, Failure, RequestClosed, RequestOpened, Spend
from hostler.model.failures import failure_of
from hostler.model.settings import Settings
from hostler.model.views import RequestInfo
from hostler.store import Record

MAX_DEPTH = 3  # generations below the first director
MAX_DESCENDANTS = 100
MAX_AT_WORK = 10


class Family:
    """All the families of a host."""

    def __init__(self, launcher: Launcher, find: Callable[[str], Conversation], active: set[Conversation]) -> None:
        self._launcher = launcher
        self._find = find
        self._active = active
        self._closing: set[asyncio.Future[Any]] = set()
        self._told: dict[str, list[Conversation]] = {}  # of each open request from below
        self.outsiders: dict[str, Conversation] = {}  # each stands in for the caller of a `hostler mcp`

    def join(self, conversation: Conversation) -> None:
        conversation.journal.on_commit.append(partial(self._pass_up, conversation))
        conversation.kin = Kin(
            on_change=partial(self._charge, conversation),
            objection=partial(self._objection, conversation),
            close_children=partial(self._close_below, conversation),
        )
        conversation.slot.on_crash = conversation.kin.close_children

    def above(self, record: Record) -> list[Conversation]:
        """Its parent, that one's parent, and so on."""
        line = []
        with suppress(NotFound):  # a `hostler mcp` that has ended
            while record.parent:
                line.append(parent := self.outsiders.get(record.parent) or self._find(record.parent))
                record = parent.record
        return line

    def ceilings(self, record: Record) -> list[Settings]:
        return [each.record.settings for each in self.above(record)]

    def active_below(self, conversation: Conversation) -> list[Conversation]:
        return [each for each in self._active if conversation in self.above(each.record)]

    def requests_below(self, director: Conversation) -> list[RequestInfo]:
        """Those that wait for whoever follows `director`."""
        return [
            replace(info, child=info.conversation, subagent=None)
            for each in (self.active_below(director) if director.record.descendants else ())
            for info in each.requests.infos()
            if director in self._told.get(info.id, ())
        ]

    @contextmanager
    def admitting(self, record: Record) -> Iterator[None]:
        """Count a child that is made in the block. It counts from the start, since many can be made at once."""
        line = self.above(record)
        if len(line) + record.settings.director > MAX_DEPTH:
            raise NotAllowed(f"Children go {MAX_DEPTH} generations deep, so this one cannot direct. Leave that out.")
        if line and line[-1].record.descendants >= MAX_DESCENDANTS:
            raise NotAllowed(
                f"{line[-1].record.id} has {MAX_DESCENDANTS} descendants, the limit. "
                "Prompt one of those, or have the user remove some with `hostler rm`."
            )
        _count(line, 1)
        try:
            yield
        except BaseException:
            _count(line, -1)
            raise

    def make_room(self, child: Conversation) -> None:
        """For a prompt to `child`. Idle agents give way, and the next prompt resumes them."""
        others = [each for each in self.active_below(self.above(child.record)[-1]) if each is not child]
        idle = sorted((each for each in others if not each.busy), key=lambda each: each.record.updated)
        if len(others) - len(idle) >= MAX_AT_WORK:
            raise InvalidState(f"{MAX_AT_WORK} conversations are at work, the limit. Await one, or stop one.")
        for each in idle[: max(0, len(others) + 1 - MAX_AT_WORK)]:
            if agent := each.slot.live:
                agent.begin_end()

    def leave(self, record: Record, others: Iterable[Record]) -> None:
        """It is removed. Its children pass to its parent, and what it has spent stays spent."""
        _count(self.above(record), -1)
        for child in (self._find(other.id) for other in others if other.parent == record.id):
            child.record.parent = record.parent
            child.save()

    async def settle(self) -> None:
        await asyncio.gather(*self._closing)

    def _close_below(self, conversation: Conversation, why: Failure = WITH_PARENT) -> asyncio.Future[Any]:
        below = self.active_below(conversation) if conversation.record.descendants else ()
        closing = asyncio.gather(*(each.close(why) for each in below), return_exceptions=True)
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        return closing

    def _pass_up(self, conversation: Conversation, events: Sequence[Event]) -> None:
        """A permission that a director cannot give goes into its log too, for whoever follows it to answer."""
        for event in events:
            if isinstance(event, RequestOpened) and not event.child:
                asked = conversation.requests.open.get(event.request) if event.kind == "permission" else None
                line = self.above(conversation.record)
                told = [each for each in line if asked and not each.requests.needs_no_asking(asked)]
                self._told[event.request] = told
                for each in told:
                    each.hear(replace(event, child=event.conversation, item=None, subagent=None))
            elif isinstance(event, RequestClosed):
                told = self._told.setdefault(event.request, self.above(conversation.record))  # any, after a restart
                if conversation not in told:
                    for each in told:
                        each.hear(replace(event, subagent=None))
                    del self._told[event.request]

    def _objection(self, conversation: Conversation, turn: Turn) -> Failure | None:
        """Whatever has been configured, forked or handed over since, a turn begins within what those above have."""
        record = conversation.record
        record.turn_charges = Spend()
        if not (line := self.above(record)):
            return None
        record.settings = ceiling.narrowed(record.settings, [each.record.settings for each in line])
        try:
            check_place(record)
            self._launcher.check_features(record)
        except HostlerError as error:
            return failure_of(error)
        turn.allowed = limits.soonest(*map(_time_below, line))
        if turn.allowed and turn.allowed[0] <= 0:
            return turn.allowed[1]
        return next((_because_of(each, reached) for each in line if (reached := _limit_of(each))), None)

    def _charge(self, conversation: Conversation) -> None:
        """Pass what it has spent up the line, and stop all below whoever has reached a limit."""
        record = conversation.record
        spent = record.usage + conversation.turn_usage
        if not (news := _beyond(spent, record.charged)):
            return
        record.charged, line = spent, self.above(record)
        for each in line:
            each.charge(news)
        conversation.save()
        for each in (*reversed(line), conversation):
            if reached := _limit_of(each):
                each.halt(reached)
                self._close_below(each, _because_of(each, reached))
                return


def check_place(record: Record) -> None:
    if (real := os.path.realpath(record.root)) != record.root:
        raise NotAllowed(f"The workspace {record.root} now leads to {real}. Put it back.")


def _count(line: Iterable[Conversation], change: int) -> None:
    for each in line:
        each.record.descendants += change
        each.save()


def _limit_of(conversation: Conversation) -> Failure | None:
    return limits.over_limit(conversation.record, conversation.turn_usage)


def _time_below(director: Conversation) -> limits.TimeLeft | None:
    left = limits.time_left(director.record)
    return left and (left[0] - director.turn_seconds, _because_of(director, left[1]))


def _because_of(director: Conversation, reached: Failure) -> Failure:
    return Failure(reached.code, f"It spends from the budget of {director.record.id}. {reached}")


def _beyond(spent: Spend, earlier: Spend) -> Spend | None:
    cost = max(0, (spent.cost_usd or 0) - (earlier.cost_usd or 0))
    news = Spend(
        max(0, spent.input_tokens - earlier.input_tokens),
        max(0, spent.output_tokens - earlier.output_tokens),
        max(0, spent.cached_input_tokens - earlier.cached_input_tokens),
        cost or None,
    )
    return None if news == Spend() else news
