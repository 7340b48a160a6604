"""Long sessions, written where each agent keeps its own, with only the lines that an import reads."""

import json
import re
import uuid
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from benchmarks.script import SHORT
from hostler.testing import IsolatedHome

EVENTS_PER_TURN = 4  # its start, the prompt, the answer and its end

_TIME = "2026-01-01T00:00:00.000Z"

Line = dict[str, object]


def write(home: IsolatedHome, agent: str, turns: int, answer: str) -> tuple[str, int]:
    """The session's id, and its size in bytes."""
    session = _id()
    if agent == "claude":
        path = home.home / ".claude/projects" / re.sub("[^a-zA-Z0-9]", "-", str(home.workspace)) / f"{session}.jsonl"
        lines = _claude(session, home.workspace, turns, answer)
    else:
        path = home.home / f".codex/sessions/2026/01/01/rollout-2026-01-01T00-00-00-{session}.jsonl"
        lines = _codex(session, home.workspace, turns, answer)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.writelines(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    return session, path.stat().st_size


def _claude(session: str, cwd: Path, turns: int, answer: str) -> Iterator[Line]:
    parent = None
    for _ in range(turns):
        said = {"id": _id(), "model": "scripted", "content": [{"type": "text", "text": answer}]}
        for role, message in ("user", {"content": SHORT}), ("assistant", said):
            place = {"parentUuid": parent, "uuid": (parent := _id()), "sessionId": session, "cwd": str(cwd)}
            yield {"type": role, "timestamp": _TIME, "message": {"role": role, **message}, **place}


def _codex(session: str, cwd: Path, turns: int, answer: str) -> Iterator[Line]:
    def events() -> Iterator[Line]:
        for _ in range(turns):
            turn = _id()
            yield {"type": "task_started", "turn_id": turn}
            for kind, part, text in ("UserMessage", "text", SHORT), ("AgentMessage", "Text", answer):
                item = {"type": kind, "id": _id(), "content": [{"type": part, "text": text}]}
                yield {"type": "item_completed", "thread_id": session, "turn_id": turn, "item": item}
            yield {"type": "task_complete", "turn_id": turn}

    meta: Line = {"id": session, "session_id": session, "timestamp": _TIME, "cwd": str(cwd), "source": "cli"}
    meta |= {"originator": "codex", "cli_version": "0", "model_provider": "scripted", "history_mode": "paginated"}
    for ordinal, payload in enumerate(chain([meta], events())):
        kind = "event_msg" if ordinal else "session_meta"
        yield {"timestamp": _TIME, "ordinal": ordinal, "type": kind, "payload": payload}


def _id() -> str:
    return str(uuid.uuid4())
