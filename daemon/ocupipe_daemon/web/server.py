"""Listens for browsers, with or without the daemon in the same process."""

from __future__ import annotations

import secrets
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cheroot.ssl.builtin import BuiltinSSLAdapter
from cheroot.wsgi import Server

from ocupipe.clinic import Clinic
from ocupipe.clinic.accounts import any_account
from ocupipe.config import load_config
from ocupipe.console import say
from ocupipe.errors import UsageError
from ocupipe_daemon.logs import log_crash, start_log
from ocupipe_daemon.web.app import build_app
from ocupipe_daemon.web.exposure import Exposure

_THREADS, _WAITING_CONNECTIONS = 32, 128


class _Server(Server):
    max_request_header_size = 64_000

    @staticmethod
    def bind_socket(socket_: socket.socket, bind_addr: Any) -> socket.socket:
        """Let a restarted server use the same port at once, even if `--port 0` chose that port."""
        if sys.platform != "win32":  # on Windows, this option would let two servers share the port
            socket_.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        socket_.bind(bind_addr)
        return socket_

    def error_log(self, msg: str = "", level: int = 0, traceback: bool = False) -> None:
        """Its own messages may quote an address, and so a patient. A closed connection is not worth logging."""
        if traceback and not isinstance(error := sys.exception(), OSError):
            log_crash(error)


class _Tls(BuiltinSSLAdapter):
    def wrap(self, sock: Any) -> tuple[ssl.SSLSocket, dict[str, str]]:
        """Leave the handshake to the first read. Here, one silent client would keep everyone else waiting."""
        wrapped = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return wrapped, {"wsgi.url_scheme": "https", "HTTPS": "on"}


def serve_pages(file: Path | None, exposure: Exposure, port: int, *, with_token: bool, watching: bool) -> int:
    config, has_accounts = load_config(file, required=True), False
    if config.database.exists():
        with Clinic(config) as clinic:
            has_accounts = any_account(clinic)
    exposure.check(has_accounts=has_accounts)
    token = secrets.token_urlsafe(24) if with_token or has_accounts else None
    with Clinic(config, create=watching) as clinic, listening(clinic, token, exposure, port) as address:
        say(f"Review at {address}" + (f"?token={token}" if token and not has_accounts else ""))
        if watching:
            from ocupipe_daemon.service import run_daemon

            return run_daemon(file, once=False, workers=None, scheduler=None)
        start_log()
        _wait_for_signal()
    return 0


def _wait_for_signal() -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    while not stop.wait(0.5):  # on Windows, an endless wait would ignore Ctrl-C
        pass


@contextmanager
def listening(clinic: Clinic, token: str | None, exposure: Exposure, port: int) -> Iterator[str]:
    """Serve in the background, and yield the address. A save that is under way at the end is finished first."""
    server = _Server((exposure.host, port), None, _THREADS, "ocupipe", request_queue_size=_WAITING_CONNECTIONS)
    server.expiration_interval = 0.1
    if exposure.certificate:
        server.ssl_adapter = _tls(exposure.certificate, exposure.key or exposure.certificate)
    try:
        server.prepare()
    except OSError as error:
        cause = str(error).rpartition("] ")[2].rstrip(")")
        raise UsageError(f"cannot listen on {exposure.host} port {port} ({cause}); see --host and --port") from None
    try:
        port = int(server.bind_addr[1])
        server.wsgi_app = build_app(clinic, token, exposure, port)
        threading.Thread(target=server.serve, daemon=True).start()
        host = socket.gethostname() if exposure.host in ("0.0.0.0", "::") else exposure.host
        yield f"{'https' if exposure.certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"
    finally:
        server.stop()


def _tls(certificate: Path, key: Path) -> _Tls:
    for file in (certificate, key):
        if not file.is_file():
            raise UsageError(f"there is no file {file}; TLS needs the certificate and its key")
    try:
        return _Tls(str(certificate), str(key), private_key_password="")  # or it would wait for one to be typed
    except ssl.SSLError:
        raise UsageError(
            f"TLS cannot use the certificate {certificate} with the key in {key}: both must be PEM, "
            "they must belong together, and the key must have no passphrase"
        ) from None
