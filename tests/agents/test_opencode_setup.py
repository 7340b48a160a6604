"""What is decided before OpenCode starts: its login, its rules and its view of the user's state."""

import json
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.agents.base import Launch
from hostler.agents.opencode import AGENT
from hostler.agents.opencode.rules import HARMLESS, Rule, asking, asks
from hostler.execution.policy import Access
from hostler.model.errors import BadConfig, Misuse, NotLoggedIn, Unsupported
from hostler.model.settings import Settings

KEYS = {"ANTHROPIC_API_KEY": "a", "OPENAI_API_KEY": "o", "GITHUB_TOKEN": "g", "AWS_SECRET_ACCESS_KEY": "w"}


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def login(root, model=None, configured=(), **env):
    return AGENT.login({"HOME": str(root), **env}, configured, model)


def invocation(root, settings=None, **env):
    launch = Launch(
        cwd=root / "w", env={"HOME": str(root), **env}, settings=settings or Settings(), session=None, cache=root / "c"
    )
    return AGENT.driver(launch, print, print).invocation()


@pytest.mark.parametrize(
    "model, needed",
    [
        ("openai/gpt", {"OPENAI_API_KEY"}),
        ("amazon-bedrock/claude", {"AWS_SECRET_ACCESS_KEY"}),
        (None, {"ANTHROPIC_API_KEY", "OPENAI_API_KEY"}),
    ],
)
def test_only_the_keys_of_the_provider_in_use_are_needed(tmp_path, model, needed):
    assert set(login(tmp_path, model, **KEYS).variables) & set(KEYS) == needed


def test_a_stored_login_beats_a_key_that_is_merely_exported(tmp_path):
    write(tmp_path / "data/opencode/auth.json", '{"openai": {"type": "oauth"}}')
    env = KEYS | {"XDG_DATA_HOME": str(tmp_path / "data")}
    found = login(tmp_path, "openai/gpt", **env)
    assert (found.kind, found.withheld) == ("subscription", ("OPENAI_API_KEY",))
    assert login(tmp_path, "openai/gpt", ["OPENAI_API_KEY"], **env).withheld == ()


def test_what_the_configuration_refers_to_is_needed(tmp_path):
    config = """\ufeff{ // the gateway\r
      "model": "openai/gpt", /* "model": "x/y" */
      "provider": {"openai": {"options": {"baseURL": "http://h/v1", "apiKey": "{env:WORK_KEY}", "timeout": {env:MS}}}},
      "mcp": {"docs": {"headers": {"A": "{file:~/.secrets/docs}",},},},
    }"""
    write(tmp_path / ".config/opencode/opencode.jsonc", config)
    found = login(tmp_path, WORK_KEY="k", MS="5", **KEYS)
    assert (found.kind, found.withheld) == ("API key (WORK_KEY)", ("OPENAI_API_KEY",))
    assert "WORK_KEY" in found.variables
    assert found.paths == (tmp_path / ".secrets/docs",)
    with pytest.raises(NotLoggedIn, match="WORK_KEY is not set"):
        login(tmp_path, MS="5")


def test_a_home_with_no_opencode_in_it_has_no_login_and_can_start(tmp_path):
    assert login(tmp_path).kind is None
    paths = invocation(tmp_path).paths
    assert paths[tmp_path / ".config/opencode"] is Access.READ
    assert paths[tmp_path / ".local/share/opencode"] is Access.HIDDEN


@pytest.mark.parametrize("name", ["auth.json", "mcp-auth.json", "plans", "other"])
def test_a_link_planted_among_the_data_opens_nothing_to_a_later_conversation(tmp_path, name):
    link = write(tmp_path / ".local/share/opencode/opencode.db").with_name(name)
    link.symlink_to(write(tmp_path / ".ssh/id", "secret"))
    assert link not in invocation(tmp_path).paths


def test_the_users_downloads_are_lent_read_only(tmp_path):
    assert "XDG_CACHE_HOME" not in invocation(tmp_path).env
    package = write(tmp_path / ".cache/opencode/packages/@acme/provider/package.json").parent
    started = invocation(tmp_path)
    assert started.env["XDG_CACHE_HOME"] == str(tmp_path / ".cache")
    assert (started.paths[package], started.paths[tmp_path / ".cache/opencode"]) == (Access.READ, Access.PRIVATE)


def test_the_users_inline_configuration_stays(tmp_path):
    env = invocation(tmp_path, OPENCODE_CONFIG_CONTENT='{"model": "a/b", "plugin": ["mine"],}').env
    config = json.loads(env["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["plugin"][0]) == ("a/b", "mine")
    with pytest.raises(BadConfig, match="OPENCODE_CONFIG_CONTENT"):
        invocation(tmp_path, OPENCODE_CONFIG_CONTENT="{model")


def test_a_model_without_a_provider_is_refused(tmp_path):
    with pytest.raises(Misuse, match="PROVIDER/MODEL"):
        invocation(tmp_path, Settings(model="sonnet"))


def test_a_directory_that_opencode_would_misread_is_refused(tmp_path):
    with pytest.raises(Unsupported, match="my project"):
        invocation(tmp_path / "my%20project")


RULES = st.builds(
    Rule,
    st.sampled_from(["*", "bash", "edit", "read", "docs_*", "docs_search"]),
    st.sampled_from(["*", "git *", "git push*", "*.env"]),
    st.sampled_from(["allow", "ask", "deny"]),
)


def verdict(rules, name, subject):
    return [r.action for r in rules if fnmatchcase(name, r.permission) and fnmatchcase(subject, r.pattern)][-1]


@given(st.lists(RULES, max_size=8))
def test_restated_rules_differ_only_in_asking_before_effects(own):
    before = [Rule("*", "*", "allow"), *own]
    after = before + [
        Rule(name, pattern, action)
        for name, entry in asking(before).items()
        for pattern, action in ({"*": entry} if isinstance(entry, str) else entry).items()
    ]
    assert asks(after)
    for name in "bash", "edit", "read", "grep", "docs_search", "docs_drop", "webfetch":
        for subject in "ls", "git log", "git push", "a.env":
            was = verdict(before, name, subject)
            assert verdict(after, name, subject) == ("ask" if was == "allow" and name not in HARMLESS else was)
