"""What must hold once the faults are over. Each check gives what it found wrong."""

import re
import sqlite3
import traceback
from collections import Counter
from contextlib import closing

from hostler.events import RequestClosed, TurnEnded, UserMessage
from soak.ledger import Answered, Broke, Created, Refused, Removing, Saw, Sent
from support import check_log, of

MEMORY_SLACK = 6 * 2**20  # what the allocators keep of the busiest moment
BLOCKS_SLACK = 8000  # for caches that have yet to fill up
MEMORY_EACH, BLOCKS_EACH = 2**18, 2500  # for one more module

_FULL = "No space left on device|disk is full|disk I/O error|unable to write|unable to open database|not be written"
_KILLED = r"killed by signal 9|exit(ed with)? code (-9|137)|\(killed\)"
# Each error that a fault or a client's own doing can cause, and the words by which it must name that cause.
EXPLAINED = {
    "agent_exited": f"{_KILLED}|{_FULL}",
    "agent_failed": _FULL,
    "spawn_failed": f"{_KILLED}|{_FULL}",
    "git_failed": f"{_KILLED}|{_FULL}",
    "setup_failed": f"{_KILLED}|{_FULL}",
    "store_failed": _FULL,
    "service_failed": "are paused",
    "model_failed": "stream disconnected",
    "interrupted": "The host went down",
    "disconnected": "The daemon went away|It was ended without a word",
    "outcome_unknown": "cut short",
    "check_failed": "The check (exited with code 1|was killed by signal 9)",
    "withdrawn": "withdrawn before it was sent",
    "closed": "closed before this prompt was sent",
    "invalid_state": f"cannot be withdrawn|{_FULL}|{_KILLED}",
    "turn_not_running": "as a new prompt",
}
EXPLAINED["command_failed"] = "|".join(EXPLAINED.values())  # the command line shows no code


def lost(entries, logs):
    """Whatever a client was told must be in the store, as it was told."""
    removed = {entry.conversation for entry in of(Removing, entries)}
    kept = set()
    for id, log in logs.items():
        kept |= {(id, event.turn, event.text) for event in of(UserMessage, log)}
        kept |= {(id, event.request, event.outcome) for event in of(RequestClosed, log)}
    for entry in entries:
        match entry:
            case Saw(event) if event.conversation not in removed:
                if (stored := logs.get(event.conversation, [])[event.seq - 1 : event.seq]) != [event]:
                    yield f"A client saw {event}, and the store has {stored}."
            case Sent(id, turn, text) | Answered(id, turn, text) if id not in removed and (id, turn, text) not in kept:
                yield f"{entry} was acknowledged, and is not in the store."
            case Created(id) if id not in removed and id not in logs:
                yield f"{entry} was acknowledged, and is not in the store."


def malformed(infos, logs):
    for info in infos:
        try:
            check_log(info, log := logs[info.id])
        except AssertionError as error:
            yield f"The log of {info.id} breaks a rule:\n{traceback.format_tb(error.__traceback__)[-1]}"
        prompts = Counter(
            event.text for event in of(UserMessage, log) if re.fullmatch(r"job:\w+:[0-9a-f]+", event.text)
        )
        yield from (f"{info.id} got {text} {count} times." for text, count in prompts.items() if count > 1)


def unexplained(entries, logs, home):
    """A fault may fail a call or a turn, but only with an error that names it."""
    yield from (entry.how for entry in of(Broke, entries))
    yield from (f"A client was told: {entry}" for entry in of(Refused, entries) if not _is_explained(entry))
    for id, log in logs.items():
        for end in of(TurnEnded, log):
            if (end.error or end.status == "failed") and not _is_explained(end.error):
                yield f"No fault explains the end of turn {end.turn} of {id}: {end.error}"
    for path in home.glob("daemon.log*"):
        yield from re.findall(r"(?m)^\S+ \S+ (?:ERROR|CRITICAL) .*(?:\n    .*)*", path.read_text(errors="replace"))


def _is_explained(error):
    return error and error.code in EXPLAINED and re.search(EXPLAINED[error.code], error.message)


def damaged(store):
    with closing(sqlite3.connect(store)) as database:
        yield from (f"The store: {fault}" for (fault,) in database.execute("PRAGMA integrity_check") if fault != "ok")


def grown(before, after):
    more = after.modules - before.modules
    if before.pid != after.pid:
        yield "The daemon died by itself."
    elif len(after.descriptors) > len(before.descriptors):
        yield f"The daemon has more descriptors: {list(Counter(after.descriptors) - Counter(before.descriptors))}"
    elif after.active:
        yield f"The daemon is still busy with {after.active}."
    elif after.conversations:
        yield f"The daemon holds {after.conversations} closed conversations."
    elif after.blocks > before.blocks + BLOCKS_SLACK + BLOCKS_EACH * more:
        yield f"The daemon's heap grew from {before.blocks} to {after.blocks} blocks."
    elif after.memory > before.memory + MEMORY_SLACK + MEMORY_EACH * more:
        yield f"The daemon's memory grew from {before.memory} to {after.memory} bytes."
