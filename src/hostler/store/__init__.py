"""Conversations, their turns, requests and subagents, and the event log. One writer."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from hostler.model.dialogue import Bare
from hostler.model.events import (
    Event,
    Outcome,
    RequestClosed,
    RequestOpened,
    SubagentUpdated,
    TurnEnded,
    TurnStarted,
    Usage,
    decode_event,
)
from hostler.store.database import Database
from hostler.store.listing import Listing
from hostler.store.records import SPAN, Position, Queued, Record, StoredTurn, decode_record
from hostler.store.schedules import StoredSchedules
from hostler.store.search import SearchIndex
from hostler.store.tables import Calls, Spending, StoredDevices, StoredTokens, Switches, Workspaces

__all__ = ["PAGE_BYTES", "PAGE_EVENTS", "Position", "Queued", "Record", "Store"]

PAGE_EVENTS = 1000
PAGE_BYTES = 2**20

# The fields of a record that are columns too, for `Listing` and for recovery.
_COLUMNS = (
    *("draft", "updated", "archived", "restoring", "workspace", "root", "session"),
    *("origin", "ancestor", "parent", "repository"),
)
_SAVE = f"UPDATE conversations SET {' = ?, '.join(_COLUMNS)} = ?, record = ? WHERE key = ?"

_columns_of = attrgetter(*_COLUMNS)
_encode = msgspec.json.encode
_decode_subagent = msgspec.json.Decoder(SubagentUpdated).decode


class Store:
    def __init__(self, path: str | None) -> None:
        self.database = Database(path)
        self.listing = Listing(self.database)
        self.workspaces = Workspaces(self.database)
        self.spending = Spending(self.database)
        self.tokens = StoredTokens(self.database)
        self.devices = StoredDevices(self.database)
        self.switches = Switches(self.database)
        self.schedules = StoredSchedules(self.database)
        self.search = SearchIndex(self.database)
        self.calls = Calls(self.database)
        self.on_change: Callable[[str, bool], None] = lambda id, removed: None  # not called for a streamed word
        self._query = self.database.query

    def create(self, record: Record) -> None:
        with self.database:
            self._query("INSERT INTO conversations (id, draft, record) VALUES (?, 1, '')", record.id)
            [(record.key,)] = self._query("SELECT last_insert_rowid()")
            self.save(record)

    def save(self, record: Record) -> None:
        if record.settings.bare and record.session:  # it may be large, and no later process can use it
            record = replace(record, settings=replace(record.settings, bare=Bare()))
        self._query(_SAVE, *_columns_of(record), _encode(record), record.key)
        self.on_change(record.id, False)

    def remove(self, record: Record) -> None:
        with self.database:
            self.search.remove(record)
            self._query("DELETE FROM events WHERE key BETWEEN ? AND ?", *record.keys)
            self._query("DELETE FROM turns WHERE key BETWEEN ? AND ?", *record.keys)
            self._query("DELETE FROM requests WHERE opened BETWEEN ? AND ?", *record.keys)
            self._query("DELETE FROM subagents WHERE conversation = ?", record.key)
            self._query("DELETE FROM conversations WHERE key = ?", record.key)
        self.search.grown.discard(record.id)
        self.on_change(record.id, True)
        self.database.sync()

    def find(self, prefix: str) -> list[Record]:
        """A few of those whose id begins with `prefix`."""
        return self._records("id >= ?1 AND id < ?1 || '~' AND NOT draft LIMIT 5", prefix)

    def drafts(self) -> list[Record]:
        return self._records("draft")

    def unsettled(self) -> list[Record]:
        """The conversations with a turn that has not ended, an open request, a running subagent or half a rewind."""
        turns = f"SELECT key / {SPAN} FROM turns WHERE ended IS NULL"
        requests = f"SELECT opened / {SPAN} FROM requests WHERE outcome IS NULL"
        subagents = "SELECT conversation FROM subagents WHERE running_since"
        rewinds = "SELECT key FROM conversations WHERE restoring"
        return self._records(f"key IN ({turns} UNION {requests} UNION {subagents} UNION {rewinds})")

    def _records(self, condition: str, *values: object) -> list[Record]:
        rows = self._query(f"SELECT record FROM conversations WHERE {condition}", *values)
        return [decode_record(record) for (record,) in rows]

    def enqueue(self, record: Record, queued: Queued) -> None:
        """Store `record` and the prompt of its newest turn."""
        self.database.reserve()
        with self.database:
            self._query("INSERT INTO turns (key, queued) VALUES (?, ?)", record.at(record.turns), _encode(queued))
            self.save(record)

    def turn(self, record: Record, number: int) -> StoredTurn | None:
        return next(iter(self._turns("key = ?", record.at(number))), None)

    def last_ended_turn(self, record: Record) -> StoredTurn | None:
        return next(iter(self._turns("key BETWEEN ? AND ? AND ended ORDER BY ended DESC LIMIT 1", *record.keys)), None)

    def ended_turns(self, record: Record) -> Iterator[StoredTurn]:
        """The last to end comes first. Each is read only when it is wanted, since a fork wants few of thousands."""
        statement = "SELECT key FROM turns WHERE key BETWEEN ? AND ? AND ended ORDER BY ended DESC"
        for (key,) in self._query(statement, *record.keys):
            yield from self._turns("key = ?", key)

    def unfinished_turns(self, record: Record) -> list[StoredTurn]:
        return self._turns("ended IS NULL AND key BETWEEN ? AND ? ORDER BY key", *record.keys)

    def _turns(self, condition: str, *values: object) -> list[StoredTurn]:
        rows = self._query(f"SELECT key, queued, started, ended, position FROM turns WHERE {condition}", *values)
        return [
            StoredTurn(
                key % SPAN,
                msgspec.json.decode(queued or b"null", type=Queued | None),
                started,
                ended,
                msgspec.json.decode(position or b"null", type=Position | None),
            )
            for key, queued, started, ended, position in rows
        ]

    def open_requests(self, record: Record) -> dict[str, int]:
        """Each with the `seq` of its `request.opened`."""
        statement = "SELECT id, opened FROM requests WHERE outcome IS NULL AND opened BETWEEN ? AND ?"
        return {request: opened % SPAN for request, opened in self._query(statement, *record.keys)}

    def outcome(self, request: str) -> Outcome | None:
        """Of a request that no agent waits for. A full disk may have kept its expiry from being stored so far."""
        rows = self._query("SELECT coalesce(outcome, 'expired') FROM requests WHERE id = ?", request)
        return rows[0][0] if rows else None

    def subagents(self, record: Record) -> list[tuple[SubagentUpdated, int | None]]:
        """Each one's updates, merged, and the `seq` since which it runs."""
        rows = self._query(
            "SELECT body, running_since FROM subagents WHERE conversation = ? ORDER BY rowid", record.key
        )
        return [(_decode_subagent(body), since) for body, since in rows]

    def append(self, record: Record, events: Sequence[Event], *, save: bool) -> list[bytes]:
        """Commit events, what follows from them and, with `save`, the record. Returns the events as stored."""
        bodies = [_encode(event) for event in events]
        self.search.note_growth(record.id)
        if len(events) == 1 and not save and type(events[0]) not in _INDEXERS:  # a streamed word, which a user awaits
            self._query("INSERT INTO events VALUES (?, ?)", record.at(events[0].seq), bodies[0])
            return bodies
        with self.database:
            self.database.insert_many("INSERT INTO events VALUES (?, ?)", enumerate(bodies, record.at(events[0].seq)))
            for event in events:
                if index := _INDEXERS.get(type(event)):
                    index(self, record, event)
                    self.on_change(record.id, False)
            if save:
                self.save(record)
        return bodies

    def _start_turn(self, record: Record, event: TurnStarted) -> None:
        self._query("REPLACE INTO turns (key, started) VALUES (?, ?)", record.at(event.turn or 0), event.seq)

    def _end_turn(self, record: Record, event: TurnEnded) -> None:
        statement = "UPDATE turns SET ended = ?, position = ? WHERE key = ?"
        self._query(statement, event.seq, _encode(record.position), record.at(event.turn or 0))
        if not (record.draft or record.settings.bare):  # a copy costs nothing, and a bare one's host lives in memory
            self.spending.add(record, event.time, event.usage, turns=1)

    def _spend_between_turns(self, record: Record, event: Usage) -> None:
        if event.turn is None and not (record.draft or record.settings.bare):
            self.spending.add(record, event.time, event.usage, turns=0)

    def _open_request(self, record: Record, event: RequestOpened) -> None:
        if not event.child:
            self._query("INSERT INTO requests VALUES (?, ?, NULL)", event.request, record.at(event.seq))

    def _close_request(self, record: Record, event: RequestClosed) -> None:
        self._query("UPDATE requests SET outcome = ? WHERE id = ?", event.outcome, event.request)

    def _update_subagent(self, record: Record, event: SubagentUpdated) -> None:
        key = (record.key, event.subagent)
        if event.status == "removed":
            self._query("DELETE FROM subagents WHERE conversation = ? AND id = ?", *key)
            return
        rows = self._query("SELECT body, running_since FROM subagents WHERE conversation = ? AND id = ?", *key)
        merged = event.over(_decode_subagent(rows[0][0])) if rows else event
        since = (rows and rows[0][1]) or event.seq if merged.status == "running" else None
        otherwise = "ON CONFLICT (conversation, id) DO UPDATE SET running_since = ?3, body = ?4"
        self._query(f"INSERT INTO subagents VALUES (?1, ?2, ?3, ?4) {otherwise}", *key, since, _encode(merged))

    def last_seq(self, record: Record) -> int:
        [(key,)] = self._query("SELECT max(key) FROM events WHERE key BETWEEN ? AND ?", *record.keys)
        return int(key or 0) % SPAN

    def page(self, record: Record, first: int, last: int, *, newest: bool = False) -> list[bytes]:
        """The oldest or newest of the events `first` to `last` that fit a page, and at least one. Oldest first."""
        order = "DESC" if newest else "ASC"
        sizes = f"SELECT length(body) FROM events WHERE key BETWEEN ? AND ? ORDER BY key {order} LIMIT {PAGE_EVENTS}"
        count = total = 0
        for (size,) in self._query(sizes, record.at(first), record.at(last)):
            total += size
            if count and total > PAGE_BYTES:
                break
            count += 1
        start = record.at(last - count + 1 if newest else first)
        rows = self._query("SELECT body FROM events WHERE key >= ? ORDER BY key LIMIT ?", start, count)
        return [body for (body,) in rows]

    def events(self, record: Record, first: int, last: int, *, newest_first: bool = False) -> Iterator[Event]:
        """Read a page at a time."""
        while page := self.page(record, first, last, newest=newest_first):
            yield from map(decode_event, reversed(page) if newest_first else page)
            first, last = (first, last - len(page)) if newest_first else (first + len(page), last)


_INDEXERS: dict[type[Event], Callable[[Store, Record, Any], None]] = {
    TurnStarted: Store._start_turn,
    TurnEnded: Store._end_turn,
    Usage: Store._spend_between_turns,
    RequestOpened: Store._open_request,
    RequestClosed: Store._close_request,
    SubagentUpdated: Store._update_subagent,
}
