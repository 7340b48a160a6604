"""What every executor promises of file calls."""

import asyncio
import os
import random

import pytest

from executors.machine import OURS
from hostler.execution.executor import Entry, WalkLimits
from hostler.execution.remote import files as remote_files
from hostler.model.errors import Misuse

ODD = "a b%20#?é+&"


async def test_bytes_and_names_travel_unchanged(machine):
    files, here = machine.executor.files(), machine.directory
    for data in b"", b"\xef\xbb\xbf\r\n\0\xff", random.Random(0).randbytes(14 * 2**20 + 1), b"shorter":
        await files.write(machine.path(ODD), data)
        assert (here / ODD).read_bytes() == await files.read(machine.path(ODD)) == data
    assert await files.entries(str(here)) == [Entry(ODD, True, False)]

    (here / "link").symlink_to(ODD)
    about = await files.metadata(machine.path("link"))
    assert (about.is_symlink, about.is_file, about.is_directory, about.size) == (True, True, False, 7)
    assert about.modified_at_ms == (here / ODD).stat().st_mtime_ns // 10**6
    assert await files.canonicalize(machine.path("link")) == machine.path(ODD)
    with pytest.raises(OSError):
        await files.read(machine.path("link"), follow=False)

    os.link(here / ODD, here / "hard")
    await files.write(machine.path("hard"), b"through")
    assert (here / ODD).read_bytes() == b"through"

    for call in files.read, files.metadata, files.entries, files.canonicalize, lambda path: files.write(path, b"x"):
        with pytest.raises(FileNotFoundError):
            await call(machine.path("missing/file"))
    assert not (here / "missing").exists()


@OURS
async def test_a_copied_directory_is_no_more_open_than_its_source(machine):
    (machine.directory / "private").mkdir(0o700)
    await machine.executor.files().copy(machine.path("private"), machine.path("copy"), recursive=True)
    assert (machine.directory / "copy").stat().st_mode & 0o777 == 0o700


async def test_directories_are_made_walked_copied_and_removed(machine):
    files, here, path = machine.executor.files(), machine.directory, machine.path
    with pytest.raises(FileNotFoundError):
        await files.make_directory(path("tree/inner"), recursive=False)
    await files.make_directory(path("tree/inner"))
    (here / "tree/inner/file").write_text("text")
    walk = await files.walk(path("tree"), WalkLimits())
    assert (sorted(walk.entries), walk.truncated) == (
        [(path("tree/inner"), True), (path("tree/inner/file"), False)],
        False,
    )
    assert (await files.walk(path("tree"), WalkLimits(max_entries=1))).truncated

    (here / "tree/link").symlink_to("inner")
    os.mkfifo(here / "tree/fifo")
    for source, destination, recursive in ("tree", "copy", False), ("tree", "tree/in", True), ("tree/fifo", "x", False):
        with pytest.raises(OSError):
            await files.copy(path(source), path(destination), recursive=recursive)
        assert not (here / destination).exists()
    await files.copy(path("tree"), path("copy"), recursive=True)
    assert sorted(os.listdir(here / "copy")) == ["inner", "link"]
    assert os.readlink(here / "copy/link") == "inner"

    await files.remove(path("copy/link"))
    with pytest.raises(OSError):
        await files.remove(path("copy"), recursive=False)
    assert (here / "copy/inner/file").read_text() == "text"
    await files.remove(path("copy"))
    await files.remove(path("copy"))
    with pytest.raises(FileNotFoundError):
        await files.remove(path("copy"), force=False)


async def test_a_change_that_is_not_to_follow_links_goes_through_none(machine):
    files, here, path = machine.executor.files(), machine.directory, machine.path
    await files.make_directory(path("real/inner"), follow=False)
    await files.write(path("real/file"), b"kept", follow=False)
    assert not (here / "real/file").stat().st_mode & 0o111
    (here / "alias").symlink_to("real")
    (here / "link").symlink_to("real/file")
    for name in "link", "alias/file", "alias/new":
        for data in b"lost", bytes(2**21):
            with pytest.raises(OSError):
                await files.write(path(name), data, follow=False)
        with pytest.raises(OSError):
            await files.remove(path(name), recursive=False, follow=False)
    for recursive in True, False:
        with pytest.raises(OSError):
            await files.make_directory(path("alias/new"), recursive=recursive, follow=False)
    assert ((here / "link").read_text(), sorted(os.listdir(here / "real"))) == ("kept", ["file", "inner"])

    for name in "real/file", "real/inner", "real/missing/file":
        await files.remove(path(name), recursive=False, follow=False)
    assert os.listdir(here / "real") == []


async def test_an_open_file_stays_the_one_that_was_opened(machine):
    files, here = machine.executor.files(), machine.directory
    data = random.Random(0).randbytes(3 * 2**20)
    async with files.open(machine.path("file"), replace=True) as file:
        await file.write(5, data[5:])
        await file.write(0, data[:5])
    async with files.open(machine.path("file")) as file:
        (here / "other").write_text("other")
        (here / "other").replace(here / "file")
        assert await file.read(len(data) - 4, 100) == data[-4:]
        assert await file.read(7, 2**20) == data[7 : 7 + 2**20]
        assert await file.read(len(data), 1) == b""

    for _ in range(140):  # more than a server holds open at once
        async with files.open(machine.path("file")):
            pass

    os.mkfifo(here / "fifo")
    for endless in machine.path("fifo"), "/dev/zero":
        with pytest.raises(OSError):
            await files.read(endless)
        with pytest.raises(OSError):
            async with files.open(endless):
                pass


async def test_more_files_are_written_in_blocks_at_once_than_a_server_holds_open(machine, monkeypatch):
    monkeypatch.setattr(remote_files, "BLOCK", 2)
    names = [str(number) for number in range(100, 300)]
    await asyncio.gather(*(machine.executor.files().write(machine.path(name), name.encode()) for name in names))
    assert [(machine.directory / name).read_text() for name in names] == names


async def test_a_working_directory_is_resolved_or_refused(machine):
    (machine.directory / "alias").symlink_to(".")
    (machine.directory / "file").touch()
    assert await machine.executor.resolve(machine.path("alias")) == str(machine.directory)
    for wrong in machine.path("file"), machine.path("missing"), "relative":
        with pytest.raises(Misuse, match="not a directory"):
            await machine.executor.resolve(wrong)
