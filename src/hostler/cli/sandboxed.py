"""A command in the sandbox that agents get, with no daemon, and that sandbox in words."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from msgspec import Struct

from hostler.agents.base import Env
from hostler.agents.environment import base_environment
from hostler.cli import terminal, wording
from hostler.cli.inventory import open_catalog
from hostler.cli.screen import Cell, Screen
from hostler.execution import Access, LocalExecutor, Policy
from hostler.execution.layout import follow, inherited
from hostler.host.planted import Watch
from hostler.host.sandbox import Sandbox
from hostler.model.hosts import refusal
from hostler.model.settings import Settings
from hostler.process import Command

KILLED = 137
MEANINGS = {
    Access.WRITE: "writable",
    Access.PRIVATE: "private",
    Access.COPY: "private copy",
    Access.READ: "read-only",
    Access.HIDDEN: "hidden",
}


class PathRule(Struct):
    path: str
    access: Access
    exists: bool


class Explanation(Struct):
    paths: list[PathRule]
    hosts: tuple[str, ...] | None
    max_memory: int | None
    max_processes: int | None

    def draw(self, screen: Screen) -> None:
        places = {rule.path: rule.access for rule in self.paths if rule.exists}
        rows: list[Sequence[Cell]] = []
        for access, meaning in MEANINGS.items():
            shown = [rule for rule in self.paths if rule.access is access and _matters(rule, places)]
            rows += [("" if n else (meaning, "bold"), wording.tilde(rule.path)) for n, rule in enumerate(shown)]
        network = (
            "open" if self.hosts is None else f"closed but for {', '.join(self.hosts)}" if self.hosts else "closed"
        )
        rows += [
            (("network", "bold"), network),
            (("memory", "bold"), f"{self.max_memory / 2**20:,.0f} MiB" if self.max_memory else "no limit"),
            (("processes", "bold"), str(self.max_processes or "no limit")),
        ]
        screen.table((), rows)
        screen.gap()
        screen.say("The longest path wins, and all else is read-only. A private place ends with the sandbox.", "dim")


def run(argv: Sequence[str], cwd: str, settings: Settings) -> int:
    sandbox, env, policy = _for_command(argv, cwd, settings)
    command = Command(argv, sandbox.workspace, env, True, terminal.pty_size())
    # With no record in the home, where a host that starts would take the command for a leftover and end it.
    watch, fingerprint = Watch(str(sandbox.workspace)), policy.fingerprint()
    code = asyncio.run(terminal.until_killed(_run(sandbox.executor(markers=None), command, policy)))
    if settings.sandbox == "workspace":
        for notice in watch.check(policy, policy.fingerprint() == fingerprint, command.env):
            terminal.interject(notice.text)
    if code == KILLED and policy.max_memory:
        terminal.interject("The command was killed, perhaps at its memory limit. `--max-memory` raises that.")
    return code


def explain(argv: Sequence[str], cwd: str, settings: Settings) -> Explanation:
    with _for_agent(cwd, settings) if settings.agent else nullcontext(_for_command(argv, cwd, settings)[2]) as policy:
        places = {follow(path).real: access for path, access in policy.paths.items()}
        rules = [PathRule(_text(path), access, os.path.exists(path)) for path, access in sorted(places.items())]
    return Explanation(rules, policy.hosts, policy.max_memory, policy.max_processes)


async def _run(executor: LocalExecutor, command: Command, policy: Policy) -> int:
    async with executor.spawn(command, policy, lambda host: terminal.interject(refusal(host))) as process:
        return await terminal.attach(process, on_pty=bool(command.pty))


def _for_command(argv: Sequence[str], cwd: str, settings: Settings) -> tuple[Sandbox, Env, Policy]:
    sandbox = Sandbox(open_catalog(), Path(cwd).resolve(), settings, base_environment(os.environ))
    sandbox.check_paths()
    env, policy = sandbox.for_command(argv[0] if argv else "")
    assert policy  # this command has no `--sandbox off`
    return sandbox, env, policy


@contextmanager
def _for_agent(cwd: str, settings: Settings) -> Iterator[Policy]:
    from hostler.host.launcher import Launcher  # slow to import, and running a command does without it
    from hostler.store import Record

    home = open_catalog().home
    launcher = Launcher(home, None, Path(home.exchange))
    record = Record(id="ID", cwd=cwd, root=os.path.realpath(cwd), settings=settings, created="", updated="")
    launcher.check_paths(record, None)
    recipe = launcher.bind(record, None)
    driver = recipe.profile.agent.driver(recipe.launch, lambda data: None, lambda signals: None)
    try:
        policy = recipe.complete(driver.invocation())[1]
        assert policy
        yield policy
    finally:
        driver.clear_up()


def _matters(rule: PathRule, places: dict[str, Access]) -> bool:
    """Most rules are for paths that this machine lacks, and only a few of those make a difference."""
    guards = rule.access is Access.READ and inherited(rule.path, places) is Access.WRITE
    return rule.exists or guards or rule.access in (Access.WRITE, Access.PRIVATE)


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
