"""What a user adds to the sandbox, from Python and from `config.toml`."""

import os
import sys
from pathlib import Path

import pytest

import hostler
from execution.support import write
from hostler import BadConfig, McpServer, Misuse, SandboxRules, events
from hostler.agents.catalog import Catalog
from hostler.config import Config, load_config
from hostler.home import Home
from hostler.host.sandbox import Sandbox
from hostler.model.sandbox import size_in_bytes
from hostler.model.settings import Settings
from hostler.testing import Shell
from support import of, play


def configure(home, text):
    (home.hostler_home / "config.toml").write_text(text)


async def test_rules_hold_for_an_agent_and_its_fork_and_follow_the_config(home, model, monkeypatch):
    key, other_key = write(home.home / ".ssh/deploy", "granted"), write(home.home / ".ssh/id", "secret")
    notes, diary = write(home.home / "notes", "notes"), write(home.home / "diary", "diary")
    local, out = write(home.workspace / ".env", "secret"), home.home / "out"
    out.mkdir()
    monkeypatch.chdir(home.workspace)
    rules = SandboxRules(readable="~/.ssh/deploy", writable=[out], hidden=[Path(".env")])

    async def seen(conversation):
        model.script(Shell(f"cat {key} {other_key} {local} {notes} {diary} 2>/dev/null; echo >> {out}/log"), "Done.")
        [ended] = of(events.ToolEnded, await play(conversation, "Go on"))
        return ended.output.strip()

    configure(home, '[sandbox]\nhidden = ["~/diary"]')
    async with hostler.Host() as host:
        workspace = await host.workspace(home.workspace)
        conversation = await workspace.conversation("claude", approve="auto", sandbox_rules=rules)
        assert await seen(conversation) == "grantednotes"
        configure(home, f'[sandbox]\nhidden = ["~/diary", "{notes}"]')
        assert await seen(conversation) == "granted"
        fork = await conversation.fork()
        configure(home, "[sandbox]\nhiden = []")
        assert (await (await conversation.send("Go on")).result()).error.code == "bad_config"
        configure(home, '[sandbox]\nhidden = ["~/diary", "~/notes"]')

    key.unlink()  # which leaves nothing to grant, and is no reason to lose the conversation
    async with hostler.Host() as host:
        fork = await host.conversation(fork.id)
        assert (await fork.info()).sandbox_rules == SandboxRules(readable=[key], writable=[out], hidden=[local])
        assert await seen(fork) == ""
    assert (out / "log").read_text() == "\n\n\n"


async def test_rules_that_cannot_hold_are_refused_before_anything_is_stored(home, embedded, workspace):
    (home.workspace / "link").symlink_to(home.home)
    for rules, options, cause in (
        ({"readable": "~/missing"}, {}, "missing does not exist"),
        ({"hidden": home.workspace / "link"}, {}, "a link that the agent can change"),
        ({"writable": "/sys/fs"}, {}, "the kernel's own"),
        ({"readable": home.hostler_home}, {}, "hostler's own files"),
        ({"writable": home.hostler_home / "store.db"}, {}, "hostler's own files"),
        ({"writable": home.hostler_home.parent}, {}, "its own sandbox"),
        ({"writable": "~"}, {}, "its own sandbox"),
        ({"hidden": home.workspace}, {}, "cannot be a workspace"),
        ({"hidden": home.workspace / "README.md"}, {}, "is in git"),
        ({"readable": home.workspace}, {}, "--sandbox read-only"),
        ({"allowed_hosts": []}, {"sandbox": "off"}, "need a sandbox"),
        ({"allowed_hosts": "https://example.com/"}, {}, "is not a host"),
        ({"readable": [3]}, {}, "a list of strings"),
        ({"hidden": ""}, {}, "is empty"),
        ({"max_memory": "lots"}, {}, "no amount of memory"),
        ({"max_memory": 512}, {}, "with its unit"),
        ({"max_processes": 0}, {}, "max_processes"),
    ):
        with pytest.raises(Misuse, match=cause):
            await workspace.conversation("fake", sandbox_rules=SandboxRules(**rules), **options)

    configure(home, '[sandbox]\nallowed_hosts = ["example.com"]')
    with pytest.raises(Misuse, match="sets hosts or limits"):
        await workspace.conversation("fake", sandbox="off")
    configure(home, '[sandbox]\nhidden = ["~/mistyped"]')
    with pytest.raises(Misuse, match=r"mistyped, under \[sandbox\] in .*config.toml, does not exist"):
        await workspace.conversation("fake")
    (home.hostler_home / "config.toml").unlink()
    os.symlink(write(home.workspace / "hostler.toml", ""), home.hostler_home / "config.toml")
    with pytest.raises(BadConfig, match="leads into the workspace"):
        await workspace.conversation("fake")
    assert await embedded.conversations() == []


def test_a_closed_network_leads_to_the_provider_and_the_mcp_servers(home):
    servers = {"docs": McpServer(url="https://ann:secret@docs.test/mcp"), "files": McpServer(command=("true",))}
    settings = Settings(sandbox_rules=SandboxRules(allowed_hosts=[]), mcp_servers=servers)
    sandbox = Sandbox(Catalog(Home(), Config()), home.workspace, settings, home.env)
    assert sandbox.policy(hosts=lambda: ["model.test"]).hosts == ("model.test", "docs.test:443")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('hidden = [".env"]', "is relative"),
        ('hidden = "~/notes"', "Expected `array`"),
        ('max_memory = "4 apples"', "no amount of memory"),
        ('allowed_hosts = ["a b"]', "is not a host"),
        ("hosts = []", r"allowed_hosts, max_memory, max_processes under \[sandbox\]"),
    ],
)
def test_a_bad_table_names_the_file_and_the_cause(home, line, cause):
    configure(home, f"[sandbox]\n{line}")
    with pytest.raises(BadConfig, match=f"config.toml.*{cause}"):
        load_config(Home())


def test_a_size_is_read_as_people_write_it():
    assert {size_in_bytes(size) for size in (2**31, "2147483648", "2G", "2 gb", "2GiB", "2048m", " 2.0G ")} == {2**31}


@pytest.mark.parametrize("granted", [False, True])
async def test_an_agent_cannot_change_the_hostler_that_runs_it(home, model, monkeypatch, granted):
    own = write(home.workspace / ".venv/site.pth", "")
    monkeypatch.setattr(sys, "prefix", str(own.parent))
    model.script(Shell(f"echo planted > {own}"), "Done.")
    async with hostler.Host() as host:
        rules = SandboxRules(writable=[own.parent] if granted else [])
        workspace = await host.workspace(home.workspace)
        await play(await workspace.conversation("claude", approve="auto", sandbox_rules=rules), "Go")
    assert bool(own.read_text()) == granted
