"""A conversation that gets a spare cannot be told from one that starts its own agent."""

import asyncio
import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

import hostler
from hostler import protocol as ops
from hostler.home import Home
from hostler.host import premises, spares
from hostler.host.service import open_service
from hostler.model.events import Notice, decode_event
from hostler.model.prompts import Prompt
from hostler.model.settings import Settings
from hostler.testing import Gate, Shell
from support import of, play, processes, until

SKILL = "---\nname: knots\ndescription: Ties a bowline.\n---\nUp the hole.\n"
READ_AT_START = {
    "claude": (
        *("~/.claude/settings.json", "~/.claude/CLAUDE.md", "~/.claude/skills/knots/SKILL.md", "~/.claude.json"),
        *("~/.claude/.credentials.json", "~/imported twice.md", "../CLAUDE.md", ".claude/rules/a.md", "untracked"),
    ),
    "codex": (
        *("~/.codex/config.toml", "~/.codex/auth.json", "~/.codex/rules/a.rules", "~/.codex/.env", ".codex/rules"),
        "../.git/config",
    ),
    "opencode": (
        *("~/.config/opencode/opencode.json", "~/.config/opencode/agents/a.md", "~/.local/share/opencode/auth.json"),
        *("~/.claude/skills/knots/SKILL.md", ".agents/skills/knots/SKILL.md", "AGENTS.md", "opencode.json"),
    ),
}


class Bench:
    def __init__(self, service, home, model):
        self.service, self.spares, self.home, self.model = service, service.core.spares, home, model

    async def send(self, agent, env=(), **settings):
        env = os.environ | dict(env)
        info = await self.service.call(ops.Create(str(self.home.workspace), Settings(agent=agent, **settings), env))
        return info.id, await self.service.call(ops.Send(info.id, Prompt("Hi"), env))

    async def finish(self, id, sent):
        pages = self.service.stream(ops.Events(id, sent.after, until_turn=sent.turn))
        log = [decode_event(body) async for page in pages for body in page]
        assert log[-1].status == "completed", log[-1]
        return log

    async def converse(self, agent, env=(), **settings):
        """Whether it had a spare, and all that the model and the user were told."""
        earlier = {process.pid for process in processes()}
        id, sent = await self.send(agent, env, **settings)
        notices = [notice.text for notice in of(Notice, await self.finish(id, sent))]
        had_spare = self.service.core.find(id).slot.live.root in earlier
        await self.service.call(ops.Close(id))
        body = {k: v for k, v in self.model.requests[-1].body.items() if not k.endswith("metadata")}
        ids = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\"create_time\": [\d.]+"
        return had_spare, (re.sub(ids, "", json.dumps(body, indent=1)).splitlines(), notices)

    async def spare(self):
        await until(lambda: [each.ready for each in self.spares.infos()] == [True])

    def write(self, name, text):
        path = self.home.home / name[2:] if name.startswith("~/") else self.home.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text)

    def git(self, *words):
        return subprocess.check_output(["git", *words], cwd=self.home.workspace, text=True)

    def native_sessions(self):
        found = [*self.home.home.glob(".claude/projects/*/*.jsonl"), *self.home.home.glob(".codex/sessions/**/*.jsonl")]
        for path in self.home.home.glob(".local/share/opencode/opencode.db"):
            with closing(sqlite3.connect(path)) as database:
                found += database.execute("SELECT id FROM session")
        return len(found)


@pytest.fixture
async def bench(home, model, monkeypatch):
    monkeypatch.delenv(spares.SWITCH)
    monkeypatch.setattr(spares, "QUIET_SECONDS", 0.05)
    async with open_service(Home()) as service:
        service.core.spares.enabled = True
        yield Bench(service, home, model)


async def test_the_model_hears_the_same_from_a_spare_as_from_a_cold_start(bench, agent, model):
    bench.write("AGENTS.md", "Be brief.\n")
    bench.write("opencode.json", "{}")  # with the next two, each agent has something to leave out, and says so
    bench.write(".claude/settings.json", "{}")
    bench.write(".codex/config.toml", "")
    had_spare, cold = await bench.converse(agent)
    assert not had_spare and "Be brief." in model.requests[-1].text and cold[1]
    status = bench.git("status", "--porcelain")

    await bench.spare()
    assert (len(model.requests), bench.native_sessions()) == (1, 1)
    assert bench.git("status", "--porcelain") == status
    assert await bench.converse(agent, {"OLDPWD": "/", "SHLVL": "7"}) == (True, cold)
    assert bench.native_sessions() == 2


@pytest.mark.parametrize("agent", ["claude", "codex"])
async def test_edits_made_while_a_spare_waits_reach_the_model(bench, agent, model):
    await bench.converse(agent)
    await bench.spare()
    bench.write("AGENTS.md", "Speak in verse.\n")
    for folder in ".claude", ".agents":
        bench.write(f"~/{folder}/skills/knots/SKILL.md", SKILL)
    bench.git("checkout", "-qb", "poetry")

    had_spare, told = await bench.converse(agent)
    assert had_spare == (agent == "codex")  # which reads these only for a thread
    assert "Speak in verse." in model.requests[-1].text and "knots" in model.requests[-1].text
    await bench.spares.close()
    assert await bench.converse(agent) == (False, told)


async def test_each_file_that_an_agent_reads_at_its_start_counts(bench, agent, home):
    bench.write("CLAUDE.md", "See @docs/style.md.\n")
    bench.write("docs/style.md", "And @~/imported\\ twice.md\n")
    (program := home.home / "program").write_text("#!/bin/sh\n")
    program.chmod(0o755)
    (home.hostler_home / "config.toml").write_text(f'[agents.{agent}]\ncommand = ["{program}"]')
    root = str(home.workspace)
    recipe = bench.service.core.launcher.bind(bench.service.core.new_record(root, root, Settings(agent=agent)), None)
    inputs = recipe.profile.agent.inputs(recipe.launch)

    for name in "~/program", *READ_AT_START[agent]:
        before = await premises.on_disk(recipe, inputs)
        assert await premises.on_disk(recipe, inputs) == before
        bench.write(name, "\n")
        assert await premises.on_disk(recipe, inputs) != before, name


async def test_a_spare_is_not_used_after_a_change_of_settings_environment_or_policy(bench, home):
    def replace_workspace():
        shutil.copytree(home.workspace.rename(home.tmp / "old"), home.workspace)
        return {}

    config = home.hostler_home / "config.toml"
    changes = [
        lambda: {"instructions": "Be brief."},
        lambda: {"env": {"COLOUR": "red"}},
        lambda: config.write_text(f'[sandbox]\nhidden = ["{home.tmp}"]\n') and {},
        lambda: bench.write("~/.codex/config.toml", "# edited\n") or {},
        lambda: bench.git("config", "user.name", "Another") or {},  # it replaces a file that the sandbox guards
        replace_workspace,
    ]
    await bench.converse("codex")
    for change in changes:
        await bench.spare()
        difference = change()
        assert not (await bench.converse("codex", **difference))[0]
        if difference:
            await bench.spares.vacate()
            await bench.converse("codex")


@pytest.mark.parametrize(
    ("agent", "file", "text"),
    [
        ("claude", ".claude/settings.json", '{"hooks": {"SessionStart": [{}]}}'),
        ("claude", ".claude/settings.json", '{"enabledPlugins": {"a@b": true}}'),
        ("claude", ".claude.json", '{"mcpServers": {"a": {}}}'),
        ("opencode", ".config/opencode/opencode.jsonc", '{"mcp": {}}'),
        ("opencode", ".config/opencode/plugins/a.js", ""),
    ],
)
async def test_no_agent_is_started_ahead_whose_start_runs_the_users_programs(bench, home, agent, file, text):
    root = str(home.workspace)
    recipe = bench.service.core.launcher.bind(bench.service.core.new_record(root, root, Settings(agent=agent)), None)
    assert recipe.profile.agent.inputs(recipe.launch)

    (home.home / file).parent.mkdir(exist_ok=True)
    (home.home / file).write_text(text)
    assert recipe.profile.agent.inputs(recipe.launch) is None


async def test_spares_wait_for_quiet_are_few_and_leave_nothing(bench, home, model, monkeypatch):
    monkeypatch.setattr(spares, "BUSY_SECONDS", 600)
    (home.hostler_home / "config.toml").write_text("spares = 1")
    bench.write("~/.codex/config.toml", f'[mcp_servers.a]\ncommand = "sh"\nargs = ["-c", "echo >>{home.workspace}/n"]')
    model.script([gate := Gate(), "Done."])
    held, sent = await bench.send("claude")
    await gate.reached()
    await bench.converse("codex")
    assert bench.spares.infos() == ()

    gate.open()
    await bench.finish(held, sent)
    await bench.service.call(ops.Close(held))
    await bench.spare()
    assert [each.agent for each in bench.spares.infos()] == ["claude"] and bench.service.core.idle

    monkeypatch.setattr(spares, "MAX_SECONDS", 1)
    await bench.converse("codex")
    starts = (home.workspace / "n").read_text()
    await until(lambda: [each.agent for each in bench.spares.infos()] == ["codex"])
    await until(lambda: not processes() and not (home.workspace / ".claude").exists())
    assert (home.workspace / "n").read_text() == starts
    assert sorted(os.listdir(home.workspace)) == [".git", "README.md", "n"]
    assert len(os.listdir(home.hostler_home / "exchange")) == 3
    assert os.listdir(home.home / ".claude/tasks") == []


async def test_a_turn_that_waits_for_an_answer_holds_no_spare_back_for_long(bench, model, monkeypatch):
    monkeypatch.setattr(spares, "BUSY_SECONDS", 1)
    model.script(Shell("touch asked"))
    id, _ = await bench.send("codex", approve="ask")
    await until(lambda: bench.service.core.find(id).state == "waiting")
    await bench.converse("codex")

    await bench.spare()
    assert (await bench.converse("codex"))[0] and bench.service.core.find(id).state == "waiting"


async def test_the_daemon_shows_its_spare_and_ends_it_once_the_workspace_is_left(home, model, monkeypatch):
    def command(*words):
        return subprocess.check_output(["hostler", *words], cwd=home.workspace, stdin=subprocess.DEVNULL, text=True)

    def is_clean():
        return sorted(os.listdir(home.workspace)) == [".git", "README.md"]

    async def converse(*, close):
        await play(conversation := await (await host.workspace(home.workspace)).conversation("codex"), "Hi")
        if close:
            await conversation.close()
        while [each.ready for each in (await conversation._link.call(ops.DaemonStatus())).spares] != [True]:
            await asyncio.sleep(0.05)
        return conversation.id

    monkeypatch.delenv(spares.SWITCH)
    async with hostler.connect() as host:
        for word in "rm", "close":
            command(word, await converse(close=True))
            assert is_clean()
        await converse(close=True)
    await until(is_clean)

    async with hostler.connect() as host:
        id = await converse(close=False)
    assert f"spare codex in {home.workspace}: ready" in command("daemon", "status")  # it has a live neighbour
    command("archive", id)
    await until(is_clean)
