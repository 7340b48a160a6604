"""The daemon as a service of the user's: a systemd unit or a launchd agent, and the commands that manage it."""

import hashlib
import os
import plistlib
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from hostler.home import Home
from hostler.model.errors import Misuse, ServiceFailed

STOP_SECONDS = 30
RESTART_SECONDS = 5
MANAGER_SECONDS = 2 * STOP_SECONDS

Argv = Sequence[str]

_SYSTEMD = """\
# Written by `hostler daemon install`, which replaces it. Put changes in a drop-in: systemctl --user edit {name}
[Unit]
Description=hostler daemon

[Service]
ExecStart={command}
{environment}
WorkingDirectory=/
Restart=on-failure
RestartSec={restart}
# The daemon alone is told to stop, so that it can end its turns and agents in order.
KillMode=mixed
TimeoutStopSec={stop}
# An agent that runs out of memory does not take the others with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


class Unit(Struct, frozen=True, kw_only=True):
    path: Path
    text: str
    probe: Argv  # succeeds where the manager answers
    load: list[Argv]
    start: list[Argv]  # leaves a daemon that runs alone
    restart: list[Argv]
    unload: list[Argv]
    reload: list[Argv] = []
    links: list[Path] = []  # what `load` makes
    advice: str = ""

    def manager_answers(self) -> bool:
        return _failure(self.probe) is None


def for_this_system(home: Home) -> Unit:
    return launchd(home) if sys.platform == "darwin" else systemd(home)


def systemd(home: Home) -> Unit:
    name, command = f"{_name(home)}.service", _command()
    if set(command[0]) & set("\"'\\$"):  # systemd takes these in an argument, and not in the program's path
        command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
    text = _SYSTEMD.format(
        name=name,
        command=" ".join(_quote(word).replace("$", "$$") for word in command),
        environment="\n".join(f"Environment={_quote(f'{key}={value}')}" for key, value in _environment(home).items()),
        restart=RESTART_SECONDS,
        stop=STOP_SECONDS,
    )
    directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user")
    systemctl = ("systemctl", "--user")
    return Unit(
        path=directory / name,
        text=text,
        probe=(*systemctl, "show", "--property=Version"),
        load=[(*systemctl, "daemon-reload"), (*systemctl, "enable", name)],
        start=[(*systemctl, "start", name)],
        restart=[(*systemctl, "restart", name)],
        unload=[(*systemctl, "disable", "--now", name)],
        reload=[(*systemctl, "daemon-reload")],
        links=[directory / "default.target.wants" / name],
        advice="It runs while you are logged in. To run it from boot and after you log out: loginctl enable-linger",
    )


def launchd(home: Home) -> Unit:
    label, domain = _name(home), f"gui/{os.getuid()}"
    path = Path.home() / "Library/LaunchAgents" / f"{label}.plist"
    job = {
        "Label": label,
        "ProgramArguments": _command(),
        "EnvironmentVariables": _environment(home),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": RESTART_SECONDS,
        "ExitTimeOut": STOP_SECONDS,
        "ProcessType": "Interactive",  # or launchd throttles the agents' CPU and disk
    }
    bootstrap, bootout = ("launchctl", "bootstrap", domain, str(path)), ("launchctl", "bootout", f"{domain}/{label}")
    loaded = _failure(("launchctl", "print", f"{domain}/{label}")) is None
    return Unit(
        path=path,
        text=plistlib.dumps(job).decode(),
        probe=("launchctl", "print", domain),
        load=[],
        start=[("launchctl", "kickstart", f"{domain}/{label}") if loaded else bootstrap],
        restart=[bootout, bootstrap] if loaded else [bootstrap],
        unload=[bootout] if loaded else [],
    )


def run(commands: Sequence[Argv]) -> None:
    for argv in commands:
        if failure := _failure(argv):
            raise ServiceFailed(f"`{shlex.join(argv)}` failed: {failure.rstrip('.')}. Correct that, and try again.")


def _failure(argv: Argv) -> str | None:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=MANAGER_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}") if done.returncode else None


def _is_chosen(home: Home) -> bool:
    return home.path == home.config_directory and "HOSTLER_HOME" in os.environ


def _name(home: Home) -> str:
    """Each home has its own service."""
    return f"hostler-{hashlib.sha256(os.fsencode(home.path)).hexdigest()[:8]}" if _is_chosen(home) else "hostler"


def _command() -> list[str]:
    return [_checked("Python's path", sys.executable), "-P", "-m", "hostler.daemon", "--stay", "--wait"]


def _environment(home: Home) -> dict[str, str]:
    """Where things are, and nothing else: the file is not private, and agents get their callers' variables anyway."""
    variables = {"PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))}
    variables |= {name: os.environ[name] for name in ("LANG", "XDG_CONFIG_HOME", "XDG_DATA_HOME") if name in os.environ}
    if _is_chosen(home):
        variables["HOSTLER_HOME"] = home.path
    return {name: _checked(name, value) for name, value in variables.items()}


def _checked(name: str, value: str) -> str:
    if any(each < " " or each == "\x7f" or "\ud800" <= each <= "\udfff" for each in value):
        raise Misuse(f"{name} holds a control character or is not UTF-8, so no service can have it. Change it.")
    return value


def _quote(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
