"""The commands. Each returns its exit code, or nothing for 0, and imports what is slow only when it runs."""

import os
import re
import sys
from io import TextIOWrapper

import click

from hostler.cli.commands import (
    acp,
    batch,
    branches,
    conversations,
    daemon,
    exec,
    exec_server,
    export,
    gateway,
    hosts,
    mcp,
    race,
    relay,
    remote,
    requests,
    review,
    sandbox,
    schedule,
    search,
    setup,
    tokens,
    turns,
    web,
    worktrees,
)
from hostler.cli.commands.parameters import COMPLETE_VARIABLE
from hostler.model.errors import Misuse
from hostler.version import __version__

SECTIONS: dict[str, list[click.Command]] = {
    "Work with an agent": [turns.run, turns.send, turns.attach, turns.wait, turns.stop, turns.queue, turns.withdraw],
    "Answer its requests": [requests.requests, requests.allow, requests.deny, requests.answer],
    "Review its work": [review.diff, review.rewind],
    "Branch out": [branches.fork, branches.import_, branches.subagents, branches.adopt, worktrees.merge],
    "Run many at once": [race.race, batch.batch, schedule.schedule],
    "Look after conversations": [
        conversations.ls,
        conversations.show,
        conversations.logs,
        export.export,
        search.search,
        conversations.usage,
        turns.compact,
        conversations.close,
        conversations.archive,
        conversations.rm,
    ],
    "Serve other programs": [web.web, gateway.gateway, mcp.mcp, acp.acp, tokens.token],
    "Work across machines": [
        remote.remote,
        remote.pair,
        remote.devices,
        hosts.hosts,
        relay.relay,
        exec_server.exec_server,
        exec.exec_,
    ],
    "Set up": [setup.demo, setup.doctor, setup.agents, sandbox.sandbox, daemon.daemon, setup.completion],
}

# Commands of other programs, for which the nearest spelling here would mislead.
GUESSES = {
    "login": "Each agent keeps its own login, and `hostler doctor` names the command for it.",
    "status": "`hostler ls` lists the conversations, and `hostler daemon status` says whether the daemon runs.",
    "version": "Use `hostler --version`.",
    **dict.fromkeys(("init", "config"), "No setup is needed. `hostler doctor` says where `config.toml` goes."),
    **dict.fromkeys(("resume", "continue"), "Use `hostler attach ID`. `hostler ls` lists the ids."),
}


class _Sections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:11}", each.get_short_help_str(65)) for each in commands])


@click.group(
    cls=_Sections,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="New here? `hostler demo` needs no login. Any ID may be cut to a unique prefix.",
)
@hosts.host_option
@click.version_option(__version__, "-V", "--version", message="hostler %(version)s")
def hostler() -> None:
    """Run coding agents as durable, sandboxed conversations."""


def dispatch(words: list[str]) -> int:
    """Not click's own `main`, which would turn Ctrl-C and a closed pipe into exit code 1."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if instruction := os.environ.get(COMPLETE_VARIABLE):
        from click.shell_completion import shell_complete

        return shell_complete(hostler, {}, "hostler", COMPLETE_VARIABLE, instruction)
    if words[:1] == ["help"]:
        is_group = len(words) > 2 and words[2] in getattr(hostler.commands.get(words[1]), "commands", ())
        words = [*words[1 : 3 if is_group else 2], "--help"]
    try:
        with hostler.make_context("hostler", [*words]) as context:  # click uses up its list
            return hostler.invoke(context) or 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        raise Misuse(_explain(error, words)) from None


def _explain(error: click.UsageError, words: list[str]) -> str:
    """click's complaint on one line, and what was most likely meant."""
    said = re.sub(r"\s*\n\s*", " ", error.format_message())
    command = error.ctx.command if error.ctx else hostler
    path = error.ctx.command_path.strip() if error.ctx else "hostler"
    if isinstance(error, click.NoSuchOption) and error.option_name == "--host":
        return f"--host goes before the command, as in `hostler --host NAME {path.partition(' ')[2]}`."
    if said.startswith("Got unexpected extra") and any(each.name == "prompt" for each in command.params):
        return f"{said}\nPut quotes around a prompt, or any other value, of several words."
    if command is hostler and words[0] in GUESSES:
        return f"No such command {words[0]!r}. {GUESSES[words[0]]}"
    if command is hostler and " " in words[0]:
        return f'{said}\nTo give an agent a prompt, use `hostler run "PROMPT"`.'
    return f"{said}\nRun `{path} --help` to see what it takes."
