"""`diff` and `rewind`: what a conversation has changed, and the way back."""

import sys

import click
import msgspec

from hostler import protocol
from hostler.cli import queries, wording
from hostler.cli.commands.numbers import TURN, Whole
from hostler.cli.commands.parameters import conversation_argument, json_option
from hostler.cli.screen import Cell, Screen, Style, tell
from hostler.client.blocking import Client
from hostler.home import Home
from hostler.model.changes import Changes, FileChange, Patches
from hostler.model.errors import Misuse
from hostler.model.events import Notice

_IN_A_HUNK: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@conversation_argument
@click.option("--turn", type=TURN, metavar="N", help="Show only what turn N changed.")
@click.option("--stat", is_flag=True, help="List the files, without their patches.")
@json_option
def diff(conversation: str, turn: int | None, stat: bool, as_json: bool) -> None:
    """Show what a conversation has changed.

    Piped, it is a patch for `git apply`.
    """
    patches: Patches = "none" if stat else "readable"
    if as_json:
        queries.print_json(queries.diff(conversation, turn, patches))
    elif not (stat or sys.stdout.isatty()):
        queries.print_patch(conversation, turn)
    elif files := msgspec.json.decode(queries.diff(conversation, turn, patches), type=Changes).files:
        with Screen(sys.stdout) as screen:
            (_draw_list if stat else _draw_patches)(screen, files)
    else:
        tell("Nothing has changed.")


def _draw_list(screen: Screen, files: tuple[FileChange, ...]) -> None:
    rows: list[list[Cell]] = [
        [
            (file.status, "dim"),
            ("binary", "dim") if file.binary else (f"+{file.added}", "green"),
            ("" if file.binary else f"-{file.removed}", "red"),
            f"{file.old_path} → {file.path}" if file.old_path else file.path,
            ("by the check" if file.by_check else "", "dim"),
        ]
        for file in files
    ]
    screen.table((), rows)
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    screen.verbatim(f"{wording.plural(len(files), 'file')} changed, +{added} -{removed}", "bold")


def _draw_patches(screen: Screen, files: tuple[FileChange, ...]) -> None:
    for file in files:
        if file.patch is None:
            screen.verbatim(f"{file.path}: the patch is too large to show. Pipe this command to get it.", "yellow")
            continue
        in_hunk = False
        for line in file.patch.removesuffix("\n").split("\n"):
            in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
            screen.verbatim(line, _IN_A_HUNK.get(line[:1], "") if in_hunk else "bold")


@click.command()
@conversation_argument
@click.option("--to", type=Whole(0), metavar="TURN", help="The last turn to keep. 0 is the start.")
@click.option("--undo", is_flag=True, help="Go back to how things were just before the last rewind.")
@json_option
def rewind(conversation: str, to: int | None, undo: bool, as_json: bool) -> None:
    """Put files and conversation back to the end of a turn."""
    if undo == (to is not None):
        raise Misuse("Give either `--to TURN` or `--undo`.")
    with Client(Home()) as client:
        info = client.call(protocol.Rewind(conversation, to))
        [last] = client.call(protocol.History(info.id, before=info.last_seq + 1, limit=1))
    if isinstance(last, Notice):
        tell(last.text)
    if as_json:
        queries.print_json(msgspec.json.encode(info))
    elif to is None:
        tell("The rewind is undone.")
    else:
        tell(f"{wording.rewound(to, ())} `{wording.program()} rewind {info.id} --undo` takes that back.")
