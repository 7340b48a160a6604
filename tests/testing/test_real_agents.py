"""The scripted model and the isolated home, with each agent run bare."""

import subprocess

from hostler.testing import Shell

COMMANDS = {
    "claude": ["claude", "--allowedTools=Bash", "-p"],
    "codex": ["codex", "exec", "--sandbox=danger-full-access"],
    "opencode": ["opencode", "run"],
}


def test_an_agent_runs_a_scripted_command_with_no_further_setup(agent, model, home):
    model.script(Shell("echo $((6 * 7)) | tee answer"), "All done.")
    done = subprocess.run(
        [*COMMANDS[agent], "Work"], cwd=home.workspace, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.stdout.strip() == "All done.", done.stderr
    assert (home.workspace / "answer").read_text() == "42\n"
    assert [request.prompt for request in model.requests] == ["Work", "Work"]
    assert "42" in model.requests[1].tool_results[0]
