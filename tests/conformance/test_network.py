"""With allowed hosts, an agent reaches its provider and those hosts, and the user hears of the rest."""

import json
import os

import pytest

from execution.servers import origin, upstream
from hostler import events
from hostler.testing import Shell
from support import first, of, play

SETTINGS = ".codex/config.toml", ".config/opencode/opencode.json"


def move_provider(home, model, name):
    url = model.url.replace("127.0.0.1", name)
    os.environ["ANTHROPIC_BASE_URL"] = url
    for file in (home.home / each for each in SETTINGS):
        file.write_text(file.read_text().replace(model.url, url))


def allow(home, *hosts):
    with (home.hostler_home / "config.toml").open("a") as config:
        config.write(f"[sandbox]\nallowed_hosts = {json.dumps(hosts)}\n")


def refusals(log):
    return [notice.text for notice in of(events.Notice, log) if notice.kind == "host_refused"]


async def test_a_named_provider_is_reached_through_the_users_proxy_and_a_refusal_is_a_notice(begin, model, home):
    move_provider(home, model, "model.test")
    del os.environ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"], os.environ["OPENCODE_DISABLE_MODELS_FETCH"]
    allow(home, "docs.test")
    async with origin() as (port, requests), upstream() as (door, heard):
        os.environ["HTTPS_PROXY"] = os.environ["HTTP_PROXY"] = f"http://me:sesame@127.0.0.1:{door}"
        conversation = await begin(approve="auto")
        fetches = f"curl -sS http://docs.test:{port} http://evil.test:{port} http://evil.test:{port}"
        model.script(Shell(f"{fetches}; curl -sS --noproxy '*' http://127.0.0.1:{port}; env | grep -i proxy"), "Done.")
        log = await play(conversation, "Fetch")
        await conversation.close()

    (ended,) = of(events.ToolEnded, log)
    assert "hello" in ended.output
    assert "sesame" not in ended.output
    assert len(requests) == 1
    assert {each.split()[1].removeprefix(b"http://").partition(b":")[0].decode() for each in heard} == {
        "model.test",
        "docs.test",
    }
    assert refusals(log) == [
        f"The sandbox refused a connection to evil.test:{port}. To allow it, pass `--allow-host evil.test:{port}`."
    ]


@pytest.mark.parametrize("agent", ["claude"])
async def test_a_proxy_in_claude_codes_settings_is_chained_to(begin, model, home):
    move_provider(home, model, "model.test")
    allow(home)
    async with upstream() as (door, heard):
        settings = {"env": {"HTTPS_PROXY": f"http://127.0.0.1:{door}"}}
        (home.home / ".claude/settings.json").write_text(json.dumps(settings))
        conversation = await begin()
        await play(conversation, "Hello")
        await conversation.close()
    assert heard


async def test_a_provider_on_loopback_is_reached_with_no_host_allowed(begin, model, home):
    allow(home)
    os.environ["HTTP_PROXY"] = "http://127.0.0.1:1"
    assert refusals(await play(await begin(), "Hello")) == []


async def test_with_an_open_network_hostlers_own_calls_skip_the_users_proxy(begin, model, home):
    move_provider(home, model, "model.test")
    async with upstream() as (door, heard):
        os.environ.update(dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), f"http://127.0.0.1:{door}"))
        conversation = await begin()
        await play(conversation, "Hello")
        await conversation.close()
    assert {b"model.test" in each.split()[1] for each in heard} == {True}


@pytest.mark.parametrize("agent", ["claude"])
async def test_a_refusal_between_turns_is_a_notice_too(begin, model, home, launcher):
    launcher('(until [ -e go ]; do sleep 0.02; done; curl -s http://late.test) >/dev/null &\nexec $agent "$@"')
    allow(home)
    conversation = await begin()
    log = await play(conversation, "Hello")
    (home.workspace / "go").touch()
    notice = await first(events.Notice, conversation.events(), after=log[-1].seq)
    assert (notice.kind, notice.turn) == ("host_refused", None)
    assert "late.test" in notice.text
