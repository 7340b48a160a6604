"""`daemon install`, `uninstall`, `logs` and `notify`. The service managers are scripts that record their calls."""

import os
import plistlib
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cli.harness import read_until, until
from hostler.cli import wording
from hostler.daemon import units
from hostler.home import Home
from hostler.model.services import ServiceInfo
from hostler.testing import Gate
from receiver import receiving

ODD = 'it\'s 100%h "$HOME" \\n é'


class Manager:
    def __init__(self, directory):
        self._calls, self.refused = directory / "calls", directory / "refused"
        self.refused.touch()
        for name in "systemctl", "launchctl":
            (directory / name).write_text(
                f'#!/bin/sh\necho "$*" >> {self._calls}\n'
                f'if echo "$*" | grep -qf {self.refused}; then echo "Not today" >&2; exit 1; fi\n'
            )
            (directory / name).chmod(0o755)

    def calls(self):
        """Those since the last look that change something, without the unit's name."""
        lines = re.sub(r"--user | hostler\S*", "", self._calls.read_text()).splitlines()
        self._calls.unlink()
        return [line for line in lines if not line.startswith("show")]


@pytest.fixture(autouse=True)
def manager(home, tmp_path):
    os.environ["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    return Manager(tmp_path)


def values(unit, key):
    """A setting's words, by the rules of systemd.syntax(7) and systemd.unit(5)."""
    lines = re.findall(f"^{key}=(.*)", unit, re.MULTILINE)
    assert "%" not in "".join(lines).replace("%%", "")
    return [word.replace("%%", "%") for line in lines for word in shlex.split(line)]


def test_the_units_command_takes_over_from_a_daemon_that_runs(cli, home, tmp_path, monkeypatch):
    (tmp_path / ODD).symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(tmp_path / ODD / "bin/python"))
    os.environ |= {"ANTHROPIC_API_KEY": "hunter2", "PATH": f"{os.environ['PATH']}:/{ODD}:.:"}
    unit = units.systemd(Home()).text
    argv = [word.replace("$$", "$") for word in values(unit, "ExecStart")]
    env = dict(word.split("=", 1) for word in values(unit, "Environment"))
    assert env == {"HOSTLER_HOME": str(home.hostler_home), "LANG": "C.UTF-8", "PATH": os.environ["PATH"][:-3]}
    job = plistlib.loads(units.launchd(Home()).text.encode())
    assert (job["ProgramArguments"], job["EnvironmentVariables"]) == (argv[4:], env)
    assert job["KeepAlive"] == {"SuccessfulExit": False}

    earlier = cli.json("daemon", "start")["pid"]
    with subprocess.Popen(argv, env={**env, "HOME": str(home.home)}, cwd="/") as service:
        try:
            until(lambda: re.search(rf"-> FLOCK +\w+ +WRITE +{service.pid} ", Path("/proc/locks").read_text()))
            assert cli.json("daemon", "status")["pid"] == earlier
            cli("daemon", "stop")
            status = [sys.executable, "-m", "hostler", "daemon", "status"]
            said = until(lambda: subprocess.run(status, capture_output=True, text=True).stdout)
            assert f"pid {service.pid}," in said and "stays until stopped" in said
        finally:
            service.terminate()
    assert service.returncode == 0


def test_install_enables_the_unit_spares_a_busy_daemon_and_is_undone(cli, home, model, manager):
    directory = home.home / ".config/systemd/user"
    shown = cli("daemon", "install", "--print").stdout
    assert not directory.exists()

    model.script([Gate()])
    conversation = cli.detach()
    assert "busy" in cli("daemon", "install").stderr
    assert manager.calls() == ["daemon-reload", "enable", "start"]
    assert [file.read_text() for file in directory.iterdir()] == [shown]

    cli("stop", conversation)
    assert "enable-linger" in cli("daemon", "install").stderr
    assert manager.calls() == ["daemon-reload", "enable", "restart"]
    cli("daemon", "status", code=1)

    cli("daemon", "uninstall")
    assert (manager.calls(), list(directory.iterdir())) == (["disable --now", "daemon-reload"], [])
    assert "No service" in cli("daemon", "uninstall").stderr


def test_install_says_what_a_manager_refused_and_what_to_run_without_one(cli, home, manager):
    del os.environ["HOSTLER_HOME"]
    manager.refused.write_text("enable")
    assert "enable hostler.service` failed: Not today" in cli("daemon", "install", code=1).stderr
    manager.calls()
    manager.refused.write_text("show")
    assert "systemctl --user enable hostler.service" in cli("daemon", "install").stdout
    assert manager.calls() == []
    assert "HOSTLER_HOME" not in (home.home / ".config/systemd/user/hostler.service").read_text()
    assert "PATH holds" in cli("daemon", "install", env={"PATH": os.environ["PATH"] + ":/a\nb"}, code=2).stderr


def test_a_launchd_agent_is_booted_out_only_if_it_is_loaded(manager):
    assert [argv[1] for argv in units.launchd(Home()).restart] == ["bootout", "bootstrap"]
    manager.refused.write_text("print")
    assert [argv[1] for argv in units.launchd(Home()).restart] == ["bootstrap"]


def test_logs_shows_both_files_safely_with_no_daemon_and_follows(cli, home):
    assert "empty" in cli("daemon", "logs").stderr
    log, older = home.hostler_home / "daemon.log", home.hostler_home / "daemon.log.1"
    older.write_bytes(b"one TOKEN=hunter2\ntwo \x1b[2J\xff\n")
    log.write_text("three\n")
    assert cli("daemon", "logs").stdout == "one TOKEN=[redacted]\ntwo \\x1b[2J\ufffd\nthree\n"
    assert cli("daemon", "logs", "-n", "0").stdout == ""
    follower = cli.start("daemon", "logs", "-f", "-n", "1")
    assert follower.stdout.readline() == "three\n"
    log.replace(older)
    log.write_text("four\n")
    assert follower.stdout.readline() == "four\n"
    follower.send_signal(signal.SIGINT)
    assert follower.wait() == 130
    cli("daemon", "status", code=1)


def test_notify_tries_each_receiver_and_a_daemon_logs_a_dead_one(cli, home):
    assert "no receiver" in cli("daemon", "notify", code=2).stderr
    config = home.hostler_home / "config.toml"
    with receiving() as web:
        config.write_text(f'[notify]\nwebhook = "http://{web.address}/hunter2"\nurls = ["slack://hunter2"]')
        tried = cli("daemon", "notify", code=2, env={"http_proxy": f"http://{web.address}"})
        assert [(call.path, call.body["event"]) for call in web.calls] == [("/hunter2", "test")]
    assert "Notified the webhook." in tried.stdout
    assert "Correct entry 1 of `urls` (slack)" in tried.stderr

    config.write_text(f'[notify]\nwebhook = "http://{web.address}/hunter2"\nurls = ["json://{web.address}/hunter2"]')
    refused = cli("daemon", "notify", code=1).stdout
    assert refused.count("Could not notify") == 2
    cli("run", "Go", "-a", "claude")
    logged = read_until(cli.start("daemon", "logs", "-f").stdout, "Could not notify the webhook")
    assert "Connection refused" in logged
    assert "hunter2" not in tried.stdout + tried.stderr + refused + cli("daemon", "logs").stdout


def test_a_service_is_described_with_its_restarts_and_last_error():
    info = ServiceInfo("bridge", "paused", 5, "It exited with 1.")
    assert wording.service(info) == "bridge: paused, 5 restarts; last error: It exited with 1."
