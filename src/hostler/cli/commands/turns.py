"""`run`, `send`, `compact`, `attach`, `wait`, `stop`, `queue` and `withdraw`."""

import sys
import time
from contextlib import suppress
from typing import Any

import click
import msgspec

from hostler import protocol
from hostler.cli import FAILED, NEEDS_ANSWER, keyboard, wording
from hostler.cli.commands.numbers import SECONDS, TURN
from hostler.cli.commands.parameters import conversation_argument, events_json_option, json_option
from hostler.cli.commands.settings import (
    changeable_options,
    changes_of,
    check_options,
    opening_of,
    opening_options,
    prompt_of,
    prompt_options,
)
from hostler.cli.queries import print_json
from hostler.cli.screen import Screen, tell
from hostler.cli.transcript import Transcript
from hostler.cli.turn import introduce, pipe_answer, progress_screen, sequel, take_turn
from hostler.cli.watch import Watch
from hostler.client.blocking import Client, Stream
from hostler.client.caller import environment
from hostler.home import Home
from hostler.model import events
from hostler.model.errors import Misuse, TimedOut, TooLarge, Unsupported
from hostler.model.prompts import Prompt, check_of

ATTACH_EVENTS = 1000
LAST_LOOK_SECONDS = 10

detach_option = click.option("-d", "--detach", is_flag=True, help="Print the conversation's id and return at once.")


@click.command()
@opening_options
@detach_option
@events_json_option
def run(detach: bool, as_json: bool, **given: Any) -> int:
    """Start a conversation, and follow its first turn.

    A PROMPT of - is read from stdin. Ctrl-C stops the turn.
    """
    create, message = opening_of(**given)
    with Client(Home()) as client:
        info = client.call(create)
        for event in client.call(protocol.History(info.id)) if info.last_seq else ():
            if isinstance(event, events.Notice):
                tell(event.text)
        try:
            return take_turn(client, info, message, detach=detach, as_json=as_json)
        except (Misuse, TooLarge, Unsupported):
            if not client.call(protocol.Show(info.id)).turns:  # its only prompt was refused
                client.call(protocol.Remove(info.id, environment(), force=True))
            raise


@click.command()
@conversation_argument
@click.option("--steer", is_flag=True, help="Add it to the running turn, instead of queueing it.")
@changeable_options
@prompt_options
@check_options
@detach_option
@events_json_option
def send(
    conversation: str,
    prompt: str,
    attach: tuple[str, ...],
    output_schema: str | None,
    check: str | None,
    retries: int,
    steer: bool,
    detach: bool,
    as_json: bool,
    **given: Any,
) -> int:
    """Continue a conversation, and follow the turn.

    A PROMPT of - is read from stdin. It is queued if a turn is running. Ctrl-C stops the turn.

    A model, mode, effort or limit holds from now on. `default` gives a model, mode or effort back to the agent.
    """
    if steer and output_schema is not None:
        raise Misuse("A steer cannot change what its turn answers with. Leave out --steer or --output-schema.")
    message = prompt_of(prompt, attach, output_schema, check_of(check, retries))
    with Client(Home()) as client:
        info = client.call(protocol.Show(conversation))
        if changes := changes_of(info, **given):
            info = client.call(protocol.Configure(info.id, **changes))
        return take_turn(client, info, message, detach=detach, as_json=as_json, steer=steer)


@click.command()
@conversation_argument
@detach_option
@events_json_option
def compact(conversation: str, detach: bool, as_json: bool) -> int:
    """Have the agent sum up its context, to make room in it."""
    with Client(Home()) as client:
        info = client.call(protocol.Show(conversation))
        return take_turn(client, info, Prompt("/compact"), detach=detach, as_json=as_json)


@click.command()
@conversation_argument
def attach(conversation: str) -> None:
    """Join a conversation: watch it, answer it and send prompts.

    Ctrl-C stops a turn that you sent from here. At any other time it leaves, as Ctrl-D does, and work goes on.
    """
    home = Home()
    with Client(home) as client:
        info = client.call(protocol.Show(conversation))
        history = client.call(protocol.History(info.id, before=info.last_seq + 1, limit=ATTACH_EVENTS))
        requests = client.call(protocol.ListRequests(info.id))
    with Screen(sys.stdout) as screen, Stream(home, info.id, info.last_seq) as stream:
        introduce(screen, info)
        if history and history[0].seq > 1:
            screen.say(
                f"… {wording.plural(history[0].seq - 1, 'earlier event')}: {wording.program()} logs {info.id}", "dim"
            )
        watch = Watch(home, info, Transcript(screen, info.cwd))
        watch.catch_up(history, requests)
        if info.state == "idle" and not requests and screen.is_terminal and keyboard.available():
            screen.say("Type a prompt and press Enter. Ctrl-D leaves.", "dim")
        try:
            watch.follow(stream, chat=True)
        finally:
            if watch.running:
                screen.gap()
                screen.say(f"The turn goes on. To stop it: {wording.program()} stop {info.id}", "dim")


@click.command()
@conversation_argument
@click.option("--timeout", type=SECONDS, metavar="SECONDS", help="Give up after this long. The turn goes on.")
@click.option("--json", "as_json", is_flag=True, help="Print the turn.ended or request.opened event.")
def wait(conversation: str, timeout: float | None, as_json: bool) -> int:
    """Wait until the last turn ends or needs an answer.

    Exits with 0 if it completed, 3 if it needs an answer, and 1 otherwise. Ctrl-C leaves the turn running.
    """
    if timeout is not None and not 0 <= timeout <= 1e9:
        raise Misuse(f"--timeout cannot be {timeout:g}. Give a number of seconds, or leave it out to wait for ever.")
    event = _wait(conversation, timeout)
    if as_json:
        print_json(msgspec.json.encode(event))
    if isinstance(event, events.RequestOpened):
        with Screen(sys.stderr) as screen:
            Transcript(screen).announce(event)
        return NEEDS_ANSWER
    assert isinstance(event, events.TurnEnded)
    if not as_json:
        with progress_screen() as screen:
            Transcript(screen).show(event if sys.stdout.isatty() else msgspec.structs.replace(event, text=""))
        pipe_answer(event)
    return 0 if event.status == "completed" else FAILED


@click.command()
@conversation_argument
def stop(conversation: str) -> None:
    """Stop the running turn and its commands."""
    with Client(Home()) as client:
        info = client.call(protocol.Show(conversation))
        client.call(protocol.Stop(info.id))
    tell(f"{info.id} was idle." if info.state == "idle" and not info.queued else f"Stopped {info.id}.")


@click.command()
@conversation_argument
@json_option
def queue(conversation: str, as_json: bool) -> None:
    """List the prompts that wait for their turn."""
    with Client(Home()) as client:
        waiting = client.call(protocol.ListQueue(conversation))
    if as_json:
        print_json(msgspec.json.encode(waiting))
    elif waiting:
        rows = [(str(p.turn), wording.moment(p.not_before) if p.not_before else "in turn", p.text) for p in waiting]
        with Screen(sys.stdout) as screen:
            screen.table(("TURN", "BEGINS", "PROMPT"), rows, clip_last=True)
    else:
        tell("No prompt is queued.")


@click.command()
@conversation_argument
@click.argument("turn", type=TURN)
def withdraw(conversation: str, turn: int) -> None:
    """Take back a queued prompt. `queue` gives its TURN."""
    with Client(Home()) as client:
        client.call(protocol.Withdraw(conversation, turn))
    tell(f"Withdrew turn {turn}.")


def _wait(conversation: str, timeout: float | None) -> events.Event:
    """A turn that goes on after a usage limit is the last one now."""
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        event = events.decode_event(_wait_until(conversation, deadline))
        notice = sequel(Home(), event) if isinstance(event, events.TurnEnded) else None
        if not notice or notice.kind != "continuing":
            return event
        tell(f"A usage limit ended turn {event.turn}. {notice.text}")


def _wait_until(conversation: str, deadline: float | None) -> bytes:
    try:
        with Client(Home()) as client:
            return client.wait_json(conversation, deadline)
    except TimeoutError:
        with suppress(TimeoutError), Client(Home()) as client:
            client.limit_waits(LAST_LOOK_SECONDS)
            info = client.call(protocol.Show(conversation))
            if info.state == "waiting" or (info.state == "idle" and not info.queued):
                return client.wait_json(info.id)  # the daemon had its answer, only not the time to give it
            raise TimedOut(
                f"{info.id} is still running. Wait again, or run `{wording.program()} stop {info.id}`."
            ) from None
        raise TimedOut(f"The time is up, with no word of {conversation} from its host. Wait again.") from None
