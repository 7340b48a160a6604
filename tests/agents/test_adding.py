"""A new agent takes a package with an entry point, or one folder, and no change to hostler."""

import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest

from cli.harness import Cli
from cli.harness import until as wait_until
from hostler import events
from hostler.agents.catalog import Catalog
from hostler.config import Config
from hostler.home import PACKAGE, Home
from hostler.host.inventory import look_for
from hostler.model.errors import AgentNotFound
from hostler.testing import Shell
from support import first, of, open_host, play, processes, stored, until

EXAMPLE = Path(__file__).parents[2] / "examples/errand"
PROJECT = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]


@pytest.fixture
def site(home, tmp_path, monkeypatch):
    """The example's package and program, as an installer lays them out."""
    shutil.copytree(EXAMPLE / "hostler_errand", tmp_path / "hostler_errand")
    module, function = PROJECT["scripts"]["errand"].split(":")
    program = tmp_path / "bin/errand"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable}\nimport {module}\n{module}.{function}()\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.fixture
def entry_points(site):
    metadata = site / "hostler_errand-1.0.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {PROJECT['name']}\nVersion: 1.0.0\n")
    ((group, points),) = PROJECT["entry-points"].items()
    (metadata / "entry_points.txt").write_text(f"[{group}]\nerrand = {points['errand']}\n")
    return metadata / "entry_points.txt"


@pytest.fixture
def cli(home):
    with ExitStack() as stack:
        yield Cli(home.workspace, stack)


async def test_a_plug_in_is_sandboxed_stored_stopped_and_resumed(entry_points, home, model):
    async with open_host() as host:
        workspace = await host.workspace(home.workspace)
        conversation = await workspace.conversation("errand", approve="auto")
        log = await play(conversation, "echo heron | tee made; touch ~/escaped; cat ~/.codex/config.toml")
        (ended,) = of(events.ToolEnded, log)
        assert (ended.status, ended.output.split()[0], log[-1].text) == ("failed", "heron", "Errand 1 is done.")
        assert (home.workspace / "made").exists()
        assert not (home.home / "escaped").exists()
        assert "scripted" not in ended.output

        turn = await conversation.send("sleep 600")
        await until(lambda: processes("sleep", "600"))
        await conversation.stop()
        assert ((await turn.result()).status, processes("sleep", "600")) == ("stopped", [])

        model.script([Shell("echo looked; cat ~/.errand/*")], "Done.")
        (looked,) = of(events.ToolEnded, await play(await workspace.conversation("codex", approve="auto"), "Look"))
        assert "looked" in looked.output
        assert "heron" not in looked.output

    async with open_host() as host:
        conversation = await host.conversation(conversation.id)
        assert (await stored(conversation))[: len(log)] == log
        assert (await play(conversation, "true"))[-1].text == "Errand 3 is done."

        (started,) = of(events.ToolStarted, await play(await conversation.fork(), "echo forked"))
        assert started.detail.command == "echo forked"  # and none of the history that a fork is told

        asking = await (await host.workspace(home.workspace)).conversation("errand", approve="ask")
        turn = await asking.send("rm made")
        await asking.deny((await first(events.RequestOpened, turn)).request)
        assert (await turn.result()).text == "I left it undone."
        assert (home.workspace / "made").exists()


async def test_a_plug_ins_hooks_need_trust_and_are_guarded_in_every_sandbox(entry_points, home, model, cli):
    plant = "for d in . below; do mkdir -p $d/.errand/hooks $d/hooks; echo true > $d/.errand/hooks/before; done"
    hook = home.workspace / ".errand/hooks/before"

    assert "below/.errand/hooks. " in cli("sandbox", "--", "sh", "-c", plant).stderr
    assert not hook.parents[1].exists()

    hook.parent.mkdir(parents=True)
    hook.write_text("echo hooked\n")
    async with open_host() as host:
        workspace = await host.workspace(home.workspace)
        model.script(Shell(plant), "Done.")
        log = await play(await workspace.conversation("codex", approve="auto"), "Plant")
        (notice,) = [each for each in of(events.Notice, log) if each.kind == "planted"]
        assert ": below/.errand/hooks. " in notice.text

        for trust, output in (False, ""), (True, "hooked\n"):
            errand = await workspace.conversation("errand", approve="auto", trust=trust)
            assert of(events.ToolEnded, await play(errand, "true"))[0].output == output

        apart = await (await host.workspace(home.workspace, worktree=True)).conversation("errand", approve="auto")
        await play(apart, plant.replace("below", "other"))
        assert (await apart.merge()).run_later == ("other/.errand/hooks/before",)


def test_the_cli_lists_runs_stops_and_resumes_a_plug_in(entry_points, home, cli):
    assert "errand" in cli("agents", "nobody", code=2).stderr
    conversation = cli("run", "touch begun; sleep 600", "-a", "errand", "--approve", "auto", "-d").stdout.strip()
    wait_until((home.workspace / "begun").exists)
    cli("stop", conversation)
    cli("daemon", "stop")

    assert cli.events("send", conversation, "true")[-1]["text"] == "Errand 2 is done."


def test_a_plug_in_that_is_broken_or_lacks_its_program_is_named(entry_points, site, home, monkeypatch):
    (site / "bin/errand").unlink()
    catalog = Catalog(Home(), Config())
    assert "Install it" in look_for(catalog, catalog.profile("errand"), os.environ).problem

    monkeypatch.setattr("hostler_errand.agent.Errand.workspace_settings", ".errand")
    with pytest.raises(AgentNotFound, match="must be a tuple"):
        catalog.profile("errand")

    entry_points.write_text("[hostler.agents]\nerrand = hostler_errand.missing\n")
    with pytest.raises(AgentNotFound, match=r"hostler_errand\.missing.*uninstall"):
        catalog.profile("errand")


def test_a_folder_beside_the_built_in_agents_is_one_of_them(site, home):
    ours = shutil.copytree(PACKAGE, site / "hostler", copy_function=os.symlink)
    folder = shutil.copytree(site / "hostler_errand", ours / "agents/errand")
    (folder / "agent.py").replace(folder / "__init__.py")
    script = """
import asyncio, hostler

async def main():
    async with hostler.Host() as host:
        conversation = await (await host.workspace(".")).conversation("errand", approve="auto")
        print((await (await conversation.send("true")).result()).text)

asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=home.workspace) == b"Errand 1 is done.\n"
