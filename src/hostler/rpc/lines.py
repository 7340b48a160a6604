"""Records that end in a line feed, and in nothing else."""

from hostler.model.errors import TooLarge
from hostler.model.nesting import MAX_VALUES, check_values

MAX_LINE = 128 * 2**20


class LineSplitter:
    """A line past the limit raises `TooLarge`. With `clip` it loses its middle instead, and is still past the limit.

    So does one of too many JSON values, unless the reader has raised the limit, or clips and so checks for itself.
    """

    def __init__(self, source: str, limit: int = MAX_LINE, *, clip: bool = False) -> None:
        self._source = source
        self._limit = limit
        self._clip = clip
        self._counts_values = limit <= MAX_LINE and not clip
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes, without their line feeds."""
        *lines, rest = data.split(b"\n") if b"\n" in data else [data]  # `in` is forty times as fast
        if len(self._partial) + len(lines[0] if lines else rest) > self._limit and not self._clip:
            self._partial.clear()
            raise TooLarge(f"{self._source} sent one message of more than {self._limit / 2**20:g} MiB, the limit.")
        is_large = len(self._partial) + len(data) > MAX_VALUES
        if lines and self._partial:
            lines[0] = b"".join((self._partial, lines[0]))
            self._partial.clear()
        if len(self._partial) <= self._limit:
            self._partial += rest
        if is_large and self._counts_values:
            for line in lines:
                check_values(line, f"{self._source} sent one message that")
        return lines
