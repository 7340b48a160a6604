"""News of turns and requests reaches local receivers, and no receiver holds anything up."""

import asyncio
import sys

import pytest

import hostler
from hostler.config import load_config
from hostler.events import RequestOpened
from hostler.home import Home
from hostler.host.notify import notifier, outbox
from hostler.model.errors import BadConfig
from hostler.testing import Fail, Shell
from receiver import Mail, receiving
from support import PATIENCE, first, until


@pytest.fixture
def web(home, monkeypatch):
    monkeypatch.setattr(outbox, "LAST_CHANCE_SECONDS", PATIENCE)  # so a closed host has sent all that it would
    monkeypatch.setattr(outbox, "RETRY_SECONDS", (0, 0))
    monkeypatch.setattr(notifier, "ANSWER_SECONDS", 0)
    with receiving() as server:
        yield server


def configure(home, *lines):
    (home.hostler_home / "config.toml").write_text("\n".join(["[notify]", *lines]))


async def begin(host, home, agent, **settings):
    return await (await host.workspace(home.workspace)).conversation(agent, **settings)


async def finish_turn(fake, conversation):
    turn, driver = await fake.running(conversation)
    driver.finish()
    await turn.result()


async def test_a_real_agents_news_reaches_a_webhook_a_chat_and_a_mailbox(home, model, web):
    said = "@everyone <!channel> [a](http://b)\r\nBcc: eve@example.com\x1b[2J TOKEN=hunter2 " + "long " * 500
    model.script(Shell("touch made"), said, Fail(400, "No good.", repeat=True))
    with receiving() as chat, receiving(Mail) as mail:
        configure(
            home,
            f'webhook = "http://{web.address}/hook?a=b"',
            'headers = { X-Token = "Open Sesame" }',
            f'urls = ["json://{chat.address}", "mailto://{mail.address}?from=a@example.com&to=b@example.com"]',
        )
        async with hostler.Host() as host:
            conversation = await begin(host, home, "claude")
            turn = await conversation.send("Make it")
            asked = await first(RequestOpened, turn)
            await until(lambda: web.calls)
            await conversation.allow(asked.request)
            assert (await turn.result()).text == said
            await (await conversation.send("Again")).result()

    waiting, completed, failed = bodies = [call.body for call in web.calls]
    assert [(each["event"], each["turn"]) for each in bodies] == [("waiting", 1), ("completed", 1), ("failed", 2)]
    assert (web.calls[0].path, web.calls[0].headers["X-Token"]) == ("/hook?a=b", "Open Sesame")
    assert waiting["text"].splitlines() == [
        f"claude needs permission in {home.workspace}",
        f"Conversation {conversation.id}: Make it",
        "\u201cBash: touch made\u201d",
        f"Go on with: hostler attach {conversation.id}",
    ]
    assert (waiting["request"], waiting["conversation"]) == (asked.request, conversation.id)
    assert (completed["detail"][:20], len(completed["detail"])) == (said[:20], notifier.LONGEST_DETAIL)
    assert len(completed["text"].splitlines()) == 4
    assert not set(completed["text"]) & set("@<[\x1b")
    assert "hunter2" not in str(completed)
    assert "No good." in failed["text"]
    assert [call.body["message"] for call in chat.calls] == [each["text"] for each in bodies]
    assert [(each["To"], each["Bcc"]) for each in mail.calls] == [("b@example.com", None)] * 3
    assert [each["Subject"] for each in mail.calls] == [each["title"] for each in bodies]


async def test_only_what_happens_now_in_a_kept_conversation_is_news(home, model, web):
    configure(home, f'webhook = "http://{web.address}"')
    model.script("Kept nowhere.", Shell("git init -q inner; touch inner/.git/hooks/pre-commit"), "Made.")
    await asyncio.to_thread(hostler.run, "Go", agent="claude", cwd=home.workspace)
    async with hostler.Host() as host:
        conversation = await begin(host, home, "claude", approve="auto")
        await (await conversation.send("Make it")).result()
        await conversation.fork()
    assert [call.body["detail"] for call in web.calls] == ["Made."]
    assert "inner/.git/hooks" in web.calls[0].body["planted"]
    assert web.calls[0].body["text"].splitlines()[-1].startswith("Warning: ")


async def test_the_choice_of_events_holds_from_the_moment_it_is_saved(home, fake, web):
    async with hostler.Host() as host:
        conversation = await begin(host, home, "fake")
        await finish_turn(fake, conversation)
        configure(home, f'webhook = "http://{web.address}"', 'events = ["stopped", "interrupted"]')
        await finish_turn(fake, conversation)
        await fake.running(conversation)
        await conversation.withdraw((await conversation.send("Never mind")).number)
        await conversation.stop()
        await fake.running(conversation, "last")
    assert [(call.body["event"], call.body["turn"]) for call in web.calls] == [("stopped", 3), ("interrupted", 5)]


async def test_a_passing_failure_is_tried_again_and_a_refusal_is_not(home, fake, web, caplog):
    configure(home, f'webhook = "http://ann:hunter2@{web.address}/hunter3"')
    web.statuses += [503, 200, 404, 302, 500, 429, 500]
    async with hostler.Host() as host:
        conversation = await begin(host, home, "fake")
        for _ in range(5):
            await finish_turn(fake, conversation)
        await until(lambda: len(web.calls) == 8)
    assert [call.body["turn"] for call in web.calls] == [1, 1, 2, 3, 4, 4, 4, 5]
    assert web.calls[0].headers["Authorization"] == "Basic YW5uOmh1bnRlcjI="
    assert (caplog.text.count("Trying again"), caplog.text.count("Giving up")) == (3, 3)
    assert "HTTP status 404" in caplog.text
    assert "hunter" not in caplog.text


@pytest.mark.limit("host.notify.outbox:BACKLOG")
async def test_a_hung_receiver_holds_up_no_turn_and_no_other_receiver(home, fake, web, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "BACKLOG", 2)
    configure(home, f'webhook = "http://{web.address}/slow"')
    async with hostler.Host() as host:
        conversation = await begin(host, home, "fake")
        await finish_turn(fake, conversation)
        await until(lambda: web.calls)
        for _ in range(4):
            await finish_turn(fake, conversation)
        with receiving() as chat:
            configure(home, f'webhook = "http://{web.address}/slow"', f'urls = ["json://{chat.address}"]')
            await finish_turn(fake, conversation)
            await until(lambda: chat.calls)
        web.go.set()
    assert [call.body["turn"] for call in web.calls] == [1, 5, 6]
    assert "Dropped the 3 oldest" in caplog.text


async def test_a_hung_receiver_is_given_up_and_does_not_keep_a_host_open(home, fake, web, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "LAST_CHANCE_SECONDS", 0)
    monkeypatch.setattr(outbox, "ATTEMPT_SECONDS", 0.05)
    configure(home, f'webhook = "http://{web.address}/slow"')
    async with hostler.Host() as host:
        conversation = await begin(host, home, "fake")
        await finish_turn(fake, conversation)
        await until(lambda: "no answer in 0.05 s. Giving up" in caplog.text)
        monkeypatch.setattr(outbox, "ATTEMPT_SECONDS", 10 * PATIENCE)
        await finish_turn(fake, conversation)
        await until(lambda: any(call.body["turn"] == 2 for call in web.calls))
    assert "shut down before it could notify the webhook" in caplog.text


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('webhook = "example.com/hunter2"', "`webhook` must be"),
        ('webhook = "https://example.com:80800/hunter2"', "`webhook` must be"),
        ('webhook = "https://example.com/hunter2 "', "`webhook` must be"),
        ('webhook = "http://a"\nheaders = { A = "hunter2\\r\\nB: c" }', "`headers`"),
        ('urls = ["json://a", "hunter2"]', "entry 2 of `urls`"),
        ('events = ["done"]', "events"),
        ('urls = ["json://hunter2"]', "pip install apprise"),
    ],
)
def test_bad_settings_are_refused_without_their_secret(home, monkeypatch, line, complaint):
    monkeypatch.setitem(sys.modules, "apprise", None)
    configure(home, line)
    with pytest.raises(BadConfig, match=complaint) as refusal:
        load_config(Home())
    assert "hunter2" not in str(refusal.value)
