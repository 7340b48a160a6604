"""A conversation's shell, over each kind of link."""

import asyncio
import os
import subprocess
from contextlib import aclosing

import msgspec
import pytest

import hostler
from hostler import protocol as ops
from hostler.host import terminals
from support import PATIENCE, processes, until

decode = msgspec.json.Decoder(ops.item_type(ops.ReadTerminal)).decode


class Screen:
    def __init__(self, link, terminal):
        self.link, self.id, self.end = link, terminal.id, 0

    @classmethod
    async def open(cls, host, conversation, shell="/bin/sh", **variables):
        environment = {**os.environ, "SHELL": shell, **variables}
        return cls(host._link, await host._link.call(ops.OpenTerminal(conversation.id, 100, 30, environment)))

    async def type(self, keys):
        await self.link.call(ops.WriteTerminal(self.id, keys.encode()))

    async def messages(self, after):
        async with asyncio.timeout(PATIENCE), aclosing(self.link.stream(ops.ReadTerminal(self.id, after))) as pages:
            async for page in pages:
                for line in page:
                    yield decode(line)

    async def read(self, wanted):
        """Up to `wanted`, with a new reader each time, as after a page's reload."""
        seen = b""
        async with aclosing(self.messages(self.end)) as messages:
            async for message in messages:
                seen, self.end = seen[-(2**16) :] + message.data, message.end
                if wanted.encode() in seen:
                    return seen.decode(errors="replace")
        raise AssertionError(seen)

    async def run(self, command):
        await self.type(f"{command}; echo FINI''SHED\n")
        return await self.read("FINISHED")

    async def rest(self, after=0):
        return [message async for message in self.messages(after)]


async def begin(host, home, **settings):
    return await (await host.workspace(home.workspace)).conversation("claude", **settings)


async def test_a_shell_runs_in_the_sandbox_without_credentials_and_outlives_its_readers(host, home):
    secret = home.workspace.parent / "hidden"
    secret.write_text("very-secret")
    rules = hostler.SandboxRules(hidden=(str(secret),))
    conversation = await begin(host, home, sandbox_rules=rules, env={"MINE": "kept", "MY_API_KEY": "withheld"})
    screen, twin = await asyncio.gather(*(Screen.open(host, conversation, "/bin/bash") for _ in "ab"))
    assert screen.id == twin.id

    shown = await screen.run(f"X=4; pwd; stty size; env; cat {secret}; touch made ~/outside; echo bash$BASH_VERSION")
    assert all(each in shown for each in (f"{home.workspace}\r", "30 100", "MINE=kept", "TERM=xterm-256color"))
    assert not any(each in shown for each in ("very-secret", "withheld", os.environ["ANTHROPIC_API_KEY"], "bash\r\nF"))
    assert (home.workspace / "made").exists()
    assert not os.path.exists(os.path.expanduser("~/outside"))

    await host._link.call(ops.ResizeTerminal(screen.id, 61, 17))
    assert "17 61\r\nx4" in await screen.run("stty size; echo x$X")

    await screen.type("sleep 7001\n")
    await until(lambda: processes("sleep", "7001"))
    await screen.type("\x1a")
    await screen.read("Stopped")
    await screen.run("bg")

    await screen.type("exit 3\n")
    one, other = await asyncio.gather(screen.rest(), twin.rest())
    whole = b"".join(message.data for message in one[:-1])
    assert whole == b"".join(message.data for message in other[:-1])
    assert (len(whole), one[-1]) == (one[-2].end, ops.TerminalExited(3))
    assert (await screen.rest(5))[0].data == whole[5:]
    assert not processes("sleep", "7001")
    with pytest.raises(hostler.InvalidState, match="has ended"):
        await screen.type("x")
    with pytest.raises(hostler.Misuse, match="only"):
        await screen.rest(len(whole) + 1)


@pytest.mark.limit("host.terminals:MAX_UNREAD_INPUT SCROLLBACK_BYTES")
async def test_a_flood_keeps_a_bounded_scroll_back_and_yields_to_ctrl_c(host, home):
    screen = await Screen.open(host, await begin(host, home, sandbox="off"))
    async with aclosing(screen.messages(0)) as stalled:
        await anext(stalled)
        await screen.type(f"yes {'y' * 200}\n")
        while screen.end < 3 * terminals.SCROLLBACK_BYTES:
            await screen.read("y")
        await screen.type("\x03")
        await until(lambda: not processes("yes"))
        await screen.run("true")
    with pytest.raises(hostler.TooLarge):
        await screen.type("x" * (terminals.MAX_UNREAD_INPUT + 1))
    await screen.type("exit\n")
    await screen.rest(screen.end)
    assert sum(len(message.data) for message in (await screen.rest())[:-1]) == terminals.SCROLLBACK_BYTES


async def test_a_terminal_ends_with_its_conversation_or_its_host(home):
    async def ended(screen):
        return isinstance((await screen.rest())[-1], ops.TerminalExited)

    async def busy_shell(conversation):
        screen = await Screen.open(host, conversation)
        await screen.run("(sleep 7002 &)")
        return screen

    async with hostler.Host() as host:
        closed, archived, removed, plain, left = conversations = [await begin(host, home) for _ in range(5)]
        screens = await asyncio.gather(*map(busy_shell, conversations))
        await until(lambda: len(processes("sleep", "7002")) == 5)
        shut = host._link.call(ops.CloseTerminal(screens[3].id))
        await asyncio.gather(closed.close(), archived.archive(), removed.remove(), shut)
        assert len(processes("sleep", "7002")) == 1
        assert [await ended(screen) for screen in screens[:4]] == [True] * 4
        assert (await Screen.open(host, plain)).id != screens[3].id
        assert (await Screen.open(host, left)).id == screens[4].id
        with pytest.raises(hostler.Closed, match="archived"):
            await Screen.open(host, archived)
        with pytest.raises(hostler.NotFound, match="no terminal"):
            await host._link.call(ops.CloseTerminal("nothing"))
    assert not processes("sleep", "7002")


async def test_an_unread_terminal_keeps_its_host_from_idling_only_for_a_while(embedded, conversation, monkeypatch):
    core = embedded._link._service.core
    screen = await Screen.open(embedded, conversation)
    assert not core.idle
    monkeypatch.setattr(terminals, "UNREAD_SECONDS", 0)
    await screen.run("true")
    await until(lambda: core.idle)
    await screen.type("exit\n")
    assert (await screen.rest())[-1] == ops.TerminalExited(0)


async def test_git_works_in_the_terminal_of_a_worktree(embedded, home):
    git = ["git", "-C", home.workspace, "-c", "user.name=a", "-c", "user.email=a@b.c"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "First"]):
        subprocess.run([*git, *words], check=True)
    conversation = await (await embedded.workspace(home.workspace, worktree=True)).conversation("fake")
    screen = await Screen.open(embedded, conversation)
    assert "A  new" in await screen.run("touch new && git add new && git -c color.ui=false status --short")
    assert not (home.workspace / "new").exists()
    await screen.type("exit\n")
    await screen.rest()
