"""How each service has fared. That is kept apart from its supervisor, so that a failure can outlast the owner."""

import asyncio
import itertools
from weakref import WeakValueDictionary

from hostler.model.services import ServiceInfo, ServiceState
from hostler.process.restarts import PAUSE_SECONDS, RestartRule

_made: "WeakValueDictionary[int, Standing]" = WeakValueDictionary()
_numbers = itertools.count()


def services() -> tuple[ServiceInfo, ...]:
    """Every service of this process that is up or in trouble, oldest first."""
    return tuple(info for each in list(_made.values()) if (info := each.info()).state != "stopped")


class Standing:
    def __init__(self, name: str) -> None:
        self.name = name
        self.rule = RestartRule()
        self.state: ServiceState = "stopped"
        self.retired = False  # stopped for good
        self.crashed = False  # so the next start is a restart
        self.restarts = 0
        self.last_error: str | None = None
        self._linger: asyncio.TimerHandle | None = None
        _made[next(_numbers)] = self

    def info(self) -> ServiceInfo:
        return ServiceInfo(self.name, "stopped" if self.retired else self.state, self.restarts, self.last_error)

    def starting(self) -> None:
        if self._linger:
            self._linger.cancel()
        self.state = "restarting" if self.crashed else "starting"

    def linger(self) -> None:
        """The timer keeps the failure listed, and its count in memory, even if the owner has let go."""
        self._linger = asyncio.get_running_loop().call_later(PAUSE_SECONDS, setattr, self, "state", "stopped")
