"""Makes the `Report` that an output receives. Its PDF and DICOM headers are read only if the output asks for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from ocupipe.config import Config
from ocupipe.delivery.snapshot import Snapshot
from ocupipe.model.deliveries import ReportContents, ReportVersion, SentStudy
from ocupipe.model.messages import Figure, Reading, Report, Study
from ocupipe.store.file_store import FileStore


@dataclass(frozen=True)
class Composer:
    config: Config
    files: FileStore
    snapshot: Snapshot
    visit_identifier: str

    def report(
        self, identifier: str, made_at: str, contents: ReportContents, earlier: Sequence[ReportVersion] = ()
    ) -> Report:
        """`earlier` are the versions before this one that may have arrived."""
        snapshot, withdrawn = self.snapshot, contents.status == "withdrawn"
        # A version that was queued as signed stays so, even if a new flag has reopened the visit while it waited.
        signature = snapshot.last_signature if contents.signature else snapshot.signature
        main, *others = (self._study(study, earlier) for study in contents.studies)
        report: Report = Report(
            identifier=identifier,
            visit_identifier=self.visit_identifier,
            edition=contents.version,
            standing=contents.status,
            made_at=made_at,
            patient=snapshot.visit.patient,
            day=snapshot.visit.day,
            filing=main.filing,
            signature=None if withdrawn else signature,
            readings=() if withdrawn else snapshot.readings,
            retracted=_retracted(contents, earlier),
            replaces=main.replaces,
            pdf=cache(lambda: self._pdf(report)),
            header=main.header,
            unmeasured=() if withdrawn else snapshot.unmeasured,
            other_studies=tuple(others),
            under_review=contents.under_review,
            withdrawal_reason=contents.withdrawal_reason,
        )
        return report

    def _study(self, study: SentStudy, earlier: Sequence[ReportVersion]) -> Study:
        uid = study.filing.study_uid
        filed_here = [each for each in earlier if any(one.filing.study_uid == uid for one in each.contents.studies)]
        sha256 = study.header or self.snapshot.patient_header
        header: Callable[[], bytes | None] = partial(self.files.start_of, sha256) if sha256 else lambda: None
        return Study(study.filing, filed_here[-1].identifier if filed_here else None, header)

    def _pdf(self, report: Report) -> bytes:
        from ocupipe.reports.pdf import delivered_pdf  # slow to import

        visit = replace(self.snapshot.visit, results=self.snapshot.results)
        return delivered_pdf(report, self.snapshot.record, visit, self.files, self.config)


def _retracted(contents: ReportContents, earlier: Sequence[ReportVersion]) -> tuple[Reading, ...]:
    """The figures that an earlier version had and this one has not."""
    current = {(each.eye, each.modality, each.pipeline, each.name) for each in contents.figures}
    former = {
        (each.eye, each.modality, each.pipeline, each.name): each for one in earlier for each in one.contents.figures
    }
    return tuple(
        Reading(each.eye, each.modality, each.pipeline, (Figure(each.name, each.label, each.unit, None),))
        for key, each in former.items()
        if key not in current
    )
