"""Moments of a full disk that are too brief to meet on a real one."""

import pytest

import hostler
from hostler.events import RequestOpened
from hostler.store import Store
from hostler.testing import Shell
from support import first, open_host, until


async def test_a_request_whose_answer_could_not_be_stored_has_expired(home, model, monkeypatch):
    def refuse(*_, **__):
        monkeypatch.undo()
        raise hostler.StoreFailed("The disk is full.")

    model.script(Shell("touch made"))
    async with open_host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("claude")
        asked = await first(RequestOpened, turn := await conversation.send("Go"))
        monkeypatch.setattr(Store, "append", refuse)
        with pytest.raises(hostler.StoreFailed):
            await conversation.allow(asked.request)
        with pytest.raises(hostler.RequestNotOpen, match="expired"):
            await conversation.allow(asked.request)
        assert (await turn.result()).error.code == "store_failed"
    assert not (home.workspace / "made").exists()


async def test_a_conversation_that_is_removed_while_it_is_mended_leaves_the_host_idle(
    fake, embedded, conversation, monkeypatch
):
    def full(*_, **__):
        raise hostler.StoreFailed("The disk is full.")

    core = embedded._link._service.core
    await fake.running(conversation)
    monkeypatch.setattr(Store, "append", full)
    await conversation.remove()
    await until(lambda: core.idle)
    assert await embedded.conversations(archived=True) == []


async def test_a_conversation_is_mended_though_the_store_could_not_be_read_at_first(fake, conversation, monkeypatch):
    def full(*_, **__):
        refusals.append(True)
        raise hostler.StoreFailed("The disk is full.")

    refusals = []
    monkeypatch.setattr("hostler.host.conversation.STORE_RETRY_SECONDS", 0.01)
    turn, driver = await fake.running(conversation)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "append", full)
        patch.setattr(Store, "find", full)
        driver.finish()
        await until(lambda: len(refusals) > 1)
    assert (await turn.result()).error.code == "store_failed"
