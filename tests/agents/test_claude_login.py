import json

import pytest

from hostler.agents.catalog import Profile
from hostler.agents.claude import AGENT
from hostler.agents.environment import agent_environment
from hostler.config import AgentConfig
from hostler.model.settings import Settings

KEY, TOKEN, OAUTH = "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"
SECRET = "sk-ant-0123456789abcdefghijklmnop"
SUBSCRIBED = {".claude/.credentials.json": {"claudeAiOauth": {"accessToken": "t"}}}
ACCEPTED = {".claude.json": {"customApiKeyResponses": {"approved": [SECRET[-20:]], "rejected": []}}}


def environment(home, files, caller, configured=()):
    for name, content in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
    settings = Settings(env=dict.fromkeys(configured, SECRET))
    profile = Profile("claude", AGENT, AgentConfig())
    return agent_environment(profile, {"HOME": str(home), **caller}, settings, AGENT.enclosing)


@pytest.mark.parametrize(
    ("files", "ambient", "configured", "kind", "passed"),
    [
        ({}, [], [], None, []),
        ({}, [KEY], [], f"API key ({KEY})", [KEY]),
        (SUBSCRIBED, [KEY], [], "subscription", []),
        (SUBSCRIBED, [TOKEN], [KEY], f"API key ({KEY})", [KEY]),
        (SUBSCRIBED | ACCEPTED, [KEY], [], f"API key ({KEY})", [KEY]),
        (SUBSCRIBED, [KEY, TOKEN], [], f"token ({TOKEN})", [TOKEN]),
        ({}, [KEY, OAUTH], [], f"subscription ({OAUTH})", [OAUTH]),
        ({".claude.json": {"primaryApiKey": "k"}}, [KEY], [], "API key (Console login)", []),
        ({".claude/settings.json": '\ufeff{"apiKeyHelper": "get"}\r\n'}, [KEY], [], "API key (apiKeyHelper)", []),
        ({".claude/settings.json": {"env": {TOKEN: "t"}}}, [KEY], [], f"token ({TOKEN})", []),
        ({".claude/.credentials.json": {"mcpOAuth": {}}}, [KEY], [], f"API key ({KEY})", [KEY]),
        ({".claude/settings.json": "{", ".claude.json": "[]"}, [KEY], [], f"API key ({KEY})", [KEY]),
    ],
)
def test_what_the_user_set_up_beats_what_sits_in_the_environment(tmp_path, files, ambient, configured, kind, passed):
    env, login = environment(tmp_path, files, dict.fromkeys(ambient, SECRET), configured)
    assert login.kind == kind
    assert [name for name in (KEY, TOKEN, OAUTH) if name in env] == passed


def test_a_cloud_provider_keeps_its_own_secrets_and_no_others(tmp_path):
    files = {".claude/settings.json": {"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}}
    caller = dict.fromkeys([KEY, "AWS_SECRET_ACCESS_KEY", "GOOGLE_APPLICATION_CREDENTIALS"], "x")
    env, login = environment(tmp_path, files, caller)
    assert (login.kind, login.paths) == ("Amazon Bedrock", (tmp_path / ".aws",))
    assert env.keys() & caller.keys() == {"AWS_SECRET_ACCESS_KEY"}


def test_a_service_account_file_stays_readable(tmp_path):
    account = tmp_path / "account.json"
    caller = {"CLAUDE_CODE_USE_VERTEX": "true", "GOOGLE_APPLICATION_CREDENTIALS": str(account)}
    env, login = environment(tmp_path, {}, caller)
    assert account in login.paths
    assert env.items() >= caller.items()
