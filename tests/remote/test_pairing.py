"""A real daemon and a real relay, as a device and the host's user see them."""

import asyncio
import json
import os
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from pathlib import Path

import psutil
import pytest

from hostler import protocol as ops
from hostler.channel.dial import dial
from hostler.channel.hello import Hello, PairingLink
from hostler.channel.noise import PrivateKey
from hostler.client.blocking import Client
from hostler.daemon.core import Daemon
from hostler.daemon.remote import devices
from hostler.home import Home
from hostler.host.service import open_service
from hostler.model.errors import Disconnected, NotAllowed, TooLarge, Unsupported
from hostler.relay.server import open_relay
from hostler.store import Store
from relayed import hostler, running_relay
from support import PATIENCE, until


def call(operation):
    with Client(Home()) as client:
        return client.call(operation)


def state():
    return call(ops.ShowRemote()).state


@contextmanager
def until_the_daemon_exits():
    """It lets go of the home a moment before that."""
    daemon = psutil.Process(call(ops.DaemonStatus()).pid)
    yield
    daemon.wait(PATIENCE)


def stop_daemon(*, only_if_idle=False):
    with until_the_daemon_exits():
        assert call(ops.DaemonStop(only_if_idle))


class Device:
    def __init__(self, link):
        self.link, self.key = PairingLink.parse(link), PrivateKey.generate()

    @classmethod
    async def paired(cls, scope="admin", name="phone"):
        device = cls(call(ops.CreatePairing(scope)).link)
        await device.pair(name)
        return device

    async def pair(self, name="phone"):
        async with self.connected(pairing=self.link.secret, name=name):
            return self.welcome.device

    @asynccontextmanager
    async def connected(self, service="api", **hello):
        async with dial(self.link.address, self.key, Hello(service, "0", **hello), patience=PATIENCE) as opened:
            self.stream, self.welcome = opened
            yield self

    async def ask(self, method, key=None, **params):
        await self.stream.send(json.dumps({"id": 1, "method": method, "key": key, "params": params}).encode())
        return json.loads(await self.stream.receive())


@pytest.mark.limit("daemon.remote.devices:LONGEST_NAME")
async def test_a_link_pairs_one_device_which_keeps_its_scope_until_it_is_revoked(home, remote):
    shown = hostler("pair")
    assert "running commands as you" in shown.stderr
    assert "▀" in shown.stderr
    laptop, thief = Device(shown.stdout), Device(shown.stdout)
    id = await laptop.pair("lap\x1b[2Jtop\n" + "x" * 500)
    assert await laptop.pair() == id  # as when the answer was lost
    for hello in {"pairing": thief.link.secret}, {"pairing": ""}, {}:
        with pytest.raises(NotAllowed):
            async with thief.connected(**hello):
                pass
    with pytest.raises(Unsupported):
        async with laptop.connected("telnet"):
            pass

    phone = Device(remote.link("--workspace", home.workspace))
    await phone.pair()
    async with laptop.connected(), phone.connected():
        assert (laptop.welcome.scope, phone.welcome.scope) == ("admin", "converse")
        for method in "pairing.create", "token.create", "remote.off", "remote.stream":
            params = {"grants": "admin"} if "create" in method else {}
            assert (await phone.ask(method, **params))["error"]["code"] == "not_allowed"
        assert (await phone.ask("conversation.create", cwd="/tmp"))["error"]["code"] == "not_allowed"

        made = [
            (await each.ask("conversation.create", "same key", cwd=str(home.workspace)))["result"]["id"]
            for each in (laptop, phone, laptop)
        ]
        assert made[0] == made[2] != made[1]
        spare = Device((await laptop.ask("pairing.create", "k"))["result"]["link"])

        listed = json.loads(hostler("devices", "--json").stdout)
        assert [(each["id"], each["connected"]) for each in listed] == [(id, True), (phone.welcome.device, True)]
        assert len(listed[0]["name"]) == devices.LONGEST_NAME
        assert "lap\\x1b[2Jtop" in hostler("devices").stdout

        assert (await laptop.ask("remote.stream"))["page"][0]["state"] == "connected"
        assert "\x1b" not in hostler("devices", "revoke", id[:6].upper()).stderr
        with pytest.raises(Disconnected):
            await laptop.stream.receive()
        assert len((await phone.ask("conversation.list"))["result"]) == 2
    for device in laptop, spare:
        with pytest.raises(NotAllowed):
            await device.pair()
    await until(lambda: [each.connected for each in call(ops.ListDevices())] == [False])

    kept = b"".join(file.read_bytes() for file in home.hostler_home.iterdir() if file.is_file())
    assert not [each for each in (spare, laptop, phone) if each.link.secret.encode() in kept]


async def test_the_choice_the_enrolment_and_the_devices_outlast_the_daemon_and_the_relay(home, tmp_path):
    secret, wrong = tmp_path / "secret", tmp_path / "wrong"
    secret.write_text("\ufeffopen-sesame-open-sesame\r\n")
    wrong.write_text("let-me-in-let-me-in")
    with running_relay("--secret-file", secret) as relay:
        assert call(ops.DaemonStatus()).on_demand
        call(ops.RemoteOn(relay.url))
        await until(lambda: state() == "waiting")  # the first attempt has modules to load, and may outlast the call
        for words, said in ([], "--secret-file"), (["--secret-file", wrong], "another enrolment secret"):
            refused = hostler("remote", "on", *words, check=False)
            assert (refused.returncode, said in refused.stdout, state()) == (1, True, "waiting")
        assert not call(ops.DaemonStatus()).on_demand
        hostler("remote", "on", "--secret-file", secret, "--page", "https://example.com")
        await until(lambda: state() == "connected")
        device = await Device.paired()
        assert device.link.page == "https://example.com/"

        async with device.connected():
            await device.ask("conversations.stream")
            await asyncio.to_thread(stop_daemon, only_if_idle=True)  # as an upgrade does
        await until(lambda: state() == "connected")
        relay.kill()
        await until(lambda: state() == "failed")
        relay.start()
        await until(lambda: state() == "connected")

        async with device.connected():
            assert (await device.ask("remote.off"))["result"]["state"] == "off"
            with pytest.raises(Disconnected):
                await device.stream.receive()
        assert call(ops.DaemonStatus()).on_demand
        assert "is off" in hostler("pair", check=False).stderr
        call(ops.RemoteOn())
        await until(lambda: state() == "connected")
        async with device.connected():
            with until_the_daemon_exits():
                assert (await device.ask("daemon.stop"))["result"] is True
    log = Path(Home().log).read_text()
    assert "Remote access: waiting" in log
    assert not [word for word in ("sesame", "let-me-in", "Traceback") if word in log]


async def test_a_daemon_that_is_kept_off_never_dials_and_loads_no_cryptography(home, tmp_path):
    def unloaded():
        maps = Path(f"/proc/{call(ops.DaemonStatus()).pid}/maps").read_text()
        return "cryptography" not in maps and "aiohttp" not in maps

    call(ops.RemoteOn("ws://127.0.0.1:1"))
    assert not unloaded()
    stop_daemon()
    assert "is off" in hostler("remote", "off", "--once").stdout
    assert unloaded()
    stop_daemon()

    policy = tmp_path / "policy.toml"
    policy.write_text("remote = false")
    os.environ |= {"HOSTLER_POLICY": str(policy), "HOSTLER_REMOTE": "on"}
    assert str(policy) in hostler("remote", "status").stdout
    with pytest.raises(NotAllowed, match="administrator"):
        call(ops.RemoteOn())
    assert (state(), unloaded()) == ("off", True)


async def test_a_policy_that_appears_cuts_a_connected_host_off_until_it_is_lifted(home, tmp_path):
    async def reach(wanted):
        async with asyncio.timeout(PATIENCE):
            while json.loads((await anext(changes))[0])["state"] != wanted:
                pass

    os.environ["HOSTLER_POLICY"] = str(policy := tmp_path / "policy.toml")
    async with open_relay() as relay, open_service(Home()) as service:
        daemon = Daemon(service, asyncio.Event(), on_demand=False)
        async with aclosing(daemon.stream(ops.WatchRemote())) as changes:
            await daemon.perform(ops.RemoteOn(relay.url))
            await reach("connected")
            device = Device((await daemon.perform(ops.CreatePairing())).link)
            async with device.connected(pairing=device.link.secret):
                policy.write_text("remote = false")
                await reach("off")
                with pytest.raises(Disconnected):
                    await device.stream.receive()
            policy.unlink()
            await reach("connected")
        await daemon.remote.stop()


async def test_a_watch_on_the_policy_that_has_died_is_begun_again_by_remote_on(home, tmp_path, monkeypatch):
    async def broken(*_):
        died.append(asyncio.current_task())
        raise RuntimeError("The watch has failed.")

    died = []
    os.environ["HOSTLER_POLICY"] = str(policy := tmp_path / "policy.toml")
    async with open_relay() as relay, open_service(Home()) as service:
        daemon = Daemon(service, asyncio.Event(), on_demand=False)
        with monkeypatch.context() as patch:
            patch.setattr("hostler.daemon.remote.access.on_changes", broken)
            await daemon.perform(ops.RemoteOn(relay.url))
        assert [type(watch.exception()) for watch in died] == [RuntimeError]

        assert (await daemon.perform(ops.RemoteOn(relay.url))).state == "connected"
        policy.write_text("remote = false")
        await until(lambda: daemon.remote.status.state == "off")
        await daemon.remote.stop()


@pytest.mark.limit("daemon.remote.devices:MAX_CONNECTIONS")
async def test_a_link_expires_and_only_a_fresh_one_changes_a_devices_scope(monkeypatch):
    store = Store(None)
    with closing(store.database):
        known = devices.Devices(store.devices)
        with pytest.raises(NotAllowed, match="expired"):
            known.admit("key", known.invite("read", (), expires=0), "phone")
        first, reader = known.admit("key", known.invite("read", (), expires=2**40), "phone")
        known.admit("other", spent := known.invite("admin", (), expires=2**40), None)
        with pytest.raises(NotAllowed):
            known.admit("key", spent, "phone")
        assert known.admit("key", None, "renamed") == (first, reader)

        again, _ = known.admit("key", known.invite("admin", (), expires=2**40), "phone")
        assert (again.id, again.scope) == (first.id, "admin")
        assert reader.revoked

        monkeypatch.setattr(devices, "MAX_CONNECTIONS", 1)
        with known.connected("key"), pytest.raises(TooLarge):
            known.admit("key", None, None)
        assert set(devices.Devices(store.devices).listing()) == set(known.listing())
