"""A DICOM receiver: answers C-ECHO, and C-STORE once the image is on the disk."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Any

from pydicom.uid import MPEGTransferSyntaxes
from pynetdicom import AE, evt

from ocupipe.clinic import DatabaseUnavailable, now
from ocupipe.clinic.ingest import Ingest, Instance
from ocupipe.config import Limits, Receiver
from ocupipe.errors import UsageError
from ocupipe.imaging.dicom import READ_CLASSES, READ_SYNTAXES
from ocupipe_daemon.logs import cause_of, log, log_crash
from ocupipe_daemon.sources.dicom_server import DicomServer

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_VERIFICATION = "1.2.840.10008.1.1"
_SECONDS_BETWEEN_BINDS, _SECONDS_FOR_A_REQUEST = 3, 30


class DicomReceiver:
    """Each association has a thread, which records its images itself. `arrived` tells the loop that there is work."""

    def __init__(self, settings: Receiver, limits: Limits, ingest: Ingest, arrived: threading.Event) -> None:
        self._settings, self._limits, self._ingest, self._arrived = settings, limits, ingest, arrived
        self._server: DicomServer | None = None
        self._recording, self._stopped = threading.Lock(), False
        self._unbound: str | None = None
        self._bound_at = float("-inf")
        self._states: dict[str, dict[str, str | None]] = {title: {"problem": None} for title in settings.callers}

    def start(self) -> None:
        settings, entity = self._settings, AE(self._settings.ae_title)
        entity.require_called_aet, entity.require_calling_aet = True, list(settings.callers)
        entity.maximum_associations = settings.associations
        entity.network_timeout = entity.dimse_timeout = settings.idle_seconds
        entity.acse_timeout = min(settings.idle_seconds, _SECONDS_FOR_A_REQUEST)
        entity.add_supported_context(_VERIFICATION)
        for sop_class in READ_CLASSES:
            entity.add_supported_context(sop_class, [*READ_SYNTAXES, *MPEGTransferSyntaxes])
        handlers: Any = [(evt.EVT_C_STORE, self._store), (evt.EVT_REJECTED, _note_rejection)]
        tls, self._bound_at = settings.tls.context(server=True) if settings.tls else None, time.monotonic()
        try:
            self._server = DicomServer(entity, (settings.host, settings.port), handlers, tls, self._limits.megabytes)
        except OSError as error:
            self._unbound = f"cannot listen on {settings.host}:{settings.port}: {error.strerror}"
            raise UsageError(f"the receiver {self._unbound}") from None
        self._unbound = None
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        log.info("receiving as %s on %s:%d", settings.ae_title, settings.host, settings.port)

    def keep_listening(self) -> None:
        """Try again for a port that was taken."""
        if self._server is None and time.monotonic() - self._bound_at > _SECONDS_BETWEEN_BINDS:
            with suppress(UsageError):
                self.start()

    def stop(self) -> None:
        with self._recording:
            self._stopped = True
        if self._server:
            self._server.stop()

    def states(self) -> dict[int, dict[str, str | None]]:
        """New values for the rows of its callers."""
        unbound = {"problem": self._unbound} if self._unbound else {}
        return {self._ingest.callers[title]: state | unbound for title, state in self._states.items()}

    def _store(self, event: Any) -> int:
        title = event.assoc.requestor.ae_title
        status, problem = self._take(event, title)
        if problem:
            log.warning("caller %s: %s", title, problem)
        self._states[title] = (
            self._states[title] | {"problem": problem} | ({} if problem else {"last_arrival_at": now()})
        )
        return status

    def _take(self, event: Any, title: str) -> tuple[int, str | None]:
        if event.assoc.dul.socket.overflowed(event.request.DataSet):
            return CANNOT_UNDERSTAND, f"a picture was refused, as it is past the limit of {self._limits.megabytes:g} MB"
        try:
            uid, syntax = event.request.AffectedSOPInstanceUID, event.context.transfer_syntax
            instance = Instance.of(uid, syntax, event.encoded_dataset(), self._limits)
            with self._recording:
                if self._stopped:
                    return OUT_OF_RESOURCES, "a picture came as the receiver stopped, and is to be sent again"
                capture_id, new = self._ingest.receive(self._ingest.callers[title], instance)
        except Exception as error:  # the fault is not the picture's, so the camera must keep it
            if not isinstance(error, OSError | DatabaseUnavailable | MemoryError):
                log_crash(error)
            return OUT_OF_RESOURCES, f"a picture cannot be stored ({cause_of(error)}), and is to be sent again"
        if capture_id is None:
            log.info("a picture that was erased by `ocupipe forget` is left out")
        elif not new:
            log.info("capture %d was sent again", capture_id)
        self._arrived.set()
        return SUCCESS, None


def _note_rejection(event: Any) -> None:
    peer, answer = event.assoc.requestor, event.assoc.acceptor.primitive
    log.warning("refused the caller %a at %s: %s", peer.ae_title, peer.address, answer.reason_str.lower())
