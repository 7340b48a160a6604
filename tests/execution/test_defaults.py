import os
import subprocess
import sys
from pathlib import Path

import pytest

from execution.support import can_write, program, reads, run, succeeds, write
from hostler.agents.catalog import workspace_settings
from hostler.execution import Access
from hostler.execution.defaults import cache_variables, default_policy
from hostler.execution.secrets import secret_paths
from hostler.model.errors import Misuse

pytestmark = pytest.mark.usefixtures("hostler_leak_check")

GIT = "git -c user.name=Test -c user.email=test@example.com"


@pytest.fixture
def user(tmp_path):
    write(tmp_path / "user/.profile")
    return tmp_path / "user"


@pytest.fixture
def workspace(tmp_path):
    write(tmp_path / "project/file")
    return tmp_path / "project"


@pytest.fixture
def policy(workspace, user):
    def build(directory=workspace, writable=True, env=None, **options):
        env = {"HOME": str(user), "PATH": os.defpath, **(env or {})}
        return default_policy(directory, writable=writable, env=env, settings=workspace_settings(), **options)

    return build


def git(directory, arguments):
    return subprocess.check_output(f"{GIT} {arguments}", shell=True, cwd=directory, env={"PATH": os.defpath}, text=True)


async def test_only_the_workspace_takes_lasting_writes(policy, workspace, user):
    assert await can_write(policy(), workspace / "file")
    assert await reads(policy(), user / ".profile") == "canary"
    assert not await can_write(policy(), user / ".profile")


async def test_a_read_only_workspace_is_readable(policy, workspace):
    assert await reads(policy(writable=False), workspace / "file") == "canary"
    assert not await can_write(policy(writable=False), workspace / "file")


async def test_temporary_directories_are_private(policy, user, tmp_path):
    others, in_tmpdir = write(tmp_path / "others"), write(user / "tmp/others")
    built = policy(env={"TMPDIR": str(user / "tmp")})
    assert await run(built, f"cat {others} {in_tmpdir}") == ""
    assert await succeeds(built, f"mktemp -p /tmp && mktemp -p /var/tmp && mktemp -p {user}/tmp")
    assert os.listdir(user / "tmp") == ["others"]


async def test_secrets_are_hidden(policy, user):
    names = """.ssh/id_ed25519 .gnupg/key .aws/credentials .kube/config .docker/config.json .config/gh/hosts.yml .netrc
        .git-credentials .npmrc .pypirc .cargo/credentials.toml .local/share/keyrings/login .password-store/bank.gpg
        .mozilla/firefox/cookies .config/google-chrome/Cookies .bash_history xdg/gcloud/token agent.sock docker.sock
        bus kube-a kube-b hostler/store.db .local/share/hostler/store.db .config/hostler/config.toml"""
    secrets = [write(user / name) for name in names.split()]
    env = {
        "XDG_CONFIG_HOME": f"{user}/xdg",
        "SSH_AUTH_SOCK": f"{user}/agent.sock",
        "DOCKER_HOST": f"unix://{user}/docker.sock",
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={user}/bus,guid=1",
        "KUBECONFIG": f"{user}/kube-a:{user}/kube-b",
    }
    assert await run(policy(env=env, hidden=[user / "hostler"]), f"grep -rl canary {user}") == f"{user}/.profile"
    assert {secret.read_text() for secret in secrets} == {"canary"}


def test_a_macs_secrets_are_known(user, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    names = ".ssh", "Library/Keychains", "Library/Cookies", "Library/Application Support/Google/Chrome"
    assert {user / name for name in names} <= set(secret_paths(user, {}))


async def test_every_cache_is_the_sandboxs_own_even_if_the_user_has_moved_it(policy, user):
    cache = Path("/tmp/cache")
    env = {"HOME": str(user), "PATH": os.defpath, "MAVEN_OPTS": "-Xmx1g"}
    env |= {name: str(user / name) for name in ("PIP_CACHE_DIR", "GOMODCACHE", "CARGO_HOME", "XDG_CACHE_HOME")}
    moved = cache_variables(cache, env, Path("/"))
    assert moved.pop("MAVEN_OPTS") == "-Xmx1g -Dmaven.repo.local=/tmp/cache/maven"
    assert {"PIP_CACHE_DIR", "GOMODCACHE", "CARGO_HOME", "XDG_CACHE_HOME", "npm_config_cache"} <= moved.keys()
    script = " && ".join(f"mkdir -p ${name} && touch ${name}/entry" for name in moved)
    assert await succeeds(policy(env=env, extra={cache: Access.PRIVATE}), script, env=env | moved)
    assert os.listdir(user) == [".profile"]


async def test_cargo_keeps_its_settings_and_programs_but_shares_no_downloads(policy, workspace, user):
    cargo = user / ".cargo"
    write(cargo / "config.toml", "settings ")
    program(cargo / "bin/cargo")
    write(cargo / "credentials.toml")
    write(cargo / "registry/crate")
    env = {"HOME": str(user), "PATH": f"{cargo}/bin:{os.defpath}"}
    env |= cache_variables(Path("/tmp/cache"), env, workspace)
    script = "cd ${CARGO_HOME:-~/.cargo}; cat *.toml registry/*; cargo; mkdir registry && touch registry/new && echo ok"
    assert await run(policy(env=env), f"{script}; echo > config.toml", env=env) == "settings ran\nok"
    assert (os.listdir(cargo / "registry"), (cargo / "config.toml").read_text()) == (["crate"], "settings ")
    assert cache_variables(Path("/tmp/cache"), env, user / "project")["CARGO_HOME"] == "/tmp/cache/cargo"


async def test_run_is_hidden_but_name_resolution_is_not(policy):
    assert await run(policy(), "find /run -type s ! -path '/run/systemd/resolve/*' ! -path '/run/nscd/*'") == ""
    assert not await succeeds(policy(), "test -w /run")
    resolver = Path("/etc/resolv.conf")
    assert await reads(policy(), resolver) == (resolver.read_text().strip() if resolver.exists() else "")


async def test_what_runs_later_is_read_only(policy, workspace):
    git(workspace, "init -q")
    names = """.git/hooks/pre-commit .claude/settings.json .claude/settings.local.json .claude/hooks/stop .mcp.json
        .codex/config.toml .opencode/plugin/a.js opencode.json opencode.jsonc tui.json tui.jsonc"""
    guarded = [workspace / ".git/config", *(write(workspace / name) for name in names.split())]
    before = [path.read_text() for path in guarded]
    script = "".join(f"rm -f {path}; echo changed > {path}; " for path in guarded)
    await run(policy(), script, cwd=workspace)
    assert [path.read_text() for path in guarded] == before
    for name in (".git", ".claude"):
        assert await run(policy(), f"mv {name} moved 2>&1", cwd=workspace) != ""
        assert not (workspace / "moved").exists()


async def test_git_can_commit(policy, workspace):
    git(workspace, "init -q")
    assert await succeeds(policy(), f"git add file && {GIT} commit -m inside", cwd=workspace)
    assert git(workspace, "log --format=%s") == "inside\n"


async def test_git_can_commit_in_a_linked_worktree(policy, workspace, tmp_path):
    worktree = tmp_path / "hostler/worktrees/one"
    git(workspace, f"init -q && {GIT} commit -q --allow-empty -m first && git worktree add -q {worktree}")
    built = policy(worktree, hidden=[tmp_path / "hostler"])
    assert await succeeds(built, f"touch new && git add new && {GIT} commit -m inside", cwd=worktree)
    assert git(worktree, "log -1 --format=%s") == "inside\n"
    for path in (worktree / ".git", workspace / ".git/config", workspace / ".git/worktrees/one/commondir"):
        assert not await can_write(built, path)


async def test_a_forged_git_file_opens_no_other_repository(policy, workspace, user):
    git(user, f"init -q other && cd other && {GIT} commit -q --allow-empty -m first && git worktree add -q ../linked")
    write(workspace / ".git", (user / "linked/.git").read_text())
    assert not await can_write(policy(), user / "other/.git/HEAD")


@pytest.mark.parametrize("writable", [True, False])
async def test_links_in_the_workspace_expose_no_secret(policy, workspace, user, writable):
    key = program(user / ".ssh/keys/bin/key", "canary")
    (workspace / ".git").mkdir()
    (workspace / ".git/hooks").symlink_to(user / ".ssh")
    (workspace / ".venv").symlink_to(user / ".ssh/keys")
    built = policy(writable=writable, env={"PATH": f"{workspace}/.venv/bin"}, programs=[workspace / ".venv/bin/key"])
    assert await reads(built, key) == ""


async def test_programs_in_a_hidden_directory_run_without_exposing_it(policy, tmp_path):
    hidden = tmp_path / "hostler"
    store = write(hidden / "store.db")
    write(hidden / "agents/node_modules/library/data", "library")
    program(hidden / "agents/node_modules/agent/node_modules/cli/run", f"cat {hidden}/agents/node_modules/library/data")
    launcher = hidden / "launcher"
    launcher.symlink_to("agents/node_modules/agent/node_modules/cli/run")
    loose = program(hidden / "loose", "echo ' loose'")
    program(hidden / "bin/tool", "echo tool")
    built = policy(env={"PATH": f"{hidden}/bin:{hidden}"}, hidden=[hidden], programs=[launcher, loose])
    assert await run(built, f"{launcher}; {loose}; {hidden}/bin/tool; cat {store}") == "library loose\ntool"


async def test_path_directories_bring_their_prefix(policy, tmp_path):
    data = write(tmp_path / "venv/lib/data")
    program(tmp_path / "venv/bin/tool", f"cat {data}")
    env = {"PATH": f"{tmp_path}/venv/bin:{os.defpath}"}
    assert await run(policy(env=env), "tool", env=env) == "canary"


async def test_a_path_directory_in_a_hidden_place_brings_no_prefix(policy, user):
    secret, tool = write(user / "clients/acme/.env"), program(user / "clients/acme/bin/tool")
    built = policy(env={"PATH": str(tool.parent)}, hidden=[user / "clients"])
    assert await run(built, f"cat {secret}; {tool}") == "ran"


async def test_a_virtual_environment_in_the_workspace_stays_writable(policy, workspace):
    tool = program(workspace / ".venv/bin/tool")
    assert await can_write(policy(env={"PATH": str(tool.parent)}, programs=[tool]), tool)


async def test_a_program_in_an_agents_private_state_still_runs(policy, user):
    agent = program(user / ".agent/local/agent")
    assert await run(policy(programs=[agent], extra={user / ".agent": Access.PRIVATE}), str(agent)) == "ran"


async def test_extra_rules_win(policy, user):
    credentials = write(user / ".aws/credentials")
    assert await reads(policy(extra={credentials.parent: Access.READ}), credentials) == "canary"


def test_a_home_or_what_holds_one_is_refused_as_a_workspace(policy, user, tmp_path):
    (tmp_path / "alias").symlink_to(user)
    for directory in (user, tmp_path, tmp_path / "alias", Path("/")):
        with pytest.raises(Misuse, match="home directory"):
            policy(directory)


def test_a_secret_store_or_a_missing_directory_is_refused_as_a_workspace(policy, user):
    with pytest.raises(Misuse, match="holds secrets"):
        policy(write(user / ".ssh/key").parent)
    with pytest.raises(Misuse, match="not a directory"):
        policy(user / "absent")
