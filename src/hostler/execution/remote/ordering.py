"""A process's notifications and polls, put in order with each event once. No IO."""

from collections.abc import Iterator

from hostler.execution.wire import Polled, ProcessClosed, ProcessExited, ProcessOutput

Numbered = ProcessOutput | ProcessExited | ProcessClosed


class Missed:
    """Output that the server no longer had."""


class Ordering:
    def __init__(self) -> None:
        self.seq = 0  # all up to here has been given out
        self._early: dict[int, Numbered] = {}
        self._has_exit = False

    def add(self, event: Numbered) -> Iterator[Numbered]:
        self._keep(event)
        return self._ready()

    def add_polled(self, name: str, polled: Polled) -> Iterator[Numbered | Missed]:
        """A poll does not number the exit. The server drops the oldest output first, so the exit is the last hole."""
        last = polled.next_seq - 1
        for chunk in polled.chunks:
            self._keep(ProcessOutput(name, chunk.seq, chunk.stream, chunk.chunk))
        if polled.closed:
            self._keep(ProcessClosed(name, last))
        if polled.exit_code is not None and not self._has_exit:
            hole = next((seq for seq in range(last, self.seq, -1) if seq not in self._early), 0)
            self._keep(ProcessExited(name, hole, polled.exit_code, signal=polled.signal))
        yield from self._ready()
        while self.seq < last:
            self.seq = min([*self._early, last + 1]) - 1
            yield Missed()
            yield from self._ready()

    def _keep(self, event: Numbered) -> None:
        if event.seq > self.seq:
            self._early[event.seq] = event
            self._has_exit |= isinstance(event, ProcessExited)

    def _ready(self) -> Iterator[Numbered]:
        while event := self._early.pop(self.seq + 1, None):
            self.seq += 1
            yield event
