"""A task's conversation is open to its user, whose turns are no part of the task."""

import asyncio
import time

from hostler import Task
from hostler.events import Notice
from hostler.fleet.attempt import Earlier, Plan, attempt, was_cut
from hostler.testing import Gate, UsageLimit
from support import of, open_host

TASK = Task(id="a", prompt="Work")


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

        await (await conversation.send("By the way")).result()
        assert await attempt(host, TASK, plan, earlier=Earlier(conversation.id, was_cut)) == finished
        assert (await conversation.info()).turns == 5


async def test_a_task_that_is_rejoined_leaves_its_users_turn_running(model, home):
    plan = Plan(agent="codex", cwd=str(home.workspace), patches=None)
    model.script("Done.", [gate := Gate(), "Aside."])

    async with open_host() as host:
        result = await attempt(host, TASK, plan)
        aside = await (await host.conversation(result.conversation)).send("By the way")
        await gate.reached()
        assert await attempt(host, TASK, plan, earlier=Earlier(result.conversation, was_cut)) == result
        gate.open()
        assert (await aside.result()).text == "Aside."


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
