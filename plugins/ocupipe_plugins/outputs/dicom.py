"""Stores a report in a PACS by C-STORE."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import Field

from ocupipe import Alert, Output, Refused, Report, TryLater, Unreachable
from ocupipe.config import AeTitle, Port, Tls

if TYPE_CHECKING:
    from pydicom import Dataset

_SUCCESS, _DUPLICATE_INSTANCE = 0x0000, 0x0111
_WARNINGS = (0x0001, 0x0107, 0x0116)
_PROCESSING_FAILURE, _RESOURCE_LIMITATION = 0x0110, 0x0213
_TRANSIENT_REJECTION = 2


class Pacs(Output):
    """Stores the report as an Encapsulated PDF in every study of the visit."""

    name = "dicom"

    host: str = Field(min_length=1)
    port: Port
    ae_title: AeTitle
    calling_ae_title: AeTitle = "OCUPIPE"
    tls: Tls | None = None
    seconds: float = Field(default=30, gt=0)

    def check(self) -> None:
        if self.tls:
            self.tls.context()

    def deliver(self, message: Report | Alert) -> None:
        from ocupipe_plugins.outputs.encapsulated_pdf import encapsulate

        assert isinstance(message, Report)
        studies = (None, *message.other_studies)
        failures: list[TryLater | Refused] = []
        for study in studies:  # a study that fails does not keep the report from the others
            try:
                self._store(encapsulate(message, study), message)
            except (TryLater, Refused) as failure:
                if isinstance(failure, Unreachable) and study is None:
                    raise
                failures.append(failure)
        if not failures:
            return
        stored = len(studies) - len(failures)
        progress = f"; {stored} of {len(studies)} studies have the report" if message.other_studies else ""
        if temporary := [each for each in failures if isinstance(each, TryLater)]:
            raise TryLater(f"{temporary[0]}{progress}")
        raise Refused(f"{failures[0]}{progress}", may_have_arrived=stored > 0)

    def _store(self, dataset: Dataset, report: Report) -> None:
        from ocupipe_plugins.outputs.encapsulated_pdf import attach

        association = self._associate(dataset.SOPClassUID)
        try:
            attach(dataset, report.pdf())  # only now, so that no PDF is drawn while the PACS is down
            if not association.is_established:
                raise Unreachable(f"{self._address} ended the association")
            status = association.send_c_store(dataset).get("Status")
        finally:
            association.release()
        if status is None:
            raise TryLater(f"{self._address} did not say whether it stored the report")
        if status in (_PROCESSING_FAILURE, _RESOURCE_LIMITATION) or status >> 8 == 0xA7:
            raise TryLater(f"{self._address} cannot store the report now (status {status:04X})")
        is_warning = status in _WARNINGS or status >> 12 == 0xB
        if status not in (_SUCCESS, _DUPLICATE_INSTANCE) and not is_warning:
            raise Refused(f"{self._address} refused the report (status {status:04X})")

    @property
    def _address(self) -> str:
        return f"{self.ae_title} at {self.host}:{self.port}"

    def _associate(self, sop_class: str) -> Any:
        from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
        from pynetdicom import AE, evt

        entity = AE(self.calling_ae_title)
        entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = self.seconds
        entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        opened = []

        def limit_waits(event: Any) -> None:  # otherwise a PACS that stops reading blocks this thread
            event.assoc.dul.socket.socket.settimeout(self.seconds)
            opened.append(True)

        try:
            association = entity.associate(
                self.host,
                self.port,
                ae_title=self.ae_title,
                tls_args=(self.tls.context(), self.host) if self.tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, limit_waits)],
            )
        except OSError as error:
            raise Unreachable(f"{self._address} cannot be found: {error.strerror}") from None
        if association.is_established:
            return association
        answer = association.acceptor.primitive
        if association.is_rejected and answer:
            failure = Unreachable if answer.result == _TRANSIENT_REJECTION else Refused
            raise failure(f"{self._address} rejected the association: {answer.reason_str.lower()}")
        if association.rejected_contexts:
            raise Refused(f"{self._address} does not take Encapsulated PDF")
        distrust = ", or its certificate is not trusted" if self.tls else ""
        raise Unreachable(f"{self._address} {'did not answer' if opened else f'cannot be reached{distrust}'}")
