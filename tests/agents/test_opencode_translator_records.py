"""What the event stream has missed is read from the server's records."""

import json
from itertools import combinations_with_replacement

from agents.opencode_events import (
    BEGIN,
    BUSY,
    HEARTBEAT,
    IDLE,
    asked,
    assistant,
    closed,
    feed,
    part,
    prompted,
    text,
    tool,
)
from hostler.agents.opencode import frames
from hostler.agents.signals import Asked, Withdrawn
from hostler.model import details
from hostler.model.events import (
    TextDelta,
    ToolOutput,
)


def record(events):
    """What the server has stored once it has sent `events`."""
    messages, parts = {}, {}
    for properties in (each["payload"]["properties"] for each in events):
        for key, table in ("info", messages), ("part", parts):
            if key in properties:
                table[properties[key]["id"]] = properties[key]
    found = [
        {"info": info, "parts": [p for p in parts.values() if p["messageID"] == id]} for id, info in messages.items()
    ]
    return frames.read(json.dumps(found).encode(), list[frames.Stored])


def summary(signals):
    said = "".join(signal.text for signal in signals if isinstance(signal, TextDelta | ToolOutput))
    return said.replace("<out>", ""), [signal for signal in signals if not isinstance(signal, TextDelta | ToolOutput)]


WHOLE = [
    *[*BEGIN, *text("a", "b", "c"), tool("bash", "running", {"command": "ls"})],
    tool("bash", "running", {"command": "ls"}, metadata={"output": "<out>"}),
    tool("bash", "completed", {"command": "ls"}, output="<out>", metadata={"exit": 0}),
    *[part("step-finish", "prt_F", tokens={"input": 7}), closed(finish="tool-calls"), BUSY, assistant("msg_B")],
    *[*text("d", id="prt_2", message="msg_B"), closed("msg_B", finish="stop"), BUSY, *IDLE],
]


def test_whatever_the_stream_misses_is_told_once_from_the_records():
    expected = summary(feed(prompted(), *WHOLE))
    for cut, back, read in combinations_with_replacement(range(len(WHOLE) + 1), 3):
        translator = prompted()
        signals = feed(translator, *WHOLE[:cut])
        translator.dropped()
        for message in record(WHOLE[:read]):
            signals += translator.stored("ses_S", message)
        signals += feed(translator, *WHOLE[back:read])
        signals += translator.settle(
            "ses_S", frames.Status("busy" if BUSY in WHOLE[:read] and IDLE[0] in WHOLE[read:] else "idle")
        )
        signals += feed(translator, *WHOLE[read:])
        assert summary(signals) == expected, (cut, back, read)


def test_a_prompt_that_left_no_trace_fails_the_run():
    translator = prompted()
    translator.dropped()
    assert list(translator.settle("ses_S", frames.IDLE)) == []
    (finished,) = feed(translator, HEARTBEAT)
    assert (finished.status, finished.error.code) == ("failed", "agent_failed")


def test_a_list_of_requests_raises_the_missed_and_closes_the_absent_but_revives_none():
    translator = prompted()
    feed(translator, *BEGIN, tool("bash", "running", {"command": "ls"}), asked("bash"))
    old, missed = (frames.Permission(id, "ses_S", "bash", metadata={"command": "ls"}) for id in ("per_1", "per_2"))
    assert list(translator.listed([missed], ["per_1"])) == [
        Withdrawn("per_1"),
        Asked("per_2", "bash", details.Shell("ls")),
    ]
    assert list(translator.listed([old, missed], ["per_2"])) == []
