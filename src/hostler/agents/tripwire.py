"""Tells the user of settings that an agent may have planted in a file that it has to write, such as its login."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from hostler.agents.signals import Emit, Finished, Signal
from hostler.model.events import Notice

Setting = tuple[str, Hashable]  # what to call it, and its value


class Tripwire:
    """A driver's `emit`. Once armed, it ends each run in which `look` found something new with a notice."""

    def __init__(self, emit: Emit, look: Callable[[], Iterable[Setting]]) -> None:
        self._emit = emit
        self._look = look
        self._known: set[Setting] | None = None

    def arm(self) -> None:
        self._known = set(self._look())

    def __call__(self, signals: Sequence[Signal]) -> None:
        if self._known is not None and any(isinstance(signal, Finished) for signal in signals):
            known, self._known = self._known, set(self._look())
            if names := "; ".join(sorted({name for name, _ in self._known - known})):
                text = f"This is new, and the agent's own terminal will obey it: {names}."
                signals = [Notice("planted", f"{text} If it is not yours, remove it first."), *signals]
        self._emit(signals)
