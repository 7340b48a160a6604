"""A prompt's check, which the host runs when the agent has finished."""

import asyncio

import msgspec
import pytest

import hostler
from hostler import events
from hostler.host import shell
from hostler.host.turns.checkpointer import Checkpointer
from hostler.testing import Call, Shell, UsageLimit
from support import first, of, open_host, processes, stored, until

KEY = "sk-ant-" + "a1" * 20


class Count(msgspec.Struct):
    birds: int


@pytest.fixture
async def host(home):
    async with open_host() as host:
        yield host


@pytest.fixture
def begin(host, home):
    async def begin(agent="codex", **settings):
        return await (await host.workspace(home.workspace)).conversation(agent, approve="auto", **settings)

    return begin


def runs(log):
    """How each run of the check ended."""
    items = [event.item for event in of(events.ToolStarted, log) if event.name == events.CHECK_TOOL]
    return [event.status for event in of(events.ToolEnded, log) if event.item in items]


@pytest.mark.parametrize("agent", ["claude", "codex"])
async def test_a_failed_check_goes_back_to_the_agent_until_it_passes(begin, model, agent):
    conversation = await begin(agent)
    check = "echo one; echo two >&2; echo '```'; test -e mended"
    model.script("Many.", '{"birds": 1}', Shell("touch mended"), "More.", '{"birds": 2}')

    turn = await conversation.send("Count", output=Count, check=check, retries=3)
    log, result = [event async for event in turn], await turn.result()

    assert (result.status, result.output, result.usage.output_tokens) == ("completed", Count(2), 25)
    assert (result.check.passed, result.check.attempts, result.check.command) == (True, 2, check)
    assert runs(log) == ["failed", "completed"]
    told = model.requests[2].prompt
    assert "exited with code 1" in told
    assert "\n````\none\ntwo\n```\n````\n" in told
    assert '"birds"' in told


@pytest.mark.limit("host.turns.verdicts:OUTPUT_CHARACTERS")
async def test_a_check_that_keeps_failing_fails_the_turn_with_the_end_of_its_output(begin, model):
    conversation = await begin()
    model.script("First.", "Second.")
    check = f"sleep 7301 & head -c 20000000 /dev/zero | tr '\\0' x; printf '\\n\\377 %s%s\\n' sk- {KEY[3:]}; exit 3"

    result = await (await conversation.send("Go", check=check, retries=1)).result()

    assert (result.status, result.text) == ("failed", "Second.")
    assert (result.error.code, result.error.exit_code) == ("check_failed", 3)
    assert (result.check.passed, result.check.exit_code, result.check.attempts) == (False, 3, 2)
    assert result.check.output.endswith("xx\n\ufffd [redacted]\n")
    assert len(result.check.output) == 8000
    assert KEY not in model.requests[-1].text
    assert processes("sleep", "7301") == []
    assert (await (await conversation.send("Never mind")).result()).check is None


async def test_a_check_is_confined_and_what_it_writes_is_checkpointed_and_looked_at(begin, home):
    conversation = await begin("claude", env={"COLOUR": "teal", "ANTHROPIC_API_KEY": "of-the-provider"})
    plant = "git init -q inner; echo x > inner/.git/hooks/pre-commit"
    check = f"env | cut -d= -f1 > names; echo x > {home.home}/escaped; {plant}"

    log = [event async for event in await conversation.send("Go", check=check)]

    assert log[-1].status == "completed"
    names = (home.workspace / "names").read_text().split()
    assert "COLOUR" in names
    assert [name for name in names if "KEY" in name or "TOKEN" in name] == []
    assert not (home.home / "escaped").exists()
    assert [notice.kind for notice in of(events.Notice, log)] == ["planted"]
    assert "names" in [file.path for file in (await conversation.diff(turn=1)).files]


async def test_a_running_check_ends_with_a_stop_a_limit_or_a_close(begin, model, monkeypatch):
    conversation = await begin()

    async def checking():
        turn = await conversation.send("Go", check="trap '' TERM; sleep 7302", retries=5)
        await until(lambda: processes("sleep", "7302"))
        return turn

    turn = await checking()
    with pytest.raises(hostler.TurnNotRunning):
        await turn.steer("And this")
    await turn.stop()
    assert ((await turn.result()).status, processes("sleep", "7302")) == ("stopped", [])

    turn = await checking()
    await conversation.close()
    assert ((await turn.result()).status, processes("sleep", "7302")) == ("stopped", [])
    assert (runs(await stored(conversation)), len(model.requests)) == (["stopped", "stopped"], 2)

    with monkeypatch.context() as patch:
        patch.setattr(shell, "MAX_MINUTES", 0.002)
        result = await (await conversation.send("Go", check="trap 'exit 0' TERM; sleep 7302 & wait")).result()
    assert (result.error.code, result.check.passed) == ("check_failed", False)
    assert "minutes, was stopped" in result.error.message

    await conversation.configure(turn_limits=hostler.Limits(seconds=1))
    result = await (await conversation.send("Go", check="sleep 7302")).result()
    assert (result.status, result.error.code, processes("sleep", "7302")) == ("stopped", "limit", [])


async def test_a_stop_before_the_retry_reaches_the_agent_keeps_its_process(begin, model, monkeypatch):
    conversation, ready, held = await begin(), Checkpointer.ready, asyncio.Event()

    async def hold_the_retry(self):
        if model.requests and not held.is_set():
            held.set()
            await asyncio.Future()
        return await ready(self)

    monkeypatch.setattr(Checkpointer, "ready", hold_the_retry)
    turn = await conversation.send("Go", check="false", retries=1)
    await held.wait()
    await turn.stop()

    assert ((await turn.result()).status, (await conversation.info()).live, len(model.requests)) == ("stopped", True, 1)


async def test_what_an_agent_says_of_its_background_work_during_the_check_is_not_the_answer(begin, model, home):
    conversation, wait = await begin("claude"), "until test -e {}; do sleep 0.05; done"
    model.script(Call("Bash", {"command": wait.format("checking"), "run_in_background": True}), "Answer.", "Aside.")

    turn = await conversation.send("Go", check=f"touch checking; {wait.format('said')}")
    async for event in turn:
        if isinstance(event, events.TextDelta) and event.text == "Aside.":
            (home.workspace / "said").touch()

    assert (await turn.result()).text == "Answer."


async def test_a_turn_that_goes_on_after_a_usage_limit_keeps_its_check_and_the_retries_left(begin, model):
    conversation = await begin(on_usage_limit="claude")
    model.script("Done.", UsageLimit(4_000_000_000))

    cut = await (await conversation.send("Go", check="false", retries=2)).result()
    result = await first(events.TurnEnded, conversation.events(), after=cut.seq)

    assert (cut.error.code, cut.check.attempts) == ("usage_limit", 1)
    assert (result.error.code, result.check.attempts) == ("check_failed", 2)


async def test_a_check_that_could_not_run_is_refused_before_the_agent_begins(begin, model):
    conversation = await begin()
    for text, check, retries, why in [
        ("Go", " ", 0, "no shell command"),
        ("Go", "a\0b", 0, "no shell command"),
        ("Go", "x" * 70_000, 0, "64 KiB"),
        ("Go", "true", -1, "from 0 to 100"),
        ("Go", "true", 10**30, "from 0 to 100"),
        ("Go", None, 1, "there is no check"),
        ("/compact", "true", 0, "nothing to check"),
    ]:
        with pytest.raises(hostler.HostlerError, match=why):
            await conversation.send(text, check=check, retries=retries)
    assert ((await conversation.info()).turns, model.requests) == (0, [])


def test_run_raises_for_a_failed_check(home):
    with pytest.raises(hostler.TurnFailed) as caught:
        hostler.run("Go", agent="codex", cwd=home.workspace, check="echo no; false")
    assert caught.value.result.check.output == "no\n"
