"""Worktrees, merging and removal, with real git."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import hostler
from hostler import events
from hostler.testing import Gate, Shell
from support import among, of, open_host, play, processes, stored, until

ODD = ["-rf", "a b\n'c\".txt", ":(glob)*", "é/日本語.txt", os.fsdecode(b"latin\xe9")]


def git(place, *words, check=True):
    done = subprocess.run(["git", *words], cwd=place, capture_output=True)
    assert not (check and done.returncode), done
    return os.fsdecode(done.stdout).strip()


def write(place, files):
    for name, content in files.items():
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(place, files, message="Change"):
    write(place, files)
    git(place, "add", "--all")
    git(place, "commit", "--allow-empty", "-m", message)


def state(place):
    """All that a user could see change."""
    files = {path: path.read_bytes() for path in place.rglob("*") if path.is_file() and ".git" not in path.parts}
    return files, git(place, "status"), git(place, "for-each-ref", "refs/heads"), git(place, "rev-parse", "HEAD")


def leftovers(home):
    directories = [
        path for each in ("worktrees", "caches", "checkpoints") for path in home.hostler_home.glob(f"{each}/*")
    ]
    refs = git(home.workspace, "for-each-ref", "refs/heads/hostler").splitlines()
    return [*directories, *refs, *home.workspace.glob(".git/worktrees/*")]


@pytest.fixture
def repo(home):
    commit(home.workspace, {"a.txt": "one\n", "old.txt": "old\n", "src/b.txt": "b\n", ".gitignore": "*.local\n"})
    return home.workspace


@pytest.fixture
async def begin(repo):
    async with open_host() as host:

        async def begin(agent="claude", place=repo, setup=None, **options):
            workspace = await host.workspace(place, worktree=True, setup=setup)
            conversation = await workspace.conversation(agent, approve="auto", **options)
            return conversation, Path((await conversation.info()).cwd)

        begin.host = host
        yield begin


@pytest.mark.parametrize("agent", ["claude", "opencode"])  # Codex commits and is merged in two tests below
async def test_an_agent_commits_in_its_worktree_alone_and_all_its_work_is_merged(begin, repo, home, model, agent):
    (conversation, own), (_, other) = await begin(agent), await begin()
    work = "echo two >> a.txt && git commit -qam Mine; echo b2 >> src/b.txt; rm old.txt; echo new > new.txt"
    reach = f"for f in {other}/a.txt {home.hostler_home}/store.db; do test -e $f && echo $f; done > seen.local"
    model.script(Shell(f"{work}; {reach}; echo x > {repo}/a.txt; true"), "Done")
    before = state(repo)
    await play(conversation, "Add things")
    assert (own / "seen.local").read_text() == ""
    assert state(repo)[:2] == before[:2]

    merged = await conversation.merge()  # while the agent's sandbox still holds its stand-ins
    assert merged == hostler.Merged(branch="main", commit=git(repo, "rev-parse", "HEAD"), files=4)
    assert git(repo, "ls-files").split() == [".gitignore", "README.md", "a.txt", "new.txt", "src/b.txt"]
    assert [(repo / name).read_text() for name in ("a.txt", "src/b.txt")] == ["one\ntwo\n", "b\nb2\n"]
    assert git(repo, "log", "-2", "--format=%s by %an").splitlines() == ["Add things by Test User", "Mine by Test User"]
    assert git(repo, "status", "--porcelain") == git(own, "status", "--porcelain") == ""
    assert [row.workspace for row in await begin.host.usage(["workspace"])] == [str(repo)]
    await conversation.remove()
    assert not own.exists()
    assert conversation.id not in git(repo, "for-each-ref") + git(repo, "worktree", "list")


async def test_odd_files_are_merged_again_and_again_without_an_identity_while_the_branch_moves(begin, repo, home):
    conversation, own = await begin()
    files = {**dict.fromkeys(ODD, b"odd\r\n"), "blob.bin": bytes(range(256)), "old.txt/now": b"a directory\n"}
    (own / "old.txt").unlink()
    write(own, files | {".husky/pre-commit": "true\n", "sub/.claude/settings.json": "{}"})
    shutil.rmtree(own / "src")
    (own / "src").symlink_to("é")
    (own / "a.txt").chmod(0o755)
    commit(repo, {"mine.txt": "mine\n"})
    settings = (home.home / ".gitconfig").rename(home.home / "away")

    merged = await conversation.merge("Odd ones")
    assert merged.run_later == (".husky/pre-commit", "sub/.claude/settings.json")
    assert {name: (repo / name).read_bytes() for name in files} == files
    assert (os.readlink(repo / "src"), os.access(repo / "a.txt", os.X_OK)) == ("é", True)
    assert git(repo, "log", "-1", "--format=%s by %an") == "Odd ones by hostler"
    assert await conversation.merge() == hostler.Merged(branch="main", commit=merged.commit, files=0)

    settings.rename(home.home / ".gitconfig")
    commit(repo, {"mine.txt": "more\n"})
    write(own, {"-rf": "later\n"})
    assert (await conversation.merge()).files == 1
    assert [(repo / name).read_text() for name in ("-rf", "mine.txt")] == ["later\n", "more\n"]
    assert git(repo, "status", "--porcelain") == ""
    git(repo, "fsck", "--strict")


async def test_what_a_sparse_checkout_leaves_out_is_not_merged_as_deleted(begin, repo):
    git(repo, "sparse-checkout", "set", "docs")
    conversation, own = await begin()
    for text in "first", "second":
        write(own, {"a.txt": text})
        assert (await conversation.merge()).files == 1
    assert git(repo, "show", "HEAD:src/b.txt") == "b"
    assert not (own / "src").exists()


async def test_a_merge_that_cannot_be_done_changes_nothing_and_says_why(begin, repo):
    conversation, own = await begin()

    async def refused(*words):
        before = state(repo), state(own)
        with pytest.raises(hostler.InvalidState) as raised:
            await conversation.merge()
        assert among(str(raised.value), *words) == list(words)
        assert (state(repo), state(own)) == before

    write(own, {"a.txt": "theirs\n", "new/file": "", "plain": "", "key.local": "theirs"})
    git(own, "add", "--force", "key.local")
    write(repo, {"src/b.txt": "dirty\n"})
    await refused("uncommitted", "src/b.txt", "stash")
    git(repo, "checkout", "--force", "--detach")
    await refused("no branch", "git switch")
    git(repo, "checkout", "main")
    git(repo, "-c", "sequence.editor=echo break >", "rebase", "-i", "HEAD")
    await refused("rebase is under way")
    git(repo, "rebase", "--abort")
    write(repo, {"key.local": "ignored", "new": "a file", "plain/inside": ""})
    await refused("untracked", "key.local", "new\n", "plain/inside")
    git(repo, "clean", "-fdx")
    (lock := Path(git(own, "rev-parse", "--git-path", "index.lock"))).touch()
    await refused(str(lock))
    lock.unlink()
    git(own, "init", "nested")
    await refused("a repository inside", "nested/")
    shutil.rmtree(own / "nested")

    commit(repo, {"a.txt": "ours\n"})
    await refused("conflicts with main", "a.txt", f"hostler send {conversation.id}")
    commit(own, {})
    git(own, "merge", "main", check=False)
    await refused("under way in the worktree")
    commit(own, {"a.txt": "both\n"})
    await conversation.merge()
    assert (repo / "a.txt").read_text() == "both\n"


async def test_a_merge_that_fails_at_its_last_step_puts_the_files_back(begin, repo):
    conversation, own = await begin()
    write(own, {"a.txt": "theirs\n", "new/file": ""})
    (own / "old.txt").unlink()
    write(repo, {".git/refs/heads/main.lock": ""})
    before = state(repo), state(own)
    with pytest.raises(hostler.GitFailed, match=r"main\.lock"):
        await conversation.merge()
    assert (state(repo), state(own)) == before


async def test_a_running_turn_is_not_merged_and_its_agent_can_resolve_a_conflict(begin, repo, model):
    conversation, own = await begin("codex")
    write(own, {"a.txt": "theirs\n"})
    commit(repo, {"a.txt": "ours\n"})
    resolve = "git commit -qam Work; git merge main; echo both > a.txt; git commit -qam Resolved"
    model.script(Shell(resolve), [gate := Gate(), "Done"])
    turn = await conversation.send("Merge main")
    await gate.reached()
    with pytest.raises(hostler.InvalidState, match="still at work"):
        await conversation.merge()
    with pytest.raises(hostler.InvalidState, match="Resolved"):
        await conversation.remove()
    gate.open()
    assert (await turn.result()).status == "completed"
    await conversation.merge()
    assert (repo / "a.txt").read_text() == "both\n"


async def test_nothing_that_a_repository_names_is_run(begin, repo, home, monkeypatch):
    ran, program = home.tmp / "ran", home.tmp / "program"
    program.write_text(f'#!/bin/sh\necho "$0 $*" >> {ran}\n')
    program.chmod(0o755)
    commit(repo, {".gitattributes": "*.txt diff=x merge=x\n*.big filter=x\n"})
    write(repo, {"nested/.gitattributes": "* filter=y\n"})
    git(repo / "nested", "init")
    commit(repo / "nested", {"file": "1"})
    commit(repo, {})
    commit(repo / "nested", {})
    git(repo / "nested", "config", "filter.y.clean", program)
    write(repo, {"nested/file": "2"})
    git(repo, "update-index", "nested")
    git(repo, "commit", "-m", "Nested", "--no-status")
    hooks = "post-checkout reference-transaction post-index-change pre-commit post-commit post-merge pre-merge-commit"
    (repo / ".git/hooks").mkdir(exist_ok=True)
    for hook in hooks.split():
        (repo / ".git/hooks" / hook).symlink_to(program)
    keys = "core.fsmonitor core.pager gpg.program diff.external diff.x.textconv merge.x.driver filter.x.clean"
    for key in (*keys.split(), "filter.x.smudge", "filter.x.process"):
        git(repo, "config", key, program)
    git(repo, "config", "commit.gpgSign", "true")
    ran.unlink(missing_ok=True)
    monkeypatch.setenv("GIT_DIR", str(repo / "nested/.git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(ran))

    (first, one), (second, two), (third, three) = [await begin() for _ in range(3)]
    write(one, {"a.txt": "first\n"})
    write(two, {"a.txt": "second\n"})
    write(three, {"data.big": "would be stored unfiltered"})
    assert (await first.merge()).files == 1
    with pytest.raises(hostler.InvalidState, match="conflicts"):
        await second.merge()
    with pytest.raises(hostler.Unsupported, match=r"data\.big"):
        await third.merge()
    (index := repo / ".git/index").unlink()
    index.symlink_to(ran)
    with pytest.raises(hostler.GitFailed, match="is a link"):
        await second.merge()
    index.unlink()
    await first.remove()
    await second.remove(force=True)
    assert not ran.exists()


async def test_a_repository_that_cannot_have_a_worktree_is_refused_with_nothing_left(begin, repo, home):
    (plain := home.home / "plain").mkdir()
    with pytest.raises(hostler.Misuse, match="git init"):
        await begin(place=plain)
    git(plain, "init")
    with pytest.raises(hostler.Misuse, match="no commit"):
        await begin(place=plain)
    (repo / "fresh").mkdir()
    with pytest.raises(hostler.Misuse, match=f"no directory {repo}/fresh"):
        await begin(place=repo / "fresh")
    commit(repo, {".gitattributes": "old.txt filter=crypt\n"})
    git(repo, "config", "filter.crypt.required", "true")
    with pytest.raises(hostler.SetupFailed, match=r"(?s)filters.*old\.txt"):
        await begin()
    assert (leftovers(home), await begin.host.conversations()) == ([], [])


async def test_filters_run_in_the_sandbox_and_their_files_do_not_count_as_work(begin, repo):
    git(repo, "config", "filter.crypt.clean", rot13 := "tr a-z n-za-m")
    git(repo, "config", "filter.crypt.smudge", f"touch {repo}/escaped; {rot13}")
    commit(repo, {".gitattributes": "*.key filter=crypt\n", "top.key": "plain\n"})
    os.utime(repo / "top.key", (1, 1))  # which only the filter can tell from an edit
    conversation, own = await begin(place=repo / "src", sandbox="read-only")
    assert ((own.parent / "top.key").read_text(), (repo / "escaped").exists()) == ("plain\n", False)
    write(own, {"b.txt": "theirs\n"})
    assert (await conversation.merge()).files == 1
    write(own.parent, {"top.key": "edited\n"})
    for attempt in conversation.merge, conversation.remove:
        with pytest.raises(hostler.HostlerError, match=r"top\.key"):
            await attempt()


async def test_what_the_sandbox_hides_is_neither_merged_nor_forked_nor_lost(begin, repo, home):
    conversation, own = await begin()
    write(own, {"key": "classified", "a.txt": "theirs\n"})
    (home.hostler_home / "config.toml").write_text(f'sandbox.hidden = ["{own}/key"]\n')
    there = Path((await (await conversation.fork()).info()).cwd)
    assert ((there / "a.txt").read_text(), (there / "key").exists()) == ("theirs\n", False)
    assert (await conversation.merge()).files == 1
    with pytest.raises(hostler.InvalidState, match=r"new +key"):
        await conversation.remove()
    assert "classified" not in git(repo, "cat-file", "--batch-all-objects", "--batch")


async def test_a_file_does_not_replace_a_submodule_that_holds_work(begin, repo):
    git(repo, "init", "module")
    commit(repo / "module", {"only here": ""})
    commit(repo, {})
    conversation, own = await begin()
    (own / "module").rmdir()
    write(own, {"module": "a file"})
    with pytest.raises(hostler.InvalidState, match="module/only here"):
        await conversation.merge()


async def test_five_begin_at_once_in_a_subdirectory_and_hear_what_they_lack(begin, repo):
    write(repo, {"a.txt": "uncommitted\n", "draft.txt": ""})
    begun = await asyncio.gather(*(begin(place=repo / "src") for _ in range(5)))
    for conversation, own in begun:
        assert (own.name, (own.parent / "a.txt").read_text()) == ("src", "one\n")
        assert git(own, "branch", "--show-current") == f"hostler/{conversation.id}"
        [notice] = of(events.Notice, await stored(conversation))
        assert among(notice.text, "a.txt", "draft.txt") == ["a.txt", "draft.txt"]
        write(own, {conversation.id: ""})
    git(repo, "stash")
    await asyncio.gather(*(conversation.merge() for conversation, _ in begun))
    assert set(os.listdir(repo / "src")) == {"b.txt", *(conversation.id for conversation, _ in begun)}


@pytest.mark.limit("host.operations.worktrees:SETUP_TAIL")
async def test_the_set_up_command_runs_in_the_sandbox_and_leaves_nothing_if_it_fails(begin, repo, home, monkeypatch):
    with pytest.raises(hostler.SetupFailed, match=r"(?s)code 3.*no such package") as failed:
        await begin(setup="mkdir -p x/y; chmod 500 x; seq 100000; echo no such package; exit 3")
    assert 4000 < len(str(failed.value)) < 4500
    waiting = asyncio.create_task(begin(setup="sleep 611"))
    await until(lambda: processes("sleep", "611"))
    waiting.cancel()
    await until(lambda: not (leftovers(home) or processes("sleep", "611")))
    assert await begin.host.conversations() == []

    monkeypatch.setenv("DEPLOY_TOKEN", "secret")
    line = f"echo x > {repo}/a.txt; echo $DEPLOY_TOKEN ready > ok.local"
    (home.hostler_home / "config.toml").write_text(f"worktree_setup = '{line}'\n")
    (_, prepared), (_, bare) = await begin(), await begin(setup="")
    assert [(prepared / "ok.local").read_text(), (repo / "a.txt").read_text()] == ["ready\n", "one\n"]
    assert not (bare / "ok.local").exists()


@pytest.mark.parametrize("agent", ["claude", "codex"])  # the one is told its history, and the other forks it
async def test_a_fork_works_in_its_own_worktree_with_the_files_of_its_turn(begin, repo, model, agent):
    conversation, own = await begin(agent, setup="echo ready > ok.local")
    first = "echo 1 > a.txt; git commit -qam First; echo 1 > new.txt"
    model.script(Shell(first), "One", Shell("echo 2 > new.txt"), "Two", Shell("pwd > where.txt"), "Three")
    await play(conversation, "Remember the walrus")
    await play(conversation, "Again")
    early, late = await conversation.fork(1), await conversation.fork()
    there, latest = [Path((await fork.info()).cwd) for fork in (early, late)]
    assert [(place / "new.txt").read_text() for place in (there, latest, own)] == ["1\n", "2\n", "2\n"]
    assert ((there / "ok.local").exists(), git(there, "log", "-1", "--format=%s")) == (True, "First")
    await conversation.remove(force=True)
    notices = of(events.Notice, await play(early, "Where are you?"))
    assert [notice.kind for notice in notices] == ([] if agent == "codex" else ["context_rebuilt"])
    assert "walrus" in str(model.requests[-1].body)
    assert f"moved to a copy of its files in {there}" in model.requests[-1].prompt
    assert (await early.merge()).files == 3
    assert (repo / "where.txt").read_text() == f"{there}\n"


async def test_a_fork_of_one_at_work_has_the_files_of_the_last_turn_that_ran(begin, model):
    conversation, own = await begin("codex")
    model.script(Shell("echo 1 > new.txt"), "One", Shell("echo 2 > new.txt"), [gate := Gate(), "Two"])
    await play(conversation, "First")
    await conversation.send("Second")
    await gate.reached()
    await (await conversation.send("Never mind")).withdraw()
    fork = await (await conversation.fork()).info()
    assert [Path(place, "new.txt").read_text() for place in (fork.cwd, own)] == ["1\n", "2\n"]
    assert fork.turns == 1


async def test_a_fork_during_the_first_turn_has_none_of_its_work(begin, model):
    conversation, own = await begin("codex")
    model.script(Shell("echo 1 > new.txt"), [gate := Gate(), "One"])
    await conversation.send("First")
    await gate.reached()
    fork = await (await conversation.fork()).info()
    assert [Path(place, "new.txt").exists() for place in (fork.cwd, own)] == [False, True]


async def test_archiving_keeps_the_work_and_removing_refuses_to_lose_it(begin, repo, home):
    conversation, own = await begin()
    commit(own, {"kept.txt": ""}, "A commit")
    write(own, {"a.txt": "edit\n", "untracked.txt": ""})
    before = state(own)
    with pytest.raises(hostler.InvalidState) as raised:
        await conversation.remove()
    words = ["A commit", "a.txt", "untracked.txt", "--force"]
    assert among(str(raised.value), *words) == words
    assert not (await conversation.info()).archived
    await conversation.archive()
    assert state(own) == before
    await conversation.remove(force=True)
    assert leftovers(home) == []


@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
async def test_a_branch_that_was_merged_by_hand_is_removed(begin, repo, home, how):
    conversation, own = await begin()
    commit(own, {"a.txt": "theirs\n"})
    git(repo, "merge", how, "--no-commit", f"hostler/{conversation.id}")
    commit(repo, {})
    await conversation.remove()
    assert leftovers(home) == []


async def test_a_deleted_directory_or_moved_repository_loses_nothing(begin, repo, home):
    (deleted, one), (stranded, two) = await begin(), await begin()
    commit(one, {"a.txt": "theirs\n"}, "Only here")
    shutil.rmtree(one)
    with pytest.raises(hostler.InvalidState, match="Only here"):
        await deleted.remove()
    assert (await deleted.merge()).files == 1
    await deleted.remove()
    assert deleted.id not in str(leftovers(home))

    repo.rename(repo.with_name("moved"))
    for attempt in stranded.merge, stranded.remove:
        with pytest.raises(hostler.InvalidState, match=str(two)):
            await attempt()
    await stranded.remove(force=True)
    assert not two.exists()
