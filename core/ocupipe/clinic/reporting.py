"""Writing a patient's report, and exporting results. Both are entered in the audit trail."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ocupipe.clinic.session import Clinic
from ocupipe.config import Config
from ocupipe.delivery.exporting import export_formats, export_visits
from ocupipe.engine.tables import TABLE_FORMATS, table_format
from ocupipe.errors import UsageError, unknown
from ocupipe.files import lies_in
from ocupipe.model.audit import Concerning
from ocupipe.model.filters import Filters
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.people import Actor
from ocupipe.model.quantities import Quantity, mm_name
from ocupipe.model.results import Result
from ocupipe.model.visits import VisitStatus
from ocupipe.progress import track
from ocupipe.reports import exporting
from ocupipe.reports.exporting import Exported
from ocupipe.reports.lines import result_line
from ocupipe.reports.side_by_side import side_by_side
from ocupipe.store.analyses import setup_under
from ocupipe.store.filters import conditions_of, has_scale, names_in_use
from ocupipe.store.queries import REVIEWED
from ocupipe.store.results import find_results

if TYPE_CHECKING:
    from ocupipe.reports.unicode_pdf import UnicodePdf

_RESULTS_PER_AUDIT_STEP = 500
_Found = tuple[Result, VisitStatus | None]


class WrittenReport(NamedTuple):
    visits: int
    without_font: set[str]
    """The characters for which no font is installed."""


def patient_report(
    clinic: Clinic, record: PatientRecord, actor: Actor, before: str | None = None, after: str | None = None
) -> bytes:
    """Return a patient's report as a PDF. With `before` or `after`, it ends with those visits side by side."""
    return bytes(_report(clinic, record, actor, before, after).output())


def report_name(record: PatientRecord) -> str:
    """Return a file name with the patient's ID and the day of the latest visit."""
    days = [visit.day for visit in record.visits[-1:]]
    return "-".join(["ocupipe", re.sub(r"[^\w.-]+", "_", record.patient.id)[:60], *days]) + ".pdf"


def write_report(clinic: Clinic, patient: str, target: Path) -> WrittenReport:
    record = clinic.record_of(patient)
    with private_output(target, clinic.config) as output:
        pdf = _report(clinic, record, Actor.at_terminal())
        pdf.output(output)
    return WrittenReport(len(record.visits), pdf.without_font)


def _report(
    clinic: Clinic, record: PatientRecord, actor: Actor, before: str | None = None, after: str | None = None
) -> UnicodePdf:
    from ocupipe.reports.pdf import patient_pdf  # slow to import

    if not (record.visits or record.unplaced or record.disputed):
        raise UsageError(f"there is no result for the patient {record.patient.id!r}")
    usually_compared = [name for name, each in record.settings.catalogue.subjects.items() if each.side_by_side]
    compared = side_by_side(record, before, after, None if before or after else usually_compared)
    pdf = patient_pdf(record, compared, clinic.files, clinic.config)
    clinic.audit(actor, "exported", "the report", [Concerning(record.patient.id)])
    return pdf


def export(clinic: Clinic, target: Path, form: str, filters: Filters | None = None, *, wide: bool = False) -> Exported:
    """Write the results that pass the filters. A `wide` table, and Parquet, has a row for each image and eye."""
    formats = [*TABLE_FORMATS, "json", "labelled", *export_formats(clinic.registry)]
    if form not in formats:
        raise UsageError(unknown("format", form, formats))
    if form in TABLE_FORMATS:
        table_format(target, form)
    elif wide:
        raise UsageError(f"only a table can be wide; choose one of the formats {', '.join(TABLE_FORMATS)}")
    with private_output(target, clinic.config) as output:
        if form == "labelled":
            return Exported(_export_labelled(clinic, filters or Filters(), output))
        found = _audited(clinic, clinic.find(filters or Filters()), form)
        lines = (result_line(result, visit, clinic.files.root) for result, visit in found)
        if form == "json":
            return Exported(exporting.write_json(lines, output))
        if form == "parquet" or wide:
            return Exported(exporting.write_wide_table(lines, clinic.catalogue, output, form))
        if form in TABLE_FORMATS:
            return Exported(exporting.write_long_table(lines, _quantities_in_use(clinic), output, form))
        results = (result for result, _ in found)
        return export_visits(form, results, output, clinic.config, clinic.registry, clinic.reading)


def _export_labelled(clinic: Clinic, filters: Filters, folder: Path) -> int:
    with clinic.reading() as transaction:
        conditions = [*conditions_of(transaction, clinic.config, filters), REVIEWED]
        reviewed = filter(exporting.can_be_labelled, chain.from_iterable(find_results(transaction, conditions)))
        results = (result for result, _ in _audited(clinic, ((each, None) for each in reviewed), "labelled"))
        return exporting.write_labelled(results, clinic.files, partial(setup_under, transaction), folder)


def _quantities_in_use(clinic: Clinic) -> list[Quantity]:
    catalogue = clinic.catalogue
    with clinic.reading() as transaction:
        names = [quantity.name for quantity in catalogue.ranked(names_in_use(transaction, "measurement"))]
        if has_scale(transaction):
            names += [twin for twin in map(mm_name, names) if twin and twin not in names]
    return [catalogue.quantity(name) for name in names]


def _audited(clinic: Clinic, found: Iterable[_Found], form: str) -> Iterator[_Found]:
    """Each result is entered before it is written, so that an export which is cut short is in the audit trail too."""
    rest, actor = track(found, "Exporting"), Actor.at_terminal()
    while some := list(islice(rest, _RESULTS_PER_AUDIT_STEP)):
        clinic.audit(actor, "exported", f"results as {form}", [Concerning.result(result) for result, _ in some])
        yield from some


@contextmanager
def private_output(target: Path, config: Config) -> Iterator[Path]:
    """Yield a scratch path. It becomes `target`, which only its owner can read, if the writing succeeds."""
    ours = [config.store_folder, config.source.file, *(Path(f"{config.database}{end}") for end in ("", "-wal", "-shm"))]
    if any(lies_in(target, place) for place in (*filter(None, ours), *(folder.path for folder in config.folders))):
        raise UsageError(
            f"{target} is the database, the config, or inside the store or a watched folder; write elsewhere"
        )
    if target.is_dir() and any(target.iterdir()):
        raise UsageError(f"{target} is a folder with files in it; name a new one")
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".ocupipe-", dir=target.parent) as scratch:
        written = Path(scratch, "output")
        yield written
        written.chmod(0o700 if written.is_dir() else 0o600)
        if written.is_dir() and target.is_dir():
            target.rmdir()
        os.replace(written, target)
