import json
import os
import subprocess
import sys
import time

import pytest

from cli.harness import HOSTLER, read_until, until
from hostler.home import Home
from hostler.host.lock import own_home
from hostler.testing import Call, Delegate, Gate, Shell, Tokens, UsageLimit

MCP_SERVER = """
import json, os, sys
for line in sys.stdin:
    call = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "d", "version": "1"}
        },
        "tools/list": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "found " + os.environ["WORD"]}]},
    }
    if "id" in call:
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": results.get(call["method"], {})}), flush=True)
"""


def test_a_running_turn_is_steered_and_a_queued_prompt_withdrawn(cli, model):
    model.script(["Begun.\n", gate := Gate()], "Steered.", "Too late.")
    run = cli.start("run", "Go", "-a", "codex")
    name = read_until(run.stderr, "codex").split()[0]
    read_until(run.stderr, "Begun.")
    cli("send", name, "Never mind", "-d")
    assert cli.json("queue", name) == [{"turn": 2, "text": "Never mind", "not_before": None, "message_id": None}]
    assert "Never mind" in cli("queue", name).stdout
    assert "1 prompt" in cli("show", name).stdout
    cli("withdraw", name, "2")
    assert "has begun" in cli("withdraw", name, "1", code=1).stderr

    steer = cli.start("send", name, "Turn left", "--steer")
    read_until(steer.stderr, "codex")
    gate.open()
    for follower in run, steer:
        assert "> Turn left" in follower.stderr.read()
        assert (follower.stdout.read(), follower.wait()) == ("Steered.\n", 0)
    late = cli("send", name, "Turn right", "--steer")
    assert (late.stdout, "no running turn" in late.stderr) == ("Too late.\n", True)
    assert "was withdrawn" in cli("logs", name).stdout
    assert not any("Never mind" in request.text for request in model.requests)


def test_a_conversation_is_configured_forked_compacted_and_summed(cli, model):
    offer = cli.json("agents", "codex")
    other = next(each["id"] for each in offer["models"] if not each["default"])
    assert "steer" in offer["features"]
    assert other in cli("agents", "codex").stdout

    model.script("One.", "Two.", "Three.", "Summary.")
    name = cli.detach(agent="codex")
    cli("wait", name)
    cli("send", name, "Second", "-m", other, "--effort", "high")
    assert model.requests[-1].model == other
    copy = cli("fork", name, "--at", "1").stdout.strip()
    assert cli("send", copy, "Third", "-m", "default").stdout == "Three.\n"
    assert model.requests[-1].model == model.requests[0].model
    assert ("One." in model.requests[-1].text, "Two." in model.requests[-1].text) == (True, False)
    shown = cli("show", copy).stdout
    assert all(fact in shown for fact in (name, "high", cli.json("show", copy)["terminal"]))
    assert "was compacted" in cli("compact", name).stderr
    assert cli.json("show", cli("fork", name, "-a", "claude").stdout.strip())["agent"] == "claude"

    (row,) = cli.json("usage", "--by", "agent")
    assert (row["agent"], row["day"], row["turns"]) == ("codex", None, 4)
    assert "codex" in cli("usage").stdout
    assert cli.json("usage", "--since", "2999-01-01") == []


def test_a_session_from_the_agents_own_terminal_is_imported(cli, model, home):
    model.script("Noted.", "It was teal.")
    subprocess.run(["claude", "-p", "Remember teal"], cwd=home.workspace, input=b"", capture_output=True, check=True)
    (home.hostler_home / "config.toml").write_text('[agents.opencode]\ncommand = ["/nowhere/opencode"]\n')
    listing = subprocess.run(
        [sys.executable, "-X", "importtime", HOSTLER, "import", "--json"], cwd=home.workspace, capture_output=True
    )
    assert b"asyncio" not in listing.stderr
    (session,) = json.loads(listing.stdout)
    assert session["agent"] == "claude"
    name = cli("import", session["id"][:6], "-a", "claude", "--approve", "deny").stdout.strip()
    assert cli.json("show", name)["approve"] == "deny"
    assert cli("send", name, "Which colour?").stdout == "It was teal.\n"
    assert "Remember teal" in model.requests[-1].text
    assert name in cli("import", session["id"], "-a", "claude", code=1).stderr


def test_show_says_to_close_a_live_conversation_before_its_terminal_takes_over(cli):
    cli("run", "Go", "-a", "codex")
    name = cli.json("ls")[0]["id"]
    assert f"hostler close {name} && cd " in cli("show", name).stdout
    cli("close", name)
    assert (cli.json("show", name)["live"], "hostler close" in cli("show", name).stdout) == (False, False)


def test_a_subagent_has_a_timeline_of_its_own(cli, model):
    model.script(Delegate("Make it", "Maker"), Shell("touch made"), "Inner words.", "Outer words.")
    run = cli.start("run", "Go", "-a", "claude")
    read_until(run.stderr, "↳ Maker: running")
    read_until(run.stderr, "The subagent “Maker” asks to run")
    (request,) = cli.json("requests")
    cli("allow", request["id"])
    assert (run.communicate()[0], run.returncode) == ("Outer words.\n", 0)

    name = request["conversation"]
    (subagent,) = (each["subagent"] for each in cli.json("subagents", name))
    assert "Maker" in cli("subagents", name).stdout
    outer, inner = cli("logs", name).stdout, cli("logs", name, "--subagent", subagent[:8]).stdout
    assert ("↳ Maker: Run touch made" in outer, "Inner words." in outer) == (True, False)
    assert ("• Run touch made" in inner, "Inner words." in inner, "Outer words." in inner) == (True, True, False)
    assert {event["subagent"] for event in cli.events("logs", name, "--subagent", subagent)} == {subagent}
    assert "`adopt`" in cli("adopt", name, subagent, code=1).stderr


def test_a_subagent_is_adopted_and_prompted(cli, model):
    model.script(Delegate("Look around"), "Inner words.", "Outer words.", "Adopted.")
    name = cli.detach("--approve", "auto", agent="opencode")
    cli("wait", name)
    adopted = cli("adopt", name, cli.json("subagents", name)[0]["subagent"]).stdout.strip()
    assert cli("send", adopted, "More").stdout == "Adopted.\n"
    assert "Look around" in model.requests[-1].text


def test_files_instructions_mcp_servers_and_a_schema_reach_the_agent(cli, model, home):
    server = {"type": "stdio", "command": sys.executable, "args": ["-c", MCP_SERVER], "env": {"WORD": "${WORD}"}}
    files = {
        "mcp.json": json.dumps({"mcpServers": {"docs": server, "off": {"disabled": True}}}, indent=2),
        "schema.json": json.dumps({"type": "object", "required": ["count"]}, indent=2),
        "rules.md": "Rule from a file.\n",
        "notes.txt": "Attached notes.\n",
    }
    for file, text in files.items():
        (home.workspace / file).write_text(text, "utf-8-sig", newline="\r\n")
    model.script(Call("mcp__docs__look", {"for": "it"}), 'Here:\n```json\n{"count": 3}\n```', "No.", "Still no.")
    options = "--mcp-config mcp.json --allow-tool docs.look --output-schema schema.json --attach notes.txt"
    rules = ["--instructions-file", "rules.md", "--instructions", "Rule from a word."]
    done = cli("run", "Go", "-a", "claude", *options.split(), *rules, env={"WORD": "gold"})
    assert done.stdout == '{"count":3}\n'
    assert '• docs.look {"for":"it"}' in done.stderr
    for text in "Rule from a file.", "Rule from a word.", "Attached notes.", "found gold":
        assert text in model.requests[-1].text
    name = cli.json("ls")[0]["id"]
    assert cli("wait", name).stdout == done.stdout
    assert cli("send", name, "Again", "--output-schema", "schema.json", code=1).stdout == ""


def test_an_mcp_server_whose_tools_claude_code_would_hide_is_refused(cli, model, home):
    (home.workspace / "mcp.json").write_text('{"mcpServers": {"ide": {"command": "true"}}}')
    assert "'ide' for itself" in cli("run", "Go", "-a", "claude", "--mcp-config", "mcp.json", code=1).stderr
    assert not model.requests


def test_a_budget_stops_the_turn_and_raising_one_keeps_the_others(cli, model):
    model.script([Shell("true"), Tokens(input=500)])
    stopped = cli("run", "Go", "-a", "codex", "--approve", "auto", "--budget-tokens", "100", code=1)
    assert "limit of 100 tokens" in stopped.stderr
    name = cli.json("ls")[0]["id"]
    assert "limit of 100 tokens" in cli("send", name, "More", "--budget-seconds", "999", code=1).stderr
    model.script([Gate()])
    timed = cli("send", name, "More", "--budget-tokens", "9999", "--max-seconds", "0.2", code=1)
    assert "limit of 0.2 s" in timed.stderr


def test_a_usage_limit_is_followed_to_another_agent(cli, model):
    model.script(UsageLimit(int(time.time()) + 3600), "Taken over.")
    done = cli("run", "Go", "-a", "codex", "--on-usage-limit", "claude")
    assert done.stdout == "Taken over.\n"
    assert ("The limit resets at" in done.stderr, "goes on with claude" in done.stderr) == (True, True)


def test_waiting_for_a_usage_limit_to_reset_can_time_out_and_be_stopped(cli, model):
    model.script(UsageLimit(int(time.time()) + 3600))
    run = cli.start("run", "Go", "-a", "codex", "--on-usage-limit", "wait")
    read_until(run.stderr, "goes on by itself")
    name = cli.json("ls")[0]["id"]
    assert until(lambda: cli.json("queue", name))[0]["not_before"]
    assert "still running" in cli("wait", name, "--timeout", "0", code=1).stderr
    assert "Stopped" in cli("stop", name).stderr
    assert run.wait() == 1


@pytest.mark.parametrize(
    ("option", "content", "says"),
    [
        ("--mcp-config", '{"mcpServers": {},}', "line 1 column"),
        ("--mcp-config", '{"mcpServers": {"a": {"url": "${UNSET}"}}}', "UNSET"),
        ("--mcp-config", '{"mcpServers": {"a b": {"command": "x"}}}', "'a b'"),
        ("--output-schema", '{"minimum": NaN}', "NaN"),
        ("--output-schema", '{"type": "thing"}', "not a JSON schema"),
    ],
)
def test_a_bad_file_is_misuse_and_leaves_no_conversation(cli, home, option, content, says):
    (home.workspace / "file.json").write_text(content)
    assert says in cli("run", "Go", "-a", "codex", option, "file.json", code=2).stderr
    assert not (home.hostler_home / "store.db").exists() or cli.json("ls") == []


def test_a_turn_that_failed_for_misuse_is_not_offered_for_continuing(cli):
    for agent in "codex", "claude":
        said = cli("run", "Go", "-a", agent, "--mode", "nonsense", code=1).stderr
        assert ("no mode 'nonsense'" in said, "plan" in said, "Continue:" in said) == (True, True, False)


def test_closed_standard_streams_change_no_outcome(cli, home):
    def shell(line):
        done = subprocess.run(f"{HOSTLER} {line}", shell=True, cwd=home.workspace, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    assert shell("run Go -a codex 2>&-") == (0, "ok\n", "")
    assert shell("ls --json <&- >&-") == (0, "", "")
    assert shell("show nothing 2>&-") == (1, "", "")
    assert "The prompt is empty" in shell("run - <&-")[2]


def test_a_deleted_current_directory_names_the_option(home):
    script = 'mkdir gone && cd gone && rmdir ../gone && exec "$0" run Go'
    done = subprocess.run(["sh", "-c", script, HOSTLER], cwd=home.workspace, capture_output=True, text=True)
    assert (done.returncode, "-C" in done.stderr) == (2, True)


def test_doctor_names_the_process_that_holds_the_home(cli):
    with own_home(Home()):
        assert f"process {os.getpid()}" in cli("doctor", code=1, env={"PATH": "/nowhere"}).stdout
