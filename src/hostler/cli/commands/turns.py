"""`run`, `send`, `attach`, `wait` and `stop`."""

import os
import sys
from typing import Any, get_args

import click
import msgspec

from hostler import protocol
from hostler.cli import FAILED, INTERRUPTED, NEEDS_ANSWER, wording
from hostler.cli.commands.parameters import agent_names, conversation_argument, events_json_option
from hostler.cli.prompt import read_prompt
from hostler.cli.queries import print_json, write_stdout
from hostler.cli.screen import Screen, tell
from hostler.cli.text import defuse
from hostler.cli.transcript import Transcript
from hostler.cli.watch import Watch
from hostler.client.blocking import Client, Stream
from hostler.client.caller import environment
from hostler.home import Home
from hostler.model import events
from hostler.model.errors import Misuse, TimedOut
from hostler.model.prompts import Prompt
from hostler.model.settings import Approve, Sandbox, Settings
from hostler.model.views import ConversationInfo

DEFAULTS = Settings()
ATTACH_EVENTS = 1000

detach_option = click.option("-d", "--detach", is_flag=True, help="Print the conversation's id and return at once.")


@click.command()
@click.argument("prompt")
@click.option("-a", "--agent", metavar="NAME", shell_complete=agent_names, help="claude, codex, opencode or your own.")
@click.option("-m", "--model", metavar="NAME", help="The model, by the agent's name for it.")
@click.option("--mode", metavar="NAME", help="The agent's own mode, such as plan.")
@click.option("--effort", metavar="LEVEL", help="How hard the model reasons, such as low or high.")
@click.option("-C", "--cwd", type=click.Path(exists=True, file_okay=False), default=".", help="The workspace.")
@click.option(
    "--approve",
    type=click.Choice(get_args(Approve), case_sensitive=False),
    default=DEFAULTS.approve,
    show_default=True,
    help="What happens when the agent asks for permission.",
)
@click.option(
    "--sandbox",
    type=click.Choice(get_args(Sandbox), case_sensitive=False),
    default=DEFAULTS.sandbox,
    show_default=True,
    help="What the agent may write to.",
)
@click.option("--trust", is_flag=True, help="Load the workspace's own hooks, plugins and MCP servers.")
@detach_option
@events_json_option
def run(prompt: str, cwd: str, detach: bool, as_json: bool, **settings: Any) -> int:
    """Start a conversation, and follow its first turn.

    A PROMPT of - is read from stdin. Ctrl-C stops the turn.
    """
    text = read_prompt(prompt)
    with Client(Home()) as client:
        info = client.call(protocol.Create(os.path.abspath(cwd), Settings(**settings), environment()))
        return _take_turn(client, info, text, detach, as_json)


@click.command()
@conversation_argument
@click.argument("prompt")
@detach_option
@events_json_option
def send(conversation: str, prompt: str, detach: bool, as_json: bool) -> int:
    """Continue a conversation, and follow the turn.

    A PROMPT of - is read from stdin. It is queued if a turn is running. Ctrl-C stops the turn.
    """
    text = read_prompt(prompt)
    with Client(Home()) as client:
        return _take_turn(client, client.call(protocol.Show(conversation)), text, detach, as_json)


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
        _introduce(screen, info)
        if history and history[0].seq > 1:
            screen.say(f"… {wording.plural(history[0].seq - 1, 'earlier event')}: hostler logs {info.id}", "dim")
        watch = Watch(home, info, Transcript(screen, info.cwd))
        watch.catch_up(history, requests)
        try:
            watch.follow(stream, chat=True)
        finally:
            if watch.running:
                screen.gap()
                screen.say(f"The turn goes on. To stop it: hostler stop {info.id}", "dim")


@click.command()
@conversation_argument
@click.option("--timeout", type=float, metavar="SECONDS", help="Give up after this long. The turn goes on.")
@click.option("--json", "as_json", is_flag=True, help="Print the turn.ended or request.opened event.")
def wait(conversation: str, timeout: float | None, as_json: bool) -> int:
    """Wait until the last turn ends or needs an answer.

    Exits with 0 if it completed, 3 if it needs an answer, and 1 otherwise. Ctrl-C leaves the turn running.
    """
    if timeout is not None and not 0 <= timeout <= 1e9:
        raise Misuse(f"--timeout cannot be {timeout:g}. Give a number of seconds, or leave it out to wait for ever.")
    line = _wait(conversation, timeout)
    event = events.decode_event(line)
    if as_json:
        print_json(line)
    if isinstance(event, events.RequestOpened):
        with Screen(sys.stderr) as screen:
            Transcript(screen).announce(event)
        return NEEDS_ANSWER
    assert isinstance(event, events.TurnEnded)
    if not as_json:
        with _progress_screen() as screen:
            Transcript(screen).show(event if sys.stdout.isatty() else msgspec.structs.replace(event, text=""))
        _pipe_answer(event)
    return 0 if event.status == "completed" else FAILED


@click.command()
@conversation_argument
def stop(conversation: str) -> None:
    """Stop the running turn and its commands."""
    with Client(Home()) as client:
        info = client.call(protocol.Show(conversation))
        client.call(protocol.Stop(info.id))
    tell(f"{info.id} was idle." if info.state == "idle" else f"Stopped {info.id}.")


def _take_turn(client: Client, info: ConversationInfo, text: str, detach: bool, as_json: bool) -> int:
    if detach:
        sent = client.call(protocol.Send(info.id, Prompt(text), environment()))
        document = {"id": info.id, "turn": sent.turn}
        write_stdout((msgspec.json.encode(document) if as_json else info.id.encode()) + b"\n")
        return 0
    with Screen(sys.stderr) if as_json else _progress_screen() as screen:
        watch = Watch(client.home, info, Transcript(screen, info.cwd, prompts=False), as_json=as_json)
        sent = watch.send(client, text)
        if not as_json:
            _introduce(screen, info)
        if info.state != "idle":
            screen.say(f"Queued behind a turn that is {info.state}. To see it: hostler attach {info.id}", "dim")
        with Stream(client.home, info.id, sent.after, until_turn=sent.turn) as stream:
            ended = watch.follow(stream, turn=sent.turn)
        assert ended
        if not as_json:
            screen.say(f'Continue: hostler send {info.id} "…"', "dim")
        elif ended.error:
            screen.say(ended.error.message, mark="✗", mark_style="red")
    if not as_json:
        _pipe_answer(ended)
    if watch.interrupted:
        return INTERRUPTED
    return 0 if ended.status == "completed" else FAILED


def _wait(conversation: str, timeout: float | None) -> bytes:
    try:
        with Client(Home()) as client:
            return client.wait_json(conversation, timeout)
    except TimeoutError:
        with Client(Home()) as client:
            info = client.call(protocol.Show(conversation))
            if info.state != "running":  # the daemon had its answer, only not the time to give it
                return client.wait_json(info.id)
        message = f"{info.id} is still running after {timeout:g} s. Wait again, or run `hostler stop {info.id}`."
        raise TimedOut(message) from None


def _introduce(screen: Screen, info: ConversationInfo) -> None:
    unusual = [f"sandbox {info.sandbox}"] if info.sandbox != DEFAULTS.sandbox else []
    screen.say(" · ".join(filter(None, (info.id, info.agent, info.model, wording.tilde(info.cwd), *unusual))), "dim")


def _progress_screen() -> Screen:
    return Screen(sys.stdout if sys.stdout.isatty() else sys.stderr)


def _pipe_answer(ended: events.TurnEnded) -> None:
    """A terminal has shown it already."""
    if ended.text and not sys.stdout.isatty():
        write_stdout(defuse(ended.text).removesuffix("\n").encode() + b"\n")
