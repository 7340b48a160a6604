"""What a finished turn leaves for git to run."""

import subprocess

from hostler.host.planted import Watch


def test_a_paused_rebase_is_named_only_if_it_would_run_a_command(home):
    def sh(script):
        subprocess.run(script, shell=True, cwd=home.workspace, check=True, capture_output=True)

    watch = Watch(str(home.workspace))
    watch.since = max(path.stat().st_ctime_ns for path in home.workspace.rglob("*")) + 1
    sh("touch new; git add new; git commit -m exec; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -i HEAD~")
    assert watch.check(None, False, home.env) == []
    sh("echo ' x true' >> .git/rebase-merge/git-rebase-todo")
    [notice] = watch.check(None, False, home.env)
    assert ": .git/rebase-merge/git-rebase-todo. " in notice.text
