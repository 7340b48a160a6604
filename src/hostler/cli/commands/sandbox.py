"""`sandbox`."""

import sys
from typing import Any

import click
import msgspec

from hostler.cli.commands.parameters import agent_option, json_option
from hostler.cli.commands.settings import rules_of, sandbox_options
from hostler.cli.queries import print_json
from hostler.cli.screen import Screen
from hostler.model.errors import Misuse
from hostler.model.settings import Sandbox, Settings


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@sandbox_options
@click.option("--explain", is_flag=True, help="Print the policy, and run nothing.")
@agent_option("With --explain, print this agent's policy.")
@json_option
def sandbox(
    command: tuple[str, ...], cwd: str, sandbox: Sandbox, explain: bool, agent: str | None, as_json: bool, **given: Any
) -> int:
    """Run any command in the sandbox, or explain the sandbox.

    It runs in the workspace, and its exit code is passed on. Whatever it leaves running is ended.
    """
    from hostler.cli import sandboxed

    if sandbox == "off":
        raise Misuse("With `--sandbox off` there is no sandbox to run in or to explain. Leave that out.")
    if not explain and (agent or as_json):
        raise Misuse("--agent and --json go with --explain. Add it, or leave them out.")
    if not (explain or command):
        raise Misuse("Name a command, as in `hostler sandbox -- make test`, or pass --explain.")
    settings = Settings(agent=agent, sandbox=sandbox, sandbox_rules=rules_of(**given))
    if not explain:
        return sandboxed.run(command, cwd, settings)
    explanation = sandboxed.explain(command, cwd, settings)
    if as_json:
        print_json(msgspec.json.encode(explanation))
    else:
        with Screen(sys.stdout) as screen:
            explanation.draw(screen)
    return 0
