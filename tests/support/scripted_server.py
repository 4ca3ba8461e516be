"""An HTTP server on loopback that gives the answers that a test lists."""

import json
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Answer:
    status: int | None = 200
    """None closes the connection without an answer."""
    body: bytes | dict = b""
    headers: dict = field(default_factory=dict)
    delay: float = 0


class ScriptedServer(ThreadingHTTPServer):
    """Each POST gets the next of `answers`, and after those an empty 200. Each GET gets `page`."""

    def __init__(self, *answers, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.page = list(answers), Answer(200, b"<html>Sign in</html>")
        self.posts, self.gets = [], []
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}/fhir"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate["certificate"], certificate["key"])
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.gets.append(self.path)
        self._give(self.server.page)

    def do_POST(self):
        self.server.posts.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self._give(self.server.answers.pop(0) if self.server.answers else Answer())

    def _give(self, answer):
        time.sleep(answer.delay)
        if answer.status is None:
            return
        with suppress(OSError):  # the client may have stopped waiting
            self.send_response_only(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode())

    def log_message(self, *_):
        pass
