"""A DICOM receiver. It answers C-ECHO, and it answers C-STORE once the image is on the disk."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pynetdicom import AE, evt

from ocupipe.clinic import DatabaseUnavailable, now
from ocupipe.clinic.ingest import Ingest, Instance
from ocupipe.config import Limits, Receiver
from ocupipe.errors import UsageError
from ocupipe.model.identity import in_words
from ocupipe_daemon.logs import cause_of, log, log_crash
from ocupipe_daemon.sources.dicom_server import DicomServer
from ocupipe_daemon.sources.negotiation import VERIFICATION, accept_every_storage_class, refused_services

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_SECONDS_BETWEEN_BINDS = 3
_SECONDS_FOR_A_REQUEST = 30
_SECONDS_TO_SHOW_A_REFUSAL = 24 * 3600
_MOST_REFUSALS_SHOWN = 5


@dataclass
class _CallerState:
    last_arrival_at: str | None = None
    problem: str | None = None
    """Why its last association or its last image was refused."""
    refused: dict[str, float] = field(default_factory=dict)
    """When each service was last refused. A camera stores images over other associations, which must not hide that."""

    def all_problems(self) -> str | None:
        since = time.monotonic() - _SECONDS_TO_SHOW_A_REFUSAL
        services = [name for name, refused_at in self.refused.copy().items() if refused_at > since]
        return in_words([self.problem, *(f"it was refused {name}" for name in services[-_MOST_REFUSALS_SHOWN:])])


class DicomReceiver:
    """Each association has a thread, which records its own images and then sets `arrived`."""

    def __init__(self, settings: Receiver, limits: Limits, ingest: Ingest, arrived: threading.Event) -> None:
        self._settings, self._limits, self._ingest, self._arrived = settings, limits, ingest, arrived
        self._server: DicomServer | None = None
        self._recording, self._stopped = threading.Lock(), False
        self._bind_problem: str | None = None
        self._bind_tried_at = float("-inf")
        self._callers = {title: _CallerState() for title in settings.callers}

    def start(self) -> None:
        settings, entity = self._settings, AE(self._settings.ae_title)
        entity.require_called_aet, entity.require_calling_aet = True, list(settings.callers)
        entity.maximum_associations = settings.associations
        entity.network_timeout = entity.dimse_timeout = settings.idle_seconds
        entity.acse_timeout = min(settings.idle_seconds, _SECONDS_FOR_A_REQUEST)
        entity.add_supported_context(VERIFICATION)
        handlers: Any = [
            (evt.EVT_REQUESTED, self._on_request),
            (evt.EVT_ACCEPTED, self._on_acceptance),
            (evt.EVT_REJECTED, self._on_rejection),
            (evt.EVT_C_STORE, self._on_store),
        ]
        tls = settings.tls.context(server=True) if settings.tls else None
        self._bind_tried_at = time.monotonic()
        try:
            self._server = DicomServer(entity, (settings.host, settings.port), handlers, tls, self._limits.megabytes)
        except OSError as error:
            self._bind_problem = f"cannot listen on {settings.host}:{settings.port}: {error.strerror}"
            raise UsageError(f"the receiver {self._bind_problem}") from None
        self._bind_problem = None
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        log.info("receiving as %s on %s:%d", settings.ae_title, settings.host, settings.port)

    def keep_listening(self) -> None:
        """Try again to open a port that was in use."""
        if self._server is None and time.monotonic() - self._bind_tried_at > _SECONDS_BETWEEN_BINDS:
            with suppress(UsageError):
                self.start()

    def stop(self) -> None:
        with self._recording:
            self._stopped = True
        if self._server:
            self._server.stop()

    def states(self) -> dict[int, dict[str, str | None]]:
        """Return the new values for each caller's source, by its ID."""
        states = {}
        for title, caller in self._callers.items():
            state = states[self._ingest.callers[title]] = {"problem": self._bind_problem or caller.all_problems()}
            if caller.last_arrival_at:
                state["last_arrival_at"] = caller.last_arrival_at
        return states

    def _on_request(self, event: Any) -> None:
        if event.assoc.requestor.primitive.calling_ae_title in self._callers:
            accept_every_storage_class(event.assoc)

    def _on_acceptance(self, event: Any) -> None:
        title = event.assoc.requestor.ae_title
        for service in refused_services(event.assoc):
            log.warning("caller %s was refused %s", title, service)
            self._callers[title].refused[service] = time.monotonic()

    def _on_rejection(self, event: Any) -> None:
        peer, reason = event.assoc.requestor, event.assoc.acceptor.primitive.reason_str.lower()
        log.warning("refused the caller %a at %s: %s", peer.ae_title, peer.address, reason)
        if peer.ae_title in self._callers:
            self._callers[peer.ae_title].problem = f"an association was refused: {reason}"

    def _on_store(self, event: Any) -> int:
        title = event.assoc.requestor.ae_title
        caller = self._callers[title]
        status, caller.problem = self._store(event, title)
        if caller.problem:
            log.warning("caller %s: %s", title, caller.problem)
        else:
            caller.last_arrival_at = now()
        return status

    def _store(self, event: Any, title: str) -> tuple[int, str | None]:
        """Return the DICOM status, and the problem if it is not success."""
        if event.assoc.dul.socket.overflowed(event.request.DataSet):
            return CANNOT_UNDERSTAND, f"an image was refused, because it is larger than {self._limits.megabytes:g} MB"
        try:
            uid, syntax = event.request.AffectedSOPInstanceUID, event.context.transfer_syntax
            instance = Instance.of(uid, syntax, event.encoded_dataset(), self._limits)
            with self._recording:
                if self._stopped:
                    return OUT_OF_RESOURCES, "an image came while the receiver was stopping, and must be sent again"
                capture_id, is_new = self._ingest.receive(self._ingest.callers[title], instance)
        except Exception as error:  # nothing is wrong with the image, so the camera must keep it
            if not isinstance(error, OSError | DatabaseUnavailable | MemoryError):
                log_crash(error)
            return OUT_OF_RESOURCES, f"an image cannot be stored ({cause_of(error)}), and must be sent again"
        if capture_id is None:
            log.info("an image that was erased by `ocupipe forget` was left out")
        elif not is_new:
            log.info("capture %d was sent again", capture_id)
        self._arrived.set()
        return SUCCESS, None
