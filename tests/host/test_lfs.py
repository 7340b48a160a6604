"""Files in Git LFS. A small filter stores them as `git-lfs` does, which hostler never runs."""

import json

import pytest

import hostler
from host.test_checkpoints import changed, files, sh, work
from hostler import protocol as ops
from hostler.events import Notice
from hostler.host.git import lfs
from support import of, stored

__all__ = ["work"]

FILTER = """
store=$(git rev-parse --git-common-dir)/lfs/objects; given=$(mktemp); cat >$given
place() { echo $store/$(echo $1 | cut -c1-2)/$(echo $1 | cut -c3-4)/$1; }
if [ $1 = smudge ]; then exec cat $(place $(sed -n 's/^oid sha256://p' $given)); fi
oid=$(sha256sum <$given | cut -c1-64); install -D $given $(place $oid)
printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:%s\\nsize %s\\n' $oid $(wc -c <$given)
"""


@pytest.fixture(autouse=True)
def repository(home):
    (script := home.workspace / ".git/filter").write_text(FILTER)
    sh(home.workspace, f'for way in clean smudge; do git config filter.lfs.$way "sh {script} $way"; done')
    sh(home.workspace, "echo '*.bin filter=lfs -text' >.gitattributes; for n in a b c d; do echo $n >$n.bin; done")
    sh(home.workspace, "git add .; git commit -qm assets")


async def test_they_are_in_a_diff_and_a_rewind_whether_committed_or_not(conversation, work, home):
    place = home.workspace
    sh(place, "echo mine >draft.bin")
    start = files(place)
    await work(conversation, "echo 1 >a.bin; mv b.bin b.txt; echo 1 >new.bin; rm draft.bin; touch -d 2001-01-01 d.bin")
    first = files(place)
    await work(conversation, "echo 2 >c.bin; git commit -qm c c.bin")
    second = files(place)

    assert await changed(conversation, 1) == {
        "a.bin": "modified",
        "b.bin": "deleted",
        "draft.bin": "deleted",
        "b.txt": "added",
        "new.bin": "added",
    }
    assert await changed(conversation, 2) == {"c.bin": "modified"}
    for to, expected in (1, first), (0, start), (2, second), (0, start):
        await conversation.rewind(to)
        assert files(place) == expected
    assert await changed(conversation) == {}


async def test_a_rewind_names_those_whose_content_is_missing_or_wrong(conversation, work, home):
    commit = "echo only >only.bin; touch -d 2001-01-01 only.bin; git add only.bin; git commit -qm only"
    await work(conversation, f"echo 1 >a.bin; echo 1 >b.bin; {commit}")
    end, secret = files(home.workspace), home.home / "secret"
    secret.write_text("s\n")
    for copy in home.workspace.glob(".git/lfs/objects/*/*/*"):
        content = copy.read_text()
        copy.unlink()
        if content == "a\n":
            copy.symlink_to(secret)

    info = await conversation._link.call(ops.Rewind(conversation.id, 0))
    [warning] = await conversation.history(before=info.last_seq + 1, limit=1)  # as `hostler rewind` finds it
    assert ":\n  a.bin\n  b.bin\n  only.bin\nEach" in warning.text
    assert (home.workspace / "a.bin").read_text().startswith("version ")
    await conversation.undo_rewind()
    assert files(home.workspace) == end


async def test_one_that_is_already_right_is_kept_though_lfs_has_lost_its_copy(conversation, work, home):
    start = files(home.workspace)
    await work(conversation, "echo 1 >plain; rm -r .git/lfs/objects/*; touch -d 2001-01-01 c.bin")

    await conversation.rewind(0)

    assert files(home.workspace) == start
    assert not [notice for notice in of(Notice, await stored(conversation)) if "c.bin" in notice.text]


@pytest.mark.limit("host.git.lfs:MAX_READ_BYTES MAX_HELD_BYTES LEAST_BYTES")
async def test_large_ones_are_left_as_they_are_and_cost_no_other_file_its_checkpoint(conversation, work, home):
    place = home.workspace
    sh(place, f"truncate -s {lfs.MAX_HELD_BYTES + 1} mine.bin")
    await work(conversation, f"truncate -s {lfs.MAX_READ_BYTES + 1} new.bin a.bin; echo 1 | tee plain b.bin mine.bin")
    assert await changed(conversation) == {"b.bin": "modified", "plain": "added"}

    await conversation.rewind(0)
    assert sh(place, "ls plain 2>&- || cat b.bin mine.bin") == "b\n1\n"
    assert {(place / name).stat().st_size for name in ("a.bin", "new.bin")} == {lfs.MAX_READ_BYTES + 1}
    assert ":\n  a.bin\n  mine.bin\n  new.bin\nEach" in of(Notice, await stored(conversation))[-1].text


@pytest.mark.parametrize("move", ["mv mine.bin new.dat", "mv mine.bin new.bin; git add new.bin"])
async def test_a_large_one_that_was_renamed_outlasts_a_rewind(conversation, work, home, move):
    place = home.workspace
    sh(place, f"truncate -s {lfs.MAX_HELD_BYTES + 1} mine.bin")
    await work(conversation, f"{move}; echo 1 >plain")

    await conversation.rewind(0)

    name = move.split()[-1]
    assert (place / name).stat().st_size == lfs.MAX_HELD_BYTES + 1
    assert not (place / "plain").exists()
    assert f"  {name}\n" in of(Notice, await stored(conversation))[-1].text


async def test_checkpoints_of_version_0_3_0_lack_them_so_a_rewind_leaves_them(work, home):
    async with hostler.Host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("fake")
        await work(conversation, "echo 1 >plain")
    path = home.hostler_home / "checkpoints" / conversation.id / "ledger.json"
    ledger = json.loads(path.read_text())
    path.write_text(json.dumps({name: ledger[name] for name in ("turns", "latest")}))
    sh(home.workspace, "echo mine >draft.bin")

    async with hostler.Host() as host:
        await (await host.conversation(conversation.id)).rewind(0)
    assert {"plain", "draft.bin"} & set(files(home.workspace)) == {"draft.bin"}


async def test_a_fork_of_a_worktree_gets_them_and_one_that_is_rewound_holds_no_work(embedded, work, home):
    conversation = await (await embedded.workspace(home.workspace, worktree=True)).conversation("fake")
    await work(conversation, "echo 1 >a.bin; echo 1 >b.bin; git add b.bin")
    assert files((await conversation.fork(1)).cwd) == files(conversation.cwd)
    await conversation.rewind(0)
    assert files(conversation.cwd) == files(home.workspace)
    await conversation.remove()


async def test_a_fork_lacks_a_deleted_file_that_is_as_large_as_one_left_out(embedded, work, home, monkeypatch):
    monkeypatch.setattr(lfs, "MAX_HELD_BYTES", 0)
    conversation = await (await embedded.workspace(home.workspace, worktree=True)).conversation("fake")
    await work(conversation, "mv README.md large.bin")
    assert not {"README.md", "large.bin"} & set(files((await conversation.fork(1)).cwd))


@pytest.mark.parametrize("name", ["a.bin", "README.md"])
@pytest.mark.parametrize(("ours", "theirs"), [("edited", "removed"), ("removed", "edited")])
async def test_a_file_that_one_side_of_an_open_merge_removed_is_held(conversation, work, home, name, ours, theirs):
    place = home.workspace
    sh(place, f"git checkout -qb edited; echo 1 >{name}; git commit -qam edit")
    sh(place, f"git checkout -qb removed main; git rm -q {name}; git commit -qm remove; git checkout -q main")
    start = files(place)
    await work(conversation, f"git checkout -q {ours}; ! git merge {theirs}")
    end = files(place)

    assert await changed(conversation, 1) == {name: "modified"}
    for to, expected in (0, start), (1, end):
        await conversation.rewind(to)
        assert files(place) == expected


async def test_a_huge_one_that_is_changed_in_place_is_not_read(conversation, work, home):
    place = home.workspace
    sh(place, "echo b.bin >.gitignore; touch -d 2001-01-01 *.bin; git add .; git commit -qm ignore")
    # Git's index holds 32 bits of a size, so to git this one keeps its own.
    await work(conversation, f"truncate -s +64G a.bin; truncate -s {lfs.MAX_READ_BYTES + 1} b.bin; echo 1 >plain")
    assert await changed(conversation, 1) == {"plain": "added"}
    await work(conversation, "rm a.bin; echo 1 >b.bin")
    assert await changed(conversation) == {"a.bin": "deleted", "b.bin": "modified", "plain": "added"}
