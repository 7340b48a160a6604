import hashlib
import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest

from cli.harness import HOSTLER, read_until
from hostler.agents import claude, opencode
from hostler.cli.commands import dispatch
from hostler.model.errors import Misuse
from hostler.testing import Shell
from hostler.version import __version__

NPM = shutil.which("npm")


def hide(home, *agents):
    tables = (f'[agents.{agent}]\ncommand = ["/nowhere/{agent}"]\n' for agent in agents)
    (home.hostler_home / "config.toml").write_text("".join(tables))


def test_agents_gives_place_version_and_the_kind_of_login(cli, home):
    hide(home, "opencode")
    found = {agent["name"]: agent for agent in cli.json("agents")}
    assert (found["claude"]["path"], found["claude"]["version"]) == (
        shutil.which("claude"),
        claude.AGENT.tested_version,
    )
    assert "ANTHROPIC_API_KEY" in found["claude"]["login"]
    assert not found["opencode"]["installed"]
    table = cli("agents").stdout
    assert "hostler agents install opencode" in table
    assert home.env["ANTHROPIC_API_KEY"] not in table + json.dumps(found)


def test_doctor_passes_a_working_machine_and_starts_no_daemon(cli, home):
    hide(home, "opencode")
    report = cli("doctor").stdout
    for finding in "✓ sandbox", "✓ claude", "✓ codex", "! opencode", "not running", "Ready.":
        assert finding in report
    cli("daemon", "status", code=1)


def test_doctor_names_each_fix(cli, home):
    hide(home, "codex", "opencode")
    programs = home.home / "bin"
    programs.mkdir()
    (programs / "claude").symlink_to(shutil.which("claude"))
    (programs / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    (programs / "bwrap").chmod(0o755)
    del os.environ["ANTHROPIC_API_KEY"]
    report = cli("doctor", code=1, env={"PATH": str(programs)}).stdout
    for fix in (
        "apt install git",
        "apt install npm",
        "✗ sandbox",
        "--sandbox off",
        claude.AGENT.login_command,
        "Not ready",
    ):
        assert fix in report


def test_doctor_warns_of_a_version_outside_the_tested_range(cli, home):
    major, minor, patch = map(int, claude.AGENT.tested_version.split("."))
    versions = {
        "older": (major, minor, patch - 1),
        "patched": (major, minor, patch + 1000),
        "newer": (major + 10, 0, 0),
    }
    hide(home, "claude", "codex", "opencode")
    with open(home.hostler_home / "config.toml", "a") as config:
        for name, version in versions.items():
            command = ["sh", "-c", f"echo {'.'.join(map(str, version))}"]
            config.write(f'[agents.{name}]\nprotocol = "claude"\ncommand = {json.dumps(command)}\n')
    report = " ".join(cli("doctor").stdout.split())
    older, patched, newer = report.index("! older"), report.index("✓ patched"), report.index("! newer")
    assert f"Older than the tested range, {claude.AGENT.tested_version} to" in report[older:patched]
    assert "tested" not in report[patched:newer]
    assert "Newer than the tested range" in report[newer:]


def test_a_pasted_character_in_the_config_is_named(cli, home):
    (home.hostler_home / "config.toml").write_text('default_agent =\N{NO-BREAK SPACE}"codex"\n', "utf-8")
    assert "NO-BREAK SPACE" in cli("agents", code=2).stderr


def test_a_mistyped_default_agent_is_traced_to_the_config(cli, home):
    (home.hostler_home / "config.toml").write_text('default_agent = "cdex"\n')
    assert "config.toml, `default_agent` is 'cdex'" in cli("run", "Go", code=2).stderr


def test_a_hidden_path_with_an_accent_is_hidden_under_an_ascii_locale(cli, home):
    (folder := home.home / "Café").mkdir()
    (folder / "secret").touch()
    (home.hostler_home / "config.toml").write_text('sandbox = {readable = ["~"], hidden = ["~/Café"]}', "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert cli("sandbox", "--", "sh", "-c", "ls ~/Caf* && echo nothing", env=locale).stdout == "nothing\n"
    shutil.rmtree(folder)
    assert "does not exist" in cli("run", "Go", env=locale, code=2).stderr


def test_doctor_goes_on_past_a_bad_config(cli, home):
    (home.hostler_home / "config.toml").write_text('[agents.mine]\ncommand = ["mine"]\n')
    report = cli("doctor", code=1).stdout
    assert "✗ config" in report
    assert "✓ sandbox" in report
    (home.hostler_home / "config.toml").write_text('sandbox.hidden = ["~/Dokuments"]\n')
    assert "Dokuments, under [sandbox]" in " ".join(cli("doctor", code=1).stdout.split())


@contextmanager
def registry(*agents):
    """Serves packages that, like the real ones, have no working program until their install script has run."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(unquote(self.path[1:]))
            self.send_response(200 if body else 404)
            self.end_headers()
            self.wfile.write(body or b"{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for agent in agents:
            version = agent.tested_version
            manifest = {"name": agent.package, "version": version, "bin": {agent.program: "program"}}
            manifest["scripts"] = {"postinstall": f"printf '#!/bin/sh\\necho {version}' > program"}
            archive = files[f"{agent.program}.tgz"] = pack({"package.json": json.dumps(manifest), "program": "exit 1"})
            dist = {"tarball": f"{url}/{agent.program}.tgz", "shasum": hashlib.sha1(archive).hexdigest()}
            listing = {"name": agent.package, "versions": {version: manifest | {"dist": dist}}}
            files[agent.package] = json.dumps(listing).encode()
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield url
        finally:
            server.shutdown()
            thread.join()


def pack(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return archive.getvalue()


def test_install_gives_working_programs_even_where_npm_runs_no_scripts(cli, home):
    agents = claude.AGENT, opencode.AGENT
    with registry(*agents) as url:
        path = os.pathsep.join((os.path.dirname(NPM), os.path.dirname(shutil.which("node")), os.defpath))
        env = {"PATH": path, "npm_config_registry": url, "npm_config_ignore_scripts": "true"}
        for agent in agents:
            cli("agents", "install", agent.program, env=env)
        assert "Cannot install" in cli("agents", "install", "codex", env=env, code=1).stderr
    for agent in agents:
        program = home.hostler_home / "agents/node_modules/.bin" / agent.program
        assert subprocess.check_output(program, text=True).strip() == agent.tested_version


def test_install_without_npm_names_the_fix(cli):
    assert "apt install npm" in cli("agents", "install", "codex", env={"PATH": "/nowhere"}, code=1).stderr


def everything_in(home):
    return {path for place in (home.home, home.hostler_home, home.tmp, home.workspace) for path in place.rglob("*")}


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_demo_fixes_the_test_and_leaves_nothing(cli, home, model, name):
    before = everything_in(home)
    shown = cli("demo", "-a", name).stdout
    for part in "scripted", "FAILED (failures=1)", "│ +    return", "│ OK", "passes now", f"-a {name}":
        assert part in shown
    assert everything_in(home) == before
    assert not model.requests


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_nothing(cli, home, ending):
    before = everything_in(home)
    demo = cli.start("demo")
    read_until(demo.stdout, "• Run")
    demo.send_signal(ending)
    assert (demo.communicate()[1], demo.returncode) == ("", 130)
    assert everything_in(home) == before


def test_a_slip_of_the_hand_is_answered_with_what_was_meant(capsys):
    slips = {
        "run Fix the test": "Put quotes around a prompt",
        "'Fix the test'": "use `hostler run",
        "token ls --host desk": "`hostler --host NAME token ls`",
        "--verbose ls": "No such option",
        "--host": "requires an argument",
        "login": "hostler doctor",
        "token create": "Choose from: read, converse",
        "run Go --max-seconds 5m": "plain number of seconds",
        "withdraw abc first": "whole number of 1 or more, not 'first'",
        "web --port 70000": "up to 65535",
    }
    for line, advice in slips.items():
        with pytest.raises(Misuse, match=advice):
            dispatch(shlex.split(line))
    assert dispatch(["help", "run"]) == 0
    assert "--worktree" in capsys.readouterr().out
    assert dispatch(["help", "schedule", "add"]) == 0
    assert "--cron" in capsys.readouterr().out
    assert dispatch(["-V"]) == 0
    assert capsys.readouterr().out == f"hostler {__version__}\n"


def complete(line):
    script = f"""
        eval "$({HOSTLER} completion bash)"
        COMP_WORDS=({line}) COMP_CWORD={len(line.split()) - 1}
        _hostler_completion {HOSTLER}
        echo "${{COMPREPLY[@]}}"
    """
    return subprocess.check_output(["bash", "-c", script], text=True).split()


def test_completion_offers_ids_and_agents_and_starts_no_daemon(cli, model):
    assert complete("hostler at") == ["attach"]
    assert complete("hostler run -a c") == ["claude", "codex"]
    assert complete("hostler send ''") == []
    cli("daemon", "status", code=1)
    model.script(Shell("touch made"))
    name = cli.detach()
    request = cli.json("wait", name, code=3)["request"]
    assert complete("hostler send ''") == [name]
    assert complete(f"hostler allow {request[0]}") == [request]
