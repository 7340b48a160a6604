"""A task's conversation is open to its user, whose turns are no part of the task."""

import asyncio
import subprocess
import time

import pytest

from hostler import Task
from hostler.events import Notice
from hostler.fleet.attempt import Earlier, Plan, attempt, was_cut
from hostler.testing import Gate, Shell, UsageLimit
from support import PATIENCE, of, open_host

TASK = Task(id="a", prompt="Work")
GO_ON = "The last turn was cut short. See what is already done, and go on from there. Its prompt was:\n\nWork"


async def attempt_with_an_aside(host, plan, gate):
    """The user queues a prompt while the task's first turn waits at `gate`."""
    running = asyncio.create_task(attempt(host, TASK, plan))
    await gate.reached()
    conversation = await host.conversation((await host.conversations())[0].id)
    await conversation.send("By the way")
    gate.open()
    return conversation, await running


async def test_a_task_takes_up_no_turn_that_its_user_has_sent(model, home):
    plan = Plan(agent="codex", cwd=str(home.workspace), patches=None)
    model.script([gate := Gate(), UsageLimit(int(time.time()) + 3600)])
    model.fallback = lambda request: "Aside." if request.prompt == "By the way" else "Done."

    async with open_host() as host:
        conversation, cut = await attempt_with_an_aside(host, plan, gate)
        assert (cut.status, cut.text) == ("failed", "")
        assert cut.error.code == "usage_limit"

        await (await conversation.send("By the way")).result()
        finished = await attempt(host, TASK, plan, earlier=Earlier(conversation.id, was_cut))
        assert (finished.status, finished.text, finished.usage.output_tokens) == ("completed", "Done.", 5)

        await (await conversation.send(GO_ON)).result()  # the task's very words
        assert await attempt(host, TASK, plan, earlier=Earlier(conversation.id, was_cut)) == finished
        assert (await conversation.info()).turns == 5


async def test_a_task_that_is_rejoined_leaves_its_users_turns_running_and_queued(model, home):
    plan = Plan(agent="codex", cwd=str(home.workspace), patches=None)
    model.script("Done.", [gate := Gate(), "Aside."])

    async with open_host() as host:
        result = await attempt(host, TASK, plan)
        conversation = await host.conversation(result.conversation)
        asides = [await conversation.send("By the way"), await conversation.send("And then")]
        await gate.reached()
        async with asyncio.timeout(PATIENCE):
            assert await attempt(host, TASK, plan, earlier=Earlier(result.conversation, was_cut)) == result
        gate.open()
        assert [(await aside.result()).text for aside in asides] == ["Aside.", "ok"]


@pytest.mark.parametrize(("prompts", "text"), [(["Work", "Work", GO_ON, "Work"], "3"), (["Hello"], "2")])
async def test_a_task_of_version_0_3_0_is_known_by_its_words(model, home, prompts, text):
    model.script(*"1234")

    async with open_host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("codex")
        for prompt in prompts:
            await (await conversation.send(prompt)).result()
        result = await attempt(host, TASK, Plan(patches=None), earlier=Earlier(conversation.id, was_cut))
        assert (result.status, result.text) == ("completed", text)


async def test_a_task_is_followed_to_another_agent_past_a_turn_of_its_user(model, home):
    plan = Plan(agent="codex", cwd=str(home.workspace), options={"on_usage_limit": "claude"}, patches=None)
    model.script([gate := Gate(), UsageLimit(int(time.time()) + 3600)], "Done.", "Aside.")

    async with open_host() as host:
        conversation, result = await attempt_with_an_aside(host, plan, gate)

        assert (result.agent, result.text, result.usage.output_tokens) == ("claude", "Done.", 5)
        heard = []
        again = await attempt(host, TASK, plan, earlier=Earlier(conversation.id, was_cut), on_event=heard.append)
        assert again == result
        assert [each.text for each in of(Notice, heard) if each.kind == "continuing"] == ["This goes on with claude."]


async def test_what_only_a_check_wrote_is_marked_in_a_tasks_diff_and_by_itself_is_no_change(model, home):
    subprocess.run("echo 0 >lock; git add lock; git commit -qm lock", shell=True, cwd=home.workspace, check=True)
    report = "echo run >>report"
    check = f"{report}; echo 1 >>lock; echo formatted >>new; test -e schema && cp schema generated"
    plan = Plan(agent="codex", cwd=str(home.workspace), check=check, retries=1, options={"approve": "auto"})
    model.script(Shell("echo 1 >new"), "Done.", Shell("echo words >schema"), "Mended.")

    async with open_host() as host:
        result = await attempt(host, TASK, plan)
        marks = {file.path: file.by_check for file in result.diff.files}
        assert marks == {"generated": True, "lock": False, "new": False, "report": True, "schema": False}

        idle = await attempt(host, Task(id="b", prompt="Rest", check=report), plan)
        assert (idle.status, idle.diff, idle.diff_error) == ("completed", None, None)

        model.script(Shell("echo words >draft"), "Done.")
        moved = await attempt(host, Task(id="c", prompt="Write", check="rev draft >final; rm draft"), plan)
        assert [file.path for file in moved.diff.files] == ["final"]
        await (await host.conversation(result.conversation)).rewind(0)
    assert not (home.workspace / "report").exists()
