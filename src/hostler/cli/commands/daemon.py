"""`daemon start`, `daemon stop` and `daemon status`."""

import os
import sys

import click
import msgspec

from hostler import protocol
from hostler.cli import queries, wording
from hostler.cli.commands.parameters import json_option
from hostler.cli.screen import tell
from hostler.cli.text import defuse
from hostler.client.blocking import Client, NoDaemon
from hostler.home import Home


@click.group()
def daemon() -> None:
    """Start, stop or check the daemon. It also starts by itself."""


@daemon.command()
@click.option("--foreground", is_flag=True, help="Run it in this process, as under a service manager.")
@json_option
def start(foreground: bool, as_json: bool) -> None:
    """Start the daemon, and keep it up until it is stopped."""
    if foreground:
        # -P: the working directory may be a workspace, with modules that an agent wrote.
        os.execv(sys.executable, [sys.executable, "-P", "-m", "hostler.daemon", "--stay"])
    with Client(Home()) as client:
        _report(client.call_json("daemon.status", stay=True), as_json)


@daemon.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop the daemon, with every turn and agent process."""
    try:
        with Client(Home(), start=False) as client:
            stopped = client.call(protocol.DaemonStop())
            client.wait_closed()
    except NoDaemon:
        stopped = False
    if as_json:
        queries.print_json(msgspec.json.encode({"stopped": stopped}))
    else:
        tell("Stopped the daemon." if stopped else "The daemon was not running.")


@daemon.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether the daemon runs. Exits with 1 if it does not."""
    _report(queries.daemon_status(), as_json)


def _report(document: bytes, as_json: bool) -> None:
    if as_json:
        queries.print_json(document)
    else:
        print(defuse(f"The daemon is {wording.daemon(msgspec.json.decode(document, type=protocol.DaemonInfo))}."))
