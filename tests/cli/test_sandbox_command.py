"""`hostler sandbox`, and the options that shape a sandbox."""

import os
import signal
import subprocess
import sys
import termios
from urllib.parse import urlsplit

from cli.harness import HOSTLER, read_until, until
from execution.support import write
from hostler.home import Home
from support import processes


def sh(script):
    return "--", "sh", "-c", script


def test_a_command_has_its_streams_and_its_exit_code_and_leaves_nothing(cli, home):
    data = "".join(f"{number}\r\n" for number in range(100_000))
    done = cli("sandbox", *sh("setsid sleep 4711 & cat; echo said >&2; exit 7"), input=data.encode(), code=7)
    assert (done.stdout, done.stderr) == (data, "said\n")
    assert not processes("sleep", "4711")
    cli("sandbox", *sh("kill -TERM $$"), code=143)
    with write(home.home / "input", "from a file").open() as file:
        assert (
            subprocess.check_output([HOSTLER, "sandbox", "cat", "-u"], cwd=home.workspace, stdin=file) == b"from a file"
        )
    assert sorted(path.name for path in home.workspace.iterdir()) == [".git", "README.md"]
    assert not (home.hostler_home / "daemon.sock").exists()


def test_a_grant_opens_what_it_names_and_no_secret_or_guard_below_it(cli, home):
    write(home.home / ".cargo/credentials.toml", "secret")
    write(home.home / ".aws/config", "region ")
    write(home.workspace / ".claude/settings.json", "secret")
    write(home.workspace / ".git/info/note", "secret")
    for kind, name in ("--no-bare", "other"), ("--bare", "remote.git"):
        subprocess.run(["git", "init", "-q", kind, home.home / name], check=True)
    script = """
        cat ~/.cargo/credentials.toml ~/.aws/config .claude/settings.json .git/config .git/info/note
        echo "$PLAIN$DEPLOY_TOKEN$HOSTLER_HOME"
        cd; for file in .cargo/new .aws/new new other/new other/.git/config other/.git/hooks/new remote.git/new \
            remote.git/config remote.git/hooks/new; do (: >> $file) && echo $file; done
        test "$CARGO_HOME" = ~/.cargo
    """
    grants = ["--write", "~/.cargo", "--write", "../home/other", "--write", "~/remote.git", "--read", "~/.aws"]
    env = {"PLAIN": "plain", "DEPLOY_TOKEN": "secret", "CARGO_HOME": str(home.home / ".cargo")}
    done = cli("sandbox", *grants, "--hide", ".claude", "--hide", ".git", *sh(script), env=env)
    assert done.stdout.split() == ["region", "plain", ".cargo/new", "other/new", "remote.git/new"]


def test_a_refused_host_is_told_on_stderr(cli):
    fetch = "import urllib.request as web\ntry: web.urlopen('http://refused.test:81/')\nexcept OSError: exit(5)"
    done = cli("sandbox", "--close-network", "--", sys.executable, "-c", fetch, code=5)
    assert "`--allow-host refused.test" in done.stderr


def test_a_shell_on_a_terminal_has_one_of_its_own(cli):
    terminal = cli.terminal("sandbox", "sh", env={"PS1": "ready> "})
    terminal.expect("ready> ")
    terminal.type("stty size; stat -L -c 'device %d:%i.' /dev/stdin\r")
    terminal.expect("24 80")
    terminal.expect("ready> ")
    status = os.stat(f"/proc/{terminal._process.pid}/fd/0")
    assert f"device {status.st_dev}:" in terminal.output
    assert f"device {status.st_dev}:{status.st_ino}." not in terminal.output

    termios.tcsetwinsize(terminal._descriptor, (30, 100))
    terminal.type("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.02; done; sleep 4712\r")
    until(lambda: processes("sleep", "4712"))
    terminal.type("\x03")
    terminal.expect("ready> ")
    assert not terminal.echoes
    terminal.type("exit 3\r")
    assert terminal.exit_code() == 3
    assert terminal.echoes


def test_ctrl_c_goes_to_the_command_and_a_kill_ends_it(cli, home):
    running = cli.start("sandbox", *sh("trap 'echo interrupted' INT; echo begun; while :; do sleep 0.02; done"))
    read_until(running.stdout, "begun")
    running.send_signal(signal.SIGINT)
    read_until(running.stdout, "interrupted")
    running.terminate()
    assert (running.wait(), running.stderr.read()) == (143, "")
    assert not processes("sh", "-c")
    assert sorted(path.name for path in home.workspace.iterdir()) == [".git", "README.md"]


def test_explain_gives_the_config_and_the_options_together(cli, home, model):
    notes = write(home.home / "notes")
    instructions = write(home.home / ".claude/CLAUDE.md")
    table = '[sandbox]\nhidden = ["~/notes", "~/.claude/CLAUDE.md"]\nallowed_hosts = ["pypi.org"]'
    write(home.hostler_home / "config.toml", table)

    def explained(*options):
        policy = cli.json("sandbox", "--explain", *options)
        return {rule["path"]: rule["access"] for rule in policy["paths"]}, policy["hosts"]

    paths, hosts = explained("--read", "~/notes", "--allow-host", "example.com")
    assert (paths[str(notes)], paths[str(home.workspace)], hosts) == ("read", "write", ["pypi.org", "example.com"])
    paths, hosts = explained("-a", "claude", "--close-network")
    assert (paths[str(instructions)], paths[str(instructions.parent)]) == ("hidden", "private")
    assert urlsplit(home.env["ANTHROPIC_BASE_URL"]).netloc in hosts
    assert "pypi.org" not in hosts
    rows = [row.split() for row in cli("sandbox", "--explain").stdout.splitlines()]
    assert ["writable", str(home.workspace)] in rows
    assert ["~/notes"] in [row[-1:] for row in rows]
    assert ["network", "closed", "but", "for", "pypi.org"] in rows


def test_doctor_says_whether_limits_can_be_enforced(cli, home):
    limited = [HOSTLER, "sandbox", "--max-memory", "1G", "--max-processes", "9", "true"]
    works = subprocess.run(limited, cwd=home.workspace, input=b"", capture_output=True).returncode == 0
    assert ("✓ limits" if works else "! limits") in cli("doctor").stdout


def test_misuse_is_named(cli):
    for words, cause in (
        ([], "Name a command"),
        (["--sandbox", "off", "true"], "no sandbox"),
        (["-a", "claude", "true"], "go with --explain"),
        (["--read", "/tmp", "true"], "is private"),
        (["--write", "missing", "true"], "missing does not exist"),
    ):
        assert cause in cli("sandbox", *words, code=2).stderr


def test_show_gives_the_rules_that_run_was_given(cli, home, model):
    model.script("Done.")
    notes = write(home.home / "notes")
    name = cli.detach("--write", "../home/notes", "--allow-host", "example.com")
    assert cli.json("show", name)["sandbox_rules"] == {"writable": [str(notes)], "allowed_hosts": ["example.com"]}
    rows = [" ".join(row.split()) for row in cli("show", name).stdout.splitlines()]
    assert {"writable ~/notes", "network its model provider, example.com"} <= set(rows)
    cli("wait", name)


def test_what_a_command_plants_is_named(cli):
    assert "inner/.git/hooks" in cli("sandbox", *sh("git init -q inner; touch inner/.git/hooks/pre-commit")).stderr


def test_what_the_home_is_told_to_hide_is_hidden(cli, home):
    token = write(home.home / "box.token", "secret")
    assert cli("sandbox", "cat", str(token)).stdout == "secret"
    Home().hide(str(token))
    assert cli("sandbox", "cat", str(token)).stdout == ""
