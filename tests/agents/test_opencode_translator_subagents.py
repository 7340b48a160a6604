"""Subagents: their timelines, their links to calls, and their ends."""

import pytest

from agents.opencode_events import (
    BEGIN,
    BUSY,
    END,
    HEARTBEAT,
    REFUSED,
    asked,
    assistant,
    closed,
    echo,
    event,
    feed,
    idle,
    part,
    prompted,
    status,
    tool,
    turn,
)
from hostler.agents.signals import Asked, Background, Spent, Withdrawn
from hostler.model import details
from hostler.model.events import (
    Spend,
    SubagentUpdated,
    ToolEnded,
    ToolStarted,
    UserMessage,
)


def born(id="ses_C", parent="ses_S"):
    info = {"id": id, "parentID": parent, "title": "Native", "directory": "/w"}
    return event("session.created", id, info=info)


def task(call="1", state="running", **metadata):
    return tool(
        "task", state, {"subagent_type": "explore", "description": f"Look {call}"}, call=call, metadata=metadata
    )


def update(id="ses_C", **fields):
    return SubagentUpdated(subagent=id, **fields)


def test_a_subagent_has_a_timeline_of_its_own():
    reply = {"id": "msg_D", "session": "ses_C", "agent": "explore", "variant": "high"}
    signals = turn(
        *[task(), born(), task(sessionId="ses_C")],
        *[echo("msg_C", "ses_C"), part("text", "prt_C", "msg_C", "ses_C", text="go"), status("busy", "ses_C")],
        *[assistant(**reply), asked("docs_search", "ses_C"), tool("docs_search", "running", {}, "ses_C", "msg_D")],
        part("step-finish", "prt_F", "msg_D", "ses_C", tokens={"input": 7}, cost=0),
        *[closed(**reply, finish="stop", tokens={"input": 16_500}), status("idle", "ses_C")],
        *[asked("bash", "ses_other"), born("ses_X", "ses_other"), task(state="completed", sessionId="ses_C")],
    )
    search = details.Mcp("docs", "search", {})
    assert signals == [
        ToolStarted("call_1", "task", details.Delegate("explore", "Look 1")),
        update(
            status="running", title="explore", description="Look 1", subtitle="explore", directory="/w", item="call_1"
        ),
        UserMessage("msg_C", "go", subagent="ses_C"),
        update(subtitle="explore · m · High"),
        ToolStarted("call_1", "docs_search", search, subagent="ses_C"),
        Asked("per_1", "docs_search", search, "call_1", subagent="ses_C"),
        Spent(Spend(7, 0, 0, 0)),
        update(subtitle="explore · m · High · 16.5k tokens"),
        Withdrawn("per_1"),
        update(status="completed"),
        ToolEnded("call_1", "completed", detail=details.Delegate("explore", "Look 1", "ses_C")),
    ]


def test_parallel_subagents_link_when_their_calls_name_them():
    assert turn(task("1"), task("2"), born(), task("2", sessionId="ses_C"), born("ses_G", "ses_C"))[2:] == [
        update(status="running", description="Native", directory="/w"),
        update(title="explore", description="Look 2", subtitle="explore", item="call_2"),
        update("ses_G", status="running", description="Native", directory="/w", parent="ses_C"),
    ]


def test_a_subagent_can_fail_after_completing_and_come_back_after_its_removal():
    work = [assistant("msg_D", "ses_C"), closed("msg_D", session="ses_C", finish="stop"), status("idle", "ses_C")]
    gone = [event("session.error", "ses_C", error=REFUSED), event("session.deleted", "ses_C")]
    statuses = [signal.status for signal in feed(idle(), born(), *work, *gone, born()) if signal.status]
    assert statuses == ["running", "completed", "failed", "removed", "running"]


@pytest.mark.parametrize("after", [[echo("msg_R", at=2), BUSY], [HEARTBEAT, HEARTBEAT]])
def test_the_process_is_kept_until_a_background_subagents_answer_wakes_its_parent(after):
    translator = prompted()
    work = [assistant("msg_D", "ses_C"), closed("msg_D", session="ses_C", finish="stop")]
    feed(translator, *BEGIN, task(), born(), *END, *work)
    assert feed(translator, status("idle", "ses_C"), after[0]) == [Background(True), update(status="completed")]
    assert feed(translator, after[1])[-1] == Background(False)


def test_a_stop_ends_a_subagent_that_had_yet_to_begin():
    translator = prompted()
    feed(translator, *BEGIN, task(), born())
    translator.aborting("ses_S")
    assert feed(translator, status("idle", "ses_C")) == [update(status="stopped")]
