"""Conversations, their turns and requests, and the event log. One writer."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from hostler.model.events import (
    Event,
    Outcome,
    RequestClosed,
    RequestOpened,
    Spend,
    TurnEnded,
    TurnStarted,
    decode_event,
)
from hostler.model.prompts import Prompt
from hostler.model.settings import Settings
from hostler.store.database import Database

PAGE_EVENTS = 1000
PAGE_BYTES = 2**20

# A turn or an event is keyed by `conversation * SPAN + number`, so an append touches one B-tree and no index.
SPAN = 2**32


class Record(Struct, kw_only=True):
    """A conversation, apart from its events."""

    key: int = 0
    id: str
    cwd: str  # as the caller gave it
    root: str  # with links resolved, once: a link that is moved later does not move the sandbox
    settings: Settings
    message_prefix: str = ""
    title: str = ""
    session: str | None = None
    login: str | None = None
    grants: list[str] = []
    turns: int = 0
    usage: Spend = Spend()
    archived: bool = False
    created: str
    updated: str

    def at(self, number: int) -> int:
        return self.key * SPAN + number

    @property
    def keys(self) -> tuple[int, int]:
        return self.at(0), self.at(SPAN - 1)


class UnfinishedTurn(Struct, frozen=True):
    number: int
    prompt: Prompt | None  # while it is queued
    started: int | None  # the `seq` of its `turn.started`


_decode_record = msgspec.json.Decoder(Record).decode


class Store:
    def __init__(self, path: str | None) -> None:
        self.database = Database(path)
        self._query = self.database.query

    def create(self, record: Record) -> None:
        with self.database:
            self._query("INSERT INTO conversations (id, record) VALUES (?, '')", record.id)
            [(record.key,)] = self._query("SELECT last_insert_rowid()")
            self.save(record)

    def save(self, record: Record) -> None:
        self._query("UPDATE conversations SET record = ? WHERE key = ?", msgspec.json.encode(record), record.key)

    def remove(self, record: Record) -> None:
        with self.database:
            self._query("DELETE FROM events WHERE key BETWEEN ? AND ?", *record.keys)
            self._query("DELETE FROM turns WHERE key BETWEEN ? AND ?", *record.keys)
            self._query("DELETE FROM requests WHERE opened BETWEEN ? AND ?", *record.keys)
            self._query("DELETE FROM conversations WHERE key = ?", record.key)
        self.database.sync()

    def find(self, prefix: str, limit: int = 5) -> list[Record]:
        statement = "SELECT record FROM conversations WHERE id >= ?1 AND id < ?1 || '~' LIMIT ?2"
        return [_decode_record(record) for (record,) in self._query(statement, prefix, limit)]

    def records(self) -> list[tuple[Record, int]]:
        """Each conversation with its last `seq`."""
        last = f"SELECT max(key) % {SPAN} FROM events WHERE key > c.key * {SPAN} AND key < (c.key + 1) * {SPAN}"
        rows = self._query(f"SELECT record, ({last}) FROM conversations AS c")
        return [(_decode_record(record), seq or 0) for record, seq in rows]

    def unsettled(self) -> list[Record]:
        """The conversations with a turn that has not ended, or a request that has not closed."""
        turns = f"SELECT key / {SPAN} FROM turns WHERE ended IS NULL"
        requests = f"SELECT opened / {SPAN} FROM requests WHERE outcome IS NULL"
        rows = self._query(f"SELECT record FROM conversations WHERE key IN ({turns} UNION {requests})")
        return [_decode_record(record) for (record,) in rows]

    def enqueue(self, record: Record, prompt: Prompt) -> None:
        """Store `record` and the prompt of its newest turn."""
        self.database.reserve()
        with self.database:
            encoded = msgspec.json.encode(prompt)
            self._query("INSERT INTO turns (key, prompt) VALUES (?, ?)", record.at(record.turns), encoded)
            self.save(record)

    def unfinished_turns(self, record: Record) -> list[UnfinishedTurn]:
        statement = "SELECT key, prompt, started FROM turns WHERE ended IS NULL AND key BETWEEN ? AND ? ORDER BY key"
        return [
            UnfinishedTurn(key % SPAN, prompt and msgspec.json.decode(prompt, type=Prompt), started)
            for key, prompt, started in self._query(statement, *record.keys)
        ]

    def end_of_turn(self, record: Record, number: int) -> int | None:
        """The `seq` of the turn's `turn.ended`."""
        rows = self._query("SELECT ended FROM turns WHERE key = ?", record.at(number))
        return int(rows[0][0]) if rows and rows[0][0] else None

    def open_requests(self, record: Record) -> dict[str, int]:
        """Each with the `seq` of its `request.opened`."""
        rows = self._query(
            "SELECT id, opened FROM requests WHERE outcome IS NULL AND opened BETWEEN ? AND ?", *record.keys
        )
        return {request: opened % SPAN for request, opened in rows}

    def outcome(self, request: str) -> Outcome | None:
        rows = self._query("SELECT outcome FROM requests WHERE id = ?", request)
        return rows[0][0] if rows else None

    def append(self, record: Record, events: Sequence[Event], *, save: bool) -> list[bytes]:
        """Commit events, what follows from them and, with `save`, the record. Returns the events as stored."""
        bodies = [msgspec.json.encode(event) for event in events]
        with self.database:
            self.database.insert_many("INSERT INTO events VALUES (?, ?)", enumerate(bodies, record.at(events[0].seq)))
            for event in events:
                self._index(record, event)
            if save:
                self.save(record)
        return bodies

    def _index(self, record: Record, event: Event) -> None:
        match event:
            case TurnStarted(turn=int(turn)):
                self._query("REPLACE INTO turns (key, started) VALUES (?, ?)", record.at(turn), event.seq)
            case TurnEnded(turn=int(turn)):
                self._query("UPDATE turns SET ended = ? WHERE key = ?", event.seq, record.at(turn))
            case RequestOpened(request):
                self._query("INSERT INTO requests VALUES (?, ?, NULL)", request, record.at(event.seq))
            case RequestClosed(request, outcome):
                self._query("UPDATE requests SET outcome = ? WHERE id = ?", outcome, request)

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
