"""pynetdicom's server, with the limits that it lacks: on silent callers, on TLS handshakes, and on size."""

from __future__ import annotations

import socket
import ssl
import threading
from contextlib import suppress
from io import BytesIO
from socketserver import BaseServer
from typing import Any
from weakref import WeakSet

from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.transport import AssociationSocket, RequestHandler, ThreadedAssociationServer

from ocupipe_daemon.logs import log

_LONGEST_REQUEST = 1_000_000
_SPARE_CONNECTIONS = 10  # beyond the associations, so that one too many can be asked to try again later


class DicomServer(ThreadedAssociationServer):
    daemon_threads, block_on_close = True, False
    request_queue_size = 64

    def __init__(
        self, entity: AE, address: tuple[str, int], handlers: Any, tls: ssl.SSLContext | None, megabytes: float
    ) -> None:
        self.most_bytes, self._tls = int(megabytes * 1e6), tls
        self._room = threading.BoundedSemaphore(entity.maximum_associations + _SPARE_CONNECTIONS)
        self._open: set[socket.socket] = set()
        super().__init__(entity, address, entity.ae_title, entity.supported_contexts, None, handlers, _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        """The handshake is made here, so that a caller that stalls in it delays no other."""
        try:
            request.settimeout(self.ae.acse_timeout)
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                request = self._tls.wrap_socket(request, server_side=True)
            request.settimeout(self.ae.network_timeout)
            self._open.add(request)
            self.finish_request(request, client_address)
        except OSError as error:
            log.warning("no connection with %s: %s", client_address[0], getattr(error, "reason", type(error).__name__))
        finally:
            self._open.discard(request)
            self.shutdown_request(request)
            self._room.release()

    def stop(self) -> None:
        BaseServer.shutdown(self)
        self.server_close()
        for connection in self._open.copy():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _Handler(RequestHandler):
    server: DicomServer

    def handle(self) -> None:
        association = self._create_association()
        association.dul.event_queue.get_nowait()  # each socket announces the connection, and the first is dropped
        association.dul.socket = _BoundedSocket(association, self.request, self.server.most_bytes)
        association.start()
        association.join()


class _BoundedSocket(AssociationSocket):
    """pynetdicom gathers a message in memory, however long it is. This discards a message that is too long."""

    def __init__(self, association: Association, connection: socket.socket, most_bytes: int) -> None:
        super().__init__(association, client_socket=connection)
        self._most_bytes, self._discarded = most_bytes, WeakSet[BytesIO]()

    def overflowed(self, gathered: BytesIO) -> bool:
        return gathered in self._discarded or gathered.seek(0, 2) > self._most_bytes

    def recv(self, nr_bytes: int) -> bytearray:
        message = self.assoc.dimse.message
        longest = _LONGEST_REQUEST + self._most_bytes if self.assoc.is_established else _LONGEST_REQUEST
        if nr_bytes > longest or (message and message.encoded_command_set.tell() > _LONGEST_REQUEST):
            raise OSError("the caller sends more than the limit")
        if message and message.data_set and message.data_set.tell() > self._most_bytes:
            self._discarded.add(message.data_set)
            message.data_set.seek(0)
            message.data_set.truncate()
        return super().recv(nr_bytes)
