"""What the daemon holds beside its host, the operations that only it answers, and when it may exit."""

import asyncio
import os
from collections.abc import AsyncGenerator
from typing import Any

from hostler import protocol as ops
from hostler.daemon.link import DaemonLink
from hostler.daemon.listeners import Listeners
from hostler.daemon.remote.access import RemoteAccess
from hostler.daemon.schedules.scheduler import Scheduler
from hostler.daemon.sidecars import Sidecars
from hostler.daemon.tidying import Tidying
from hostler.daemon.tokens import Grant, Tokens
from hostler.host.service import Service
from hostler.process.standing import services
from hostler.version import __version__

IDLE_SECONDS = 300


class Daemon:
    """Whatever carries calls keeps `clients` and `answering` up to date, each with the tasks that serve them."""

    def __init__(self, service: Service, stopping: asyncio.Event, *, on_demand: bool) -> None:
        self.service = service
        self.home = service.core.launcher.home
        self.clients: set[asyncio.Task[Any]] = set()
        self.answering: set[asyncio.Task[Any]] = set()
        self.tokens: Tokens = Tokens(service.core.store.tokens, lambda grant: self.listeners.forget(grant))
        self.listeners: Listeners = Listeners(self)
        self.remote: RemoteAccess = RemoteAccess(self)
        self.scheduler: Scheduler = Scheduler(service.core, DaemonLink(self, None), self.check_idle)
        self.sidecars: Sidecars | None = None
        self._stopping = stopping
        self._on_demand = on_demand
        self._idle_timer: asyncio.TimerHandle | None = None
        self._tidying = Tidying(lambda: service.core.idle, service.core.store.database.drop_cache)
        service.core.on_agent_gone = self._tidying.note_ended_agent

    @property
    def _may_exit(self) -> bool:
        awaited = self.listeners.listening or self.remote.wanted or (self.sidecars and self.sidecars.tables)
        return self._on_demand and not (awaited or self.scheduler.wanted)

    def check_idle(self) -> None:
        self.service.core.spares.set_clients(bool(self.clients))
        self._tidying.soon()  # a client that only read has taken memory too
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._may_exit and self.service.core.idle and not self.clients:
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._stopping.set)

    async def perform(self, operation: ops.Operation[Any], grant: Grant | None = None) -> object:
        match operation:
            case ops.DaemonStatus(stay):
                return await self._status(stay)
            case ops.DaemonStop(only_if_idle):
                busy = any(each.busy for each in self.service.core.active) or self.remote.executing
                if only_if_idle and (len(self.answering) > 1 or busy or self.scheduler.starting):
                    return False
                self._stopping.set()
                return True
            case ops.CreateToken(scope, name, workspaces):
                return self.tokens.create(scope, name, workspaces)
            case ops.ListTokens():
                return self.tokens.listing()
            case ops.RevokeToken(token):
                return self.tokens.revoke(token)
            case ops.OpenListener(face, address, environment):
                return await self.listeners.open(face, address, environment)
            case ops.CloseListener(face):
                return await self.listeners.close(face)
            case ops.CreateLogin():
                return self.listeners.login_link()
            case ops.GatewayStatus():
                return self.listeners.gateway()
            case ops.RemoteOn():
                return await self.remote.turn_on(operation)
            case ops.RemoteOff(once):
                return self.remote.turn_off(once=once)
            case ops.ShowRemote():
                return self.remote.status
            case ops.CreatePairing():
                return self.remote.invite(operation, grant)
            case ops.ListDevices():
                return self.remote.devices.listing()
            case ops.RevokeDevice(device):
                return self.remote.devices.revoke(device)
            case ops.AddSchedule():
                return await self.scheduler.add(operation)
            case ops.ListSchedules():
                return self.scheduler.listing()
            case ops.ShowSchedule(schedule):
                return self.scheduler.show(schedule)
            case ops.PauseSchedule(schedule):
                return self.scheduler.pause(schedule)
            case ops.ResumeSchedule(schedule, environment):
                return self.scheduler.resume(schedule, environment, lent=bool(grant))
            case ops.RunSchedule(schedule, environment):
                return await self.scheduler.run(schedule, environment, lent=bool(grant))
            case ops.RemoveSchedule(schedule):
                return self.scheduler.remove(schedule)
        return await self.service.call(operation)

    def stream(self, operation: ops.Streaming) -> AsyncGenerator[list[bytes], None]:
        return self.remote.watch() if isinstance(operation, ops.WatchRemote) else self.service.stream(operation)

    async def _status(self, stay: bool) -> ops.DaemonInfo:
        self._on_demand &= not stay
        if stay and self.sidecars:
            await self.sidecars.apply_config()
        live, listeners = len(self.service.core.active), self.listeners.infos()
        return ops.DaemonInfo(
            os.getpid(),
            __version__,
            self.home.path,
            self._may_exit,
            live,
            services(),
            listeners,
            os.path.expanduser("~"),
            self.service.core.spares.infos(),
        )
