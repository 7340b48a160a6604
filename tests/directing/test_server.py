"""`hostler mcp`, with the official client."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import mcp
import pytest

import hostler
from cli.harness import HOSTLER
from hostler.testing import Ask, Gate, Shell, Tokens
from support import first, processes, until


class Tools:
    def __init__(self, client):
        self.client = client

    async def text(self, name, failed=False, **arguments):
        result = await self.client.call_tool(name, arguments)
        assert result.is_error == failed, result
        return result.content[0].text

    async def __call__(self, name, **arguments):
        return json.loads(await self.text(name, **arguments))

    async def start(self, prompt, **arguments):
        return (await self("start_conversation", prompt=prompt, **arguments))["id"]

    async def outcome(self, id):
        [report] = (await self("await_conversations", ids=[id]))["conversations"]
        return report

    async def pages(self, name, id):
        pages, place = [], {}
        while True:
            page, _, more = (await self.text(name, id=id, **place)).partition("\n[There is more: ")
            pages.append(page)
            if not more:
                return pages
            key, value = re.fullmatch(r"call again with (\w+) (.*)\.\]", more).groups()
            place = {key: json.loads(value)}


@asynccontextmanager
async def served(home, *options):
    server = mcp.StdioServerParameters(command=HOSTLER, args=["mcp", *options], env=home.env, cwd=home.workspace)
    async with mcp.Client(server) as client:
        yield Tools(client)


@pytest.mark.limit("client.director:MAX_AWAITED")
async def test_one_call_awaits_only_so_many_conversations(home):
    async with served(home, "-a", "codex") as tools:
        assert "<= 10" in await tools.text("await_conversations", failed=True, ids=["a"] * 11)


async def test_a_client_starts_awaits_reads_and_stops_conversations_which_end_with_it(home, parts, cli):
    essay, gate = "".join(f"word{number} " for number in range(5000)), Gate()
    parts["Count"] = [Shell("seq 9000 > numbers"), essay]
    parts["Dawdle"] = [gate]
    parts["Sleep"] = [Shell("sleep 987")]

    async with served(home, "-a", "claude", "--approve", "auto") as tools:
        assert {"claude", "codex"} <= set(await tools("list_agents"))
        counter = await tools.start("Count", worktree=True, check="test -s numbers")
        done = await tools.outcome(counter)
        assert (done["status"], done["check"]["passed"], done["branch"]) == ("completed", True, f"hostler/{counter}")
        assert "characters left out" in done["text"]
        history, diff = [await tools.pages(f"{each}_conversation", counter) for each in ("read", "diff")]
        assert max(map(len, history + diff)) <= 16_000
        assert essay in "".join(page.removeprefix("[agent] ") for page in history)
        assert "".join(diff).endswith("".join(f"+{number}\n" for number in range(1, 9001)))
        assert not (home.workspace / "numbers").exists()

        dawdler = await tools.start("Dawdle", agent="codex")
        await gate.reached()
        assert (await tools("await_conversations", ids=[dawdler], timeout_seconds=0.01))["timed_out"]
        with pytest.raises(TimeoutError):  # which cancels the call, and not the conversation
            await asyncio.wait_for(tools.outcome(dawdler), 0.1)
        assert (await tools("prompt_conversation", id=dawdler, prompt="Never"))["turn"] == 2
        listed = (await tools("list_conversations"))["conversations"]
        assert {each["id"]: each["state"] for each in listed} == {dawdler: "running", counter: "idle"}
        assert (await tools("stop_conversation", id=dawdler))["state"] == "idle"
        assert "[turn 1 stopped]" in await tools.text("read_conversation", id=dawdler, turn=1)

        await tools("prompt_conversation", id=counter, prompt="Sleep")
        await until(lambda: processes("sleep", "987"))

    assert processes("sleep", "987") == []
    assert cli.json("wait", counter, code=1)["error"]["code"] == "parent_stopped"
    assert f"(child of {listed[0]['parent']}) Count" in cli("ls").stdout
    assert re.search(rf"child of +{listed[0]['parent']}", cli("show", counter).stdout)


async def test_its_options_are_a_ceiling_and_it_reaches_only_its_own(home, parts):
    parts["Build"] = [Shell("touch built"), Ask("Which?", ["This", "That"]), [Tokens(input=600), "Built."]]
    parts["Spend"] = [[Tokens(input=600), Shell("true")], Gate()]
    parts["Theirs"] = [Shell("touch theirs")]

    async with hostler.connect() as host, served(home, "-a", "claude", "--budget-tokens", "1000") as tools:
        theirs = await (await host.workspace(home.workspace)).conversation("claude")
        turn = await theirs.send("Theirs")
        for wider in {"sandbox": "off"}, {"approve": "auto"}, {"budget_tokens": 1001}, {"check": "touch built"}:
            assert "NotAllowed" in await tools.text("start_conversation", True, prompt="Go", **wider)
        assert "leading /" in await tools.text("start_conversation", True, prompt=" /config")
        assert "unknown field `cwd`" in await tools.text("start_conversation", True, prompt="Go", cwd=".git/hooks")
        assert "cost" in await tools.text("start_conversation", True, prompt="Go", agent="codex", budget_usd=1)
        assert await tools("list_conversations") == {"conversations": []}
        for name in "read", "diff", "stop":
            assert "NotFound" in await tools.text(f"{name}_conversation", True, id=theirs.id)

        builder = await tools.start("Build")
        assert "You have started no" in await tools.text("read_conversation", True, id="")
        [asked] = (await tools.outcome(builder))["requests"]
        assert asked["about"] == "touch built"
        answer = {"id": builder, "request": asked["request"]}
        assert f"hostler allow {asked['request']}" in await tools.text("answer_request", True, **answer, reply="allow")
        assert (await tools("await_conversations", ids=[builder], timeout_seconds=0.01))["timed_out"]
        foreign = await first(hostler.events.RequestOpened, turn)
        await tools.text("answer_request", True, id=builder, request=foreign.request, reply="deny")
        await tools.text("answer_request", **answer, reply="deny", message="Not today.")
        [question] = (await tools.outcome(builder))["requests"]
        assert "Not today." in await tools.text("read_conversation", id=builder)
        await tools.text("answer_request", id=builder, request=question["request"], reply="answer", answers=["That"])
        assert (await tools.outcome(builder))["text"] == "Built."

        spender = await tools.start("Spend")
        assert "limit of 1,000 tokens" in (await tools.outcome(spender))["error"]
        await tools("prompt_conversation", id=builder, prompt="More")
        assert "limit of 1,000 tokens" in (await tools.outcome(builder))["error"]
        assert (await theirs.info()).state == "waiting"
    assert not (home.workspace / "built").exists()


def test_bad_lines_get_errors_and_all_is_answered_before_the_end_of_input(cli):
    lines = [
        b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"1999-01-01"}}\r',
        b"",
        b"\xff nonsense",
        b'{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"format_disk"}}',
        b'{"jsonrpc":"2.0","id":3,"method":"tools/call","params":[]}',
        b'{"jsonrpc":"2.0","id":4,"method":"conversation.list"}',
    ]
    hello, *rest = map(json.loads, cli("mcp", input=b"\n".join([*lines, b""])).stdout.splitlines())

    assert hello["result"]["protocolVersion"] == "2025-11-25"
    assert [(each["id"], each["error"]["code"]) for each in rest] == [
        *((None, -32700), (2, -32602), (3, -32602), (4, -32601))
    ]
    inside = cli("sandbox", "--", HOSTLER, "mcp", input=b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}\n')
    assert json.loads(inside.stdout)["result"] == {"tools": []}
    refused = cli("mcp", "--write", "nowhere", code=2)
    assert (refused.stdout, "does not exist" in refused.stderr) == ("", True)
