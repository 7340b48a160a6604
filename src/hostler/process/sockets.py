"""Reading a Unix socket that carries descriptors, in an event loop's callback."""

import os
import socket
from collections.abc import Iterator


def drain(connection: socket.socket, size: int, max_descriptors: int) -> Iterator[tuple[bytes, list[int], int]]:
    """Each piece that is there, with its descriptors and flags, until the caller closes the socket. The end is `b""`.

    Take them all: uvloop calls only once more if the other side has ended with something unread.
    """
    while connection.fileno() != -1:
        try:
            data, descriptors, flags, _ = socket.recv_fds(connection, size, max_descriptors)
        except BlockingIOError:
            return
        except OSError:
            data, descriptors, flags = b"", [], 0
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        yield data, descriptors, flags
