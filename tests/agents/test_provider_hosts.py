"""The hosts that each agent's own settings call for."""

import json

import pytest

from execution.support import write
from hostler.agents import claude, codex, opencode

CLAUDE, CODEX, OPENCODE = claude.AGENT, codex.AGENT, opencode.AGENT
CODEX_CONFIG, OPENCODE_CONFIG = ".codex/config.toml", ".config/opencode/opencode.json"
GOOGLE = "oauth2.googleapis.com sts.googleapis.com iamcredentials.googleapis.com"


def hosts(agent, home, env, files, model=None):
    for name, content in files.items():
        write(home / name, content if isinstance(content, str) else json.dumps(content))
    return {host.removesuffix(":443") for host in agent.hosts({"HOME": str(home), **env}, model)}


@pytest.mark.parametrize(
    ("agent", "env", "files", "expected"),
    [
        (CLAUDE, {}, {}, "api.anthropic.com"),
        (CLAUDE, {"ANTHROPIC_BASE_URL": "http://localhost:4000"}, {}, "localhost:4000"),
        (CLAUDE, {}, {".claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "https://gw.test/a"}}}, "gw.test"),
        (
            CLAUDE,
            {},
            {".claude/.credentials.json": {"claudeAiOauth": {"accessToken": "x"}}},
            "api.anthropic.com platform.claude.com",
        ),
        (
            CLAUDE,
            {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "global"},
            {},
            f"aiplatform.googleapis.com {GOOGLE}",
        ),
        (
            CLAUDE,
            {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "ours"},
            {},
            "ours.services.ai.azure.com login.microsoftonline.com",
        ),
        (CODEX, {}, {}, "api.openai.com"),
        (CODEX, {}, {".codex/auth.json": {"tokens": {"a": 1}}}, "api.openai.com chatgpt.com auth.openai.com"),
        (CODEX, {}, {CODEX_CONFIG: 'openai_base_url = "https://gw.test/v1"'}, "gw.test"),
        (CODEX, {}, {CODEX_CONFIG: 'model_provider = "ollama"'}, "localhost:11434"),
        (
            CODEX,
            {},
            {
                CODEX_CONFIG: 'model_provider = "a"\n[model_providers]\na.base_url = "https://a.test"\nb.base_url = "https://b.test"'
            },
            "a.test",
        ),
        (OPENCODE, {}, {}, "opencode.ai"),
        (OPENCODE, {"ANTHROPIC_API_KEY": "k"}, {}, "api.anthropic.com"),
        (
            OPENCODE,
            {},
            {".local/share/opencode/auth.json": {"openai": {"type": "oauth"}}},
            "api.openai.com chatgpt.com auth.openai.com",
        ),
        (
            OPENCODE,
            {"GATEWAY": "gw.test"},
            {
                OPENCODE_CONFIG: {
                    "model": "a/m",
                    "provider": {"openai": {"options": {"baseURL": "https://{env:GATEWAY}"}}},
                },
                ".cache/opencode/models.json": {"a": {"api": "https://a.test/v1"}, "b": {"api": "https://b.test/v1"}},
            },
            "a.test gw.test",
        ),
    ],
)
def test_an_agent_needs_its_provider_and_its_login(tmp_path, agent, env, files, expected):
    assert hosts(agent, tmp_path, env, files) == set(expected.split())


@pytest.mark.parametrize(
    ("agent", "env", "files"),
    [
        (CLAUDE, {"CLAUDE_CODE_USE_BEDROCK": "true"}, {}),
        (CODEX, {}, {CODEX_CONFIG: 'model_provider = "amazon-bedrock"'}),
        (OPENCODE, {}, {}),
    ],
)
def test_bedrock_is_opened_in_the_users_regions_with_no_wildcard(tmp_path, agent, env, files):
    files = {**files, ".aws/config": "[sso-session work]\r\nsso_region = eu-north-1\r\n"}
    found = hosts(agent, tmp_path, {**env, "AWS_REGION": "eu-west-1"}, files, "amazon-bedrock/model")
    assert {"bedrock-runtime.eu-west-1.amazonaws.com", "oidc.eu-north-1.amazonaws.com"} <= found
    assert all(host.endswith((".amazonaws.com", ".api.aws")) and "*" not in host for host in found)
