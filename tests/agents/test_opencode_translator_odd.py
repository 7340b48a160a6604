"""Events that are unknown or damaged."""

import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from agents.opencode_events import (
    BEGIN,
    BUSY,
    COMPLETED,
    END,
    asked,
    assistant,
    echo,
    event,
    feed,
    part,
    prompted,
    text,
    tool,
    turn,
)
from hostler.agents.opencode import frames
from hostler.agents.signals import Finished, Spent
from hostler.model.events import (
    Raw,
    TextDelta,
)


def test_unknown_events_and_parts_of_this_session_are_raw():
    signals = turn(event("session.novel"), event("session.novel", "ses_other"), part("hologram"))
    assert [type(signal) for signal in signals] == [Raw, Raw]
    assert signals[0].frame == {"type": "session.novel", "properties": {"sessionID": "ses_S"}}


def test_half_a_character_does_not_lose_its_event():
    assert turn(tool("read", "completed", {"filePath": "a"}, output="cut \ud83d"))[1].output == "cut ?"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "type", "x"]), inner),
    max_leaves=4,
)
SAMPLES = [
    *text("x", id="prt_X", message="msg_X"),
    tool("edit", "running", {"filePath": "a"}),
    asked("edit", files=[{"type": "add"}]),
    event("question.asked", id="que_1", questions=[{"question": "?"}]),
    event("todo.updated", todos=[{"content": "a", "status": "pending"}]),
    event("session.created", info={"id": "ses_C", "parentID": "ses_S"}),
    event("session.novel"),
    echo("msg_X"),
    BUSY,
]


@st.composite
def damaged(draw):
    """A real event that is cut short, or has one value replaced."""
    whole = json.dumps(draw(st.sampled_from(SAMPLES)))
    if draw(st.booleans()):
        return whole[: draw(st.integers(0, len(whole) - 1))].encode() + draw(st.binary(max_size=3))
    sample = json.loads(whole)
    holder, key = sample, "payload"
    while isinstance(holder[key], dict) and holder[key] and draw(st.integers(0, 4)):
        holder, key = holder[key], draw(st.sampled_from(sorted(holder[key])))
    holder[key] = draw(VALUES)
    return json.dumps(sample).encode()


@given(st.lists(st.lists(damaged(), max_size=3), min_size=10, max_size=10))
def test_damaged_events_never_break_later_ones(noise):
    translator, signals = prompted(), []
    for lines, good in zip(noise, [*BEGIN, *text("hello"), *END], strict=True):
        for line in lines:
            with suppress(Exception):  # as the driver does
                translator.receive(frames.decode(line))
        signals += feed(translator, good)
    assert [each for each in signals if isinstance(each, TextDelta | Finished)] == [
        TextDelta("msg_A", "hello"),
        COMPLETED,
    ]


def test_a_new_kind_of_part_is_no_damage_and_hides_no_other_in_the_records():
    novel = part("timer", "prt_N", state="ticking", time=5)
    assert [type(signal) for signal in turn(novel) if not isinstance(signal, Spent)] == [Raw]

    parts = [each["payload"]["properties"]["part"] for each in (novel, part("text", text="Half \ud83e"))]
    record = {"info": assistant()["payload"]["properties"]["info"], "parts": parts}
    [stored] = frames.read(json.dumps([record]).encode(), list[frames.Stored])
    assert [each.text for each in stored.parts] == ["Half ?"]
