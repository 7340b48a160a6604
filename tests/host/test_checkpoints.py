"""Checkpoints, diffs and rewinds. The test does the fake agent's work on the files."""

import asyncio
import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hostler
from clock import until
from hostler import events, testing
from hostler.agents.catalog import workspace_settings
from hostler.host.git import changes, restoring
from hostler.host.history import rewinds
from hostler.model.details import Shell
from hostler.model.errors import Closed, GitFailed, InvalidState, NotFound, TooLarge, Unsupported
from hostler.store.records import Rewinding, StoredTurn
from support import among, check_log, of, open_host, stored

FILE_CLOCK_TICK = 0.011
TOOL = (events.ToolStarted("t", "shell", Shell("true")), events.ToolEnded("t", "completed", ""))


def sh(place, script):
    return subprocess.run(["sh", "-ec", script], cwd=place, check=True, stdout=subprocess.PIPE).stdout.decode()


def files(place):
    """Each file's content and whether it is executable, or a link's target."""
    guarded = {".git", *workspace_settings()}
    paths = [path for path in place.rglob("*") if guarded.isdisjoint(path.parts)]
    return {
        str(path.relative_to(place)): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in paths
        if path.is_symlink() or path.is_file()
    }


async def changed(conversation, turn=None):
    return {file.path: file.status for file in (await conversation.diff(turn)).files}


@pytest.fixture
def work(fake):
    """A turn in which a tool runs `script`. Returns what the agent was told."""

    async def work(conversation, script=None, prompt="go"):
        turn, driver = await fake.running(conversation, prompt)
        if script:
            await asyncio.sleep(FILE_CLOCK_TICK)  # or the change could be dated before its turn
            sh(conversation.cwd, script)
        driver.finish("completed", *(TOOL if script else ()))
        assert (await turn.result()).status == "completed"
        return driver.prompts[-1]

    return work


async def test_checkpoints_leave_no_trace_in_the_users_git_and_outlast_its_gc(conversation, work, home):
    place, view = home.workspace, "find .git/objects .git/refs .git/logs .git/index -type f | sort | xargs cksum"
    sh(place, "echo log >.gitignore; echo 1 >kept; git add .; git commit -qm a; echo mine >draft; echo 2 >kept")
    sh(place, "git add kept")
    before, start = sh(place, view), files(place)
    assert await changed(conversation) == {}

    await work(conversation, "echo new >new; echo noise >log; echo more >>kept")
    await work(conversation)
    sh(place, "echo between >users")
    await work(conversation, "mv draft moved")

    assert await changed(conversation, 1) == {"new": "added", "kept": "modified"}
    assert await changed(conversation, 2) == {}
    assert await changed(conversation, 3) == {"moved": "renamed"}
    assert await changed(conversation) == {"new": "added", "kept": "modified", "moved": "renamed", "users": "added"}
    assert sh(place, view) == before

    sh(place, "echo later >users")
    await changed(conversation)
    await conversation.close()
    end = files(place)
    sh(place, "git reset -q; git reflog expire --expire=now --all; git gc -q --prune=now; git fsck --no-dangling")
    before = sh(place, view)
    await conversation.rewind(0)
    assert files(place) == start | {"log": end["log"]}
    await conversation.undo_rewind()
    assert files(place) == end
    assert sh(place, view) == before

    await conversation.remove()
    assert list((home.hostler_home / "checkpoints").iterdir()) == []


async def test_what_the_user_deleted_before_a_sandbox_started_is_in_no_turn(model, home):
    sh(home.workspace, "echo 1 >a; echo 1 >b; git add .; git commit -qm files")
    model.script("Hello.", testing.Shell("echo 2 >a"), "Done.")
    async with open_host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("codex", approve="auto")
        await (await conversation.send("Greet")).result()
        await conversation.close()
        sh(home.workspace, "rm b")
        await (await conversation.send("Edit")).result()
        assert await changed(conversation, 2) == {"a": "modified"}


async def test_a_rewind_spares_ignored_files_nested_repositories_and_all_behind_a_link(conversation, work, home):
    place, outside = home.workspace, home.home / "outside"
    sh(place, f"mkdir dir {outside}; echo theirs >{outside}/file; echo ours >dir/file; echo secret >.gitignore")
    sh(place, "echo key >secret; echo plain >spot; echo was >cache; echo run >tool; chmod +x tool")
    start = files(place)
    await work(
        conversation,
        f"rm -r dir spot cache; ln -s {outside} dir; chmod -x tool; printf 'cache\\nbuilt\\n' >.gitignore;"
        "git init -q spot; echo inner >spot/inner; echo precious >cache; echo out >built",
    )
    end = files(place)

    await conversation.rewind(0)

    del start["spot"]
    assert files(place) == start | {name: end[name] for name in ("spot/inner", "cache", "built")}
    assert (place / "spot/.git/HEAD").exists()
    await conversation.undo_rewind()
    assert files(place) == end
    assert files(outside) == {"file": (b"theirs\n", 0)}


async def test_only_the_workspace_counts_and_nothing_hidden_reaches_the_repository(embedded, work, home):
    sh(home.workspace, "mkdir part; echo classified >part/key")
    workspace = await embedded.workspace(home.workspace / "part")
    rules = hostler.SandboxRules(hidden=[str(home.workspace / "part/key")])
    conversation = await workspace.conversation("fake", sandbox_rules=rules)
    await work(conversation, "mkdir deep; echo in >deep/in; echo out >../out")

    assert await changed(conversation) == {"part/deep/in": "added"}
    assert "classified" not in sh(home.workspace, "git cat-file --batch-all-objects --batch | tr -cd a-z")
    await conversation.rewind(0)
    assert os.listdir(home.workspace / "part") == ["key"]
    assert (home.workspace / "out").exists()


async def test_a_rewind_writes_nothing_that_the_sandbox_guards(conversation, work, home):
    guarded = ".claude/settings.json tools/hooks/pre-commit tools"
    sh(home.workspace, "git config core.hooksPath tools/hooks; echo planted >plain; git add plain")
    for number, path in enumerate(guarded.split()):
        await work(
            conversation,
            f"git update-index --add --cacheinfo 100755,$(git hash-object plain),{path};"
            f"git update-index --skip-worktree {path}; echo 1 >n",
        )
        await work(conversation, f"git update-index --force-remove {path}; echo 2 >n")
        await conversation.rewind(2 * number + 1)
        assert ((home.workspace / "n").read_text(), (home.workspace / path).is_file()) == ("1\n", False)


async def test_what_was_staged_before_any_commit_outlasts_gc(conversation, work, home):
    sh(home.workspace, "git checkout -q --orphan new; mkdir dir; echo staged >dir/file; git add .; git write-tree")
    await work(conversation, "git rm -qrf dir; git gc -q --prune=now")
    await conversation.rewind(0)
    assert (home.workspace / "dir/file").read_text() == "staged\n"


async def test_a_rewind_to_commits_that_git_has_dropped_changes_nothing(conversation, work, home):
    sh(home.workspace, "echo 1 >n; git add n; git commit -qm n")
    await work(conversation, "echo 2 >n; git commit -qam n --amend; git reflog expire --expire=now --all")
    sh(home.workspace, "git gc -q --prune=now")
    with pytest.raises(InvalidState, match="no longer has"):
        await conversation.rewind(0)
    assert ((home.workspace / "n").read_text(), of(events.TurnsRewound, await stored(conversation))) == ("2\n", [])


async def test_the_recap_and_a_fork_hold_only_the_turns_in_effect(conversation, work, home):
    words = ["ONE", "TWO", "THREE", "FOUR", "FIVE"]
    await work(conversation, "echo 1 >n", "ONE")
    await work(conversation, "echo 2 >n", "TWO")
    await conversation.rewind(0)
    assert await work(conversation, "echo 3 >n", "THREE") == "THREE"
    await conversation.rewind(2)
    assert (home.workspace / "n").read_text() == "2\n"
    assert among(await work(conversation, "echo 4 >n", "FOUR"), *words) == ["ONE", "TWO", "FOUR"]
    await conversation.undo_rewind()
    assert (home.workspace / "n").read_text() == "3\n"

    log = await stored(conversation)
    assert [(each.to, each.undone) for each in of(events.TurnsRewound, log)] == [(0, (1, 2)), (2, (3,)), (3, (1, 2, 4))]
    check_log(await conversation.info(), log)
    for at, expected in (None, ["THREE"]), (4, ["ONE", "TWO", "FOUR"]):
        fork = await conversation.fork(at)
        assert among(await work(fork, prompt="FIVE"), *words) == [*expected, "FIVE"]
        check_log(await fork.info(), await stored(fork))
    await conversation.remove()
    sh(home.workspace, "git gc -q --prune=now")
    await fork.rewind(3)
    assert (home.workspace / "n").read_text() == "4\n"


async def test_a_running_turn_has_a_diff_and_keeps_its_files_from_a_rewind(workspace, conversation, work, fake, home):
    with pytest.raises(InvalidState, match="nothing to undo"):
        await conversation.undo_rewind()
    neighbour = await workspace.conversation("fake")
    await work(neighbour)
    turn, driver = await fake.running(conversation)
    sh(home.workspace, "echo a >a")
    driver.emit(TOOL)

    assert await changed(conversation) == await changed(conversation, 1) == {"a": "added"}
    for each in conversation, neighbour:
        with pytest.raises(InvalidState, match=f"hostler stop {conversation.id}"):
            await each.rewind(0)
    await turn.stop()
    sh(home.workspace, "echo b >b")
    assert await changed(conversation, 1) == {"a": "added"}
    with pytest.raises(NotFound, match="no turn 2"):
        await conversation.rewind(2)

    rewinding = asyncio.create_task(conversation.rewind(0))
    await until(lambda: not (home.workspace / "a").exists())
    assert await work(conversation, "echo c >c", "next") == "next"
    await rewinding
    assert await changed(conversation) == {"c": "added"}


@pytest.mark.limit("host.git.checkpoints:MAX_BYTES MAX_FILES", "host.git.changes:MAX_FILES")
async def test_a_checkpoint_that_cannot_be_taken_fails_no_turn_and_is_explained(embedded, work, home, monkeypatch):
    workspace = await embedded.workspace(home.workspace)
    conversation = await workspace.conversation("fake")
    await work(conversation, "truncate -s 1G huge")
    with pytest.raises(InvalidState, match=r"for turn 1.*largest is huge"):
        await conversation.diff(1)
    with pytest.raises(TooLarge, match="largest is huge"):
        await conversation.rewind(0)
    monkeypatch.setattr("hostler.host.git.checkpoints.MAX_FILES", 20)
    await work(conversation, "rm huge; mkdir many; (cd many; seq 21 | xargs touch)")
    with pytest.raises(TooLarge, match="More than 20 files"):
        await conversation.rewind(0)
    await work(conversation, "rm -r many; seq 100 >small")
    assert await changed(conversation) == {"small": "added"}

    sh(home.workspace, "echo 1 >a; seq 30 >b; seq 100000 >y; echo 1 >z")
    monkeypatch.setattr(changes, "MAX_FILE_BYTES", 300)
    monkeypatch.setattr(changes, "MAX_WHOLE_BYTES", 5000)
    shown = [(file.added, bool(file.patch)) for file in (await conversation.diff()).files]
    assert shown == [(1, True), (30, True), (100, False), (100000, False), (1, False)]
    with pytest.raises(TooLarge, match="git diff") as raised:
        await conversation.diff(patches="whole")
    assert "+100000" in sh(home.workspace, str(raised.value).splitlines()[-1])
    monkeypatch.setattr(changes, "MAX_FILES", 4)
    with pytest.raises(TooLarge, match="More than 4 files"):
        await conversation.diff()

    await work(conversation, "echo rubbish >.git/index")
    with pytest.raises(GitFailed, match="index"):
        await conversation.diff()
    shutil.rmtree(home.workspace / ".git")
    await work(conversation, "true")
    with pytest.raises(Unsupported, match="not in a git repository"):
        await conversation.rewind(0)

    reader = await workspace.conversation("fake", sandbox="read-only")
    await work(reader, prompt="first")
    await reader.rewind(0)
    assert await work(reader, prompt="second") == "second"


async def test_the_next_host_finishes_a_rewind_that_was_cut_short(fake, work, home, monkeypatch):
    async def half(*args, **options):
        sh(home.workspace, "rm a")
        await asyncio.Event().wait()

    async with hostler.Host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("fake")
        await work(conversation, "echo a >a; echo b >b; echo c >c")
        restore = restoring.restore
        monkeypatch.setattr(restoring, "restore", half)
        rewinding = asyncio.create_task(conversation.rewind(0))
        await until(lambda: not (home.workspace / "a").exists())
    with pytest.raises(Closed):
        await rewinding
    monkeypatch.setattr(restoring, "restore", restore)
    sh(home.workspace, "echo since >c")

    async with hostler.Host() as host:
        await until(lambda: not (home.workspace / "b").exists())
        conversation = await host.conversation(conversation.id)
        assert await changed(conversation) == {"c": "added"}
        assert await work(conversation, prompt="anew") == "anew"
        await conversation.undo_rewind()
        assert await changed(conversation) == dict.fromkeys("abc", "added")


async def test_a_worktree_shows_its_own_work_and_its_branch_is_rewound_too(embedded, work, home):
    conversation = await (await embedded.workspace(home.workspace, worktree=True)).conversation("fake")
    await work(conversation, "echo 1 >one; git add one; git commit -qm one; echo loose >loose")
    theirs = sh(home.workspace, "echo u >upstream; git add .; git commit -qm upstream; git rev-parse HEAD").strip()
    await work(conversation, f"git merge -q --no-edit {theirs}; echo 2 >two; git add two; git commit -qm two")
    assert await changed(conversation) == dict.fromkeys(("one", "loose", "two"), "added")
    state = "git log --format=%H; git status --short"
    before = sh(conversation.cwd, state)

    await conversation.rewind(1)
    sh(home.workspace, "git gc -q --prune=now")
    await conversation.undo_rewind()
    assert sh(conversation.cwd, state) == before
    await conversation.rewind(1)
    await conversation.merge()

    assert {"one", "loose", "two"} & set(files(home.workspace)) == {"one", "loose"}
    assert "two" not in sh(home.workspace, "git log --all --format=%s").split()

    (outside := home.home / "outside").touch()
    sh(conversation.cwd, f"ln -sf {outside} $(git rev-parse --git-path logs/HEAD)")
    for attempt in conversation.undo_rewind, conversation.merge:
        with pytest.raises(GitFailed, match="Delete the link"):
            await attempt()
    assert outside.read_text() == ""


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["turn", "undo"]) | st.integers(0, 20), max_size=30))
def test_the_turns_in_effect_are_those_that_the_last_one_knew(steps):
    turns, done, knew, known, left = [], [], {0: []}, [], None
    for seq, step in enumerate(steps, 1):
        tip = rewinds.tip(done, turns[-1] if turns else None)
        if step == "turn":
            turns.append(StoredTurn(len(turns) + 1, None, seq, seq, None))
            known = knew[len(turns)] = [*known, len(turns)]
        elif done or step != "undo":
            to = done[-1].left if step == "undo" else step % len(knew)
            undone = rewinds.undone_by(done, turns, turns[to - 1] if to else None)
            done.append(Rewinding(seq, to, undone, None, tip, None))
            known, left = left if step == "undo" else knew[to], known
        assert [turn.number for turn in turns if turn.number not in rewinds.undone_at(done, seq)] == known


async def test_conversations_that_begin_from_one_index_each_see_a_file_that_it_assumes_unchanged(workspace, work, home):
    sh(home.workspace, "echo 0 >local; git add local; git commit -qm local")
    for flag in "--no-assume-unchanged", "--no-assume-unchanged", "--assume-unchanged", "--assume-unchanged":
        sh(home.workspace, f"git update-index {flag} local")
        conversation, start = await workspace.conversation("fake"), files(home.workspace)
        await work(conversation, "echo more >>local")
        assert await changed(conversation) == {"local": "modified"}
        await conversation.rewind(0)
        assert files(home.workspace) == start
        await conversation.close()


@pytest.mark.limit("host.git.changes:MAX_FILE_BYTES MAX_SHOWN_BYTES MAX_WHOLE_BYTES")
async def test_a_diff_past_every_size_shows_what_fits(conversation, work):
    files = 'for n in $(seq 70); do yes "$(seq -s, 250)" | head -c 1000000 >a$n; done; cat a1 a2 >A'
    await work(conversation, files)
    shown = [file.patch is not None for file in (await conversation.diff()).files]
    assert shown == [False, *[True] * 16, *[False] * 54]
    with pytest.raises(TooLarge, match="64 MiB"):
        await conversation.diff(patches="whole")


async def test_checkpoints_that_a_full_disk_refuses_are_told_of_and_listed_once_there_is_room(work, home, monkeypatch):
    def fill():
        draft.unlink(missing_ok=True)
        draft.symlink_to("/dev/full")

    async with hostler.Host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation("fake")
        draft = home.hostler_home / "checkpoints" / conversation.id / "ledger.new"
        draft.parent.mkdir(parents=True)
        monkeypatch.setattr("hostler.host.files.RETRY_SECONDS", 0.01)
        fill()
        await work(conversation, "echo 1 >one")
        await conversation.close()
        [notice] = of(events.Notice, await stored(conversation))
        assert "No space left on device" in notice.text
        draft.unlink()
        await until(draft.with_suffix(".json").exists)

        monkeypatch.setattr("hostler.host.files.RETRY_SECONDS", 3600)
        fill()
        await work(conversation, "echo 2 >two")
        draft.unlink()  # just before the host ends

    async with hostler.Host() as host:
        conversation = await host.conversation(conversation.id)
        assert [await changed(conversation, turn) for turn in (1, 2)] == [{"one": "added"}, {"two": "added"}]
        await conversation.rewind(1)
        assert await changed(conversation) == {"one": "added"}


async def test_a_conflict_outside_the_workspace_costs_it_no_checkpoint(embedded, work, home):
    sh(home.workspace, "mkdir sub; echo 1 >sub/f; git add .; git commit -qm sub; git branch other")
    sh(home.workspace, "for b in other main; do git checkout -q $b; echo $b >README.md; git commit -qam $b; done")
    sh(home.workspace, "! git merge other")
    start = files(home.workspace)
    conversation = await (await embedded.workspace(home.workspace / "sub")).conversation("fake")
    await work(conversation, "echo 2 >f")

    assert await changed(conversation) == {"sub/f": "modified"}
    await conversation.rewind(0)
    assert files(home.workspace) == start
    assert sh(home.workspace, "git status --porcelain") == "UU README.md\n"
