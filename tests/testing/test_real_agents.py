"""The scripted model and the isolated home, with each agent run bare."""

import subprocess

import pytest

from hostler.testing import Edit, Shell

COMMANDS = {
    "claude": ["claude", "--allowedTools=Bash,Edit", "-p"],
    "codex": ["codex", "exec", "--sandbox=danger-full-access"],
    "opencode": ["opencode", "run"],
}


def work(home, agent, *options):
    command = [*COMMANDS[agent], *options, "Work"]
    done = subprocess.run(command, cwd=home.workspace, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_an_agent_runs_a_scripted_command_with_no_further_setup(agent, model, home):
    model.script(Shell("echo $((6 * 7)) | tee answer"), "All done.")
    assert work(home, agent) == "All done."
    assert (home.workspace / "answer").read_text() == "42\n"
    assert [request.prompt for request in model.requests] == ["Work", "Work"]
    assert "42" in model.requests[1].tool_results[0]


@pytest.mark.parametrize(("agent", "name"), [("claude", "claude-sonnet-4-5"), ("codex", "gpt-5.5"), ("codex", "other")])
def test_an_edit_is_one_step_with_models_that_have_other_tools(agent, name, model, home):
    model.script(Edit("README.md", "Work", "Play"), "All done.")
    assert work(home, agent, f"--model={name}") == "All done."
    assert (home.workspace / "README.md").read_text() == "# Playspace\n"
    assert [request.model for request in model.requests] == [name, name]
