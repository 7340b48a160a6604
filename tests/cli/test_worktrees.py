"""`run --worktree`, `merge` and `rm --force`."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

import hostler
from cli.harness import until
from cli.test_tokens import call, holding
from hostler import protocol as ops
from hostler.host.git.run import program
from hostler.testing import Shell
from support import processes


def git(home, *words):
    return subprocess.run(["git", *words], cwd=home.workspace, capture_output=True, text=True, check=True).stdout


def test_work_in_a_worktree_is_listed_guarded_merged_and_removed(cli, model, home):
    (home.workspace / "draft.txt").write_text("")
    model.script(Shell("cp ready made.txt; mv ready .envrc"), "Done")
    said = cli("run", "Go", "-a", "claude", "--approve", "auto", "--worktree", "--setup", "echo yes > ready").stderr
    [info] = cli.json("ls")
    name = info["id"]
    assert ("draft.txt" in said, f"hostler merge {name}" in said) == (True, True)
    assert info["worktree"]["repository"] == str(home.workspace)
    assert "workspace (worktree)" in cli("ls").stdout
    assert f"hostler/{name} of" in cli("show", name).stdout
    assert "made.txt" in cli("rm", name, code=1).stderr

    said = cli("merge", name, "-m", "Make it").stderr
    assert ("Merged 2 files into main" in said, "read them now: .envrc" in said) == (True, True)
    assert ((home.workspace / "made.txt").read_text(), git(home, "log", "-1", "--format=%s")) == ("yes\n", "Make it\n")
    assert cli.json("merge", name)["files"] == 0
    os.unlink(f"{info['cwd']}/made.txt")
    assert "made.txt" in cli("rm", name, code=1).stderr
    cli("rm", "--force", name)
    assert (git(home, "branch"), os.path.exists(info["cwd"])) == ("* main\n", False)
    assert "--worktree" in cli("run", "Go", "--setup", "true", code=2).stderr
    assert "--on" in cli("run", "Go", "--worktree", "--on", "hostler exec-server", code=2).stderr


def test_neither_ctrl_c_nor_a_crash_leaves_half_a_worktree(cli, home):
    def setting_up():
        running = cli.start("run", "Go", "-a", "claude", "--worktree", "--setup", "touch begun; sleep 600")
        until(lambda: list(home.hostler_home.glob("worktrees/*/begun")))
        return running

    running = setting_up()
    running.send_signal(signal.SIGINT)
    assert running.wait() == 130
    until(lambda: not os.listdir(home.hostler_home / "worktrees"))

    running = setting_up()
    os.kill(cli.json("daemon", "status")["pid"], signal.SIGKILL)
    assert running.wait() != 0
    assert cli.json("ls", "--all") == os.listdir(home.hostler_home / "worktrees") == []
    assert (git(home, "branch"), git(home, "worktree", "list").count("\n")) == ("* main\n", 1)


def test_a_git_that_is_blocked_ends_with_its_daemon(cli, home):
    daemon = call(ops.DaemonStatus(stay=True)).pid
    (home.workspace / ".git/HEAD").write_text("ref: refs/heads/pipe\n")
    os.mkfifo(home.workspace / ".git/refs/heads/pipe")
    running = cli.start("run", "Go", "-a", "claude", "--worktree")
    until(lambda: processes(program(), "rev-parse"))
    os.kill(daemon, signal.SIGKILL)
    assert running.wait() != 0
    until(lambda: not processes(program()))


def test_a_token_for_a_repository_covers_its_worktrees_but_cannot_merge(cli, home):
    (home.hostler_home / "config.toml").write_text('sidecars.idle = {command = ["sleep", "600"], scope = "admin"}\n')
    call(ops.DaemonStatus(stay=True))
    (other := home.home / "other").mkdir()
    ours, theirs = (cli.json("token", "create", "--scope", "converse", "--workspace", p)["token"] for p in (".", other))
    with holding(ours):
        name = call(ops.Create(str(home.workspace), worktree=True)).id
        assert call(ops.Fork(name)).worktree.repository == str(home.workspace)
        with pytest.raises(hostler.NotAllowed):
            call(ops.Merge(name))
    with holding(theirs), pytest.raises(hostler.NotAllowed):
        call(ops.Archive(name))


def test_several_are_removed_together_or_none_is(cli, home):
    call(ops.DaemonStatus(stay=True))
    plain, clean, dirty = (call(ops.Create(str(home.workspace), worktree=own)) for own in (False, True, True))
    heir = call(ops.Create(clean.cwd, worktree=True))
    Path(dirty.cwd, "made.txt").write_text("")

    refusal = cli("rm", plain.id, "nobody", clean.id, dirty.id, code=1).stderr
    assert all(word in refusal for word in ("'nobody'", f"first: {heir.id}", f"{dirty.id} has work", "made.txt"))
    assert len(call(ops.ListConversations())) == 4

    said = cli("rm", clean.id, plain.id, heir.id, plain.id[:5]).stderr
    assert said.splitlines() == [f"Removed {each.id}." for each in (heir, clean, plain)]
    assert [each.id for each in call(ops.ListConversations())] == [dirty.id]
