"""The translator and the driver's reading of lines, on frames shaped as the two real agents send them."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import MsgspecError, convert

from hostler import details, events
from hostler.agents.acp import frames
from hostler.agents.acp.choices import Choices
from hostler.agents.acp.driver import AcpDriver
from hostler.agents.acp.translator import Replay, Translator
from hostler.agents.base import Launch
from hostler.agents.signals import Asked, Finished, Spent, Withdrawn
from hostler.model.errors import Unsupported
from hostler.model.settings import McpServer, Settings, ToolSpec
from hostler.rpc import jsonrpc

SERVER = McpServer(command=("server",))
SETTINGS = Settings(mcp_servers={"hostler": SERVER, "a": SERVER, "a_b": SERVER}, tools=(ToolSpec("add", "", {}),))
OPTIONS = [{"optionId": kind.upper(), "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]


def running(program="", *, resumed=False):
    translator = Translator("agent", SETTINGS, resumed=resumed)
    translator.program = program
    translator.begin("m")
    return translator


def feed(translator, *updates):
    return [signal for update in updates for signal in translator.update(update)]


def chunk(text, kind="agent_message", **fields):
    return {"sessionUpdate": f"{kind}_chunk", "content": {"type": "text", "text": text}, **fields}


def call(**fields):
    return {"sessionUpdate": "tool_call", "toolCallId": "c", "status": "pending", **fields}


def change(status, text=None, **fields):
    content = text and [{"type": "content", "content": {"type": "text", "text": text}}]
    return {"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": status, "content": content, **fields}


def usage(amount):
    return {"sessionUpdate": "usage_update", "used": 5, "size": 9, "cost": {"amount": amount, "currency": "USD"}}


def ask(translator, options=OPTIONS, **fields):
    request = convert({"toolCall": {"toolCallId": "c", **fields}, "options": options}, frames.Permission)
    return translator.ask(0, request)[-1]


def finish(translator, **answer):
    return translator.finish(jsonrpc.decode(json.dumps({"id": "p", **answer})))


def test_a_call_is_merged_from_its_updates():
    assert feed(
        running(),
        call(title="bash", kind="execute", rawInput={"cwd": "/w"}),
        change("in_progress", rawInput={"command": "ls"}),
        change("in_progress", "a\n"),
        change("in_progress", "a\nb\n"),
        change("completed"),
        change("completed"),
    ) == [
        events.ToolStarted("c", "execute", details.Shell("ls")),
        events.ToolOutput("c", "a\n"),
        events.ToolOutput("c", "b\n"),
        events.ToolEnded("c", "completed", "a\nb\n"),
    ]


def test_a_call_parts_two_messages_and_a_retry_voids_one():
    before, _, after, voided, again = feed(
        running(), chunk("a"), call(status="in_progress"), chunk("b"), chunk("c", _meta={"reset": True})
    )
    assert before.item != after.item == again.item
    assert voided == events.TextRetracted(after.item)


def test_a_plan_comes_from_an_update_or_from_the_to_do_tool():
    entries = [{"content": "Fix", "status": "completed", "priority": "low"}]
    plan = events.Plan((events.Step("Fix", "completed", True),))
    assert feed(running(), {"sessionUpdate": "plan", "entries": entries}) == [plan]
    assert feed(running(), call(title="todowrite"), change("completed", rawInput={"todos": entries}))[-1] == plan


@pytest.mark.parametrize("update", [{"sessionUpdate": "novelty"}, {"sessionUpdate": "plan"}, call(toolCallId=1)])
def test_an_unknown_update_is_raw(update):
    assert feed(running(), update) == [events.Raw(update)]


def gemini_meta(server, tool):
    return {"_meta": {"gemini-cli": {"mcp": {"server_name": server, "tool_name": tool}}}}


@pytest.mark.parametrize(
    ("program", "announced", "asked", "expected"),
    [
        ("OpenCode", {"title": "hostler_add", "kind": "other"}, {}, ("hostler", "add")),
        ("OpenCode", {"title": "hostler_add", "kind": "execute"}, {"kind": "other"}, None),
        ("OpenCode", {"title": "task", "kind": "other"}, {"title": "hostler_add"}, None),
        ("OpenCode", {"title": "hostler_other_add", "kind": "other"}, {}, None),
        ("OpenCode", {"title": "a_b_c", "kind": "other"}, {}, None),
        ("gemini-cli", {"title": "hostler_add", "kind": "other"}, gemini_meta("a", "b"), ("a", "b")),
        ("gemini-cli", {"title": "hostler_add", "kind": "other"}, {}, None),
        ("another", {"title": "hostler_add", "kind": "other"}, gemini_meta("a", "b"), None),
    ],
)
def test_only_what_the_model_cannot_forge_makes_an_mcp_call(program, announced, asked, expected):
    translator = running(program)
    feed(translator, call(**announced))
    detail = ask(translator, **asked).detail
    assert ((detail.server, detail.tool) if isinstance(detail, details.Mcp) else None) == expected


@pytest.mark.parametrize(
    ("options", "outcome"),
    [(OPTIONS, {"outcome": "selected", "optionId": "ALLOW_ONCE"}), (OPTIONS[:1], {"outcome": "cancelled"})],
)
def test_a_request_is_answered_once_and_for_one_use(options, outcome):
    translator = running()
    key = ask(translator, options).key
    assert json.loads(translator.answer(key, "allow_once"))["result"] == {"outcome": outcome}
    assert translator.answer(key, "allow_once") == b""


def test_a_cancelled_run_is_stopped_however_the_agent_answers():
    translator = running()
    key = ask(translator).key
    answers, withdrawn = translator.cancel()
    assert (json.loads(answers)["result"], withdrawn) == ({"outcome": {"outcome": "cancelled"}}, [Withdrawn(key)])
    assert finish(translator, error={"code": -32603, "message": "Aborted"}) == [Finished("stopped")]


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        ({"result": {"stopReason": "refusal"}}, "model_failed", "refused"),
        ({"result": {"stopReason": "novelty"}}, "model_failed", "novelty"),
        ({"result": None}, "model_failed", "cannot be read"),
        ({"error": {"code": -32000, "message": "Authentication required"}}, "not_logged_in", "pass_env"),
        ({"error": {"code": -32603, "message": "Internal error", "data": {"details": "Why"}}}, "model_failed", "Why"),
    ],
)
def test_a_turn_that_ends_early_says_why(answer, code, words):
    (finished,) = finish(running(), **answer)
    assert (finished.status, finished.error.code, words in finished.error.message) == ("failed", code, True)


@pytest.mark.parametrize(("resumed", "costs"), [(False, [2, 1]), (True, [None, 1])])
def test_the_cost_of_a_session_is_counted_once(resumed, costs):
    assert feed(running(resumed=resumed), usage(2), usage(3)) == [
        Spent(events.Spend(cost_usd=cost), 5, 9) for cost in costs
    ]


def test_a_replay_is_cut_into_turns():
    replay = Replay("", SETTINGS)
    asked = [chunk(text, "user_message", messageId=id) for text, id in (("a", "1"), ("b", "1"), ("c", "2"))]
    first, ended, second, answer, last = feed(replay, *asked, chunk("d")) + replay.end()
    assert (first, second, answer.text) == (events.UserMessage("1", "ab"), events.UserMessage("2", "c"), "d")
    assert ended == last == Finished("completed")


def test_choices_come_in_groups_and_go_back_to_their_default():
    groups = [{"group": "g", "name": "G", "options": [{"value": "x", "name": "X"}, {"value": "y", "name": "Y"}]}]
    option = {"id": "m", "category": "mode", "currentValue": "x", "options": groups}
    choices = Choices("agent", convert({"configOptions": [option]}, frames.Session))
    assert [mode.id for mode in choices.offer().modes] == ["x", "y"]
    assert list(choices.changes(Settings())) == []
    for mode, value in ("y", "y"), (None, "x"):
        calls = list(choices.changes(Settings(mode=mode)))
        assert calls == [("session/set_config_option", {"configId": "m", "value": value})]
    with pytest.raises(Unsupported, match=r"agent has no mode 'z'\. Choose one of x, y\."):
        list(choices.changes(Settings(mode="z")))


JUNK = st.sampled_from([None, 0, -1.5, True, "", "x", [], [None], {}, {"type": "diff"}, [{"type": "diff"}]])
DIFF = {"type": "diff", "path": "/w/a", "oldText": "a", "newText": "b"}
UPDATES = [
    chunk("a", messageId="1", _meta={"reset": True}),
    call(title="todowrite", kind="edit", content=[DIFF], locations=[{"path": "/w/a"}]),
    change("in_progress", "a", kind="execute", rawInput={"command": ["ls"]}),
    change("completed", "ab", rawInput={"todos": [{"content": "a", "status": "pending"}]}),
    {"sessionUpdate": "plan", "entries": [{"content": "a", "status": "pending"}]},
    usage(1),
]


@st.composite
def damaged(draw, value):
    if not draw(st.integers(0, 11).map(lambda roll: roll < 11)):
        return draw(JUNK)
    if isinstance(value, dict):
        return {key: draw(damaged(each)) for key, each in value.items()}
    return [draw(damaged(each)) for each in value] if isinstance(value, list) else value


def lines(method, params):
    return params.flatmap(damaged).map(lambda params: {"method": method, "params": params})


@given(
    st.lists(
        lines("session/update", st.sampled_from([{"sessionId": "s", "update": update} for update in UPDATES]))
        | lines("session/request_permission", st.just({"toolCall": UPDATES[1], "options": OPTIONS}))
        | lines("terminal/create", st.just({})),
        min_size=4,
        max_size=12,
    ),
    damaged({"stopReason": "end_turn", "usage": {"inputTokens": 1, "cachedReadTokens": 2}}),
)
def test_damaged_frames_leave_no_request_unanswered_and_one_end(messages, result):
    written, signals = [], []
    launch = Launch(cwd=Path("/w"), env={"HOME": "/h"}, settings=SETTINGS, session="s", cache=None)
    driver = AcpDriver("agent", (), launch, written.append, signals.extend)
    with suppress(StopIteration):
        driver.prompt(events.UserMessage("m", "Hi")).send(None)
    prompt = json.loads(written.pop())["id"]
    requests = [id for id, message in enumerate(messages) if message["method"] != "session/update"]
    for id, message in enumerate(messages):
        with suppress(MsgspecError):  # the host logs such a line
            driver.receive(json.dumps(message | ({"id": id} if id in requests else {})).encode())
    for _ in range(2):
        driver.receive(jsonrpc.response(prompt, result))

    assert sorted(json.loads(line)["id"] for line in b"".join(written).splitlines()) == requests
    assert [signal for signal in signals if isinstance(signal, Finished)] == signals[-1:]
    assert [s.key for s in signals if isinstance(s, Asked)] == [s.key for s in signals if isinstance(s, Withdrawn)]
    ends = [(s.item, type(s)) for s in signals if isinstance(s, events.ToolStarted | events.ToolEnded)]
    assert len(ends) == len(set(ends))
