"""Searching all conversations."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hostler
from hostler.details import Edit, Read
from hostler.events import ReasoningDelta, TextDelta, TextRetracted, ToolEnded, ToolStarted, UserMessage
from hostler.host.operations.search import STEP_EVENTS
from hostler.model.settings import Settings
from hostler.store import Record, Store
from hostler.store.words import composed, fold, phrases
from hostler.testing import Say, Shell
from support import play, until

TIME = "2026-01-01T00:00:00.000Z"


async def found(host, query):
    return [hit.match for hit in await host.search(query)]


async def test_messages_and_commands_are_found_in_forks_and_gone_with_their_conversation(host, home, model):
    model.script(Shell("echo zebra > foo_bar.py"), Say(["The ze", "bra is at the Café."]))
    conversation = await (await host.workspace(home.workspace)).conversation("claude", approve="auto")
    log = await play(conversation, "Where is the\nZEBRA now?")

    agent, tool, user = await host.search("zebra")
    assert (user.role, user.before, user.match, user.after) == ("user", "Where is the ", "ZEBRA", " now?")
    assert (user.conversation, user.turn, user.seq, user.time) == (conversation.id, 1, log[1].seq, log[1].time)
    assert user.title == (await conversation.info()).title
    assert (agent.role, tool.role, log[tool.seq - 1].detail.command) == ("agent", "tool", "echo zebra > foo_bar.py")
    assert await host.search("zebra", limit=1) == await host.search("zebra caf") == [agent]

    fork = await conversation.fork()
    assert {hit.conversation for hit in await host.search("cafe")} == {conversation.id, fork.id}
    await conversation.remove()
    await fork.archive()
    assert [hit.conversation for hit in await host.search("cafe")] == [fork.id]
    await fork.remove()
    assert await host.search("zebra") == []


async def test_what_counts_as_a_word(embedded, conversation, fake):
    text = "Straße ÉCOLE re\u0301sume\u0301 Ελλάδα 東京タワーに行く 한국어를 ﬁle"
    text += ' foo_bar src/a.py NEAR(x) "quoted" nul\0byte 🎉'
    await fake.running(conversation, text)
    expected = {
        "STRASSE": "Straße",
        "ecole": "ÉCOLE",
        "résumé": "résumé",
        "ελλαδα": "Ελλάδα",
        "file": "ﬁle",
        "🎉": "🎉",
        "京タワ": "京タワ",
        "한국어": "한국어",
        "foo_bar": "foo_bar",
        "bar": "bar",
        "a.py": "a.py",
        "eco": "ÉCOLE",
        "NEAR": "NEAR",
        '"quoted': "quoted",
        "-byte*": "byte",
        "nul\0byte": "nul\0byte",
        "byte ecole": "ÉCOLE",
    }
    for query, match in expected.items():
        assert await found(embedded, query) == [match], query
    for query in ("eco byte", "cole", "京東", "bar_foo", "byte OR nothing", "text:byte", "", " ", '"', "*", "\0", "(-"):
        assert await found(embedded, query) == [], query
    with pytest.raises(hostler.TooLarge):
        await embedded.search("a" * 1001)


async def test_a_message_is_whole_across_searches_and_what_was_retracted_is_not_found(embedded, conversation, fake):
    _, driver = await fake.running(conversation)

    async def after(*events, query):
        driver.emit(events)
        await conversation.info()
        await asyncio.sleep(0)
        return await embedded.search(query)

    [begun] = await after(TextDelta("m", "first hal"), ReasoningDelta("r", "half"), query="hal")
    [whole] = await after(TextDelta("m", "f and second"), query="first half second")
    assert (begun.match, whole.seq, whole.after) == ("hal", begun.seq, " half and second")
    assert await after(TextRetracted("m"), TextDelta("m", "anew"), query="first") == []
    assert (await embedded.search("anew"))[0].seq > whole.seq
    assert await after(TextDelta("n", "void"), TextRetracted("n"), query="void") == []
    [started] = await after(ToolStarted("t", "Edit", Read("one.py")), query="one.py")
    [ended] = await after(ToolEnded("t", "completed", detail=Edit("one.py", "", ("two.py",))), query="two.py")
    assert started.seq == ended.seq


async def test_a_long_import_is_indexed_in_steps_that_survive_a_removal(embedded, workspace, fake):
    fake.history = [lambda: [UserMessage(f"u{number}", f"needle {number}") for number in range(STEP_EVENTS)]]
    removed, kept = [await workspace.import_session("fake", session) for session in "ab"]
    store = embedded._link._service.core.store
    [record] = store.find(removed.id)
    searching = asyncio.create_task(embedded.search("needle", limit=1000))
    while not store.search.mark(record):
        await asyncio.sleep(0)
    assert store.search.mark(record) < store.last_seq(record)
    await removed.remove()
    hits = await searching
    assert [hit.after for hit in hits] == [f" {number}" for number in reversed(range(STEP_EVENTS))]
    assert {hit.conversation for hit in hits} == {kept.id}
    await kept.remove()
    assert store.database.query("SELECT rowid FROM words('needle')") == []
    assert store.database.query("SELECT id FROM passages UNION SELECT seq FROM search_marks") == []


async def test_a_message_of_many_pages_is_indexed_once(embedded, conversation, monkeypatch):
    store = embedded._link._service.core.store
    [record] = store.find(conversation.id)
    words = [TextDelta("m", f"w{seq} ", seq=seq, time=TIME) for seq in range(1, 4 * STEP_EVENTS)]
    store.append(record, words, save=False)
    added, add = [], store.search.add
    monkeypatch.setattr(store.search, "add", lambda record, events: (added.append(events), add(record, events)))
    assert await found(embedded, f"w1 w{len(words)}") == ["w1"]
    assert added == [words]


async def test_a_host_keeps_no_growing_list_for_a_search_that_may_never_come(embedded, workspace, fake, monkeypatch):
    monkeypatch.setattr("hostler.store.search.GROWN_KEPT", 2)
    store = embedded._link._service.core.store
    assert await found(embedded, "needle") == []
    fake.history = [lambda: [UserMessage("u", "needle")]]
    for session in "abcde":
        await workspace.import_session("fake", session)
    assert len(store.search.grown) <= 2
    store.database.drop_cache()
    assert await found(embedded, "needle") == ["needle"] * 5


async def test_the_host_goes_on_while_the_index_is_read(embedded, conversation, fake, monkeypatch):
    await fake.running(conversation, "needle")
    reading, answered, connect = threading.Event(), threading.Event(), sqlite3.connect

    def slowly(*args, **options):
        reading.set()
        assert answered.wait(30)
        return connect(*args, **options)

    monkeypatch.setattr(sqlite3, "connect", slowly)
    searching = asyncio.create_task(found(embedded, "needle"))
    await until(reading.is_set)
    await conversation.info()
    answered.set()
    assert await searching == ["needle"]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.text(), st.text(min_size=1), st.text())
def test_any_text_is_found_by_its_own_words(before, query, after):
    store = Store(None)
    store.create(record := Record(id="a", cwd="/", root="/", settings=Settings(), created=TIME, updated=TIME))
    store.search.add(record, [UserMessage("u", f"{before} {query} {after}", seq=1)])
    if wanted := phrases(query):
        [passage] = asyncio.run(store.search.find(wanted, 5))
        match = fold(composed(store.search.hit(passage, wanted).match))
        assert any(phrase[0] in match for phrase in wanted)
    store.database.close()


async def test_a_store_of_format_1_is_searched(home):
    with closing(sqlite3.connect(home.hostler_home / "store.db")) as old:
        old.executescript((Path(__file__).with_name("stores") / "format1.sql").read_text("utf-8"))
    async with hostler.Host() as host:
        assert [(hit.conversation, hit.role) for hit in await host.search("name a bird")] == [("6b29az", "user")]
