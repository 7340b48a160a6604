"""A device's side of remote access: pairing, the link that rides out cuts, and `--host`."""

import asyncio
import json
import os
import signal
import stat
import textwrap
from contextlib import ExitStack, aclosing

import click
import msgspec
import pytest

import hostler
from cli.harness import Cli, read_until
from device import open_device, turn_on
from hostler import protocol as ops
from hostler.channel.hello import PairingLink
from hostler.channel.noise import PrivateKey
from hostler.cli import commands
from hostler.client import paired, relayed
from hostler.events import TextDelta, UserMessage
from hostler.home import Home
from hostler.model.errors import OutcomeUnknown
from hostler.relay.server import open_relay
from hostler.testing import Gate, Say, Shell
from proxy import Proxy, self_signed
from support import PATIENCE, of, stored, until


@pytest.fixture
async def device(home):
    async with open_device(home) as opened:
        yield opened


async def begin(host, home, **settings):
    return await (await host.workspace(home.workspace)).conversation("claude", **settings)


async def lose_the_answers(proxy, *calls):
    """The host gets `calls` and answers, and the connection is cut before the device hears."""
    dropped = proxy.dropped
    proxy.drop_answers()
    tasks = [asyncio.ensure_future(call) for call in calls]
    await until(lambda: proxy.dropped > dropped)
    proxy.cut()
    return await asyncio.gather(*tasks, return_exceptions=True)


async def test_a_link_pairs_once_however_it_is_pasted_and_an_error_never_shows_its_secret(device):
    link, other, home = await device.link(), await device.link(grants="read"), Home(device.home)
    secret = PairingLink.parse(link).secret
    device.proxy.open = False
    with pytest.raises(hostler.Disconnected, match="same command again"):
        await device.pair("Desk", link)
    begun = paired.load(home, "desk")
    device.proxy.open = True

    wrapped = "\r\n  ".join(textwrap.wrap(link, 40))
    host = await device.pair("Desk", f"\ufeff '{wrapped}'\n")

    assert (begun.info.device, host.info.scope, host.key.to_bytes()) == (None, "admin", begun.key.to_bytes())
    assert {stat.S_IMODE(each.stat().st_mode) for each in [device.home, *device.home.rglob("*")]} == {0o700, 0o600}
    strangers = other.replace(host.info.key[-43:], str(PrivateKey.generate().public)[-43:])
    for name, text, error, words in [
        ("again", link, hostler.NotAllowed, "used already"),
        ("cut", link.replace("host=", "host=0"), hostler.Misuse, "not a whole pairing link"),
        ("../up", link, hostler.Misuse, "name"),
        (link, "desk", hostler.Misuse, "link"),
        ("desk", link, hostler.NotAllowed, "used already"),
        ("DESK", strangers, hostler.InvalidState, "hosts forget desk"),
    ]:
        with pytest.raises(error, match=words) as refusal:
            await device.pair(name, text)
        assert secret not in str(refusal.value)
    assert (paired.names(home), paired.load(home, "desk").info) == (["desk"], host.info)

    await device.pair("reader", other)
    async with device.connect("reader") as reader:
        assert await reader.conversations() == []
        with pytest.raises(hostler.NotAllowed):
            await reader.workspace("/tmp")
        with pytest.raises(hostler.Misuse, match="as it is on reader"):
            await reader.workspace("project")
    with pytest.raises(hostler.NotFound, match="desk, reader"):
        await device.connect("nobody").__aenter__()


async def test_a_name_pairs_again_after_a_move_and_a_revoked_key_stays_out(device):
    before = await device.pair()
    await device.local._link.call(ops.RevokeDevice(before.info.device))
    async with open_relay() as other:
        await turn_on(device.local, other.url)
        after = await device.pair(link=(await device.local._link.call(ops.CreatePairing("read"))).link)
        assert (after.info.relay, after.info.scope) == (other.url, "read")
        assert after.key.public != before.key.public
        async with device.connect() as host:
            assert await host.conversations() == []


async def test_both_ends_go_through_a_tls_proxy_and_check_its_certificate(home, tmp_path):
    tls, certificate = self_signed(tmp_path)
    os.environ["SSL_CERT_FILE"] = str(certificate)  # `home` puts it back
    async with open_relay() as relay, Proxy(relay.url, tls) as proxy, hostler.connect() as local:
        status = await turn_on(local, f"{proxy.url}/prefix")
        assert status.state == "connected", status
        await paired.pair(Home(tmp_path / "device"), (await local._link.call(ops.CreatePairing())).link, "desk")
        async with hostler.connect("desk", home=tmp_path / "device") as host:
            conversation = await begin(host, home, instructions="x" * 100_000)
            proxy.cut()
            assert [each.id for each in await host.conversations()] == [conversation.id]

        del os.environ["SSL_CERT_FILE"]
        with pytest.raises(hostler.Disconnected, match="Cannot trust the relay"):
            await hostler.connect("desk", home=tmp_path / "device").__aenter__()
        status = await turn_on(local, proxy.url.replace("127.0.0.1", "localhost"))
        assert "Cannot trust the relay" in status.reason


async def test_cuts_lose_nothing_and_repeat_nothing_and_the_relay_reads_nothing(device, home, model, monkeypatch):
    monkeypatch.setenv("FLAVOUR", "of-the-device")
    pieces = [f"piece{number} " for number in range(8)]
    gates = [Gate() for _ in pieces]
    model.script(Shell("echo [$FLAVOUR] > seen"), [each for pair in zip(gates, pieces, strict=True) for each in pair])
    await device.pair()
    async with device.connect() as host:
        assert (await host.workspace("~")).path == home.home
        conversation = await begin(host, home, approve="auto")
        turns = await lose_the_answers(device.proxy, *(conversation.send(f"secret prompt {n}") for n in range(3)))
        waiting, seen = asyncio.create_task(conversation.wait()), []
        gates.pop(0).open()
        async for event in turns[0]:
            seen.append(event)
            if isinstance(event, TextDelta):
                device.proxy.cut()
                if gates:
                    gates.pop(0).open()
        assert (await waiting).turn == 3
        log = await stored(conversation)

    assert seen == [event for event in log if event.turn == 1]
    assert seen[-1].text == "".join(pieces)
    assert [event.text for event in of(UserMessage, log)] == [f"secret prompt {n}" for n in range(3)]
    assert device.proxy.connections > len(pieces)
    assert (home.workspace / "seen").read_text() == "[]\n"
    for word in "turn.send", "secret prompt", "piece0", str(home.workspace), conversation.id, '"name"', '"pairing"':
        assert word.encode() not in device.proxy.carried
    with pytest.raises(hostler.Closed):
        await conversation.info()


async def test_a_watch_and_a_terminal_go_on_from_where_they_were(device, home):
    await device.pair()
    kept, archived, removed = [await begin(device.local, home) for _ in range(3)]
    async with device.connect() as host, aclosing(host.watch()) as watch, asyncio.timeout(PATIENCE):
        assert [await anext(watch) for _ in range(4)][-1] == hostler.CaughtUp()
        device.proxy.drop_answers()
        await archived.archive()
        await removed.remove()
        device.proxy.cut()
        news = {type(each): each for each in [await anext(watch), await anext(watch)]}
        assert news[hostler.ConversationRemoved].id == removed.id
        assert news[hostler.ConversationChanged].info == await archived.info()
        await kept.remove()
        assert await anext(watch) == hostler.ConversationRemoved(kept.id)
        await watch.aclose()

        link = host._link
        terminal = (await link.call(ops.OpenTerminal((await begin(host, home)).id))).id
        typing = link.call(ops.WriteTerminal(terminal, b"echo once >> typed; seq -f 'line%g;' 3000; exit\n"))
        assert isinstance((await lose_the_answers(device.proxy, typing))[0], OutcomeUnknown)
        messages = []
        async for page in link.stream(ops.ReadTerminal(terminal)):
            messages += [msgspec.json.decode(line, type=ops.TerminalMessage) for line in page]
            device.proxy.cut()
    shown = b"".join(each.data for each in messages[:-1])
    assert (len(shown), shown.count(b"line3000;"), messages[-1]) == (messages[-2].end, 1, ops.TerminalExited(0))
    assert (home.workspace / "typed").read_text() == "once\n"


@pytest.mark.limit("client.relayed:READ_AHEAD")
async def test_large_events_pass_a_slow_relay_and_a_slow_reader_holds_up_nobody(device, home, monkeypatch):
    (home.hostler_home / "config.toml").write_text('[agents.claude]\ncommand = ["false"]\n')
    conversation = await begin(device.local, home)
    for text in "x" * 5_000_000, *["y" * 300_000] * 3:
        await (await conversation.send(text)).result()
    log = await stored(conversation)
    await device.pair()
    monkeypatch.setattr(relayed, "READ_AHEAD", 100_000)
    device.proxy.pause, before = 0.003, device.proxy.connections
    async with device.connect() as host:
        same = await host.conversation(conversation.id)
        async with aclosing(same.events()) as slow:
            first = await anext(slow)
            await until(lambda: not host._link._calls)  # it is not being fetched any more
            assert (await same.info()).turns == 4
            assert [first, *[await anext(slow) for _ in log[1:]]] == log
    assert device.proxy.connections == before + 1


async def test_a_lasting_cut_and_a_revocation_end_the_calls_with_their_causes(device, monkeypatch):
    id = (await device.pair()).info.device
    async with device.connect() as host, asyncio.timeout(PATIENCE):
        with monkeypatch.context() as patch:
            patch.setattr(relayed, "PATIENCE_SECONDS", 0.1)
            device.proxy.open = False
            device.proxy.cut()
            with pytest.raises(hostler.Disconnected, match="desk has been out of reach"):
                await host.conversations()
        turned_away = device.proxy.turned_away
        with pytest.raises(hostler.Disconnected, match="Cannot reach desk"):
            await device.connect().__aenter__()
        assert device.proxy.turned_away - turned_away <= 2  # aiohttp itself tries a second time
        device.proxy.open = True

        watch = host.watch()
        assert await anext(watch) == hostler.CaughtUp()
        await device.local._link.call(ops.RevokeDevice(id))
        with pytest.raises(hostler.NotAllowed, match="revoked"):
            await anext(watch)


async def test_commands_act_on_the_host_and_ride_out_a_cut(device, home, model, monkeypatch):
    link, loop, workspace = await device.link(), asyncio.get_running_loop(), str(home.workspace)
    monkeypatch.setenv("HOSTLER_HOME", str(device.home))
    (home.tmp / "note.txt").write_text("from the device")
    model.script(Shell("echo new > made"), ["before ", cut := Gate(), "after"], [Say("half"), held := Gate()])
    desk = ("--host", "desk")

    def use(cli):
        cli("pair", "-", "--name", "desk", input=f'"{link}"\r\n'.encode())
        assert "-C ~/project" in cli(*desk, "run", "Go", code=2).stderr
        for typed in "~/../workspace", f"{home.tmp}/me/../workspace":
            made = cli.json(*desk, "pair", "--workspace", typed, env={"HOME": f"{home.tmp}/me"})
            assert made["workspaces"] == [workspace]
        run = cli.start(*desk, "run", "Go", "-C", workspace, "--approve=auto", "--attach=note.txt", "--json")
        id = json.loads(read_until(run.stdout, "before "))["conversation"]
        assert "still running" in cli(*desk, "wait", id, "--timeout", "0", code=1).stderr
        loop.call_soon_threadsafe(device.proxy.cut)
        read_until(run.stderr, "Lost the connection to desk")
        cut.open()
        assert (json.loads(run.stdout.readlines()[-1])["text"], run.wait()) == ("before after", 0)
        assert "Connected to desk again" in run.stderr.read()
        assert f"-C {workspace}" in cli(*desk, "run", "Go", code=2).stderr
        assert "+new" in cli(*desk, "diff", id).stdout

        attach = cli.terminal(*desk, "attach", id)
        attach.expect("> ")
        attach.type("More\r")
        attach.expect("half")
        attach.type("\x03")
        attach.expect("> ")
        attach.type("\x04")
        assert attach.exit_code() == 0
        follower = cli.start(*desk, "logs", id, "-f", "--json")
        read_until(follower.stdout, '"stopped"')
        follower.send_signal(signal.SIGINT)
        assert (follower.wait(), follower.stderr.read()) == (130, "")

        assert "Run it on desk" in cli(*desk, "agents", "install", "codex", code=2).stderr
        assert "out of reach" in cli(*desk, "daemon", "stop").stderr
        assert [each["name"] for each in cli.json("hosts")] == ["desk"]
        assert os.listdir(device.home) == ["hosts"]
        cli("hosts", "forget", "desk")
        assert os.listdir(device.home / "hosts") == []

    with ExitStack() as stack:
        await asyncio.to_thread(use, Cli(home.tmp, stack))
    held.open()
    assert "from the device" in str(model.requests[0].body)


def test_each_command_either_goes_with_a_host_or_is_known_to_act_here():
    def paths(group, above=""):
        for name, command in group.commands.items():
            if not isinstance(command, click.Group) or command.invoke_without_command:
                yield above + name
            if isinstance(command, click.Group):
                yield from paths(command, f"{above}{name} ")

    assert set(paths(commands.hostler)) ^ commands.hosts.ON_A_HOST <= {
        *("demo", "doctor", "sandbox", "completion", "agents install", "relay", "exec-server", "hosts", "hosts forget"),
        *("daemon logs", "daemon notify", "daemon install", "daemon uninstall", "web export"),
        *("race", "batch", "mcp", "acp"),
    }
