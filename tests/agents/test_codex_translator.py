"""The translator, on frames that Codex 0.177.4 sent, cut down to the fields that matter."""

import copy
import json
import subprocess
from contextlib import nullcontext, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.agents.codex import tools
from hostler.agents.codex.translator import MUTED, Translator
from hostler.agents.signals import Asked, Background, Finished, Spent, Withdrawn, Woke
from hostler.model import events
from hostler.model.details import Edit, Fetch, Other, Read, Search, Shell
from hostler.model.events import Failure, Notice, Spend, TextDelta, TextRetracted
from hostler.model.prompts import Allow, Deny
from hostler.rpc import jsonrpc


def note(method, thread="T", **params):
    return {"method": method, "params": {"threadId": thread, **params}}


def started(turn="U", thread="T"):
    return note("turn/started", thread, turn={"id": turn, "status": "inProgress", "error": None})


def completed(turn="U", thread="T", status="completed", error=None):
    return note("turn/completed", thread, turn={"id": turn, "status": status, "error": error})


def done(turn="U"):
    return Finished("completed", anchor=turn)


def item(phase, type, id="i", thread="T", **fields):
    return note(f"item/{phase}", thread, turnId="U", item={"type": type, "id": id, **fields})


def delta(text, id="m", thread="T"):
    return note("item/agentMessage/delta", thread, turnId="U", itemId=id, delta=text)


def usage(total, last):
    def tokens(given, cached, output):
        return {
            "totalTokens": given + output,
            "inputTokens": given,
            "cachedInputTokens": cached,
            "outputTokens": output,
        }

    figures = {"total": tokens(*total), "last": tokens(*last), "modelContextWindow": 258400}
    return note("thread/tokenUsage/updated", turnId="U", tokenUsage=figures)


def command(phase, line="/bin/bash -lc ls", **fields):
    return item(phase, "commandExecution", **{"command": line, "cwd": "/w", "status": "inProgress", **fields})


RETRY = note(
    "error",
    turnId="U",
    willRetry=True,
    error={"message": "Reconnecting... 1/5", "additionalDetails": "stream disconnected before completion"},
)
CHANGES = [
    {
        "path": "/w/a",
        "kind": {"type": "update", "move_path": "/w/z"},
        "diff": "@@ -1,2 +1,2 @@\n 1\n-2\n+3\n\n\nMoved to: /w/z",
    },
    {"path": "/w/b", "kind": {"type": "delete"}, "diff": "1\n2"},
    {"path": "/w/n", "kind": {"type": "add"}, "diff": "x\n"},
]
SPAWNED = item("completed", "subAgentActivity", kind="started", agentThreadId="S", agentPath="/root/task")
APPROVAL = {"id": 0, **note("item/commandExecution/requestApproval", itemId="i", command="/bin/bash -lc ls", cwd="/w")}


def feed(translator, *frames):
    signals = []
    for frame in frames:
        message = jsonrpc.decode(json.dumps(frame))
        signals += translator.notification(message) if message.id is None else translator.request(message.id, message)
    return signals


def prompt(translator, turn="U"):
    translator.prompt_sent()
    return [*translator.prompt_answered(turn), *feed(translator, started(turn))]


@pytest.fixture
def idle():
    return Translator("/w", "T")


@pytest.fixture
def running(idle):
    assert prompt(idle) == []
    return idle


def test_a_call_whose_frames_come_again_is_told_once(running):
    frames = [command("started"), command("completed", status="completed")]
    assert [type(signal) for signal in feed(running, *frames, *reversed(frames))] == [
        events.ToolStarted,
        events.ToolEnded,
    ]


def test_a_turn_that_nobody_prompted_wakes_and_finishes(idle):
    assert feed(idle, started(), delta("hi"), completed()) == [Woke(), TextDelta("m", "hi"), done()]


def test_a_prompt_that_joins_codexs_own_turn_shares_its_end(idle):
    feed(idle, started())
    idle.prompt_sent()
    assert feed(idle, completed()) == []
    assert idle.prompt_answered("U") == [done()]


@pytest.mark.parametrize("ends_before_the_answer", [True, False])
def test_the_end_of_codexs_own_turn_does_not_finish_a_prompt_that_missed_it(idle, ends_before_the_answer):
    feed(idle, started("own"))
    idle.prompt_sent()
    end = [completed("own", status="interrupted")]
    early, late = (end, []) if ends_before_the_answer else ([], end)
    signals = [*feed(idle, *early), *idle.prompt_answered("U"), *feed(idle, *late, started(), completed())]
    assert signals == [done()]


def test_an_unrelated_thread_is_ignored(running):
    frames = [started("V", "X"), delta("no", thread="X"), command("started", thread="X"), note("new/thing", "X")]
    assert feed(running, *frames, note("warning", "X", message="no"), completed("U", "X")) == []
    assert feed(running, completed()) == [done()]


def test_a_subagent_that_outlives_the_turn_is_background_work_and_can_still_ask(running):
    feed(running, started("V", "S"), SPAWNED)
    assert feed(running, completed()) == [Background(True), done()]
    request = {**APPROVAL, "params": {**APPROVAL["params"], "threadId": "S"}}
    assert feed(running, request) == [Asked("0", "exec_command", Shell("ls"), "i", subagent="S")]
    assert feed(running, delta("done", thread="S"), completed("V", "S")) == [
        TextDelta("m", "done", subagent="S"),
        events.SubagentUpdated("completed", subagent="S"),
        Background(False),
    ]


@pytest.mark.limit("agents.codex.translator:_UNCLAIMED_FRAMES")
def test_what_a_subagent_says_before_its_call_names_it_is_kept(running):
    assert feed(running, started("V", "S"), delta("early", thread="S")) == []
    link, _, text, _, end = feed(running, SPAWNED)
    assert (link.subagent, link.status, link.description, link.item) == ("S", "running", "task", "i")
    assert (text, end.detail.subagent) == (TextDelta("m", "early", subagent="S"), "S")

    feed(running, *(delta(str(number), thread="R") for number in range(10_001)))
    nested = item("completed", "collabAgentToolCall", "j", "S", tool="spawnAgent", receiverThreadIds=["R"], prompt="Go")
    kept = [each.text for each in feed(running, nested) if isinstance(each, TextDelta)]
    assert (len(kept), kept[0]) == (10_000, "1")


def test_a_subagents_own_subagent_names_its_parent(running):
    nested = item("completed", "collabAgentToolCall", "j", "S", tool="spawnAgent", receiverThreadIds=["R"], prompt="Go")
    feed(running, SPAWNED)
    link, call, _ = feed(running, nested)
    assert (link.subagent, link.parent, link.description, call.subagent) == ("R", "S", "Go", "S")


def test_a_forks_inherited_total_is_not_spent_again(running):
    assert feed(running, usage((900, 0, 90), (10, 0, 5))) == [Spent(Spend(10, 5), 15, 258400)]


def test_a_compaction_that_replaces_codexs_own_turn_has_the_one_end(idle):
    feed(idle, started("own"))
    idle.expect_compaction()
    frames = completed("own", status="interrupted"), started(), item("started", "contextCompaction")
    repeated = usage((900, 0, 90), (10, 0, 5))
    assert feed(idle, *frames, repeated, completed()) == [events.Compaction("loading", "manual"), done()]


def test_a_usage_limit_resets_with_the_window_that_is_used_up(running):
    windows = {"primary": {"usedPercent": 100, "resetsAt": 60}, "secondary": {"usedPercent": 40, "resetsAt": 9000}}
    limits = {"method": "account/rateLimits/updated", "params": {"rateLimits": windows}}
    error = {"message": "Limit", "codexErrorInfo": "usageLimitExceeded"}
    (end,) = feed(running, limits, completed(status="failed", error=error))
    assert end.error == Failure("usage_limit", "Limit", resets_at="1970-01-01T00:01:00.000Z", http_status=429)


@pytest.mark.parametrize(("streamed", "rest"), [([], ["hello"]), (["he"], ["llo"]), (["he", "llo"], [])])
def test_a_finished_message_adds_what_did_not_stream(running, streamed, rest):
    feed(running, *map(delta, streamed))
    assert feed(running, item("completed", "agentMessage", "m", text="hello")) == [TextDelta("m", t) for t in rest]


def test_a_retry_retracts_only_the_unfinished_text(running):
    feed(running, item("completed", "agentMessage", "kept", text="whole"), delta("half"))
    reason = "stream disconnected before completion"
    assert feed(running, RETRY, RETRY) == [TextRetracted("m"), Notice("retry", reason, 1), Notice("retry", reason, 2)]


def test_usage_leaves_out_what_was_spent_before_a_resume_and_what_is_repeated(idle):
    assert feed(idle, usage((100, 30, 20), (100, 30, 20))) == []
    prompt(idle)
    call = usage((250, 130, 27), (150, 100, 7))
    assert feed(idle, call, call) == [Spent(Spend(50, 7, 100), 157, 258400)]


def test_a_400_fails_with_the_endpoints_own_words(running):
    error = {"message": '{"error":{"message":"No such model","type":"x"}}', "codexErrorInfo": "other"}
    signals = feed(running, note("error", error=error, willRetry=False), completed(status="failed", error=error))
    assert signals == [Finished("failed", Failure("model_failed", "No such model", http_status=400), "U")]


def test_a_request_is_withdrawn_only_if_it_was_not_answered(running):
    resolved = note("serverRequest/resolved", requestId=0)
    assert feed(running, APPROVAL, resolved)[1:] == [Withdrawn("0")]
    assert running.reply("0", Allow()) is None
    feed(running, APPROVAL)
    _, line = running.reply("0", Deny())
    assert json.loads(line) == {"jsonrpc": "2.0", "id": 0, "result": {"decision": "decline"}}
    assert feed(running, resolved) == []


@pytest.mark.parametrize(
    "frame",
    [
        note("attestation/generate"),
        note("item/fileChange/requestApproval", itemId="never started"),
        note("mcpServer/elicitation/request", serverName="m", mode="form", message="Your password?"),
        {"method": "account/chatgptAuthTokens/refresh", "params": {}},
    ],
)
def test_a_request_that_cannot_be_shown_is_not_put_to_the_user(running, frame):
    assert feed(running, {"id": 1, **frame}) == []


def test_unknown_frames_are_raw_and_bookkeeping_is_skipped(running):
    unknown = [note("new/thing", size=1), item("completed", "hologram")]
    assert feed(running, *unknown, *map(note, MUTED)) == [events.Raw(frame) for frame in unknown]


@pytest.mark.parametrize(
    ("line", "cwd", "shown"),
    [
        ("/bin/bash -lc 'rg foo . | head'", "/w", "rg foo . | head"),
        ("""/bin/bash -lc "echo 'a b' \\""'$X" '"'"'!''^'"'\"""", "/w", "echo 'a b' \"$X\" '!^'"),
        ("/usr/bin/sh -c 'cat z'", "/w/a b", "cd '/w/a b' && cat z"),
        ("/w/bin/bash -lc ls", "/w", "/w/bin/bash -lc ls"),
        ("/bin/bash -lc 'eval $0' 'rm x'", "/w", "/bin/bash -lc 'eval $0' 'rm x'"),
    ],
)
def test_a_command_is_unwrapped_unless_that_would_hide_something(line, cwd, shown):
    assert tools.shell(line, cwd, "/w") == Shell(shown)


@pytest.mark.parametrize(
    ("script", "action", "detail"),
    [
        ("cat z", {"type": "read", "path": "/w/z"}, Read("/w/z")),
        ("rg -n foo .", {"type": "search", "query": "foo"}, Search("foo")),
        ("rg foo . | head", {"type": "search", "query": "foo"}, None),
        ("rg --pre ./x foo", {"type": "search", "query": "foo"}, None),
        ('rg "$(./x)"', {"type": "search", "query": "$(./x)"}, None),
    ],
)
def test_only_a_command_that_does_nothing_else_is_a_read_or_a_search(running, script, action, detail):
    (call,) = feed(running, command("started", f"/bin/bash -lc '{script}'", commandActions=[action]))
    assert call.detail == (detail or Shell(script))


def test_a_patch_is_one_diff_that_applies(running, tmp_path):
    request = {"id": 1, **note("item/fileChange/requestApproval", itemId="i")}
    call, asked = feed(running, item("started", "fileChange", changes=CHANGES, status="inProgress"), request)
    assert asked.detail == call.detail == Edit("/w/a", call.detail.diff, ("/w/z", "/w/b", "/w/n"))
    (tmp_path / "a").write_text("1\n2\n")
    (tmp_path / "b").write_text("1\n2")
    subprocess.run(["git", "apply"], input=call.detail.diff, text=True, cwd=tmp_path, check=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"z": "1\n3\n", "n": "x\n"}


def test_a_web_search_gets_its_subject_when_it_ends(running):
    page = {"type": "openPage", "url": "https://example.com"}
    _, end = feed(
        running, item("started", "webSearch", query=""), item("completed", "webSearch", query="", action=page)
    )
    assert end.detail == Fetch("https://example.com")


def test_input_to_a_running_command_is_on_record(running):
    typed, poll = (note("item/commandExecution/terminalInteraction", itemId="i", stdin=s) for s in ("rm x\n", ""))
    call, end = feed(running, typed, poll)
    assert (call.detail, end.item) == (Other("rm x\n"), call.item)


SAMPLES = [
    *(started(), completed(), delta("x"), RETRY, APPROVAL, SPAWNED, usage((9, 3, 2), (9, 3, 2))),
    *(command("started"), command("completed", status="failed", exitCode=1, aggregatedOutput="no")),
    item("started", "fileChange", changes=CHANGES),
    item("completed", "reasoning", summary=["a"], content=[]),
    item("completed", "mcpToolCall", server="m", tool="t", result={"content": [{"type": "text", "text": "x"}]}),
    item("completed", "collabAgentToolCall", tool="wait", agentsStates={"S": {"message": "done"}}),
    note("turn/plan/updated", plan=[{"step": "a", "status": "inProgress"}]),
    {"id": 1, **note("item/tool/requestUserInput", questions=[{"id": "q", "question": "?", "options": None}])},
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@st.composite
def damaged(draw):
    frame = copy.deepcopy(draw(st.sampled_from(SAMPLES)))
    holder, key = draw(st.sampled_from([(frame, "method"), (frame, "params"), *places(frame["params"])]))
    if key != "method" and draw(st.booleans()):
        del holder[key]
    else:
        holder[key] = draw(st.text(min_size=1) if key == "method" else JSON)
    return frame


@given(st.lists(damaged() | st.sampled_from(SAMPLES), min_size=20, max_size=40))
def test_damaged_and_unknown_frames_never_break_later_ones(frames):
    translator = Translator("/w", "T")
    prompt(translator)
    for frame in frames:
        with suppress(ValueError) if frame["method"] == "turn/completed" else nullcontext():
            feed(translator, frame)
    prompt(translator, "next")
    signals = feed(translator, delta("fine", "later"), completed("next"))
    assert [s for s in signals if not isinstance(s, Background)] == [TextDelta("later", "fine"), done("next")]
