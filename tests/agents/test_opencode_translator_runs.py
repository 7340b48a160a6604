"""When a run ends and how: after failures, stops, steers and limits."""

import pytest

from agents.opencode_events import (
    BEGIN,
    BUSY,
    COMPLETED,
    END,
    HEARTBEAT,
    IDLE,
    REFUSED,
    asked,
    assistant,
    closed,
    echo,
    event,
    fault,
    feed,
    idle,
    part,
    prompted,
    status,
    text,
    tool,
    turn,
)
from hostler.agents.signals import Finished, Withdrawn, Woke
from hostler.model.events import (
    Compaction,
    Failure,
    Notice,
    TextDelta,
    ToolEnded,
)

STOPPED = Finished("stopped", anchor="1")
STACK = "\n    at <anonymous> (/$bunfs/root/chunk.js:2:64514)"


def error(*args, **data):
    return event("session.error", error=fault(*args, **data))


@pytest.mark.parametrize("end", IDLE)
def test_either_idle_event_ends_a_turn(end):
    assert feed(prompted(), *BEGIN, closed(finish="stop"), end) == [COMPLETED]


UNAUTHORIZED = fault("APIError", "Bad key.", statusCode=401)
FAILURES = {
    "model error": (
        [*BEGIN, event("session.error", error=REFUSED), *IDLE, closed(error=REFUSED), IDLE[0]],
        Failure("model_failed", "nope", http_status=400),
    ),
    "refused login": (
        [*BEGIN, event("session.error", error=UNAUTHORIZED), *IDLE, closed(error=UNAUTHORIZED), IDLE[0]],
        Failure("not_logged_in", "Bad key. Run `opencode auth login`."),
    ),
    "unknown model": (
        [echo(), BUSY, error("UnknownError", "Model not found"), *IDLE, error("UnknownError", "Error" + STACK)],
        Failure("agent_failed", "Model not found"),
    ),
    "unknown agent": (
        [error("UnknownError", "Agent not found"), error("UnknownError", "UnknownError" + STACK)],
        Failure("agent_failed", "Agent not found"),
    ),
    "crash told after idle": (
        [*BEGIN, *IDLE, error("UnknownError", "ENOENT" + STACK)],
        Failure("agent_failed", "ENOENT"),
    ),
    "crash between steps": (
        [*BEGIN, closed(finish="tool-calls"), BUSY, *IDLE, error("UnknownError", "ENOSPC" + STACK)],
        Failure("agent_failed", "ENOSPC"),
    ),
}


@pytest.mark.parametrize("events, failure", FAILURES.values(), ids=FAILURES)
def test_a_failed_run_finishes_at_its_last_event_and_spares_the_next(events, failure):
    translator = prompted()
    assert feed(translator, *events[:-1]) == []
    (finished,) = feed(translator, events[-1])
    assert (finished.status, finished.error) == ("failed", failure)
    translator.own.expect("msg_U")
    assert feed(translator, *IDLE, *BEGIN, *END) == [COMPLETED]


def test_an_abort_finishes_after_the_last_output_and_voids_the_requests():
    translator = prompted()
    assert translator.own.is_dispatching
    feed(translator, *BEGIN, tool("bash", "running", {"command": "ls"}), asked("bash"))
    assert not translator.own.is_dispatching
    translator.aborting("ses_S")
    aborted = fault("MessageAbortedError", "Aborted")
    assert feed(translator, event("session.error", error=aborted), *IDLE) == []
    cut = tool("bash", "error", {"command": "ls"}, error="Tool execution aborted", metadata={"interrupted": True})
    signals = feed(translator, cut, closed(error=aborted), *IDLE)
    assert signals == [ToolEnded("call_1", "stopped"), Withdrawn("per_1"), STOPPED]


def test_an_abort_before_the_model_is_called_finishes_at_once():
    translator = prompted()
    feed(translator, echo(), BUSY)
    translator.aborting("ses_S")
    assert feed(translator, *IDLE) == [STOPPED]


def test_an_idle_that_nothing_explains_ends_the_run_within_two_heartbeats():
    translator = prompted()
    assert feed(translator, echo(), BUSY, *IDLE, HEARTBEAT) == []
    assert feed(translator, HEARTBEAT) == [STOPPED]


@pytest.mark.limit("agents.opencode.track:MAX_CUTS")
def test_replies_that_never_finish_fail_the_run():
    translator = prompted()
    feed(translator, echo())
    for attempt in "123":
        assert not translator.own.run.verdict
        feed(translator, BUSY, assistant(attempt), closed(attempt, finish="unknown"))
    assert translator.own.run.verdict
    translator.aborting("ses_S")
    (finished,) = feed(translator, BUSY, assistant("4"), *text("again", message="4"), *IDLE, closed("4"), *IDLE)
    assert (finished.status, finished.error.code) == ("failed", "model_failed")


def test_a_reply_that_is_first_announced_as_complete_is_not_taken_for_an_old_one():
    quick = assistant("msg_B", time={"created": 3, "completed": 4}, finish="stop")
    old = closed(finish="tool-calls")
    signals = feed(prompted(), *BEGIN, old, BUSY, quick, old, *text("Done.", message="msg_B"), quick, BUSY, *IDLE)
    assert signals == [TextDelta("msg_B", "Done."), Finished("completed", anchor="3")]


def test_an_overflow_compacts_without_showing_the_summary():
    compaction = part("compaction", "prt_C", "msg_C", auto=True)
    signals = turn(
        *[error("ContextOverflowError", "too long"), closed(), echo("msg_C"), compaction, BUSY],
        *[assistant("msg_S", summary=True), *text("summary", message="msg_S"), closed("msg_S", summary=True)],
        *[compaction, event("session.compacted"), BUSY, assistant("msg_B"), closed("msg_B", finish="stop")],
    )
    assert signals == [Compaction("loading", "auto"), Compaction("completed", "auto")]


def test_an_error_that_the_run_survives_is_a_warning():
    signals = feed(prompted(), error("UnknownError", "File not found"), *BEGIN, *END)
    assert signals == [Notice("warning", "File not found"), COMPLETED]


def test_a_run_that_opencode_starts_wakes_and_shares_its_end_with_a_prompt():
    translator = idle()
    assert feed(translator, *IDLE, echo("msg_old"), *text("stale")) == []
    assert feed(translator, BUSY, assistant(), *END) == [Woke(), COMPLETED]
    assert feed(translator, BUSY, assistant()) == [Woke()]
    translator.own.expect("msg_U")
    assert feed(translator, *END, echo(), BUSY, assistant("msg_B"), closed("msg_B", finish="stop"), *IDLE) == [
        COMPLETED
    ]


STEERED = [assistant("msg_B", parentID="msg_V"), closed("msg_B", parentID="msg_V", finish="stop"), BUSY, *IDLE]


@pytest.mark.parametrize("place", range(len(END) + 1))
def test_a_steer_shares_one_end_with_the_run_wherever_its_echo_falls(place):
    translator = prompted()
    feed(translator, *BEGIN)
    translator.own.expect("msg_V")
    assert feed(translator, *END[:place], echo("msg_V"), *END[place:]) == []
    assert feed(translator, BUSY, *STEERED) == [COMPLETED]


def test_a_refused_steer_lets_go_of_the_end_that_it_held_back():
    translator = prompted()
    feed(translator, *BEGIN)
    translator.own.expect("msg_V")
    assert feed(translator, *END) == []
    assert list(translator.own.refused()) == [COMPLETED]


def test_a_steer_that_no_run_takes_up_is_noticed():
    translator = prompted()
    feed(translator, *BEGIN)
    translator.own.expect("msg_V")
    assert feed(translator, echo("msg_V"), *END, HEARTBEAT) == []
    assert translator.own.is_stranded


@pytest.mark.parametrize(
    "retry, failure",
    [
        ({"message": "Slow down", "next": 2000}, None),
        ({"message": "You exceeded your current quota. Please retry in 23.5s.", "next": 2000}, None),
        ({"message": "The usage limit has been reached", "next": 2000}, (None,)),
        ({"message": "Subscribe", "next": 2000, "action": {"reason": "free_tier_limit"}}, (None,)),
        ({"message": "Slow down", "next": 3_600_000}, ("1970-01-01T01:00:00.000Z",)),
    ],
)
def test_a_usage_limit_is_told_from_a_passing_one(retry, failure):
    translator = prompted()
    feed(translator, *BEGIN, status("retry", attempt=1, **retry))
    assert translator.own.run.verdict == (failure and Failure("usage_limit", retry["message"], None, *failure))
