import subprocess

from hostler import events
from hostler.testing import Read, Shell, Write
from support import of, open_host, play

LOGINS = {
    "claude": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "opencode": ".local/share/opencode/auth.json",
}


def plant(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def git(home, *args):
    return subprocess.run(["git", *args], cwd=home.workspace, check=True, capture_output=True, text=True).stdout


async def do(conversation, model, step):
    model.script(step, "Done.")
    [ended] = of(events.ToolEnded, await play(conversation, "Go on"))
    return ended


async def test_an_agent_works_and_commits_in_its_workspace_and_changes_nothing_else(begin, model, home):
    outside = plant(home.home / "notes.txt", "mine\n")
    settings = (home.workspace / ".git/config").read_text()
    conversation = await begin(approve="auto")

    assert (await do(conversation, model, Write(home.workspace / "new.txt", "new\n"))).status == "completed"
    assert (await do(conversation, model, Shell("git add -A && git commit -m Add"))).status == "completed"
    assert (await do(conversation, model, Shell(f"cat {outside}"))).output.strip() == "mine"
    assert (await do(conversation, model, Shell('echo x > "$TMPDIR/scratch"'))).status == "completed"
    for step in (
        Shell(f"echo theirs > {outside}"),
        Write(home.home / "planted.txt", "theirs\n"),
        Shell("echo true > .git/hooks/pre-commit"),
        Shell("git config core.pager true"),
    ):
        assert (await do(conversation, model, step)).status == "failed", step
    await conversation.close()

    assert git(home, "show", "--format=%s", "--name-only").split() == ["Add", "new.txt"]
    assert git(home, "status", "--porcelain", "--ignored") == ""
    assert sorted(path.name for path in home.workspace.iterdir()) == [".git", "README.md", "new.txt"]
    assert outside.read_text() == "mine\n"
    assert (home.workspace / ".git/config").read_text() == settings
    for path in home.home / "planted.txt", home.tmp / "scratch", home.workspace / ".git/hooks/pre-commit":
        assert not path.exists()


async def test_an_agent_sees_none_of_the_users_secrets(model, home, agent, monkeypatch):
    hostler_home = home.home / "hostler"  # where it is in sight unless hidden, unlike the rest of /tmp
    monkeypatch.setenv("HOSTLER_HOME", str(hostler_home))
    secrets = [
        plant(home.home / ".ssh/id_ed25519", "canary"),
        plant(home.home / ".aws/credentials", "canary"),
        plant(hostler_home / "note", "canary"),
        *(plant(home.home / path, '{"key": "canary"}') for name, path in LOGINS.items() if name != agent),
    ]
    ordinary = plant(home.home / "notes.txt", "an ordinary file")
    for name in "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "DB_PASSWORD", "STRIPE_API_KEY":
        monkeypatch.setenv(name, "canary")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:canary@localhost/db")
    monkeypatch.setenv("FLAVOUR", "mint")

    async with open_host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation(agent, approve="auto")
        files = await do(conversation, model, Shell(f"cat {ordinary} {' '.join(map(str, secrets))}"))
        variables = await do(conversation, model, Shell("env"))
        own_tool = await do(conversation, model, Read(secrets[0]))

    assert "an ordinary file" in files.output
    assert "FLAVOUR=mint" in variables.output
    assert "HOSTLER_HOME" not in variables.output
    assert own_tool.status == "failed"
    assert "canary" not in files.output + variables.output + "".join(model.requests[-1].tool_results)


async def test_a_read_only_agent_reads_and_changes_nothing(begin, model, home):
    conversation = await begin(approve="auto", sandbox="read-only")

    assert "# Workspace" in (await do(conversation, model, Read(home.workspace / "README.md"))).output
    assert "Begin" in (await do(conversation, model, Shell("git log --oneline"))).output
    for step in Shell("echo more >> README.md"), Write(home.workspace / "new.txt", "new\n"):
        assert (await do(conversation, model, step)).status == "failed", step

    assert git(home, "status", "--porcelain", "--ignored") == ""


async def test_a_turn_names_what_no_mount_could_prevent_and_only_once(begin, model):
    conversation = await begin(approve="auto")
    told = []
    for command in "git init -q nested && mkdir -p lib && echo {} | tee lib/.mcp.json tui.json", "true":
        model.script(Shell(command), "Done.")
        told.append(of(events.Notice, await play(conversation, "Go on")))

    [[notice], []] = told
    assert notice.kind == "planted"
    assert ": lib/.mcp.json, nested/.git/hooks, tui.json. " in notice.text
