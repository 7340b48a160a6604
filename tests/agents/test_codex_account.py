"""Which credential Codex gets, judged from its settings and the environment."""

import json
from base64 import b64encode

import pytest

from hostler.agents.catalog import Profile
from hostler.agents.codex import AGENT
from hostler.agents.codex.logins import Logins
from hostler.agents.environment import agent_environment
from hostler.config import AgentConfig
from hostler.model.errors import NotLoggedIn
from hostler.model.settings import Settings

SUBSCRIPTION = '{"OPENAI_API_KEY": null, "tokens": {"access_token": "a"}}'
KEYS = {"OPENAI_API_KEY": "o", "CODEX_API_KEY": "c"}
PROVIDER = """\
model_provider = "corp"
[model_providers.corp]
env_key = "CORP_KEY"
env_http_headers = {X-Team = "TEAM_TOKEN"}
[model_providers.unused]
env_key = "UNUSED_KEY"
[mcp_servers.tracker]
bearer_token_env_var = "TRACKER_TOKEN"
[mcp_servers.local]
env_vars = ["A_TOKEN", {name = "B_TOKEN"}]
[mcp_servers.off]
enabled = false
env_vars = ["OFF_TOKEN"]
"""


@pytest.fixture
def resolve(tmp_path):
    def resolve(files, caller, **configured):
        (tmp_path / ".codex").mkdir()
        for name, text in files.items():
            (tmp_path / ".codex" / name).write_bytes(text.encode())
        profile, caller = Profile("codex", AGENT, AgentConfig()), {"HOME": str(tmp_path), **caller}
        env, login = agent_environment(profile, caller, Settings(env=configured), AGENT.enclosing)
        return env.keys() - {"HOME", "PATH"}, login.kind

    return resolve


def test_a_stored_login_beats_keys_that_sit_in_the_environment(resolve):
    assert resolve({"auth.json": SUBSCRIPTION}, KEYS) == (set(), "subscription")


def test_a_key_set_for_codex_on_purpose_beats_a_stored_login(resolve):
    assert resolve({"auth.json": SUBSCRIPTION}, {}, CODEX_API_KEY="c")[1] == "API key (CODEX_API_KEY)"


def test_a_key_passed_for_the_projects_own_code_does_not_replace_a_subscription(resolve):
    assert resolve({"auth.json": SUBSCRIPTION}, {}, OPENAI_API_KEY="o") == ({"OPENAI_API_KEY"}, "subscription")


def test_with_no_stored_login_a_key_in_the_environment_serves(resolve):
    assert resolve({}, {"OPENAI_API_KEY": "o"}) == ({"OPENAI_API_KEY"}, "API key (OPENAI_API_KEY)")


@pytest.mark.parametrize("config", [PROVIDER, "\ufeff" + PROVIDER.replace("\n", "\r\n")])
def test_only_the_provider_and_servers_in_use_get_their_secrets(resolve, config):
    needed = {"CORP_KEY", "TEAM_TOKEN", "TRACKER_TOKEN", "A_TOKEN", "B_TOKEN"}
    caller = dict.fromkeys([*needed, *KEYS, "UNUSED_KEY", "OFF_TOKEN"], "x")
    assert resolve({"config.toml": config}, caller) == (needed, "API key (CORP_KEY)")


def test_a_missing_provider_key_is_named(resolve):
    with pytest.raises(NotLoggedIn, match="CORP_KEY"):
        resolve({"config.toml": PROVIDER}, KEYS)


def test_a_provider_key_may_come_from_codexs_own_dotenv(resolve):
    assert resolve({"config.toml": PROVIDER, ".env": "export CORP_KEY=x\n"}, {}) == (set(), "API key (CORP_KEY)")


def test_an_enclosing_codexs_variables_are_dropped_and_the_users_own_stay(resolve):
    caller = dict.fromkeys(["CODEX_THREAD_ID", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_CA_CERTIFICATE"], "x")
    assert resolve({}, caller) == ({"CODEX_CA_CERTIFICATE"}, None)


@pytest.mark.parametrize(
    "copy, kept",
    [
        ({"tokens": {"access_token": "b"}, "last_refresh": "now"}, True),
        ({"tokens": {"access_token": "b", "account_id": "another"}}, False),
        ({"tokens": {"access_token": "a"}, "OPENAI_API_KEY": "another"}, False),
    ],
)
async def test_only_a_refresh_comes_back_from_the_sandbox(tmp_path, copy, kept):
    async def read_file(method, path):
        return json.dumps({"dataBase64": b64encode(json.dumps(copy).encode()).decode()})

    (login := tmp_path / "auth.json").write_text(SUBSCRIPTION)
    await Logins([login], read_file).sync()
    assert json.loads(login.read_text()) == (copy if kept else json.loads(SUBSCRIPTION))
