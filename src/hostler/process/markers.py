"""Finding an unsandboxed tree whose keeper was killed, by a random marker in its environment."""

import os
import time
from collections.abc import Collection
from contextlib import suppress

VARIABLE = "HOSTLER_TREE"
PATIENCE_SECONDS = 2


def new_marker() -> str:
    return os.urandom(16).hex()


def end_marked(markers: Collection[str]) -> None:
    """Kill each process that has a marker that begins with one of `markers`, and its descendants. Wait for that."""
    import psutil  # slow to load, and needed only after a crash

    def lives(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + PATIENCE_SECONDS
    doomed: set[psutil.Process] = set()
    while time.monotonic() < deadline:
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process not in doomed and process.environ().get(VARIABLE, "").startswith(tuple(markers)):
                    doomed.update([process, *process.children(recursive=True)])
        doomed = {process for process in doomed if process.pid != os.getpid() and lives(process)}
        if not doomed:
            return
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()  # psutil checks the start time, so a reused pid is spared
        time.sleep(0.005)
