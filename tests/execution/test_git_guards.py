"""Whatever git would run later is either read-only or named afterwards."""

import os
import time

import pytest

from execution.support import can_write, program, run, succeeds, write
from execution.test_defaults import GIT, git
from hostler.agents.catalog import workspace_settings
from hostler.execution import gitconfig, standins
from hostler.execution.defaults import default_policy
from hostler.host.planted import Watch

pytestmark = pytest.mark.usefixtures("hostler_leak_check")


def repository(path):
    write(path / "file")
    git(path, f"init -q -b main && git add file && {GIT} commit -qm first")
    return path


@pytest.fixture
def workspace(tmp_path):
    return repository(tmp_path / "user/project")


@pytest.fixture
def env(tmp_path):
    return {"HOME": str(write(tmp_path / "user/.profile").parent), "PATH": os.defpath}


@pytest.fixture
def submodule(workspace, tmp_path):
    library = repository(tmp_path / "library")
    git(workspace, f"-c protocol.file.allow=always submodule -q add {library} vendor/lib && {GIT} commit -qm library")
    return workspace / "vendor/lib"


def policy_for(directory, env):
    return default_policy(directory, writable=True, env=env, settings=workspace_settings())


async def writable(directory, env, *names):
    script = f"for name in {' '.join(map(str, names))}; do mkdir -p $(dirname $name); true >> $name && echo $name; done"
    return (await run(policy_for(directory, env), script, cwd=directory)).split()


async def named_after(script, directory, env):
    """The places that the notice names once `script` has run in the sandbox."""
    policy, watch = policy_for(directory, env), Watch(str(directory))
    clock = directory.parent / "clock"
    while write(clock).stat().st_ctime_ns < watch.since:  # files are stamped by a coarser clock
        time.sleep(0.001)
    assert await succeeds(policy, script, cwd=directory)
    notices = watch.check(policy, True, env)
    assert watch.check(policy, True, env) == []
    return [name for notice in notices for name in notice.text.split(": ")[1].split(". ")[0].split(", ")]


@pytest.mark.parametrize("opened", [".", "vendor/lib"])
async def test_a_submodule_takes_commits_but_no_hooks_or_settings(workspace, submodule, env, opened):
    own = workspace / ".git/modules/vendor/lib"
    guarded = own / "config", own / "config.worktree", own / "hooks/pre-commit", workspace / ".git/config"
    assert await writable(workspace / opened, env, *guarded) == []
    assert await named_after(f"{GIT} -C {submodule} commit --allow-empty -m inside", workspace / opened, env) == []
    with standins.held(policy_for(workspace / opened, env), None):
        assert git(submodule, "log -1 --format=%s && git status --porcelain") == "inside\n"


async def test_a_submodule_that_is_led_elsewhere_is_named(workspace, submodule, env):
    script = "echo ../../.. > .git/modules/vendor/lib/commondir && echo 'gitdir: ../../.git' > vendor/lib/.git"
    assert await named_after(script, workspace, env) == [".git/modules/vendor/lib/commondir", "vendor/lib/.git"]


async def test_included_settings_are_read_only_and_a_missing_one_is_named(workspace, env):
    write(workspace / "shared.ini", '[includeIf "onbranch:other"]\r\n\tpath = "deep/more.ini" ; why\r\n')
    write(workspace / "deep/more.ini", "[include]\npath = ../shared.ini\n[core]\nHooksPath = checks\n")
    git(workspace, "config include.path ../shared.ini && git config --add include.path ../absent.ini")
    assert await writable(workspace, env, "shared.ini", "deep/more.ini", "checks/pre-push", "deep/x") == ["deep/x"]
    assert await named_after("printf '[core]\\npager = x' > absent.ini", workspace, env) == ["absent.ini"]


@pytest.mark.parametrize(
    ("hooks", "guarded"),
    [("tools/hooks", "tools/hooks/pre-commit"), (".husky/_", ".husky/pre-commit"), ("_", "_/pre-commit")],
)
@pytest.mark.parametrize(
    "settings", ["user/project/.git/config", "user/.gitconfig", "user/.config/git/config", "moved"]
)
async def test_the_hooks_path_is_read_only_wherever_it_is_set(workspace, env, tmp_path, hooks, guarded, settings):
    write(tmp_path / settings, f"[core]\nhooksPath = {hooks}\n")
    env["GIT_CONFIG_GLOBAL"] = str(tmp_path / "moved")
    assert await writable(workspace, env, guarded, ".git/hooks/pre-commit", "file") == ["file"]


async def test_a_linked_hook_runs_and_its_script_is_read_only(workspace, env):
    program(workspace / "scripts/check", "touch checked")
    (workspace / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    assert await writable(workspace, env, "scripts/check", "scripts/other") == ["scripts/other"]
    assert await named_after(f"{GIT} commit --allow-empty -m inside", workspace, env) == []
    assert (workspace / "checked").exists()


async def test_settings_open_no_secret(workspace, env, tmp_path):
    key = write(tmp_path / "user/.ssh/key", "# canary")
    git(workspace, f"config core.hooksPath {key.parent} && git config include.path {key}")
    assert await run(policy_for(workspace, env), f"cat {key}") == ""


async def test_a_workspace_with_no_repository_can_become_one_and_is_guarded_from_then_on(tmp_path, env):
    workspace = write(tmp_path / "plain/file").parent
    first = policy_for(workspace, env)
    before = first.fingerprint()
    script = f"git init -q --template= && git add -A && {GIT} commit -m first"
    assert await named_after(script, workspace, env) == []
    assert git(workspace, "ls-files") == "file\n"
    assert first.fingerprint() != before
    assert not await can_write(policy_for(workspace, env), workspace / ".git/config")


async def test_new_repositories_are_named_only_if_they_could_run_something(workspace, env):
    script = """git init -q --template= plain && git worktree add -q side &&
        git init -q --template= armed && git -C armed config core.fsmonitor x &&
        git init -q --template= --bare deep/bare && git -C deep/bare config core.pager x"""
    assert await named_after(script, workspace, env) == ["armed/.git/config", "deep/bare/config"]


async def test_a_new_worktree_is_named_only_for_its_own_hooks_and_settings(workspace, env):
    git(workspace, "config core.hooksPath checks")
    script = """git worktree add -q a && mkdir a/checks && touch a/checks/pre-commit &&
        git worktree add -q b && echo /elsewhere > .git/worktrees/b/commondir &&
        git worktree add -q c && touch .git/worktrees/c/config.worktree"""
    named = [".git/worktrees/b/commondir", ".git/worktrees/c/config.worktree", "a/checks", "b/.git"]
    assert await named_after(script, workspace, env) == named


def test_settings_are_read_as_git_reads_them(tmp_path):
    text = '\ufeff[Core] Bare\r\n  hooksPath = "a #b"\\\n c ; d\n[remote "Up"]\n\turl=x\\ty # z\n[a.B]\nk =\n'
    listed = git(tmp_path, f"config --list --file {write(tmp_path / 'config', text)}").splitlines()
    ours = [f"{key}={value}" for key, value in gitconfig.parse(text)]
    assert ours == [line if "=" in line else f"{line}=true" for line in listed]
