"""config.toml, finding an agent, and the environment that it gets."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hostler
from hostler.agents.catalog import Catalog
from hostler.agents.environment import agent_environment
from hostler.config import load_config
from hostler.home import Home
from hostler.model.settings import Settings
from hostler.rpc.lines import LineSplitter
from hostler.testing import Shell

CLEAN = 'default_agent = "work"\nidle_seconds = 5\n[agents.work]\nprotocol = "claude"\nenv = {Mixed_Case = "x"}\n'


def configure(home, text):
    (home.hostler_home / "config.toml").write_bytes(text.encode() if isinstance(text, str) else text)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("agents.work", "Agents.Work").replace("idle", "IDLE"),
    ],
)
def test_a_config_as_people_save_it_reads_like_a_clean_one(home, saved):
    configure(home, saved)
    config = load_config(Home())
    assert (config.idle_seconds, config.agents["work"].env) == (5, {"Mixed_Case": "x"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("idle_seconds = = 3", "line 1"),
        ("idle_secs = 3", "idle_secs"),
        ("idle_seconds = -1", "idle_seconds"),
        ('[agents.claude]\ncommand = "claude"', "command"),
        ('[agents.claude]\nprotocol = "morse"', "`protocol`"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(home, text, cause):
    configure(home, text)
    with pytest.raises(hostler.BadConfig) as failure:
        hostler.run("go", cwd=home.workspace)
    assert cause in str(failure.value)
    assert "config.toml" in str(failure.value)


def test_a_second_account_is_one_table_and_is_hidden_from_the_first(home, model):
    (home.home / ".claude-work").mkdir()
    (home.home / ".claude-work/canary").write_text("work")
    configure(home, '[agents.work]\nprotocol = "claude"\nenv = {CLAUDE_CONFIG_DIR = "~/.claude-work"}')
    for name in ("work", "claude"):
        model.script(Shell(f"cat ~/.claude-work/canary > {name}"), "ok")
        hostler.run("go", agent=name, cwd=home.workspace, approve="auto")
    assert [(home.workspace / name).read_text() for name in ("work", "claude")] == ["work", ""]


@pytest.fixture
def minimal_path(home, monkeypatch):
    """A PATH with the system's tools, but no agent and no node. Gives the places of those two."""
    found = Path(shutil.which("codex")).resolve(), Path(shutil.which("node")).resolve()
    tools = home.home / "tools"
    tools.mkdir()
    for name in ("sh", "bash", "env", "git", "bwrap"):
        (tools / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setattr("hostler.agents.catalog.SYSTEM_DIRECTORIES", ())
    return found


def test_an_agent_and_its_node_are_found_in_per_user_directories(home, minimal_path):
    codex, node = minimal_path
    with pytest.raises(hostler.AgentNotFound, match="hostler agents install"):
        hostler.run("go", cwd=home.workspace)
    with pytest.raises(
        hostler.AgentNotFound, match=r"`codex` was not found in .*/tools.*`command` under \[agents.codex\]"
    ):
        hostler.run("go", agent="codex", cwd=home.workspace)

    (home.home / ".local/bin").mkdir(parents=True)
    (home.home / ".local/bin/codex").symlink_to(codex)
    with pytest.raises(hostler.AgentNotFound, match=r"`node`.* not found in .*\.local/bin.*`env.PATH`"):
        hostler.run("go", cwd=home.workspace)

    (home.home / ".nvm/versions/node/v20.0.0/bin").mkdir(parents=True)
    (home.home / ".nvm/versions/node/v20.0.0/bin/node").symlink_to(node)
    assert hostler.run("go", cwd=home.workspace).text == "ok"


def test_without_bubblewrap_the_copy_in_codex_serves_and_without_either_the_start_is_refused(home, minimal_path):
    codex, _ = minimal_path
    tools = home.home / "tools"
    (tools / "bwrap").unlink()
    (tools / "claude").symlink_to(codex.parents[3] / ".bin/claude")
    with pytest.raises(hostler.SandboxUnavailable, match="--sandbox off"):
        hostler.run("go", agent="claude", cwd=home.workspace)
    (tools / "codex").symlink_to(codex)
    assert hostler.run("go", agent="claude", cwd=home.workspace).text == "ok"


def environment_for(home, caller):
    profile = Catalog(Home(), load_config(Home())).profile("claude")
    return agent_environment(profile, {**home.env, **caller}, Settings(), profile.agent.enclosing)[0]


def test_secrets_and_an_enclosing_agents_variables_are_left_out(home):
    secret = ["GITHUB_TOKEN", "OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "npm_config__authToken"]
    plain = ["EDITOR", "KEYBOARD_LAYOUT", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "GIT_CONFIG_KEY_0"]
    urls = {"DATABASE_URL": "postgres://me:pw@db/x", "HTTPS_PROXY": "http://me:pw@proxy:3128"}
    env = environment_for(home, dict.fromkeys([*secret, *plain, "CLAUDECODE"], "1") | urls)
    assert not env.keys() & {*secret, "DATABASE_URL", "CLAUDECODE", "HOSTLER_HOME"}
    assert env.keys() >= {*plain, "HTTPS_PROXY", "ANTHROPIC_API_KEY"}


def test_pass_env_lets_a_secret_through_and_a_missing_one_fails_by_name(home):
    configure(home, '[agents.claude]\npass_env = ["GITHUB_TOKEN", "MY_*"]')
    assert environment_for(home, {"GITHUB_TOKEN": "t", "MY_KEY": "k"}).keys() >= {"GITHUB_TOKEN", "MY_KEY"}
    with pytest.raises(hostler.NotLoggedIn, match="GITHUB_TOKEN"):
        environment_for(home, {})


@given(st.lists(st.text(st.sampled_from("a\r\u2028\x85界🙂"))), st.integers(1, 9))
def test_only_a_line_feed_ends_a_line_however_the_reads_fall(lines, size):
    data = "".join(f"{line}\n" for line in lines).encode()
    splitter = LineSplitter("test")
    split = [line for start in range(0, len(data), size) for line in splitter.feed(data[start : start + size])]
    assert [line.decode() for line in split] == lines
