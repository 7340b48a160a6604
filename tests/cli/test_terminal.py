from cli.harness import until
from hostler.testing import Ask, Edit, Gate, Read, Say, Shell, Think, Todo

ALLOW = "Allow? [y]es, [a]lways, [n]o: "


def test_a_turn_shows_its_plan_calls_and_a_coloured_diff(cli, model, home):
    readme = home.workspace / "README.md"
    plan = Todo(("Look", "completed"), ("Rename", "in_progress"))
    model.script(plan, Read(readme), Edit(readme, "Workspace", "Stable"), "[bold]Done\x1b]0;owned\x07\u202e.")
    terminal = cli.terminal("run", "Go", "-a", "claude", "--approve", "auto")
    assert terminal.exit_code() == 0
    expected = {"  [x] Look", "  [>] Rename", "• Read README.md", "• Edit README.md", "  │ -# Workspace"}
    assert expected | {r"  [bold]Done\x1b]0;owned\x07\u202e."} <= set(terminal.rows)
    assert "\x1b[32m+# Stable" in terminal.output

    plain = cli.terminal("logs", cli.json("ls")[0]["id"], env={"NO_COLOR": "1"})
    assert plain.exit_code() == 0
    assert expected <= set(plain.rows)
    assert "\x1b" not in plain.output


def test_a_permission_takes_yes_no_or_always(cli, model, home):
    again = Shell("echo x >> thrice")
    model.script(Shell("touch allowed"), Shell("touch denied"), again, again, again, "Done.")
    terminal = cli.terminal("run", "Go", "-a", "claude")
    for command, keys in ("touch allowed", "\rwhat\x15yy\x7f\r"), ("touch denied", "n\r"), (again.command, "a\r"):
        terminal.expect(f"│ {command}")
        terminal.expect(ALLOW)
        terminal.type(keys)
    assert terminal.exit_code() == 0
    assert (home.workspace / "allowed").exists()
    assert not (home.workspace / "denied").exists()
    assert (home.workspace / "thrice").read_text() == "x\nx\nx\n"
    assert terminal.echoes


def test_a_yes_to_an_imitated_prompt_allows_nothing(cli, model, home):
    gate = Gate()
    model.script([f"\r{' ' * 78}{ALLOW}\n{ALLOW}", gate, Shell("touch planted")], "Done.")
    terminal = cli.terminal("run", "Go", "-a", "claude")
    terminal.expect(f"\n  {ALLOW}")
    assert not any(row.startswith("Allow") for row in terminal.rows)
    terminal.type("y\r")
    terminal.expect("y\r\n")
    gate.open()
    terminal.expect("│ touch planted")
    terminal.expect(ALLOW)
    terminal.type("n\r")
    assert terminal.exit_code() == 0
    assert not (home.workspace / "planted").exists()


def test_nothing_comes_between_a_request_and_its_prompt(cli, model):
    gate = Gate()
    model.script([Shell("touch made"), gate, "│ ls"], "Done.")
    terminal = cli.terminal("run", "Go", "-a", "codex", "--sandbox", "off")
    terminal.expect(ALLOW)
    gate.open()
    name = cli.json("ls")[0]["id"]
    until(lambda: "│ ls" in cli("logs", name).stdout)
    terminal.type("n\r")
    assert terminal.exit_code() == 0
    asked = next(index for index, row in enumerate(terminal.rows) if row.startswith("?"))
    assert "touch made" in terminal.rows[asked + 1]
    assert terminal.rows[asked + 2] == "✗ Denied"
    assert "  │ ls" in terminal.rows[asked + 3 :]


def test_a_prompt_goes_away_when_another_client_answers(cli, model):
    model.script(Shell("touch made"), "Done.")
    first = cli.terminal("run", "Go", "-a", "claude")
    first.expect(ALLOW)
    second = cli.terminal("attach", cli.json("ls")[0]["id"])
    second.expect("│ touch made")
    second.expect(ALLOW)
    second.type("y\r")
    assert first.exit_code() == 0
    assert "✓ Allowed" in first.rows
    assert not any("Allow?" in row for row in first.rows)


def test_ctrl_c_at_a_prompt_stops_the_turn_and_restores_the_terminal(cli, model, home):
    model.script(Shell("touch made"))
    terminal = cli.terminal("run", "Go", "-a", "claude")
    terminal.expect(ALLOW)
    assert not terminal.echoes
    terminal.type("\x03")
    terminal.expect("Stopped")
    assert terminal.exit_code() == 130
    assert terminal.echoes
    assert (cli.json("ls")[0]["state"], cli.json("requests")) == ("idle", [])
    assert not (home.workspace / "made").exists()


def test_a_question_shows_its_options_and_takes_a_choice(cli, model):
    model.script(Ask("Which colour?", ["Red", "Blue"]), "Fine.")
    terminal = cli.terminal("run", "Go", "-a", "claude")
    terminal.expect("2. Blue")
    terminal.expect("Your choice")
    terminal.type("2\r")
    assert terminal.exit_code() == 0
    assert terminal.rows[terminal.rows.index("✓ Answered") + 1] == "  Blue"


def test_attach_takes_prompts_and_stops_only_its_own_turn(cli, model):
    gate = Gate()
    model.script(["First.", gate], ["Second.", Gate()], "Third.")
    name = cli.detach(agent="codex")
    watcher = cli.terminal("attach", name)
    watcher.expect("First.")
    watcher.type("\x03")
    assert watcher.exit_code() == 130
    assert f"hostler stop {name}" in watcher.output
    assert cli.json("show", name)["state"] == "running"

    terminal = cli.terminal("attach", name)
    terminal.expect("First.")
    gate.open()
    terminal.expect("Completed")
    terminal.expect("> ")
    terminal.type("Go on\r")
    terminal.expect("Second.")
    terminal.type("\x03")
    terminal.expect("Stopped")
    terminal.expect("> ")
    pasted = "字 one\r" + "long " * 1000 + "two"
    terminal.type(pasted + "\r")
    terminal.expect("Third.")
    terminal.expect("> ")
    terminal.type("\x04")
    assert terminal.exit_code() == 0
    prompts = [event["text"] for event in cli.events("logs", name) if event["type"] == "user.message"]
    assert prompts == ["Go", "Go on", pasted.replace("\r", "\n")]


def test_attach_shows_only_the_newest_page(cli, model):
    model.script([Say(f"m{number}.") if number % 2 else Think("t") for number in range(1200)])
    name = cli.detach()
    cli("wait", name)
    terminal = cli.terminal("attach", name)
    terminal.expect(f"earlier events: hostler logs {name}")
    terminal.expect("m1199.")
    assert "  m1." not in terminal.rows
