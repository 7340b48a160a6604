import asyncio
import time
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

import hostler
from hostler import Limits, Task
from hostler.fleet import brake
from hostler.fleet.attempt import Plan, attempt
from hostler.fleet.batch import Batch, Elsewhere
from hostler.testing import Fail, Say, Shell, Tokens, UsageLimit, Write
from support import PATIENCE


@dataclass
class Verdict:
    good: bool


def test_tasks_that_share_a_directory_say_why_they_have_no_diff(model, home):
    model.fallback = lambda request: '{"good": true}' if request.tool_results else Write(request.prompt[0], "text\n")
    for name in "shared", "own":
        (home.workspace / name).mkdir()
    places = {"a": "shared", "b": "shared", "c": "own"}
    heard = []

    results = hostler.batch(
        ({"id": name, "prompt": name, "cwd": place} for name, place in places.items()),
        agent="codex",
        cwd=home.workspace,
        approve="auto",
        output=Verdict,
        on_result=heard.append,
    )

    assert results.ok
    assert [(result.id, result.output) for result in results] == [(name, Verdict(True)) for name in places]
    assert [result.diff and [file.path for file in result.diff.files] for result in results] == [None, None, ["own/c"]]
    assert [result.diff_error and result.diff_error.code for result in results] == ["shared", "shared", None]
    assert sorted(heard, key=lambda result: result.id) == results[:]


def test_a_diff_that_fails_is_not_taken_for_no_changes(model, home):
    model.script(Shell("truncate -s 300M huge"), "Done.")

    [result] = hostler.batch([Task(id="a", prompt="Go")], agent="codex", cwd=home.workspace, approve="auto")

    assert (result.status, result.diff) == ("completed", None)
    assert "The largest is huge" in result.diff_error.message


async def test_a_budget_holds_for_all_tasks_and_all_runs(model, home):
    def answer(request):
        endless = "Loop" in request.prompt and "cut short" not in request.prompt
        return [Shell(f"echo {len(model.requests)}") if endless else Say("Done."), Tokens(90, 10)]

    model.fallback = answer
    tasks = [Task(id=name, prompt=name) for name in ("a", "b", "Loop", "d")]
    options = {"agent": "codex", "cwd": home.workspace, "approve": "auto"}

    async with hostler.Host() as host:
        for _ in range(2):
            results = await hostler.run_batch(host, tasks, budget=Limits(tokens=150), **options)
            assert [result.status for result in results] == ["completed", "completed", "stopped", "stopped"]
            assert (len(model.requests), results[3].error.code) == (2, "budget")

        results = await hostler.run_batch(host, tasks, jobs=1, budget=Limits(tokens=450), **options)
        assert [result.error.code for result in results[2:]] == ["budget", "budget"]
        assert 450 <= results.usage.input_tokens + results.usage.output_tokens <= 600

        finished = await hostler.run_batch(host, tasks, **options)
        assert (finished.ok, finished[2].conversation) == (True, results[2].conversation)


async def test_workers_that_report_only_at_the_end_share_the_budget(model, home):
    model.fallback = lambda request: [Shell("true") if "Loop" in request.prompt else Say("Done."), Tokens(90, 10)]
    tasks = [Task(id=str(n), prompt=prompt) for n, prompt in enumerate(["Cheap", "Loop", "Loop"])]
    plan = Plan(agent="codex", options={"approve": "auto"}, patches=None)

    async with hostler.Host() as host:

        def worker(task, plan):
            return attempt(host, Task(id=task.id, prompt=task.prompt, cwd=str(home.workspace)), plan)

        batch = Batch(plan, jobs=2, budget=Limits(tokens=700))
        results = await batch.run(tasks, Elsewhere("there", lambda agents: nullcontext(worker)))

    assert [result.error and result.error.code for result in results] == [None, "budget", "budget"]
    assert 700 <= results.usage.input_tokens + results.usage.output_tokens <= 900


@pytest.mark.limit("fleet.brake:TRIES")
async def test_a_limited_task_waits_and_goes_on_in_its_conversation(model, home, monkeypatch, caplog):
    monkeypatch.setattr(brake, "FIRST_SECONDS", 0.01)
    tasks = [{"id": 1, "prompt": "First"}, {"id": 2, "prompt": "Second"}]
    options = {"agent": "codex", "cwd": home.workspace, "approve": "auto", "jobs": 1}

    async with hostler.Host() as host:
        model.script(Fail(429, "Slow down", repeat=True))
        results = await hostler.run_batch(host, tasks, **options)
        assert [(result.status, bool(result.conversation)) for result in results] == [
            ("failed", True),
            ("failed", False),
        ]
        assert "going on in" in caplog.text
        assert (await (await host.conversation(results[0].conversation)).info()).turns == 1 + brake.TRIES

        model.script(Shell("echo once >> log"), UsageLimit(int(time.time()) - 120), "Done.", Fail(400, "No rate limit"))
        first, second = await hostler.run_batch(host, tasks, **options)
        assert (first.text, first.conversation, second.status) == ("Done.", results[0].conversation, "failed")
        assert model.requests[-2].tool_results

        model.requests.clear()
        assert (await hostler.run_batch(host, tasks, **options))[:] == [first, second]
        assert (await hostler.run_batch(host, tasks, again="failed", **options)).ok
        assert [request.prompt for request in model.requests] == ["Second"]

        with pytest.raises(hostler.Misuse, match="task 2: It is a str"):
            await hostler.run_batch(host, [tasks[0], "Second"])


async def test_a_limit_holds_back_only_the_tasks_of_its_agent(model, home, monkeypatch):
    monkeypatch.setattr(brake, "FIRST_SECONDS", 0.01)
    model.fallback = lambda request: "Done." if request.api == "messages" else UsageLimit(int(time.time()) + 3600)
    tasks = [Task(id=str(n), prompt=f"Task {n}", agent=agent) for n, agent in enumerate(["codex"] * 3 + ["claude"])]
    heard = asyncio.Queue()

    async with hostler.Host() as host, asyncio.timeout(PATIENCE), asyncio.TaskGroup() as group:
        batch = group.create_task(
            hostler.run_batch(host, tasks, cwd=home.workspace, jobs=2, on_result=heard.put_nowait)
        )
        result = await heard.get()
        batch.cancel()

    assert (result.agent, result.status, result.error) == ("claude", "completed", None)
    assert not any("Task 2" in request.prompt for request in model.requests)
