"""When a service that exited may start again. No IO, and the time is an argument."""

import math

BACK_OFF_SECONDS = (0, 0.25, 1)  # after each exit in a row; one more exit pauses the restarts
PAUSE_SECONDS = 60
RECOVERY_SECONDS = 60


class RestartRule:
    """Only the exit of a healthy service counts. A start that fails is told to its caller, who may fix it and retry."""

    def __init__(self) -> None:
        self.exits = 0  # in a row
        self._last_exit = -math.inf

    def ended(self, healthy_since: float, now: float, *, on_purpose: bool) -> None:
        if now - healthy_since >= RECOVERY_SECONDS:
            self.recovered()
        if not on_purpose:
            self.exits += 1
            self._last_exit = now

    def recovered(self) -> None:
        self.exits = 0

    def delay(self, now: float) -> float:
        """The seconds until it may start."""
        waits = (0, *BACK_OFF_SECONDS, PAUSE_SECONDS)
        return max(0, self._last_exit + waits[min(self.exits, len(waits) - 1)] - now)

    def paused(self, now: float) -> bool:
        """Whether callers are refused, rather than made to wait."""
        return self.exits > len(BACK_OFF_SECONDS) and self.delay(now) > 0
