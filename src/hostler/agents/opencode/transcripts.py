"""Moves sessions between the user's database and a sandbox's, in which any row may be forged."""

import json
import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import suppress
from sqlite3 import Connection
from typing import Any, NamedTuple

from msgspec import Struct

from hostler.model.errors import TooLarge
from hostler.model.nesting import check_values

Row = dict[str, Any]
Versions = dict[str, dict[str, str]]  # by table, and by session and key

MAX_BYTES = 1 << 30  # of the changes that one reading finds, where a row counts for at least `_ROW_BYTES`
_ROW_BYTES = 1000
_ID = re.compile(r"[\w-]{1,200}")  # OpenCode makes paths of them
_NUMERIC = ("time_", "tokens_", "token_expiry", "cost", "position", "summary_a", "summary_de", "summary_f")
_ORDERS = ("subtask", "patch")  # the terminal would start the one, and on `/undo` delete the files of the other


class Table(NamedTuple):
    name: str
    owner: str  # the column that names a row's session, or its account
    key: str
    changing: str  # the columns that a sandbox may change
    fixed: str = ""  # and those that it may also give to a new row


_TOKENS = "tokens_input tokens_output tokens_reasoning tokens_cache_read tokens_cache_write"
TABLES = (
    Table(
        "session",
        "id",
        "id",
        f"title agent model metadata cost {_TOKENS} summary_additions summary_deletions summary_files revert "
        "time_updated time_compacting time_archived",
        "id project_id parent_id slug directory path version permission time_created",
    ),
    Table("message", "session_id", "id", "data time_updated", "id session_id time_created"),
    Table("part", "session_id", "id", "data time_updated", "id message_id session_id time_created"),
    Table("todo", "session_id", "position", "content status priority time_updated", "session_id position time_created"),
    Table("account", "id", "id", "access_token refresh_token token_expiry"),
)


class Change(NamedTuple):
    table: Table
    owner: str
    key: str
    version: str = ""
    row: Row | None = None  # None if it was deleted


class Ledger(Struct):
    """What a sandbox was given, and what the two databases last agreed on."""

    database: str
    directory: str
    worktree: str
    project: str = ""  # that of the first session, which is read before any prompt
    owned: set[str] = set()  # the sessions and accounts that it may change
    lent: set[str] = set()  # the sessions that it may only read
    seen: Versions = {}
    read_at: int = 0

    def note(self, changes: list[Change]) -> None:
        for table, owner, key, version, row in changes:
            if row:
                self.seen.setdefault(table.name, {})[f"{owner} {key}"] = version
            else:
                del self.seen[table.name][f"{owner} {key}"]


def ids(db: Connection, query: str, *values: str) -> set[str]:
    return {id for (id,) in db.execute(query, values) if isinstance(id, str) and _ID.fullmatch(id)}


def family(db: Connection, sessions: Collection[str]) -> set[str]:
    """Those that exist, and their subagents."""
    roots = "SELECT id FROM session WHERE id IN (SELECT value FROM json_each(?))"
    children = "SELECT session.id FROM session JOIN found ON parent_id = found.id"
    return ids(db, f"WITH RECURSIVE found AS ({roots} UNION {children}) SELECT id FROM found", json.dumps([*sessions]))


def has_tables(db: Connection) -> bool:
    return bool(_columns(db, "session"))


def copy_schema(source: Connection, target: Connection) -> None:
    """With the rows that belong to no session, such as migrations, accounts and projects."""
    query = "SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_%' ORDER BY type DESC"
    for kind, name, sql in source.execute(query).fetchall():
        if re.match("CREATE (TABLE|INDEX|UNIQUE INDEX) ", sql):
            target.execute(sql)
        if kind == "table" and name != "session" and not {"session_id", "aggregate_id"} & _columns(source, name).keys():
            for row in _rows(source, f'SELECT * FROM "{name}"'):
                _insert(target, name, row)


def copy_list(source: Connection, target: Connection, directory: str) -> set[str]:
    """The sessions of a directory, without their messages."""
    rows = list(_rows(source, "SELECT * FROM session WHERE directory = ?", directory))
    for row in rows:
        _insert(target, "session", row)
    return {row["id"] for row in rows}


def changes(db: Connection, owners: Collection[str], seen: Versions, since: int | None = None) -> Iterator[Change]:
    """A message can change twice in a millisecond, so one that was written after `since` counts as changed."""
    for table in TABLES:
        if not (present := _columns(db, table.name)):
            continue
        is_large = "data" in present
        compared = ["time_updated"] if is_large else [name for name in table.changing.split() if name in present]
        listing = (
            f"SELECT rowid, {table.owner}, {table.key} || '', {' || '.join(f'quote({name})' for name in compared)}, "
            f"time_updated >= ? FROM {table.name} WHERE {table.owner} IN (SELECT value FROM json_each(?)) ORDER BY 1"
        )
        left = dict(seen.get(table.name, {}))
        values = since if is_large else None, json.dumps([*owners])
        for rowid, owner, key, version, is_recent in db.execute(listing, values):
            if (left.pop(f"{owner} {key}", None) != version or is_recent) and _ID.fullmatch(key or ""):
                (row,) = _rows(db, f"SELECT {_listed(present)} FROM {table.name} WHERE rowid = ?", rowid)
                yield Change(table, owner, key, version, row)
        for name in left:
            owner, key = name.split()
            yield Change(table, owner, key)


def give(copy: Connection, found: list[Change]) -> None:
    """The user's rows go in whole."""
    for table, owner, key, _, row in found:
        copy.execute(f"DELETE FROM {table.name} WHERE {table.owner} = ? AND {table.key} = ?", (owner, key))
        if row:
            _insert(copy, table.name, row)


def gather(copy: Connection, ledger: Ledger) -> list[Change]:
    """What the sandbox has changed, but for all that the terminal would obey."""
    for table in TABLES:  # no time limit can end a function that computes a column
        computed = ids(copy, "SELECT lower(name) FROM pragma_table_xinfo(?) WHERE hidden", table.name)
        if computed & {"rowid", "time_updated", table.owner, table.key}:
            raise sqlite3.DataError(f"its table `{table.name}` computes its keys")
    owners = ids(copy, "SELECT id FROM session") - ledger.lent | ledger.owned
    found, size = [], 0
    for change in changes(copy, owners, ledger.seen, ledger.read_at):
        size += _ROW_BYTES + sum(len(value) for value in (change.row or {}).values() if isinstance(value, str | bytes))
        if size > MAX_BYTES:
            raise sqlite3.DataError("it has grown by more than 1 GiB at once")
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, TooLarge):
            if change.row:
                change.row[change.table.owner] = change.owner
                _disarm(change.table, change.row, ledger)
            found.append(change)
    return found


def _disarm(table: Table, row: Row, ledger: Ledger) -> None:
    """Raises for a row that is to stay behind. A malformed one could keep the terminal from listing any session."""
    for name in f"{table.changing} {table.fixed}".split():
        if not isinstance(row.get(name), (int | float | None) if name.startswith(_NUMERIC) else (str | None)):
            raise TypeError
    if table.name == "session":
        denials = [rule for rule in _decode(row["permission"] or "[]") if rule["action"] == "deny"]
        for name in "metadata", "model":
            if row.get(name) is not None and not isinstance(_decode(row[name]), dict | None):
                raise TypeError
        if not (row["id"].startswith("ses") and _ID.fullmatch(row["project_id"]) and _ID.fullmatch(row["slug"])):
            raise ValueError
        ledger.project = ledger.project or row["project_id"]
        row.update(project_id=ledger.project, directory=ledger.directory)
        row["permission"] = json.dumps(denials) if denials else None
        if row["revert"] is not None:  # a prompt ends the terminal's `/undo`, and only the terminal may begin one
            del row["revert"]
    elif "data" in row and _decode(row["data"]).get("type") in _ORDERS:
        raise ValueError


def _decode(text: str) -> Any:
    check_values(text, "A row")
    return json.loads(text, parse_constant=int)  # which refuses NaN, as OpenCode would


def claim(own: Connection, found: list[Change], ledger: Ledger) -> bool:
    """A new session is the sandbox's, unless it poses as the subagent of another's. True if there was one."""
    before = len(ledger.owned)
    taken = "SELECT id FROM session WHERE id = ?"
    for table, owner, _, _, row in found:
        is_new = row and table.name == "session" and owner not in ledger.owned and not ids(own, taken, owner)
        if row and is_new and (row["parent_id"] is None or row["parent_id"] in ledger.owned):
            ledger.owned.add(owner)
    return len(ledger.owned) > before


def take(own: Connection, found: list[Change], ledger: Ledger) -> None:
    """What the user has deleted or changed since stays so. Foreign keys must be on."""
    columns = {table: _columns(own, table.name) for table in TABLES}
    for table, owner, key, _, row in found:
        where = f"WHERE {table.owner} = ? AND {table.key} = ?"
        if not row:
            if table.fixed:
                own.execute(f"DELETE FROM {table.name} {where}", (owner, key))
            continue
        names = [name for name in table.changing.split() if name in row and name in columns[table]]
        update = f"UPDATE {table.name} SET {', '.join(f'{name} = ?' for name in names)} {where}"
        values = [*(row[name] for name in names), owner, key]
        if "data" in names:
            update, values = f"{update} AND time_updated <= ?", [*values, row["time_updated"]]
        with suppress(sqlite3.IntegrityError):
            is_known = own.execute(update, values).rowcount or f"{owner} {key}" in ledger.seen.get(table.name, ())
            if table.fixed and not is_known:
                allowed = {*names, *table.fixed.split(), *(name for name, needed in columns[table].items() if needed)}
                _add(own, table, {name: row[name] for name in row if name in allowed}, ledger)


def _add(own: Connection, table: Table, row: Row, ledger: Ledger) -> None:
    if table.name == "session":
        is_git, time = ledger.project != "global", row.get("time_created")
        place = {"worktree": ledger.worktree if is_git else "/", "vcs": "git" if is_git else None, "sandboxes": "[]"}
        _insert(own, "project", {"id": ledger.project, "time_created": time, "time_updated": time, **place})
    parent = "SELECT session_id FROM message WHERE id = ?"
    if table.name != "part" or ids(own, parent, row.get("message_id", "")) == {row["session_id"]}:
        _insert(own, table.name, row)


def _insert(db: Connection, table: str, row: Row) -> None:
    names = [name for name in _columns(db, table) if name in row]
    listed, marks = _listed(names), ", ".join("?" * len(names))
    db.execute(f'INSERT INTO "{table}" ({listed}) VALUES ({marks}) ON CONFLICT DO NOTHING', [row[n] for n in names])


def _listed(names: Collection[str]) -> str:
    return ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)


def _columns(db: Connection, table: str) -> dict[str, bool]:
    """Those that are stored, and for each whether a new row needs a value."""
    found = db.execute(f'PRAGMA table_info("{table}")')
    return {name: is_needed and default is None for _, name, _, is_needed, default, _ in found}


def _rows(db: Connection, query: str, *values: object) -> Iterator[Row]:
    cursor = db.execute(query, values)
    names = [column[0] for column in cursor.description]
    return (dict(zip(names, row, strict=True)) for row in cursor)
