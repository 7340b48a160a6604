"""Loopback servers that stand for a webhook, a chat service and a mail server."""

import email
import json
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace


class Web(BaseHTTPRequestHandler):
    """Answers with the next of `statuses`, or 200. A call to `/slow` gets its answer once `go` is set."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.calls.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        if self.path == "/slow":
            self.server.go.wait()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def log_message(self, *_):
        pass


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 hello\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.calls.append(email.message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n"))))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@contextmanager
def receiving(handler=Web):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.calls, server.statuses, server.go = [], [], threading.Event()
        server.address = f"127.0.0.1:{server.server_address[1]}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.go.set()
            server.shutdown()
            thread.join()
