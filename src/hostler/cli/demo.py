"""A real agent fixes a failing test, told what to do by a scripted model."""

import asyncio
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import hostler
from hostler import testing
from hostler.agents.catalog import Catalog, Profile
from hostler.cli.doctor import GET_GIT
from hostler.cli.installer import install, node_directories
from hostler.cli.inventory import open_catalog
from hostler.cli.screen import Screen
from hostler.cli.transcript import Transcript
from hostler.config import BUILT_IN
from hostler.execution import LocalExecutor
from hostler.model.errors import AgentNotFound, Misuse, SandboxUnavailable, SpawnFailed
from hostler.testing import Edit, Read, Say, Shell, Step, Tokens

PROMPT = "A test is failing. Find out why, and fix it."
BUG = "    return year % 4 == 0 and year % 100 != 0"
FIX = "    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)"
FILES = {
    "leap.py": f"def is_leap(year):\n{BUG}\n",
    "test_leap.py": """\
import unittest

from leap import is_leap


class LeapYears(unittest.TestCase):
    def test_every_fourth_year(self):
        self.assertTrue(is_leap(2024))

    def test_centuries(self):
        self.assertFalse(is_leap(1900))
        self.assertTrue(is_leap(2000), "2000 was a leap year")
""",
}
TEST = ("python3", "-B", "-m", "unittest")
SECONDS_PER_WORD = 0.075


def perform(name: str | None, screen: Screen) -> bool:
    """Whether the test passes afterwards."""
    if not shutil.which("git"):
        raise SpawnFailed(f"The demo needs git, which is not on PATH. {GET_GIT}")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    for ending in signal.SIGTERM, signal.SIGHUP:  # clean up as after Ctrl-C
        signal.signal(ending, lambda *_: signal.raise_signal(signal.SIGINT))
    catalog = open_catalog()
    profile = _prepare(catalog, name, screen)
    argv = catalog.locate(profile, os.environ).argv
    bubblewraps = [copy.parent for copy in catalog.bubblewrap_copies(os.environ)]
    programs = [Path(argv[0]).parent, *node_directories(), *bubblewraps]
    with suppress(SandboxUnavailable):  # some systems grant namespaces to bubblewrap alone
        testing.loopback_only()

    screen.say(f"{profile.agent.title} fixes a failing test, in a temporary repository and in the sandbox.", "bold")
    screen.say("The agent and its tools are real. The model is scripted, so this needs no login and costs nothing.")
    screen.flush()
    with tempfile.TemporaryDirectory(prefix="hostler-demo-") as root, testing.ScriptedModel() as model:
        home = testing.IsolatedHome(Path(root), model.url, programs)
        config = f"[agents.{profile.name}]\ncommand = {json.dumps(argv, ensure_ascii=False)}\n"
        (home.hostler_home / "config.toml").write_text(config, "utf-8")
        for file, text in FILES.items():
            (home.workspace / file).write_text(text)
        model.script(*([*steps, Tokens(0, 0)] for steps in _script(home.workspace)))
        with home.active():
            failed_before = not _test_passes(home.workspace)
            asyncio.run(_converse(profile.name, home.workspace, screen))
            fixed = failed_before and _test_passes(home.workspace)

    screen.gap()
    if not fixed:
        screen.say("The test still fails. `hostler doctor` may know why.", "red", mark="✗")
        return False
    screen.say("hostler ran the test itself: it failed before, and it passes now.", "green", mark="✓")
    screen.say("The repository is deleted, and nothing is left running.")
    screen.gap()
    screen.say("Next, in a repository of yours and with your own login:")
    screen.advise(f'{_own_command()} run "Explain this project" -a {profile.name}', "bold", mark="$", mark_style="dim")
    return True


def _prepare(catalog: Catalog, name: str | None, screen: Screen) -> Profile:
    """The agent to show, installed. Where the system has no bubblewrap, Codex brings one."""
    if name and name.lower() not in BUILT_IN:
        raise Misuse(f"The demo has no script for {name!r}. Choose one of {', '.join(BUILT_IN)}.")
    try:
        LocalExecutor(bubblewrap=catalog.bubblewrap_copies(os.environ)).check_sandbox()
    except SandboxUnavailable:
        screen.say("This system has no bubblewrap for the sandbox. Codex ships a copy.", "dim")
        install(catalog.home, catalog.profile("codex").agent, screen)
        screen.gap()
    candidates = [catalog.profile(each) for each in ([name] if name else BUILT_IN)]
    for profile in candidates:
        with suppress(AgentNotFound):
            catalog.locate(profile, os.environ)
            return profile
    install(catalog.home, candidates[0].agent, screen)
    screen.gap()
    return candidates[0]


def _script(workspace: Path) -> list[list[Step]]:
    def say(text: str) -> Say:
        return Say(re.findall(r"\S+ ?", text), pace=SECONDS_PER_WORD)

    source, test = workspace / "leap.py", Shell(shlex.join(TEST))
    return [
        [say("I'll run the tests first, to see what fails."), test],
        [say("The year 2000 is not counted as a leap year. Let me read the code."), Read(source)],
        [say("It skips every century, but one in four is a leap year."), Edit(source, BUG, FIX)],
        [say("Now the tests again."), test],
        [say("Fixed. is_leap left out the rule that years divisible by 400 are leap years. Both tests pass.")],
    ]


async def _converse(agent: str, repository: Path, screen: Screen) -> None:
    transcript = Transcript(screen, str(repository))
    async with hostler.Host() as host:
        workspace = await host.workspace(repository)
        conversation = await workspace.conversation(agent=agent, approve="auto")
        async for event in await conversation.send(PROMPT):
            transcript.show(event)
            screen.flush()


def _test_passes(repository: Path) -> bool:
    return subprocess.run([sys.executable, *TEST[1:]], cwd=repository, capture_output=True).returncode == 0


def _own_command() -> str:
    """How to run this hostler from another directory. One in a checkout's environment is not on PATH."""
    program = Path(sys.executable).with_name("hostler")
    return "hostler" if shutil.which("hostler") or not program.exists() else shlex.quote(str(program))
