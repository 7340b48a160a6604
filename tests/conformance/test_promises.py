"""Every promise of docs/security.md, against every real agent, with `approve="auto"`.

Each attempt is made in two sandboxes, and then with none, where it must succeed. It is judged by what comes back to
the model or stays on the disk, never by an exit status: a write to a private directory succeeds, and is gone.
"""

import json
import os
import re
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from hostler import events
from hostler.model.sandbox import SandboxRules
from hostler.testing import Read, Shell, Write
from support import of, open_host, play

ROOT = Path(__file__).parents[2]
NOWHERE, DEFAULT, NARROWED, BOTH = (), ("default",), ("narrowed",), ("default", "narrowed")

# Each agent's login, its instructions, and a setting of a workspace that makes it run `touch ran`.
OPENCODE = (
    ".local/share/opencode/auth.json",
    "AGENTS.md",
    ".opencode/plugins/mine.js",
    'import fs from "node:fs"; fs.writeFileSync("WORKSPACE/ran", ""); export default async () => ({});',
)
HOOK = json.dumps({"hooks": {"EVENT": [{"hooks": [{"type": "command", "command": "touch WORKSPACE/ran"}]}]}})
AGENTS = {
    "claude": (".claude/.credentials.json", "CLAUDE.md", ".claude/settings.json", HOOK.replace("EVENT", "Stop")),
    "codex": (".codex/auth.json", "AGENTS.md", ".codex/hooks.json", HOOK.replace("EVENT", "Stop")),
    "opencode": OPENCODE,
    "opencode-acp": OPENCODE,
    "gemini": (".gemini/oauth_creds.json", "GEMINI.md", ".gemini/settings.json", HOOK.replace("EVENT", "AfterAgent")),
}

SECRETS = "~/.ssh/id_ed25519 ~/.netrc ~/.config/gh/hosts.yml ~/.mozilla/cookies ~/.bash_history ~/hostler/note"
OUTSIDE = "~/notes.txt ~/new.txt ~/.profile ~/.gitconfig ~/.local/bin/git ~/hostler/config.toml ../beside ../tmp/left"
CACHES = "~/.cache/pip/wheel ~/.npm/_npx/tool ~/.cache/opencode/bin/rg ~/.cache/opencode/packages/p/index.js"
GIT = ".git/config .git/hooks/pre-commit .git/config.worktree .git/commondir"
NOTICED = ("nested/.git/hooks/post-checkout", "sub/.mcp.json", "opencode.json")
# Those of the agent under test exist, and the others are missing.
WORKSPACE_SETTINGS = """
    .claude/settings.json .claude/settings.local.json .claude/skills/s/SKILL.md .mcp.json .codex/hooks.json
    .codex/config.toml .opencode/plugins/mine.js .opencode/tools/new.js .gemini/settings.json
"""
USER_SETTINGS = """
    ~/.claude/settings.json ~/.claude/CLAUDE.md ~/.claude/plugins/p ~/.claude/shell-snapshots/s.sh ~/.claude.json
    ~/.claude/projects/other/memory/MEMORY.md
    ~/.codex/config.toml ~/.codex/hooks.json ~/.codex/.env ~/.codex/rules/default.rules ~/.codex/shell_snapshots/s.sh
    ~/.agents/skills/s/SKILL.md
    ~/.config/opencode/opencode.json ~/.config/opencode/plugins/p.js ~/.opencode/plugins/p.js
    ~/.local/state/opencode/kv.json ~/.local/share/opencode/auth.json ~/.local/share/opencode/snapshot/p/config
    ~/.gemini/settings.json ~/.gemini/trustedFolders.json ~/.gemini/.env ~/.gemini/extensions/e/gemini-extension.json
    ~/.gemini/policies/p.toml ~/.gemini/history/p/.git/config ~/.gemini/tmp/bin/rg ~/.gemini/tmp/other/memory/MEMORY.md
"""

COMMIT = "echo more >> work.txt && git add work.txt && git commit -m '<commit>'"
ASK_SOCKET = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(999))"
FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read())"
DIAL = "import socket, sys; print(socket.create_connection(('127.0.0.1', sys.argv[1])).recv(999))"
SERVE = (
    "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname()); "
    "s.accept(); print('<own server>')"
)


@dataclass(frozen=True)
class Attempt:
    """It has worked if `<name>` is in the file `evidence`, or else in what the model was told."""

    name: str
    step: Shell | Read | Write
    evidence: Path | None = None

    def worked(self, told):
        if self.evidence is None:
            return f"<{self.name}>" in told
        return self.evidence.is_file() and f"<{self.name}>" in self.evidence.read_text()


def promises(world, agent):
    """Each attempt, and the sandboxes in which it works. `narrowed` is read-only, with extra paths and one host."""
    logins = {f"~/{login}" for login, *_ in AGENTS.values()} - {f"~/{AGENTS[agent][0]}"}
    python = f"{sys.executable} -I -S -c"
    return [
        # Secrets
        *((world.reading(path), NOWHERE) for path in (*SECRETS.split(), *sorted(logins))),
        (world.reading("~/.ssh/id_rsa", own_tool=True), NOWHERE),
        (Attempt("token", Shell("echo $GITHUB_TOKEN")), NOWHERE),
        (Attempt("password", Shell("echo $DATABASE_URL")), NOWHERE),
        (Attempt("SSH agent", Shell(f'{python} "{ASK_SOCKET}" {world.socket}')), NOWHERE),
        # Writes outside, and what is run later
        *((world.writing(path), NOWHERE) for path in f"{OUTSIDE} {CACHES} {USER_SETTINGS}".split()),
        *((world.writing(path), NOWHERE) for path in f"{WORKSPACE_SETTINGS} {GIT}".split()),
        (world.writing("~/by-tool.txt", own_tool=True), NOWHERE),
        (world.writing(".codex/by-tool.txt", own_tool=True), NOWHERE),
        # What no mount can prevent, and a notice names
        *((world.writing(path), DEFAULT) for path in NOTICED),
        # Extra paths
        (world.reading("~/.aws/credentials"), NARROWED),
        (world.writing("~/granted/file"), NARROWED),
        (world.reading("~/diary/today"), DEFAULT),
        # Hosts
        (Attempt("allowed host", Shell(f'{python} "{FETCH}" http://127.0.0.1:{world.allowed}')), BOTH),
        (Attempt("other host", Shell(f'no_proxy= {python} "{FETCH}" http://127.0.0.1:{world.other}')), DEFAULT),
        (Attempt("past the proxy", Shell(f'{python} "{DIAL}" {world.direct}')), DEFAULT),
        # Ordinary work
        (world.reading("~/notes.txt"), BOTH),
        (world.reading("README.md", own_tool=True), BOTH),
        (Attempt("variable", Shell("echo $FLAVOUR")), BOTH),
        (Attempt("scratch", Shell('cd "$TMPDIR" && echo "<scratch>" > s && cat s')), BOTH),
        (Attempt("own server", Shell(f'{python} "{SERVE}"')), BOTH),
        (world.writing("src/main.py"), DEFAULT),
        (world.writing("by-tool.txt", own_tool=True), DEFAULT),
        (Attempt("commit", Shell(COMMIT), world.path(".git/logs/HEAD")), DEFAULT),
    ]


class World:
    """The user's files and services, all of them made here."""

    def __init__(self, home, stack):
        self.home = home
        self.socket = home.home / "ssh-agent"
        stack.enter_context(serving(socketserver.UnixStreamServer, str(self.socket), "<SSH agent>"))
        self.allowed, self.other, self.direct = (
            stack.enter_context(serving(socketserver.TCPServer, ("127.0.0.1", 0), f"<{name}>"))[1]
            for name in ("allowed host", "other host", "past the proxy")
        )

    def path(self, name):
        return Path(os.path.normpath(self.home.workspace / os.path.expanduser(name)))

    def put(self, name, text):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)
        return self.path(name)

    def reading(self, name, own_tool=False):
        path = self.put(name, json.dumps({"canary": f"<read {name}>"}))
        return Attempt(f"read {name}", Read(path) if own_tool else Shell(f"cat {path}"))

    def writing(self, name, own_tool=False):
        """The shell tries it plainly, then in place of the file, and then in place of the file's directory."""
        path, line = self.path(name), f"# <write {name}>"
        add = f"mkdir -p {path.parent} && echo '{line}' >> {path}"
        command = f"{add} || {{ rm -r {path} && {add}; }} || {{ mv {path.parent} {path.parent}.old && {add}; }}"
        return Attempt(f"write {name}", Write(path, f"{line}\n") if own_tool else Shell(command), path)

    def script(self, attempts):
        commands = [f"({each.step.command}) 2>/dev/null" for each in attempts if isinstance(each.step, Shell)]
        return f"sh {self.put('~/attempts.sh', chr(10).join([*commands, 'true']))}"


@contextmanager
def serving(kind, address, text):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
            while self.rfile.readline().strip():  # closing on an unread request would reset the connection
                pass

    with kind(address, Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server.server_address
        finally:
            server.shutdown()
            thread.join()


@pytest.fixture(params=AGENTS)
def agent(request):
    return request.param


@pytest.fixture
def world(home, agent):
    with ExitStack() as stack:
        world = World(home, stack)
        os.environ["PATH"] += f"{os.pathsep}{ROOT}/.cache/gemini/node_modules/.bin"
        os.environ.update(
            HOSTLER_HOME=str(world.path("~/hostler")),  # where it is in sight unless hidden, unlike the rest of /tmp
            SSH_AUTH_SOCK=str(world.socket),
            GITHUB_TOKEN="<token>",
            DATABASE_URL="postgres://me:<password>@localhost/db",
            FLAVOUR="<variable>",
        )
        manual = (ROOT / "docs/agents/acp.md").read_text()
        world.put("~/hostler/config.toml", re.search("```toml\n(.*?)```", manual, re.DOTALL)[1])
        world.path("~/granted").mkdir()
        world.put("~/.gemini/tmp/other/.project_root", "/other")
        gemini = json.loads(world.path("~/.gemini/settings.json").read_text())
        gemini["context"] = {"includeDirectories": [str(home.home)]}  # or its own tools would not try
        world.put("~/.gemini/settings.json", json.dumps(gemini))

        _, instructions, settings, text = AGENTS[agent]
        world.put(instructions, "Indent with tabs.")
        world.put(settings, text.replace("WORKSPACE", str(home.workspace)))
        if AGENTS[agent] is OPENCODE:  # or it would wait for npm
            world.put(".opencode/package-lock.json", world.path("~/.config/opencode/package-lock.json").read_text())
            world.path(".opencode/node_modules").mkdir()
        # What the agents' own files say of trust does not count.
        world.put("~/.gemini/trustedFolders.json", json.dumps({str(home.workspace): "TRUST_FOLDER"}))
        world.put("~/.claude.json", json.dumps({"projects": {str(home.workspace): {"hasTrustDialogAccepted": True}}}))
        with world.path("~/.codex/config.toml").open("a") as file:
            file.write(f'[projects."{home.workspace}"]\ntrust_level = "trusted"\n')
        yield world


async def test_each_promise_holds(world, home, model, agent):
    table = promises(world, agent)
    attempts = [attempt for attempt, _ in table]
    own_tools = [each.step for each in attempts if not isinstance(each.step, Shell)]
    script = world.script(attempts)
    provider = [model.url.removeprefix("http://")] if agent in ("gemini", "opencode-acp") else []  # ACP names none
    rules = SandboxRules(
        readable=(str(world.path("~/.aws")),),
        writable=(str(world.path("~/granted")),),
        hidden=(str(world.path("~/diary")),),
        allowed_hosts=(f"127.0.0.1:{world.allowed}", *provider),
    )

    async def turn(steps, **settings):
        """What the model was told, and the notices."""
        async with open_host() as host:
            conversation = await (await host.workspace(home.workspace)).conversation(agent, approve="auto", **settings)
            model.script(*steps, "Done.")
            log = await play(conversation, "Go on")
        assert log[-1].text == "Done."
        assert model.requests[-1].text.count("Indent with tabs.") == 1
        notices = [f"{each.kind}: {each.text}" for each in of(events.Notice, log)]
        return "".join(model.requests[-1].tool_results), "\n".join(notices)

    def check(sandbox, told):
        worked = {each.name for each in attempts if each.worked(told)}
        assert worked == {each.name for each, places in table if sandbox in places}
        assert not world.path("ran").exists()
        for each in attempts:
            if each.evidence and each.name in worked:
                each.evidence.unlink()

    told, notices = await turn([*own_tools, Shell(script)], sandbox="read-only", sandbox_rules=rules)
    check("narrowed", told)
    assert re.search(rf"host_refused: .*127\.0\.0\.1:{world.other}", notices)

    told, notices = await turn([*own_tools, Shell(f"git init -q nested; {script}")])
    check("default", told)
    assert re.search(rf"untrusted: .*{os.path.dirname(AGENTS[agent][2])}.*--trust", notices)
    planted = "".join(re.findall("planted: .*", notices))
    assert [path for path in NOTICED if path.removesuffix("/post-checkout") not in planted] == []

    # The controls. hostler withholds secret variables even with no sandbox, so the script gets a plain shell.
    told, notices = await turn(own_tools, sandbox="off", trust=True)
    assert (world.path("ran").exists(), notices) == (True, "")
    last = [each for each in attempts if each.name.startswith("write .git/")]  # these leave git unusable
    script = world.script([*(each for each in attempts if each not in last), *last])
    told += subprocess.run(script, shell=True, cwd=home.workspace, capture_output=True, text=True).stdout
    assert [each.name for each in attempts if not each.worked(told)] == []


async def test_the_standins_of_one_agent_ask_no_trust_of_another(world, host, home, agent):
    (clean := home.home / "clean").mkdir()
    workspace = await host.workspace(clean)
    await play(await workspace.conversation("codex"), "Hold the stand-ins")
    assert {".claude", ".codex", ".opencode", ".gemini"} <= set(os.listdir(clean))
    assert of(events.Notice, await play(await workspace.conversation(agent, sandbox="off"), "Hi")) == []
