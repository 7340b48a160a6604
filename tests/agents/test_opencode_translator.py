"""What the translator makes of text, spending and tool calls."""

import pytest

from agents.opencode_events import (
    BUSY,
    COMPLETED,
    END,
    IDLE,
    assistant,
    delta,
    echo,
    event,
    feed,
    part,
    prompted,
    status,
    text,
    tool,
    turn,
)
from hostler.agents.signals import Spent
from hostler.model import details
from hostler.model.events import (
    Notice,
    Plan,
    ReasoningDelta,
    Spend,
    Step,
    TextDelta,
    TextRetracted,
    ToolEnded,
    ToolOutput,
    ToolStarted,
)


def test_an_ordinary_turn_gives_its_text_and_nothing_raw():
    signals = feed(
        prompted(),
        *IDLE,
        echo(),
        part("text", "prt_U", "msg_U", text="hi"),
        {"payload": {"type": "sync", "syncEvent": {"type": "message.updated.1"}}},
        event("session.updated", info={"id": "ses_S"}),
        BUSY,
        assistant(),
        event("session.diff", diff=[]),
        part("step-start", "prt_0"),
        *text("hm", kind="reasoning", id="prt_R"),
        status("idle", "ses_other"),
        *text("he", "llo"),
        *END,
        echo(),
    )
    assert signals == [ReasoningDelta("prt_R", "hm"), TextDelta("msg_A", "he"), TextDelta("msg_A", "llo"), COMPLETED]


def test_a_finished_part_supplies_what_did_not_stream():
    finished = part("text", text="hello", time={"end": 2})
    assert turn(finished) == [TextDelta("msg_A", "hello")]
    assert turn(part("text"), delta("he"), finished) == [TextDelta("msg_A", "he"), TextDelta("msg_A", "llo")]
    assert turn(part("text"), delta("lo"), finished)[1:] == [TextRetracted("msg_A"), TextDelta("msg_A", "hello")]


def test_a_step_reports_its_spending_and_the_context():
    tokens = {
        "total": 1,
        "input": 30_000,
        "output": 12_000,
        "reasoning": 10_000,
        "cache": {"read": 2000, "write": 1000},
    }
    spent = Spent(Spend(31_000, 22_000, 2000, 0.5), 55_000, 200_000)
    assert turn(part("step-finish", tokens=tokens, cost=0.5)) == [spent]


def test_a_retry_retracts_the_abandoned_text():
    signals = turn(
        part("text"), delta("par"), status("retry", attempt=1, message="Reset"), BUSY, *text("ok", id="prt_2")
    )
    assert signals[1:] == [TextRetracted("msg_A"), Notice("retry", "Reset", 1), TextDelta("msg_A", "ok")]


def test_a_command_streams_only_what_is_new_and_fails_by_its_exit_code():
    long = "".join(f"{line}\n" for line in range(2000))
    given = {"command": "make"}
    signals = turn(
        tool("bash", "pending", {}),
        *(tool("bash", "running", given, metadata={"output": so_far}) for so_far in ("", "0\n", long)),
        tool("bash", "running", given, metadata={"output": f"...\n\n{long[-3000:]}end\n"}),
        tool("bash", "completed", given, output="all", metadata={"exit": 2}),
    )
    assert signals == [
        ToolStarted("call_1", "bash", details.Shell("make")),
        *(ToolOutput("call_1", fresh) for fresh in ("0\n", long[2:], "end\n")),
        ToolEnded("call_1", "failed", "all", "Exit code 2"),
    ]


@pytest.mark.parametrize(
    "name, given, detail",
    [
        ("read", {"filePath": "a"}, details.Read("a")),
        ("glob", {"pattern": "*.py"}, details.Search("*.py")),
        ("websearch", {"query": "x"}, details.Search("x")),
        ("webfetch", {"url": "http://x"}, details.Fetch("http://x")),
        ("task", {"subagent_type": "explore", "description": "Look"}, details.Delegate("explore", "Look")),
        ("skill", {"name": "review"}, details.Plain("review", "skill")),
        (
            "write",
            {"filePath": "a", "content": "x\n"},
            details.Edit("a", "--- /dev/null\n+++ a\n@@ -0,0 +1,1 @@\n+x\n"),
        ),
        ("docs_v2_find", {"q": 1}, details.Mcp("docs_v2", "find", {"q": 1})),
        ("docs_a_b", {}, details.Mcp("docs", "a.b", {})),
        ("bash", {"command": 5}, details.Other({"command": 5})),
    ],
)
def test_a_call_has_a_typed_detail(name, given, detail):
    assert turn(tool(name, "running", given)) == [ToolStarted("call_1", name, detail)]


def test_a_todo_list_is_a_plan_and_no_call():
    todos = [{"content": "a", "status": "completed"}, {"content": "b", "status": "later"}]
    running, done = (tool("todowrite", state, {"todos": todos}) for state in ("running", "completed"))
    signals = turn(running, event("todo.updated", todos=todos), done)
    assert signals == [Plan((Step("a", "completed", True), Step("b", "pending", False)))]
