"""`ls`, `show`, `logs`, `usage`, `archive` and `rm`."""

import sys
from datetime import datetime
from typing import Literal

import click
import msgspec

from hostler import protocol
from hostler.cli import queries, wording
from hostler.cli.cells import clip
from hostler.cli.commands.numbers import Whole
from hostler.cli.commands.parameters import (
    RECENT,
    chosen_host,
    conversation_argument,
    conversation_ids,
    events_json_option,
    json_option,
)
from hostler.cli.screen import Cell, Screen, Style, tell
from hostler.cli.text import one_line
from hostler.cli.transcript import Transcript
from hostler.cli.watch import Watch
from hostler.client.blocking import Client, Stream
from hostler.client.caller import environment
from hostler.home import Home
from hostler.model.errors import Misuse
from hostler.model.events import Spend
from hostler.model.ids import complete
from hostler.model.sandbox import PATH_LISTS, SandboxRules
from hostler.model.views import ConversationInfo, State

_GROUPS: tuple[Literal["day", "agent", "workspace"], ...] = ("day", "agent", "workspace")
_STATES: dict[State, Style] = {"idle": "", "running": "green", "waiting": "yellow"}


@click.command()
@click.option("-a", "--all", "archived", is_flag=True, help="Include archived conversations.")
@click.option(
    "-n",
    "--limit",
    type=Whole(0),
    metavar="N",
    help=f"List the N most recent, and any that run or wait; 0 lists all. A table has {RECENT} by default, JSON all.",
)
@json_option
def ls(archived: bool, limit: int | None, as_json: bool) -> None:
    """List conversations, the most recently active first."""
    if as_json:
        queries.print_json(queries.ls(archived, limit))
        return
    conversations, more = _recent(archived, RECENT if limit is None else limit)
    if not conversations:
        tell('No conversations. Start one with `hostler run "…"`.')
        return
    with Screen(sys.stdout) as screen:
        headings = ("ID", "AGENT", "STATE", "TURNS", "ACTIVE", "WORKSPACE", "TITLE")
        screen.table(headings, [_row(info) for info in conversations], clip_last=True)
    if more > 0:
        tell(f"And {more:,} more. To list them too: {wording.program()} ls{' --all' if archived else ''} --limit 0")


@click.command()
@conversation_argument
@json_option
def show(conversation: str, as_json: bool) -> None:
    """Show a conversation's state, settings and usage."""
    document = queries.show(conversation)
    if as_json:
        queries.print_json(document)
        return
    info = msgspec.json.decode(document, type=ConversationInfo)
    facts: dict[str, Cell | None] = {
        "id": (info.id, "bold"),
        "title": info.title,
        "state": _state(info),
        "agent": info.agent + (" (its process is running)" if info.live else ""),
        "model": info.model,
        "mode": info.mode,
        "effort": info.effort,
        "login": info.login,
        "workspace": info.cwd if info.on else wording.tilde(info.cwd),
        "branch": wording.branch(info.worktree) if info.worktree else None,
        "on": info.on,
        "sandbox": info.sandbox,
        **_rules(info.sandbox_rules or SandboxRules()),
        "approve": info.approve,
        "turns": str(info.turns),
        "queued": wording.plural(info.queued, "prompt") if info.queued else None,
        "usage": " · ".join(wording.spend(info.usage)),
        "its children's": " · ".join(wording.spend(info.delegated)) if info.delegated != Spend() else None,
        "session": info.session,
        "origin": info.origin,
        "child of": info.parent,
        "director": "yes" if info.director else None,
        "created": wording.age(info.created),
        "active": wording.age(info.updated),
    }
    with Screen(sys.stdout) as screen:
        screen.table((), [((name, "dim"), value) for name, value in facts.items() if value])
        if info.terminal:
            host = chosen_host()
            screen.gap()
            screen.say(f"To go on in the agent's own terminal{f', on {host}' if host else ''}:", "dim")
            screen.advise(f"hostler close {info.id} && {info.terminal}" if info.live else info.terminal)


@click.command()
@conversation_argument
@click.option("-f", "--follow", is_flag=True, help="Go on with new events. Ctrl-C leaves the turn running.")
@click.option("--after", type=Whole(0), default=0, metavar="SEQ", help="Skip up to this event.")
@click.option("--subagent", metavar="SUBAGENT", help="Print this subagent's own timeline.")
@events_json_option
def logs(conversation: str, follow: bool, after: int, subagent: str | None, as_json: bool) -> None:
    """Print a conversation's history."""
    home = Home()
    with Client(home) as client:
        info = client.call(protocol.Show(conversation))
        if subagent is not None:
            known = [each.subagent or "" for each in client.call(protocol.ListSubagents(info.id))]
            subagent = complete(subagent, known, "subagent", f"{wording.program()} subagents {info.id}")
    with Stream(home, info.id, after, follow=follow) as stream, Screen(sys.stderr if as_json else sys.stdout) as screen:
        Watch(home, info, Transcript(screen, info.cwd, subagent=subagent), as_json=as_json, asks=False).follow(stream)


@click.command()
@click.option(
    "--by", type=click.Choice(_GROUPS, case_sensitive=False), multiple=True, help="Repeat for more. The default is all."
)
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="The first day to count.")
@json_option
def usage(by: tuple[str, ...], since: datetime | None, as_json: bool) -> None:
    """Sum up tokens and cost by day, agent and workspace."""
    groups = tuple(group for group in _GROUPS if group in by or not by)
    with Client(Home()) as client:
        report = client.call(protocol.ReportUsage(groups, since.date() if since else None))
    if as_json:
        queries.print_json(msgspec.json.encode(report))
    elif report:
        rows = [[*(wording.tilde(getattr(r, group)) for group in groups), *_spent(r.turns, r.usage)] for r in report]
        if len(report) > 1:
            total = _spent(sum(row.turns for row in report), sum((row.usage for row in report), Spend()))
            rows.append(["total", *[""] * (len(groups) - 1), *total])
        with Screen(sys.stdout) as screen:
            screen.table((*map(str.upper, groups), "TURNS", "INPUT", "CACHED", "OUTPUT", "COST"), rows)
    else:
        tell("Nothing has been spent.")


@click.command()
@conversation_argument
@click.option("--undo", is_flag=True, help="Bring an archived conversation back.")
def archive(conversation: str, undo: bool) -> None:
    """Stop a conversation and hide it. Its history and worktree stay."""
    with Client(Home()) as client:
        name = client.call(protocol.Show(conversation)).id
        client.call(protocol.Archive(name, not undo, environment()))
    tell(
        f"Restored {name}." if undo else f"Archived {name}. To bring it back: {wording.program()} archive --undo {name}"
    )


@click.command()
@conversation_argument
def close(conversation: str) -> None:
    """End a conversation's turn, queue and processes.

    The next prompt resumes it. Do this before you continue it in the agent's own terminal.
    """
    with Client(Home()) as client:
        name = client.call(protocol.Show(conversation)).id
        try:
            client.call(protocol.Close(name, spares=True))
        except Misuse:  # an older daemon, which serves on while it is busy, has none
            client.call(protocol.Close(name))
    tell(f"Closed {name}.")


@click.command()
@click.argument("conversations", metavar="ID...", nargs=-1, required=True, shell_complete=conversation_ids)
@click.option("-f", "--force", is_flag=True, help="Delete a worktree even if it has unmerged work.")
def rm(conversations: tuple[str, ...], force: bool) -> None:
    """Stop conversations and delete their history.

    The files in a workspace stay. A worktree is deleted with its branch, unless it has unmerged work.
    All are checked before any is removed.
    """
    with Client(Home()) as client:
        if len(conversations) > 1:
            names = client.call(protocol.PlanRemoval(conversations, environment(), force))
        else:  # which a narrower token may do too, and an older daemon
            names = [client.call(protocol.Show(conversations[0])).id]
        for name in names:
            client.call(protocol.Remove(name, environment(), force))
            tell(f"Removed {name}.")


def _recent(archived: bool, limit: int) -> tuple[list[ConversationInfo], int]:
    """With the number of those that are left out."""
    with Client(Home()) as client:
        try:
            total = client.call(protocol.CountConversations(archived))
        except Misuse:  # an older daemon stays while it is at work, and lists only whole
            total = 0
        listed = client.call(protocol.ListConversations(archived, limit if 0 < limit < total else None))
    return listed, total - len(listed)


def _row(info: ConversationInfo) -> list[Cell]:
    place = info.cwd if info.on else wording.tilde(info.worktree.repository if info.worktree else info.cwd)
    place = place if len(place) <= 24 else "…" + place[-23:]
    place += " (worktree)" if info.worktree else ""
    place += f" on {clip(one_line(info.on), 24)}" if info.on else ""
    title = f"(child of {info.parent}) {info.title}" if info.parent else info.title
    return [(info.id, "bold"), info.agent, _state(info), str(info.turns), wording.age(info.updated), place, title]


def _rules(rules: SandboxRules) -> dict[str, str | None]:
    return {
        **{name: ", ".join(map(wording.tilde, getattr(rules, name))) for name in PATH_LISTS},
        "network": None if rules.allowed_hosts is None else ", ".join(("its model provider", *rules.allowed_hosts)),
        "max memory": str(rules.max_memory or ""),
        "max processes": str(rules.max_processes or ""),
    }


def _spent(turns: int, spend: Spend) -> list[str]:
    tokens = map(wording.count, (spend.input_tokens, spend.cached_input_tokens, spend.output_tokens))
    return [str(turns), *tokens, "-" if spend.cost_usd is None else wording.money(spend.cost_usd)]


def _state(info: ConversationInfo) -> Cell:
    """Whoever comes back to several conversations must see which of them did not finish."""
    if info.archived:
        return "archived", "dim"
    if info.state == "idle" and info.last_status and info.last_status != "completed":
        return info.last_status, "yellow" if info.last_status == "stopped" else "red"
    return info.state, _STATES[info.state]
