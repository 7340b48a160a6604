"""The scripted model, over HTTP."""

import asyncio
import itertools
import json

import aiohttp
import pytest

from hostler.model.errors import Misuse, Unsupported
from hostler.testing import Call, Cut, Edit, Fail, Gate, Say, ScriptedModel, Shell, Think, Tokens

HISTORY = {"/v1/messages": "messages", "/v1/responses": "input", "/v1/chat/completions": "messages"}


@pytest.fixture(params=HISTORY)
def path(request):
    return request.param


@pytest.fixture
async def post(model):
    async with aiohttp.ClientSession(model.url) as session:

        async def post(path, prompt="hi", **fields):
            body = {"model": "m", HISTORY.get(path, "messages"): [{"role": "user", "content": prompt}], **fields}
            return await session.post(path, json=body)

        yield post


def deltas(stream):
    found = []
    for line in stream.splitlines():
        match json.loads(line.removeprefix("data: ")) if line.startswith("data: {") else None:
            case (
                {"delta": {"text": text}}
                | {"type": "response.output_text.delta", "delta": text}
                | {"choices": [{"delta": {"content": text}}]}
            ):
                found.append(text)
    return found


async def said(response):
    return deltas(await response.text())


async def test_each_call_takes_one_reply_and_then_the_fallback(model, post, path):
    model.script("one", [Think("hm"), Say(["t", "w"]), "o"])
    assert [await said(await post(path, stream=True)) for _ in range(3)] == [["one"], ["t", "w", "o"], ["ok"]]
    model.fallback = lambda request: request.prompt.upper()
    assert await said(await post(path, "echo", stream=True)) == ["ECHO"]
    assert [request.prompt for request in model.requests] == ["hi", "hi", "hi", "echo"]


async def test_a_burst_arrives_whole(model, post, path):
    chunks = [f"{number}\n" for number in range(20_000)]
    model.script(Say(iter(chunks)))
    assert await said(await post(path, stream=True)) == chunks


async def test_an_endless_reply_ends_when_the_caller_hangs_up(model, post, path):
    model.script(Say(itertools.repeat("more"), pace=0.001), "next")
    endless = await post(path, stream=True)
    await endless.content.readuntil(b"more")
    endless.close()
    assert await said(await post(path, stream=True)) == ["next"]


async def test_an_unstreamed_answer_holds_the_whole_reply(model, post):
    model.script(*[[Say("ab"), Call("f", {"x": 1}), Tokens(1, 2, cached=4, cache_write=8, reasoning=16)]] * 3)
    messages, responses, chat = [await (await post(path)).json() for path in HISTORY]
    assert (messages["content"][0]["text"], messages["content"][1]["input"]) == ("ab", {"x": 1})
    assert (messages["usage"]["input_tokens"], messages["usage"]["output_tokens"]) == (1, 18)
    assert (responses["output"][0]["content"][0]["text"], responses["output"][1]["arguments"]) == ("ab", '{"x":1}')
    assert (responses["usage"]["input_tokens"], responses["usage"]["output_tokens"]) == (13, 18)
    assert (chat["choices"][0]["message"]["content"], chat["choices"][0]["finish_reason"]) == ("ab", "tool_calls")
    assert (chat["usage"]["prompt_tokens"], chat["usage"]["completion_tokens"]) == (13, 18)


async def test_a_gate_holds_the_rest_of_the_reply(model, post, path):
    gate, taken = Gate(), []
    model.script(["before", gate, Say(taken.append(chunk) or chunk for chunk in ["after"])])
    abandoned = asyncio.create_task(gate.reached())
    await asyncio.sleep(0)
    abandoned.cancel()
    response = await post(path, stream=True)
    await gate.reached()
    assert taken == []
    gate.open()
    assert await said(response) == ["before", "after"]


async def test_the_model_stops_while_a_gate_is_shut():
    gate = Gate()
    async with aiohttp.ClientSession() as session:
        with ScriptedModel() as model:
            model.script(["before", gate])
            response = await session.post(f"{model.url}/v1/responses", json={"model": "m", "input": "", "stream": True})
            await gate.reached()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_cut_breaks_the_stream_after_what_was_said(model, post, path):
    gate = Gate()
    model.script(["half", gate, Cut()])
    response = await post(path, stream=True)
    await response.content.readuntil(b"half")
    gate.open()
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()


async def test_a_repeating_failure_lasts_until_the_next_script(model, post, path):
    model.script(Fail(500), Fail(429, "Slow down", repeat=True))
    responses = [await post(path, stream=True) for _ in range(3)]
    assert [response.status for response in responses] == [500, 429, 429]
    assert (await responses[2].json())["error"]["message"] == "Slow down"
    model.script("back")
    assert await said(await post(path, stream=True)) == ["back"]


async def test_side_calls_leave_the_script_alone(model, post):
    model.script("kept")
    sides = [
        await post("/v1/messages/count_tokens"),
        await post("/v1/messages", max_tokens=1),
        await post("/v1/chat/completions", "You are a title generator."),
    ]
    assert [side.status for side in sides] == [200, 200, 200]
    assert model.requests == []
    assert await said(await post("/v1/messages", stream=True)) == ["kept"]


@pytest.mark.parametrize(
    ("old", "new", "hunk"),
    [
        ("b c", "x", "-a b c d\n+a x d\n"),
        ("d\ne", "x", "-a b c d\n-e f\n+a b c x f\n"),
        ("a b c d\n", "x\n", "-a b c d\n+x\n"),
        ("c d\n", "", "-a b c d\n-e f\n+a b e f\n"),
    ],
)
async def test_an_edit_becomes_a_patch_of_whole_lines(model, post, tmp_path, old, new, hunk):
    (tmp_path / "file").write_text("top\na b c d\ne f\nend\n")
    model.script(Edit("file", old, new))
    tools = [{"type": "custom", "name": "apply_patch"}]
    answer = await (await post("/v1/responses", f"<cwd>{tmp_path}</cwd>", tools=tools)).json()
    assert answer["output"][0]["input"] == f"*** Begin Patch\n*** Update File: file\n@@\n{hunk}*** End Patch\n"


async def test_a_command_that_codex_left_running_is_polled_outside_the_script(model, post):
    tools = [{"type": "function", "name": name} for name in ("exec_command", "write_stdin")]
    model.script(Shell("sleep 40"), "done")

    async def answer(call, output):
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": output}
        return (await (await post("/v1/responses", tools=tools, input=[call, result])).json())["output"][0]

    (call,) = (await (await post("/v1/responses", tools=tools)).json())["output"]
    poll = await answer(call, "Process running with session ID 7\nOutput:\n")
    assert (poll["name"], json.loads(poll["arguments"])["session_id"]) == ("write_stdin", 7)
    assert (await answer(poll, "Process exited with code 0\nOutput:\n"))["content"][0]["text"] == "done"
    assert len(model.requests) == 2


async def test_a_step_with_no_tool_is_raised_when_the_model_stops():
    with pytest.raises(Unsupported, match="needs one of the tools Bash"), ScriptedModel() as model:
        model.script(Shell("true"))
        async with aiohttp.request("POST", f"{model.url}/v1/responses", json={"model": "m", "input": ""}) as response:
            assert response.status == 400


def test_a_reply_that_is_no_step_is_refused():
    with pytest.raises(Misuse, match="42 is not a step"):
        ScriptedModel().script(["fine", 42])
