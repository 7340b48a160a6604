"""The translation between hostler's terms and ACP's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler import details, events
from hostler.acp import frames, inputs, tools
from hostler.acp.translator import LIVE_OUTPUT, Translator
from hostler.agents import diffs

texts = st.lists(st.sampled_from(["a", "\n", "\r\n", "-- b\n", "++ c\n", "@@ -1 +1 @@\n", "\\"]), max_size=3).map(
    "".join
)


@given(st.none() | texts, texts.filter(bool), texts.filter(bool))
def test_a_diff_of_several_files_gives_each_its_text_before_and_after(old, new, other):
    diff = diffs.between("/w/one", old, new) + diffs.between("b/two", None, other)
    changes = tools.described("Edit", details.Edit("/w/one", diff, ("/w/two",)), "/w")["content"]
    expected = [*([("/w/one", old, new)] if old != new else []), ("/w/two", None, other)]
    assert [(change["path"], change["oldText"], change["newText"]) for change in changes] == expected


def test_retracted_text_is_marked_and_what_follows_is_a_new_message():
    translator = Translator("/w", "own", notices=True)
    log = events.TextDelta("a", "Wro", seq=1), events.TextRetracted("a", seq=2), events.TextDelta("a", "Right", seq=3)
    updates = [update for event in log for update in translator.receive(event)]
    assert len({update["messageId"] for update in updates}) == 3
    assert "withdrew" in updates[1]["content"]["text"]


@pytest.mark.limit("acp.translator:LIVE_OUTPUT")
def test_the_updates_of_a_talkative_command_do_not_grow():
    translator = Translator("/w", "own", notices=False)
    translator.go_live(events.Spend())
    translator.receive(events.ToolStarted("a", "Bash", details.Shell("yes")))
    for _ in range(10):
        (update,) = translator.receive(events.ToolOutput("a", "y\n" * LIVE_OUTPUT))
    assert LIVE_OUTPUT <= len(update["content"][0]["content"]["text"]) < LIVE_OUTPUT + 10


def test_an_editors_servers_get_names_that_are_valid_and_distinct():
    web = frames.Server("1 Web", "http", url="http://localhost:1", headers=(frames.Pair("Key", "k"),))
    servers = inputs.servers_of(
        [web, web, *(frames.Server(name, command="x") for name in ("hostler", "ide", "メモ"))], ["server"]
    )
    assert list(servers) == ["Web", "Web-2", "hostler-2", "ide-2", "server-2"]
    assert (servers["Web"].url, servers["Web"].headers) == (web.url, {"Key": "k"})
