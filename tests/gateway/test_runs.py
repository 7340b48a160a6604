"""Real Claude Code behind `Runs`, without HTTP."""

import asyncio
import os
import time
from contextlib import aclosing, suppress

import psutil
import pytest

from hostler.client.links import LocalLink
from hostler.gateway.form import Ask, Refusal, Words
from hostler.gateway.runs import open_runs
from hostler.home import Home
from hostler.host.service import open_service
from hostler.model.dialogue import Bare, Call, ClientTool, Message, Result, Text
from hostler.testing import Call as Calls
from hostler.testing import Fail, Gate, Tokens, UsageLimit
from support import among, processes, until

TOOLS = Bare(tools=(ClientTool("look", "Look it up.", {"type": "object"}),))


@pytest.fixture
async def runs(home):
    async with open_service(Home(), stored=False) as service:
        async with open_runs(LocalLink(service), Home(), port=1, environment=None) as runs:
            yield runs
        assert service.core.store.listing.count(archived=True) == 0
        assert not service.core.active
    assert processes() == []


def configure(home, text):
    (home.hostler_home / "config.toml").write_text(text)


def user(*parts):
    return Message("user", tuple(Text(part) if isinstance(part, str) else part for part in parts))


class Client:
    """Keeps a history as a program would. It has had one exchange, so its first request is no one-off."""

    def __init__(self, runs, holder="first", **fields):
        self.runs, self.holder, self.fields = runs, holder, {"model": "claude", "bare": Bare()} | fields
        self.history = [user("Hello."), Message("assistant", (Text("Hi."),))]

    def stream(self, *parts, **fields):
        return self.runs.reply(Ask(messages=[*self.history, user(*parts)], **self.fields | fields), self.holder)

    async def say(self, *parts, **fields):
        *pieces, done = [piece async for batch in self.stream(*parts, **fields) for piece in batch]
        text = "".join(piece.text for piece in pieces if isinstance(piece, Words)).strip()
        self.history += [user(*parts), Message("assistant", (*([Text(text)] if text else []), *done.calls))]
        return text or done.calls

    async def refused(self, *parts, **fields):
        with pytest.raises(Refusal) as caught:
            await self.say(*parts, **fields)
        return caught.value


def states(runs):
    return [(run.token, run.state) for run in runs.status().runs]


def agents():
    found = []
    for process in processes():
        with suppress(psutil.NoSuchProcess):
            if process.name().startswith("claude"):
                found.append(process)
    return found


async def test_one_run_serves_a_conversation_until_it_dies_or_moves(runs, model):
    client = Client(runs, model="Claude", bare=TOOLS)
    odd = Call("a.b:" + "x" * 86, "look", {})
    client.history[1:] = [Message("assistant", (odd,))]
    model.script([Calls("look", {"n": 1}), Calls("look", {"n": 2}), Tokens(7, 3)], "  Done.\n", "Harder.")

    one, two = await client.say(Result(odd.id, (Text("zeroth"),)))
    assert states(runs) == [("first", "parked"), (None, "spare")]
    assert runs.status().tokens[0].usage.input_tokens == 7
    own = Call("mine", "recall", {})
    client.history[-1] = Message("assistant", (one, two, own))
    results = [Result(call.id, (Text(text),)) for call, text in ((two, "second"), (own, "memo"), (one, "first"))]
    assert await client.say(*results) == "Done."
    assert sorted(model.requests[-1].tool_results) == ["first", "second", "zeroth"]
    assert "memo" in model.requests[-1].text
    assert await client.say("Think.", effort="minimal") == "Harder."
    assert model.requests[-1].body["output_config"]["effort"] == "low"
    kept = runs.status().runs[0]
    assert (kept.agent, kept.state, kept.messages, kept.reuses) == ("claude", "idle", 8, 2)

    model.script(Calls("look", {}), "Still here.")
    (call,) = await client.say("Again.")
    for agent in agents():
        with suppress(psutil.NoSuchProcess):
            agent.kill()
    assert await client.say(Result(call.id, (Text("third"),))) == "Still here."
    assert among(model.requests[-1].text, "zeroth", "Done.", "Harder.", "third") == [
        "zeroth",
        "Done.",
        "Harder.",
        "third",
    ]

    await client.say("Over to you.", model="claude/haiku")
    assert [run.model for run in runs.status().runs if run.token] == ["haiku"]
    assert (runs.status().requests, runs.status().reused) == (6, 3)


async def test_identical_requests_get_a_run_each_and_a_revoked_token_loses_its_own(runs, model):
    first, twin, stranger = Client(runs), Client(runs), Client(runs, "second")
    await first.say("One.")
    twin.history, stranger.history = list(first.history), list(first.history)
    await stranger.say("Stranger.")
    assert runs.status().reused == 0

    await asyncio.gather(first.say("Two."), twin.say("Two."))
    for request in model.requests[-2:]:
        assert among(request.text, "One.", "Two.", "Stranger.") == ["One.", "Two."]
    assert sorted(run.reuses for run in runs.status().runs) == [0, 0, 1]

    model.script(gate := Gate())
    cut = asyncio.create_task(first.refused("Three."))
    await gate.reached()
    runs.forget("first")
    assert (await cut).status == 503
    assert states(runs) == [("second", "idle")]
    await until(lambda: len(agents()) == 1)


async def test_at_the_limit_requests_wait_in_order_and_the_longest_idle_run_ends(runs, model, home):
    configure(home, "[gateway]\nmax_runs = 2")
    a, b, c, d, e = (Client(runs, name) for name in "abcde")
    await asyncio.gather(a.say("One."), b.say("One."))
    await a.say("Two.")
    model.script(["Held", held := Gate()], ["Hung up on", Gate()])
    holding = asyncio.create_task(c.say("One."))
    await held.reached()
    assert states(runs) == [("a", "idle"), ("c", "busy")]

    async with aclosing(a.stream("Three.")) as stream:
        await anext(stream)
        configure(home, "[gateway]\nmax_runs = 2\nwait_seconds = 0.05")
        refusal = await d.refused("One.")
        assert (refusal.status, refusal.retry_after) == (429, 5)
        configure(home, "[gateway]\nmax_runs = 2")
        impatient, *patient = [asyncio.create_task(each.say(f"From {each.holder}.")) for each in (b, d, e)]
        await until(lambda: runs.status().waiting == 3)
        impatient.cancel()
    await asyncio.gather(*patient)
    assert [request.prompt for request in model.requests[-2:]] == ["From d.", "From e."]
    await until(lambda: len(agents()) == 2)
    held.open()
    assert await holding == "Held"


async def test_a_run_ends_when_it_is_idle_too_long_or_holds_too_much(runs, home):
    client = Client(runs)
    await client.say("One.")
    memory = await until(lambda: runs.status().runs[0].memory)
    assert 16 * 2**20 < memory < 2**30
    configure(home, f"[gateway]\nmax_memory = {max(32 * 2**20, memory * 3 // 2)}")
    await Client(runs, "second").say("One.")
    assert ("first", "idle") not in states(runs)

    configure(home, "[gateway]\nidle_seconds = 0.1")
    await client.say("Three.")
    assert ("first", "idle") in states(runs)
    await until(lambda: ("first", "idle") not in states(runs))


async def test_a_one_off_keeps_only_a_spare_which_serves_the_same_settings_alone(runs, model, home):
    async def one_off(system):
        client = Client(runs, bare=Bare(system=system))
        client.history = []
        await client.say(f"Request {len(model.requests)}.")
        assert among(model.requests[-1].text, "Request", system or "Be ") == [*filter(None, [system]), "Request"]
        return runs.status().spares_used

    assert await one_off("Be brief.") == 0
    assert await one_off("Be brief.") == 1
    assert states(runs) == [(None, "spare")]
    runs.environment = {**os.environ, "CHANGED": "1"}
    assert await one_off("Be brief.") == 1
    assert await one_off("Be kind.") == 1
    assert states(runs) == [(None, "spare")] * 2
    configure(home, "[gateway]\nmax_runs = 1\nwait_seconds = 0")
    assert await one_off("") == 1
    assert states(runs) == []


@pytest.mark.limit("gateway.pool:MAX_SPARES")
async def test_a_third_spare_ends_the_oldest(runs):
    for system in "First.", "Second.", "Third.", "Second.", "First.":
        client = Client(runs, model="codex", bare=Bare(system=system))
        client.history = []
        await client.say("Go.")
    assert (states(runs), runs.status().spares_used) == ([(None, "spare")] * 2, 1)


async def test_a_usage_limit_moves_requests_down_the_list(runs, model, home):
    configure(home, '[gateway.models]\nBest = ["claude/opus", "claude/haiku"]')
    client, reset = Client(runs, model="BEST"), int(time.time()) + 1000
    model.script(UsageLimit(reset), "From the second.", "And again.", Fail(529), UsageLimit(reset + 1000))
    assert await client.say("One.") == "From the second."
    assert await client.say("Two.") == "And again."
    assert ["opus" in request.model for request in model.requests] == [True, False, False]
    assert [limit.model for limit in runs.status().limited] == ["claude/opus"]
    assert (await client.refused("Three.")).status == 529
    assert (await client.refused("Three.")).status == 429
    assert states(runs) == []


async def test_what_cannot_be_served_is_refused_by_name(runs, home):
    configure(home, '[gateway.models]\nbest = ["claude"]\n[agents.codex]\ncommand = ["/missing"]')
    client = Client(runs)
    for name in "gpt-4o", "claude/", "claude/--help", "", "a\0b":
        refusal = await client.refused("One.", model=name)
        assert (refusal.status, refusal.field) == (404, "model")
        assert among(str(refusal).partition("Choose")[2], "claude", "opencode", "best") == ["claude", "best"]
    lacking = await client.refused("One.", model="opencode")
    assert (lacking.status, "`bare`" in str(lacking)) == (400, True)
    assert (await client.refused("One.", bare=Bare(stop=("long " * 40_000,)))).field == "stop"
    names = await runs.models()
    assert (names[:2], "claude/haiku" in names, "codex" in names) == (["best", "claude"], True, False)
    configure(home, "[gateway]\nmax_runs = 0")
    assert "max_runs" in str(await client.refused("One."))
    assert states(runs) == []


async def test_a_hang_up_at_any_moment_of_a_start_leaves_nothing(runs, model):
    model.fallback = lambda request: Gate()
    for passes, seconds in [*((passes, 0) for passes in range(1, 30)), (0, 0.01), (0, 0.05), (0, 0.2)]:
        asking = asyncio.create_task(Client(runs).say("One."))
        await asyncio.sleep(seconds)
        for _ in range(passes):
            await asyncio.sleep(0)
        asking.cancel()
        await asyncio.wait([asking])
        assert (asking.cancelled(), states(runs)) == (True, [])
    await until(lambda: not agents())
