"""The process that makes file calls inside a sandbox. It can import only the standard library and `view`.

The first line in has the paths that may be masked, and the device of each outside the sandbox.
Each later one is `[number, name, *arguments]`. Each line out is `[number, outcome, value]`, in any order.
"""

import json
import os
import socket
import threading
from contextlib import suppress

from hostler.execution.files.view import SLOW, View, nearest

RETURNED, OPENED, FAILED = range(3)


def serve(descriptor: int) -> None:
    channel, sending = socket.socket(fileno=descriptor), threading.Lock()
    lines = channel.makefile("rb")
    outside: dict[str, int] = json.loads(lines.readline())
    view = View({nearest(path).st_dev for path in outside} - set(outside.values()))

    def answer(number: int, name: str, *arguments: object) -> None:
        try:
            outcome, value = OPENED if name == "open" else RETURNED, view.call(name, *arguments)
        except OSError as error:
            outcome, value = FAILED, (error.errno, error.strerror or str(error), error.filename)
        line = json.dumps((number, outcome, value)).encode() + b"\n"
        with sending:
            if outcome == OPENED:
                line = line[socket.send_fds(channel, [line], [value]) :]
                os.close(value)
            if line:
                channel.sendall(line)

    threading.excepthook = lambda _: os._exit(1)  # or its call would wait for ever
    with suppress(ConnectionError):
        for line in lines:
            request = json.loads(line.decode())
            if request[1] in SLOW:
                threading.Thread(target=answer, args=request, daemon=True).start()
            else:
                answer(*request)
    os._exit(0)
