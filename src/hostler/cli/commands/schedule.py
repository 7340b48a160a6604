"""The `schedule` commands."""

import sys
from typing import Any

import click
import msgspec
from msgspec.structs import asdict

from hostler import protocol
from hostler.cli import timetable, wording
from hostler.cli.commands.parameters import chosen_host, json_option, schedule_argument
from hostler.cli.commands.settings import opening_of, opening_options
from hostler.cli.queries import print_json
from hostler.cli.screen import Screen, tell
from hostler.client.blocking import Client
from hostler.client.caller import environment
from hostler.client.timings import timing_of
from hostler.home import Home
from hostler.model.schedules import ScheduleDetails


@click.group()
def schedule() -> None:
    """Have the daemon send a prompt at set times."""


@schedule.command()
@click.option("--cron", metavar="EXPR", help="Run at these times, such as '30 9 * * MON-FRI' or @daily.")
@click.option("--timezone", metavar="ZONE", help="The zone of --cron, such as Europe/Berlin. By default, yours.")
@click.option("--every", metavar="INTERVAL", help="Run at this interval, such as 90m, 1h30m or 2d.")
@click.option("--name", metavar="NAME", help="What to call it. By default, its id.")
@opening_options
@json_option
def add(
    cron: str | None, timezone: str | None, every: str | None, name: str | None, as_json: bool, **given: Any
) -> None:
    """Add a schedule, and print its name.

    Each run is a new conversation. A PROMPT of - is read from stdin. Files are read now, and stored with it.
    """
    timing = timing_of(cron, timezone, every)
    create, message = opening_of(**given)
    with Client(Home()) as client:
        added = client.call(protocol.AddSchedule(prompt=message, timing=timing, name=name, **asdict(create)))
    _print(added, added.name, as_json)
    tell(f"{added.when}. The first run is due {timetable.next_time(added)}.")
    _advise(added)


@schedule.command()
@json_option
def ls(as_json: bool) -> None:
    """List the schedules, with their next and last runs."""
    with Client(Home()) as client:
        schedules = client.call(protocol.ListSchedules())
    if as_json:
        print_json(msgspec.json.encode(schedules))
    elif schedules:
        with Screen(sys.stdout) as screen:
            timetable.show_all(screen, schedules)
    else:
        tell(f"No schedules. Add one with `{wording.program()} schedule add PROMPT --every 1d`.")


@schedule.command()
@schedule_argument
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a schedule, and its last runs."""
    with Client(Home()) as client:
        details = client.call(protocol.ShowSchedule(name))
    if as_json:
        print_json(msgspec.json.encode(details))
    else:
        with Screen(sys.stdout) as screen:
            timetable.show_one(screen, details)


@schedule.command()
@schedule_argument
def pause(name: str) -> None:
    """Begin no more runs until it is resumed."""
    with Client(Home()) as client:
        paused = client.call(protocol.PauseSchedule(name))
    tell(f"Paused {paused.name}.{timetable.going_on(paused)}")


@schedule.command()
@schedule_argument
def resume(name: str) -> None:
    """Go on from its next time, with this shell's environment."""
    with Client(Home()) as client:
        resumed = client.call(protocol.ResumeSchedule(name, environment()))
    tell(f"The next run of {resumed.name} is due {timetable.next_time(resumed)}.")


@schedule.command()
@schedule_argument
@json_option
def run(name: str, as_json: bool) -> None:
    """Begin one more run now, and print its conversation's id."""
    with Client(Home()) as client:
        begun = client.call(protocol.RunSchedule(name, environment()))
    _print(begun, begun.conversation, as_json)
    tell(f"To follow it: {wording.program()} attach {begun.conversation}")


@schedule.command()
@schedule_argument
def rm(name: str) -> None:
    """Delete a schedule. Its conversations stay."""
    with Client(Home()) as client:
        removed = client.call(protocol.RemoveSchedule(name))
    tell(f"Removed {removed.name}.{timetable.going_on(removed)}")


def _print(result: object, word: str | None, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.json.encode(result))
    else:
        print(word, flush=True)


def _advise(added: ScheduleDetails) -> None:
    """Of what would otherwise show only as a run that never came."""
    from hostler.daemon import units

    if added.approve == "ask":
        tell("A run that asks for permission waits for your answer. With `--approve auto` or `deny` it would not.")
    if added.login_in_environment:
        tell(
            f"The login of {added.agent} comes from the environment, which is never stored. After the daemon restarts, "
            "runs have the daemon's own: log in with the agent itself, give the daemon the variables, "
            f"or run `hostler schedule resume {added.name}` on its machine."
        )
    if host := chosen_host():
        tell(f"Runs need the daemon of {host}. Unless it is a service, run `hostler daemon install` there.")
    elif not units.for_this_system(Home()).path.exists():
        tell("Runs need the daemon, and nothing starts it after a reboot. For that, run `hostler daemon install`.")
