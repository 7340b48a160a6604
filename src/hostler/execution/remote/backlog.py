"""What has arrived for a reader that is behind."""

import pickle
import tempfile
from collections import deque
from collections.abc import Callable
from typing import IO, Generic, TypeVar

T = TypeVar("T")

MEMORY_BYTES = 4 * 2**20
DISK_BYTES = 2**30
ITEM_BYTES = 128  # what an item costs besides its data


class Backlog(Generic[T]):
    """A queue that goes on in a nameless file once memory is full."""

    def __init__(self, on_empty: Callable[[], None]) -> None:
        self._on_empty = on_empty
        self._memory: deque[tuple[T, int]] = deque()
        self._bytes = 0
        self._file: IO[bytes] | None = None
        self._read_at = self._write_at = 0

    def __bool__(self) -> bool:
        return bool(self._memory or self._file)

    @property
    def crowded(self) -> bool:
        return self._bytes >= MEMORY_BYTES or self._file is not None

    def put(self, item: T, size: int) -> bool:
        """Says whether there was room."""
        if not self.crowded:
            self._memory.append((item, size + ITEM_BYTES))
            self._bytes += size + ITEM_BYTES
            return True
        if self._write_at >= DISK_BYTES:
            return False
        record = pickle.dumps(item)
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._file.seek(self._write_at)
            fitted = self._file.write(record) == len(record)
        except OSError:
            fitted = False
        if fitted:
            self._write_at += len(record)
        elif not self._write_at:
            self._drop_file()
        return fitted

    def take(self) -> T:
        if self._memory:
            item, size = self._memory.popleft()
            self._bytes -= size
        else:
            assert self._file
            self._file.seek(self._read_at)
            item, self._read_at = pickle.load(self._file), self._file.tell()
            if self._read_at == self._write_at:
                self._drop_file()
        if not self:
            self._on_empty()
        return item

    def clear(self) -> None:
        self._memory.clear()
        self._bytes = 0
        self._drop_file()

    def _drop_file(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._read_at, self._write_at = None, 0, 0

    __del__ = _drop_file
