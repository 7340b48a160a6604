"""What an agent inherits from whoever sends it a prompt."""

import os
from contextlib import suppress

from hostler.home import UMASK


def environment() -> dict[str, str]:
    """A variable that is not UTF-8 is left out."""
    variables = {}
    for name, value in os.environb.items():
        with suppress(UnicodeError):
            variables[name.decode()] = value.decode()
    # `os.umask` cannot read it without changing it for the other threads.
    with suppress(OSError, IndexError), open("/proc/self/status", "rb", buffering=0) as status:
        variables[UMASK] = status.read().split(b"\nUmask:")[1].split()[0].decode()
    return variables
