"""A workspace's identity, and catalogs."""

import asyncio
from pathlib import PureWindowsPath

import pytest

import hostler
from clock import Held, until
from hostler.execution import LocalExecutor


@pytest.fixture
def alias(home):
    (home.workspace / "elsewhere").mkdir()
    link = home.home / "alias"
    link.symlink_to(home.workspace)
    return link


def retarget(link, target):
    link.unlink()
    link.symlink_to(target)


async def test_an_alias_is_kept_as_given_and_refused_while_it_leads_elsewhere(fake, home, alias):
    async with hostler.Host() as host:
        workspace = await host.workspace(alias)
        conversation = await workspace.conversation("fake")
        _, driver = await fake.running(conversation)
        assert (conversation.cwd, driver.launch.cwd) == (alias, home.workspace)
        await conversation.close()
        retarget(alias, home.workspace / "elsewhere")
        for call in (workspace.conversation, workspace.offer):
            with pytest.raises(hostler.InvalidState, match="elsewhere"):
                await call("fake")

    async with hostler.Host() as host:
        with pytest.raises(hostler.InvalidState):
            await host.workspace(alias)
        retarget(alias, home.workspace)
        assert (await host.workspace(alias)).info == workspace.info
        assert [info.id for info in await host.conversations()] == [conversation.id]
    assert len(fake.drivers) == 1


async def test_an_update_names_its_revision_and_only_an_empty_workspace_moves(embedded, home, alias):
    workspace, stale = await embedded.workspace(alias), await embedded.workspace(alias)
    conversation = await workspace.conversation("fake")
    await workspace.update(name="Renamed", path=alias)
    assert (workspace.info.name, workspace.info.revision, workspace.info.identity) == (
        "Renamed",
        2,
        str(home.workspace),
    )
    with pytest.raises(hostler.InvalidState, match="revision 2"):
        await stale.update(name="Lost")
    with pytest.raises(hostler.InvalidState, match="has conversations"):
        await workspace.update(path=home.workspace / "elsewhere")
    await conversation.remove()
    await workspace.update(path=home.workspace / "elsewhere")
    assert (await workspace.conversation("fake")).cwd == home.workspace / "elsewhere"


async def test_creations_overlap_and_each_is_judged_on_its_own_answer(embedded, workspace, home, monkeypatch):
    held, answers = Held(), iter([str(home.workspace), "/moved"])

    async def resolve(self, path):
        answer = next(answers)
        await held()
        return answer

    monkeypatch.setattr(LocalExecutor, "resolve", resolve)
    both = asyncio.gather(workspace.conversation("fake"), workspace.conversation("fake"), return_exceptions=True)
    await until(lambda: held.calls == 2)
    held.go.set()
    assert [type(outcome) for outcome in await both] == [hostler.Conversation, hostler.InvalidState]
    assert len(await embedded.conversations()) == 1


async def test_a_creation_finishes_when_its_caller_leaves(embedded, monkeypatch):
    held, answers = Held(), iter(["/first", "/second"])

    async def resolve(self, path):
        await held()
        return next(answers)

    monkeypatch.setattr(LocalExecutor, "resolve", resolve)
    caller = asyncio.create_task(embedded.workspace("/w"))
    await until(lambda: held.calls)
    caller.cancel()
    held.go.set()
    with pytest.raises(hostler.InvalidState, match="led to /first"):
        await embedded.workspace("/w")


@pytest.mark.parametrize("answer", [None, "", "relative", 7, "C:\\dir"])
async def test_a_bad_answer_of_the_executor_leaves_no_workspace(embedded, home, monkeypatch, answer):
    with monkeypatch.context() as patch:
        patch.setattr(LocalExecutor, "resolve", lambda self, path: asyncio.sleep(0, answer))
        with pytest.raises(hostler.AgentFailed, match="not an absolute path"):
            await embedded.workspace(home.workspace)
    assert (await embedded.workspace(home.workspace)).info.identity == str(home.workspace)


@pytest.mark.parametrize("answer", ["C:\\dir", "\\\\host\\share\\dir"])
async def test_absolute_is_judged_by_the_executors_platform(embedded, monkeypatch, answer):
    monkeypatch.setattr(LocalExecutor, "path_flavour", PureWindowsPath)
    monkeypatch.setattr(LocalExecutor, "resolve", lambda self, path: asyncio.sleep(0, answer))
    assert (await embedded.workspace("/w")).info.identity == answer


async def test_four_catalogs_are_read_at_a_time(fake, embedded, home):
    held = fake.on_offer = Held()
    places = [home.workspace / str(number) for number in range(12)]
    for place in places:
        place.mkdir()
    reads = asyncio.gather(*[(await embedded.workspace(place)).offer("fake") for place in places])
    await until(lambda: held.calls == 4)
    assert len(fake.drivers) == 4
    held.go.set()
    assert [offer.features for offer in await reads] == [fake.features] * 12


async def test_a_catalog_in_general_is_read_in_a_directory_of_the_hosts(fake, embedded, home):
    (home.hostler_home / "neutral").touch()
    with pytest.raises(hostler.SpawnFailed, match="neutral"):
        await embedded.offer("fake")
    assert fake.drivers == []
    (home.hostler_home / "neutral").unlink()
    await embedded.offer("fake")
    assert fake.drivers[0].launch.cwd == home.hostler_home / "neutral"
