"""The MCP server that an agent starts for Python tools. It only joins its standard streams to the host's socket.

This file is run as a script, in the sandbox, so it uses only modules that cost no time to load.
"""

import _socket
import _thread
import posix
import sys


def copy(source: int, target: int) -> None:
    try:
        while data := posix.read(source, 65536):
            while data:
                data = data[posix.write(target, data) :]
    finally:
        posix._exit(0)


if __name__ == "__main__":
    posix.chdir(sys.argv[1])  # the whole path may be too long for a socket's address
    host = _socket.socket(_socket.AF_UNIX)
    host.connect(sys.argv[2])
    _thread.start_new_thread(copy, (host.fileno(), 1))
    copy(0, host.fileno())
