"""One host to a home. The kernel holds the lock, so what the file says is only ever shown, never acted on."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hostler.home import Home
from hostler.model.errors import HomeInUse


@contextmanager
def own_home(home: Home) -> Iterator[None]:
    home.create()
    with open(home.lock, "a+b", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            pid = lock.read(20).decode(errors="replace").strip()
            raise HomeInUse(
                f"Another host (process {pid or 'unknown'}) owns {home.path}. Close it, or set HOSTLER_HOME to another "
                "directory. Programs that share a home use `hostler.connect()`."
            ) from None
        with suppress(OSError):  # on a full disk the history should still open
            lock.truncate(0)
            lock.write(b"%d\n" % os.getpid())
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may hold the descriptor too
