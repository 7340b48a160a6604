"""Keeps the uplink as the switch says, and tells how it does. The channel and aiohttp load only once it is on."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from hostler import protocol as ops
from hostler.daemon.remote.devices import Devices
from hostler.daemon.remote.switch import Enrolment, RemoteSwitch, forbidden, policy_files
from hostler.daemon.tokens import Grant
from hostler.execution.filewatch import on_changes
from hostler.model.errors import InvalidState
from hostler.model.remote import Pairing, RemoteState, RemoteStatus
from hostler.model.times import timestamp

if TYPE_CHECKING:
    from hostler.channel.noise import PrivateKey
    from hostler.daemon.core import Daemon
    from hostler.daemon.remote.execution import DeviceServer

log = logging.getLogger("hostler")

FIRST_ATTEMPT_SECONDS = 5
LAST_WORDS_SECONDS = 1


class RemoteAccess:
    def __init__(self, daemon: "Daemon") -> None:
        self.devices = Devices(daemon.service.core.store.devices)
        self.status = RemoteStatus("off")
        self.calls: set[asyncio.Task[Any]] = set()  # devices' calls, which get a moment to be answered before a cut
        self.servers: set[DeviceServer] = set()
        self._daemon = daemon
        self._switches = daemon.service.core.store.switches
        self._switch = RemoteSwitch(self._switches)
        self._changed = asyncio.Event()
        self._uplink: asyncio.Task[None] | None = None
        self._ending: set[asyncio.Task[None]] = set()
        self._policy_watch: asyncio.Task[None] | None = None
        self._stopped = False

    @property
    def wanted(self) -> bool:
        return self._uplink is not None

    @property
    def executing(self) -> bool:
        return any(server.busy for server in self.servers)

    def resume(self) -> None:
        """Start or end the uplink, if it is not as the switch and the policy say."""
        if self._stopped:
            return
        enrolment, ban = self._switch.enrolment, forbidden()
        if ban or not (enrolment and self._switch.on):
            self._end_uplink()
            self._end_servers()
            self._show("off", ban)
        elif not self._uplink:
            self._uplink = asyncio.create_task(self._connect(enrolment, set(self._ending)))
            self._show("connecting")
        else:
            self._show(self.status.state, self.status.reason)
        if self._switch.on and (not self._policy_watch or self._policy_watch.done()):
            self._policy_watch = asyncio.create_task(on_changes([*map(Path, policy_files())], self._obey))

    async def _obey(self) -> None:
        self.resume()

    async def stop(self) -> None:
        """The choice stays, for the next daemon."""
        self._stopped = True
        if self._policy_watch:
            self._policy_watch.cancel()
        self._end_uplink()
        self._end_servers()
        await asyncio.gather(*self._ending, *(server.life for server in self.servers))

    async def turn_on(self, wish: ops.RemoteOn) -> RemoteStatus:
        self._switch.turn_on(wish.relay, wish.secret, wish.page, once=wish.once)
        same_relay = self._switch.enrolment and self._switch.enrolment.relay == self.status.relay
        if not (same_relay and self.status.state == "connected" and wish.secret is None):
            self._end_uplink()
        self.resume()
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_ATTEMPT_SECONDS):
                while self.status.state == "connecting":
                    await self._changed.wait()
        return self.status

    def turn_off(self, *, once: bool) -> RemoteStatus:
        self._switch.turn_off(once=once)
        self.resume()
        return self.status

    async def watch(self) -> AsyncGenerator[list[bytes], None]:
        while True:
            changed = self._changed
            yield [msgspec.json.encode(self.status)]
            await changed.wait()

    def invite(self, wish: ops.CreatePairing, maker: Grant | None) -> Pairing:
        if not (self.wanted and (enrolment := self._switch.enrolment)):
            raise InvalidState(self.status.reason or "Remote access is off. Run `hostler remote on URL` first.")
        from hostler.channel.hello import Address, PairingLink

        expires, workspaces = time.time() + wish.seconds, tuple(map(os.path.normpath, wish.workspaces))
        address = Address(enrolment.relay, _host_id(enrolment), self._key().public)
        link = PairingLink(address, self.devices.invite(wish.grants, workspaces, expires, maker), enrolment.page)
        return Pairing(str(link), wish.grants, workspaces, timestamp(int(expires * 1000)))

    async def _connect(self, enrolment: Enrolment, earlier: set[asyncio.Task[None]]) -> None:
        def report(state: RemoteState, reason: str | None) -> None:
            if self._uplink is task:
                self._show(state, reason)

        task = asyncio.current_task()
        try:
            from hostler.daemon.remote.services import admit
            from hostler.remote.relay import Relay
            from hostler.remote.uplink import Uplink

            if earlier:
                await asyncio.wait(earlier)
            relay = Relay(enrolment.relay, enrolment.credential, enrolment.secret, cleartext=enrolment.cleartext)
            await Uplink(relay, self._key(), partial(admit, self._daemon), report).run()
        except Exception:
            log.exception("Remote access failed")
            report("failed", "Remote access has stopped. `hostler daemon logs` says why; `hostler remote on` retries.")

    def _end_servers(self) -> None:
        for server in self.servers:
            server.end()

    def _end_uplink(self) -> None:
        if uplink := self._uplink:
            self._uplink = None
            ending = asyncio.create_task(self._end(uplink))
            self._ending.add(ending)
            ending.add_done_callback(self._ending.discard)

    async def _end(self, uplink: asyncio.Task[None]) -> None:
        if self.calls:  # one of them may be what ends it
            await asyncio.wait(self.calls, timeout=LAST_WORDS_SECONDS)
        uplink.cancel()
        await asyncio.wait([uplink])

    def _show(self, state: RemoteState, reason: str | None = None) -> None:
        enrolment = self._switch.enrolment
        relay, page = (enrolment.relay, enrolment.page) if enrolment else (None, None)
        host = _host_id(enrolment) if enrolment and state != "off" else None
        if (status := RemoteStatus(state, reason, relay, host, page, self._switch.once)) == self.status:
            return
        if state != self.status.state:
            log.info("Remote access: %s. %s", state, reason or "")
        self.status = status
        self._changed.set()
        self._changed = asyncio.Event()
        self._daemon.check_idle()

    def _key(self) -> "PrivateKey":
        from hostler.channel.noise import PrivateKey

        if stored := self._switches.get("host key", bytes):
            return PrivateKey.from_bytes(stored)
        key = PrivateKey.generate()
        self._switches.set("host key", key.to_bytes())
        return key


def _host_id(enrolment: Enrolment) -> str:
    from hostler.channel.envelope import host_id

    return host_id(enrolment.credential)
