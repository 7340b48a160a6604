"""Limits that lie too far inside to be reached from a socket. The `limit` mark puts each test under a memory cap."""

import json
import os
import socket
import subprocess
import uuid
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capped import CAP, DENSE, MIB
from hostler import details, events
from hostler.acp.translator import Translator
from hostler.agents import files, schemas
from hostler.agents.claude import history, state
from hostler.agents.opencode import tokens
from hostler.cli import markdown
from hostler.client import pages
from hostler.client.functions import Tool
from hostler.execution import gitconfig
from hostler.execution.remote.transports import open_channel
from hostler.fleet import cluster_messages
from hostler.host.history.recap import recap
from hostler.host.notify import notifier
from hostler.host.turns import answers, handover
from hostler.model import nesting
from hostler.model.errors import TooLarge
from hostler.model.prompts import File
from hostler.model.settings import Settings
from hostler.rpc import mcp
from hostler.store import Record, Store

LONG = "word " * (6 * MIB)
TIME = "2026-01-01T00:00:00.000Z"

texts = st.text('\\",:[{é ', max_size=6)
documents = st.recursive(texts, lambda inner: st.lists(inner, min_size=1) | st.dictionaries(texts, inner, min_size=1))


def huge(path, beginning=""):
    path.write_text(beginning)
    os.truncate(path, 16 * CAP)
    return path


def inner_values(value):
    inner = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return len(inner) + sum(map(inner_values, inner))


@given(documents, st.integers(1, 9), st.booleans())
def test_values_are_counted_and_text_is_not_however_it_is_escaped_and_cut(document, step, as_bytes):
    text = json.dumps(document, ensure_ascii=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nesting, "_STEP", step)
        assert nesting.count_values(text.encode() if as_bytes else text) == inner_values(document)


@pytest.mark.limit("model.nesting:MAX_VALUES", "model.prompts:MAX_PROMPT")
async def test_a_models_answer_and_a_python_tools_result():
    with pytest.raises(answers.BadAnswer, match="2,000,000 JSON values"):
        answers.read_answer(f'An odd quote: "\n```json\n{DENSE.decode()}\n```', {})
    assert not schemas.is_json(DENSE.decode(), {})
    call = b'{"id":1,"method":"tools/call","params":{"name":"talk","arguments":{"a":%b}}}' % DENSE
    assert b"2,000,000 JSON values" in mcp.Server(()).receive(call)

    def talk() -> str:
        return LONG * 2

    assert await Tool(talk).outcome({}) == ("TooLarge: The result is over the limit of 32 MiB.", True)


@pytest.mark.limit(
    "host.turns.handover:INLINE_BYTES",
    "host.history.recap:TOOL_CHARACTERS OPENING_CHARACTERS",
    "acp.translator:FINAL_OUTPUT",
    "client.pages:PAGE",
    "host.notify.notifier:LONGEST_DETAIL",
    "cli.markdown:LONGEST_PARSED",
    "store.search:MAX_PASSAGE",
)
async def test_long_text_is_cut_or_set_aside_wherever_it_is_passed_on(tmp_path):
    prompt = events.UserMessage("u", "Read", (File("long.txt", LONG.encode()),))
    saved = handover.with_files_saved(prompt, tmp_path)
    assert (saved.attachments, os.path.getsize(saved.text.split()[-1])) == ((), len(LONG))

    call = events.ToolStarted("t", "Bash", details.Shell(LONG)), events.ToolEnded("t", "completed", LONG)
    assert 2000 < len(told := recap([*call[::-1], prompt], "")) < 3000
    assert "'long.txt' was attached. It is left out" in told
    assert 130_000 < len(recap([events.TextDelta("m", LONG)], LONG)) < 131_000

    translator = Translator("/w", "own", notices=False)
    translator.receive(call[0])
    (shown,) = translator.receive(call[1])
    assert 2**16 <= len(shown["content"][0]["content"]["text"]) < 2**16 + 10

    async def log():
        yield events.TextDelta("m", LONG, seq=1)

    page, cursor = await pages.page_of(log(), 0, None)
    assert (len(page) <= 16_000, cursor) == (True, "1.15991")
    assert len(notifier._excerpt(LONG)) == 500
    assert markdown.prose(tags := "<b>" * MIB).splitlines()[1:] == [tags, "```"]

    store = Store(None)
    with closing(store.database):
        store.create(record := Record(id="a", cwd="/", root="/", settings=Settings(), created=TIME, updated=TIME))
        store.search.add(record, [events.TextDelta("m", LONG, seq=1, time=TIME)])
        assert store.search._query("SELECT length(text) FROM passages") == [(MIB,)]


@pytest.mark.limit(
    "agents.files:MAX_FILE", "agents.opencode.tokens:_MAX_BYTES", "execution.gitconfig:MAX_BYTES MAX_FILES"
)
def test_a_huge_file_that_an_agent_left_is_passed_over(tmp_path):
    assert files.read_inside(tmp_path, huge(tmp_path / "CLAUDE.md").name) is None
    assert state.read_json(huge(tmp_path / "settings.json"), dict) is None
    (tmp_path / "settings.json").write_bytes(b'{"a":%b}' % DENSE)
    assert state.read_json(tmp_path / "settings.json", dict) is None

    login = json.dumps({"a": {"type": "oauth", "access": "old"}})
    for name in "own", "agreed":
        (tmp_path / name).write_text(login)
    tokens.exchange(tmp_path / "own", huge(tmp_path / "copy", login.replace("old", "new")), tmp_path / "agreed")
    assert (tmp_path / "own").read_text() == login

    config = huge(tmp_path / "config", "[include]\n" + "".join(f"path = {number}\n" for number in range(500)))
    settings, included = gitconfig.load([config], tmp_path)
    assert (settings[-1][0], len(included)) == (gitconfig.UNREADABLE, 99)


@pytest.mark.limit("rpc.lines:MAX_LINE", "agents.claude.history:_MAX_DEPTH")
async def test_claude_codes_transcripts(tmp_path):
    session = str(uuid.uuid4())
    transcript, folder = tmp_path / f"{session}.jsonl", tmp_path / session / "subagents"

    async def read():
        return [each async for batch in history.read(tmp_path, session) for each in batch]

    folder.mkdir(parents=True)
    for level in range(1000):
        message = {"id": "m", "content": [{"type": "tool_use", "id": f"call{level + 1}", "name": "Task", "input": {}}]}
        row = {"type": "assistant", "uuid": "a", "isSidechain": level > 0, "message": message}
        (folder / f"agent-{level}.jsonl" if level else transcript).write_text(json.dumps(row) + "\n")
        (folder / f"agent-{level}.meta.json").write_text(json.dumps({"toolUseId": f"call{level}"}))
    assert len({each.subagent for each in await read() if isinstance(each, events.SubagentUpdated)}) == 20

    transcript.write_bytes(b'{"type":"user","toolUseResult":%b}\n' % DENSE)
    with pytest.raises(TooLarge, match="JSON values"):
        await read()
    huge(transcript)
    with pytest.raises(TooLarge, match="128 MiB"):
        await read()


@pytest.mark.limit("fleet.cluster_messages:MAX_MESSAGE", cap=3 * CAP)
async def test_an_endless_message_from_a_ray_cluster():
    ours, theirs = socket.socketpair()
    with theirs:
        flood = subprocess.Popen(["cat", "/dev/zero"], stdout=theirs, stderr=subprocess.DEVNULL)
    with flood, closing(await cluster_messages.open_line(ours)) as line:
        try:
            with pytest.raises(TooLarge, match="1024 MiB"):
                await cluster_messages.receive(line)
        finally:
            flood.kill()


@pytest.mark.limit("execution.wire.methods:MAX_ANSWER_BYTES", cap=2 * CAP)
async def test_an_endless_answer_from_an_execution_server():
    with pytest.raises(TooLarge, match="700 MiB"):
        async with open_channel("cat /dev/zero", None, None) as channel:
            await channel.receive()
