import json

import pytest

import hostler
from hostler.testing import Fail, Shell
from support import play, processes, stored

# What each says, and how it exits, when it is given an option that it does not know.
REFUSAL = {
    "claude": (1, "unknown option '--no-such-option'"),
    "codex": (2, "unexpected argument '--no-such-option'"),
    "opencode": (1, "--hostname"),  # it prints its usage, and no reason
}


async def test_a_refused_option_fails_the_turn_with_the_exit_code_and_the_reason(begin, launcher, agent, model):
    launcher('exec $agent "$@" --no-such-option')
    conversation = await begin()

    result = await (await conversation.send("Remember the heron")).result()

    code, reason = REFUSAL[agent]
    assert (result.status, result.error.code, result.error.exit_code) == ("failed", hostler.AgentExited.code, code)
    assert reason in result.error.message
    assert processes() == []

    launcher('exec $agent "$@"')
    await play(conversation, "Go on")
    assert "Remember the heron" in model.requests[-1].text


def test_run_raises_for_a_failed_turn(model, home, agent):
    model.script(Fail(400, "Refused for a reason", repeat=True))

    with pytest.raises(hostler.TurnFailed, match="Refused for a reason") as raised:
        hostler.run("Try", agent=agent, cwd=home.workspace)

    assert raised.value.result.status == "failed"


async def test_the_configured_credential_wins_over_a_key_in_the_environment(begin, model, home, monkeypatch):
    # The other two have this key in their own settings already.
    (home.home / ".claude/settings.json").write_text(json.dumps({"env": {"ANTHROPIC_AUTH_TOKEN": "scripted-key"}}))
    for name in "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY", "SCRIPTED_API_KEY":
        monkeypatch.setenv(name, "stray-key")
    model.script(Shell("env"), "Done.")
    conversation = await begin(approve="auto")

    await play(conversation, "Hello")

    request = model.requests[-1]
    assert request.headers["Authorization"] == "Bearer scripted-key"
    assert "PATH=" in request.tool_results[-1]
    assert "stray-key" not in f"{request.headers} {request.text} {await stored(conversation)}"
    info = await conversation.info()
    assert info.login
    assert "scripted-key" not in str(info)
