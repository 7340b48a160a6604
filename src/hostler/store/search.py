"""The full-text index. It is brought up to date for a search, so that a turn never waits for it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from hostler.model.details import subject
from hostler.model.events import Event, TextDelta, TextRetracted, ToolEnded, ToolStarted, UserMessage
from hostler.model.times import timestamp
from hostler.model.views import Hit
from hostler.store.database import Database
from hostler.store.records import LAST_SEQ, Record
from hostler.store.words import composed, excerpt, fold

MAX_PASSAGE = 2**20  # characters
GROWN_KEPT = 1000
PER_MILLISECOND = 2**20  # a passage's id begins with its time, so the index gives the newest first without sorting

Role = Literal["user", "agent", "tool"]


class _Edit(Struct):
    """What a page of events does to one passage: a message, or the subject of a tool call."""

    role: Role
    first: Event
    texts: list[str]
    replaces: bool


class SearchIndex:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._query = database.query
        self.grown: set[str] = set()  # the conversations whose newest events may not be indexed
        self._surveyed = False

    def note_growth(self, id: str) -> None:
        if len(self.grown) >= GROWN_KEPT:  # nobody searches, so the next who does can survey them
            self.grown.clear()
            self._surveyed = False
        self.grown.add(id)

    async def behind(self) -> list[str]:
        """A survey looks at every conversation, for what earlier hosts left or this one has let go of."""
        if not self._surveyed:
            conversations = "conversations AS c LEFT JOIN search_marks ON conversation = key"
            statement = f"SELECT id FROM {conversations} WHERE ({LAST_SEQ}) > coalesce(seq, 0)"
            self._surveyed = True  # first, as `note_growth` may take it back meanwhile
            try:
                self.grown.update(id for (id,) in await self._database.query_aside(statement))
            except BaseException:
                self._surveyed = False
                raise
        return list(self.grown)

    def mark(self, record: Record) -> int:
        """The `seq` up to which it is indexed."""
        [(seq,)] = self._query("SELECT coalesce(max(seq), 0) FROM search_marks WHERE conversation = ?", record.key)
        return int(seq)

    def add(self, record: Record, events: Sequence[Event]) -> None:
        """The events that follow the mark."""
        with self._database:
            for item, edit in _edits(events).items():
                self._apply(record, item, edit)
            self._query("REPLACE INTO search_marks VALUES (?, ?)", record.key, events[-1].seq)

    def remove(self, record: Record) -> None:
        self._delete("conversation = ?", record.key)
        self._query("DELETE FROM search_marks WHERE conversation = ?", record.key)

    async def find(self, phrases: Sequence[Sequence[str]], limit: int) -> list[int]:
        """The newest passages that hold each phrase, the last as a prefix. A folded word holds no quote."""
        match = " ".join(f'"{" ".join(phrase)}"' for phrase in phrases) + "*"
        statement = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC LIMIT ?"
        return [passage for (passage,) in await self._database.query_aside(statement, match, limit)]

    def hit(self, passage: int, phrases: Sequence[Sequence[str]]) -> Hit | None:
        columns = "c.id, json_extract(CAST(record AS TEXT), '$.title'), seq, turn, role, text"
        tables = "passages AS p JOIN conversations AS c ON conversation = key"
        if not (rows := self._query(f"SELECT {columns} FROM {tables} WHERE p.id = ?", passage)):
            return None
        id, title, seq, turn, role, text = rows[0]
        before, match, after = excerpt(text, phrases)
        return Hit(
            conversation=id,
            title=title,
            seq=seq,
            turn=turn,
            time=timestamp(passage // PER_MILLISECOND),
            role=role,
            before=before,
            match=match,
            after=after,
        )

    def _apply(self, record: Record, item: str, edit: _Edit) -> None:
        first, text = edit.first, "".join(edit.texts)
        place = "SELECT id, seq, turn, text FROM passages WHERE conversation = ? AND item = ?"
        if rows := self._query(place, record.key, item):
            id, seq, turn, earlier = rows[0]
            if not edit.replaces and len(earlier) >= MAX_PASSAGE:
                return
            self._delete("id = ?", id)
            text = text if edit.replaces else earlier + text
        if not rows or (edit.replaces and edit.role == "agent"):  # a retracted message begins anew
            id, seq, turn = self._new_id(first.time or record.created), first.seq, first.turn
        if text := composed(text[:MAX_PASSAGE]):
            folded = None if text.isascii() else fold(text)  # the index folds ASCII itself
            row = (id, record.key, item, seq, turn, edit.role, text, folded)
            self._query("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
            self._query("INSERT INTO words (rowid, text) VALUES (?, ?)", id, text if folded is None else folded)

    def _new_id(self, time: str) -> int:
        try:
            milliseconds = round(datetime.fromisoformat(time).timestamp() * 1000)
        except (ValueError, OverflowError):  # an import has the times that its agent wrote
            milliseconds = 0
        least = min(max(milliseconds, 0), 2**43 - 1) * PER_MILLISECOND
        statement = "SELECT coalesce(max(id) + 1, ?1) FROM passages WHERE id BETWEEN ?1 AND ?2"
        [(id,)] = self._query(statement, least, least + PER_MILLISECOND - 1)
        return int(id)

    def _delete(self, condition: str, value: int) -> None:
        indexed = f"SELECT 'delete', id, coalesce(folded, text) FROM passages WHERE {condition} ORDER BY id"
        self._query(f"INSERT INTO words (words, rowid, text) {indexed}", value)
        self._query(f"DELETE FROM passages WHERE {condition}", value)


def _edits(events: Iterable[Event]) -> dict[str, _Edit]:
    edits: dict[str, _Edit] = {}
    for event in events:
        match event:
            case TextDelta():
                if not (edit := edits.get(item := _item("agent", event))):
                    edits[item] = _Edit("agent", event, [event.text], replaces=False)
                else:
                    edit.first = edit.first if edit.texts else event
                    edit.texts.append(event.text)
            case TextRetracted():
                edits[_item("agent", event)] = _Edit("agent", event, [], replaces=True)
            case UserMessage():
                edits[f"user {event.seq}"] = _Edit("user", event, [event.text], replaces=True)
            case ToolStarted() | ToolEnded() if event.detail:
                edit = edits.setdefault(_item("tool", event), _Edit("tool", event, [], replaces=True))
                edit.texts = [subject(event.detail)]
    return edits


def _item(role: Role, event: TextDelta | TextRetracted | ToolStarted | ToolEnded) -> str:
    """An agent may use an id again in another turn, and a subagent's message may span turns."""
    return f"{role} {event.subagent or event.turn} {event.item}"
