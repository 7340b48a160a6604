"""Acting on a file's changes, however it is saved, and resting otherwise."""

import asyncio
import errno
import os
import shutil
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from hostler.execution import filewatch
from support import until


@asynccontextmanager
async def following(path, count=1):
    """For each of `count` followers, the texts that it has read."""

    def follower(seen):
        async def read():
            seen.append(path.read_text() if path.exists() else None)

        return asyncio.create_task(filewatch.on_changes([path], read, pause=0))

    seen = [[] for _ in range(count)]
    tasks = [follower(each) for each in seen]
    try:
        await until(lambda: all(seen))
        yield seen
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def instances():
    targets = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(os.readlink(descriptor))
    return targets.count("anon_inode:inotify")


@pytest.fixture(autouse=True)
def no_timer_helps(monkeypatch):
    monkeypatch.setattr(filewatch, "UNWATCHED_SECONDS", 3600)


async def test_a_file_is_followed_however_it_is_made_replaced_linked_or_removed(tmp_path):
    login, elsewhere, draft = tmp_path / "a/b/login", tmp_path / "elsewhere", tmp_path / "draft"

    async def reads(text):
        await until(lambda: seen[-1] == text)

    async with following(login) as (seen,):
        for text in "made", "made again":
            login.parent.mkdir(parents=True)
            login.write_text(text)
            await reads(text)
            login.write_text("in place")
            await reads("in place")
            shutil.rmtree(tmp_path / "a")
            await reads(None)

        login.parent.mkdir(parents=True)
        login.symlink_to(elsewhere)
        for target, text in (elsewhere, "behind a link"), (elsewhere, "renamed there"), (login, "over the link"):
            draft.write_text(text)
            draft.replace(target)
            await reads(text)

        (tmp_path / "new/b").mkdir(parents=True)
        (tmp_path / "new/b/login").write_text("swapped further up")
        (tmp_path / "a").rename(tmp_path / "old")
        (tmp_path / "new").rename(tmp_path / "a")
        await reads("swapped further up")

        login.parent.rename(tmp_path / "moved")
        await reads(None)


async def test_many_followers_share_one_instance_and_none_acts_for_a_neighbour(tmp_path):
    (login := tmp_path / "login").write_text("old")
    async with following(login, 200) as crowd:
        async with following(other := tmp_path / "other") as (seen,):
            other.write_text("new")
            await until(lambda: seen[-1] == "new")
        assert (instances(), crowd) == (1, [["old"]] * 200)
        login.write_text("new")
        await until(lambda: all(each[-1] == "new" for each in crowd))
    await until(lambda: not instances())


async def test_a_change_is_found_when_the_user_has_no_watches_left(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(filewatch._Inotify, "watch", refuse)
    monkeypatch.setattr(filewatch, "UNWATCHED_SECONDS", 0.01)
    async with following(login := tmp_path / "login") as (seen,):
        login.write_text("new")
        await until(lambda: seen[-1] == "new")
