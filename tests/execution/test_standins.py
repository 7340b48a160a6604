import os
import subprocess
import sys

import pytest

from execution.support import run, succeeds, write
from execution.test_defaults import GIT, git
from hostler.agents.catalog import workspace_settings
from hostler.execution import Access, Policy, standins
from hostler.execution.defaults import default_policy

pytestmark = pytest.mark.usefixtures("hostler_leak_check")


@pytest.fixture
def workspace(tmp_path):
    write(tmp_path / "project/file")
    git(tmp_path / "project", f"init -q -b main && git add file && {GIT} commit -qm first")
    return tmp_path / "project"


def policy_for(workspace):
    return default_policy(
        workspace,
        writable=True,
        env={"HOME": str(workspace.parent / "user"), "PATH": os.defpath},
        settings=workspace_settings(),
    )


async def test_missing_settings_cannot_be_made_and_nothing_stays(workspace):
    git(workspace, "config core.hooksPath .husky/_")
    before = sorted(workspace.rglob("*"))
    names = ".claude/settings.json .mcp.json .codex/config.toml .git/commondir .git/config.worktree .husky/pre-commit"
    script = f"for name in {names}; do mkdir -p $(dirname $name); echo x > $name && echo $name; done"
    assert await run(policy_for(workspace), script, cwd=workspace) == ""
    assert sorted(workspace.rglob("*")) == before


async def test_nothing_gets_from_a_sandbox_into_the_standin_whose_file_would_take_its_place(workspace):
    ways = "'cp file' 'ln file' 'ln -s file' 'mv file' 'git checkout-index -a --prefix'"
    script = f"for way in {ways}; do $way .mcp.json/ && echo $way; done"
    script += "; mv .mcp.json away; rm -rf .mcp.json; ls -A .mcp.json"
    assert (await run(policy_for(workspace), f"exec 2>/dev/null; {script}", cwd=workspace)).split() == [".gitignore"]
    assert list(workspace.glob(".mcp*")) == []


ON_A_FULL_DISK = """
import os, sys
from pathlib import Path
from hostler.execution import Access, Policy, standins

disk = Path(sys.argv[1])
(disk / "filler").write_bytes(bytes(2**16))
for name in ".claude", "commondir":
    try:
        with standins.held(Policy({disk: Access.WRITE, disk / name: Access.READ}), None):
            print("unguarded")
    except Exception as error:
        print(error.code, error, os.listdir(disk))
"""


def test_a_full_disk_fails_the_start_since_the_tree_could_make_room_and_then_the_path(tmp_path):
    small = ["bwrap", "--dev-bind", "/", "/", "--size", str(2**16), "--tmpfs", tmp_path]
    said = subprocess.check_output([*small, sys.executable, "-c", ON_A_FULL_DISK, tmp_path], text=True)
    assert said.splitlines() == [
        f"spawn_failed Cannot guard {tmp_path / name}: No space left on device. Make room, and try again. ['filler']"
        for name in (".claude", "commondir")
    ]


async def test_git_works_among_standins_and_never_sees_them(workspace):
    script = f"""git checkout -b topic && touch new && git add -A && {GIT} commit -m second && touch loose &&
        {GIT} stash -u && {GIT} rebase -f main && git clean -fd && git init sub && rm -rf sub"""
    assert await succeeds(policy_for(workspace), script, cwd=workspace)
    with standins.held(policy_for(workspace), None):
        assert git(workspace, "status --porcelain") == ""
    assert git(workspace, "ls-files").split() == ["file", "new"]


def test_the_last_user_removes_standins_but_not_the_users_files(tmp_path):
    settings, hooks = tmp_path / "a/settings.json", tmp_path / "hooks"
    policy = Policy({tmp_path: Access.WRITE, settings: Access.READ, hooks: Access.READ})
    before = policy.fingerprint()
    with standins.held(policy, None):
        with standins.held(policy, None):
            assert policy.fingerprint() == before
        assert settings.is_file()
        write(hooks / "mine")
        assert policy.fingerprint() != before
    assert sorted(tmp_path.rglob("*")) == [hooks, hooks / "mine"]


def test_standins_leave_a_workspace_that_was_moved(workspace):
    before = sorted(workspace.rglob("*"))
    with standins.held(policy_for(workspace), None):
        moved = workspace.rename(workspace.with_name("moved"))
    assert sorted(moved.rename(workspace).rglob("*")) == before


def test_a_standin_taken_from_a_sandbox_changes_the_fingerprint(tmp_path):
    policy = Policy({tmp_path: Access.WRITE, tmp_path / "settings.json": Access.READ})
    before = policy.fingerprint()
    with standins.held(policy, None):
        (tmp_path / "settings.json").unlink()
        assert policy.fingerprint() != before
