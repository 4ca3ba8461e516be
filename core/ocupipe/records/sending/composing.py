"""Makes the message for an edition. Its PDF and the patient's name are fetched only if the output asks for them."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ocupipe.model.messages import Figure, Filing, Reading, Report
from ocupipe.records.reading import Records
from ocupipe.records.sending.editions import identifier_of
from ocupipe.records.sending.statement import Statement

_ALERT = (180, 30, 10)
_NAMED_IN_HEADER = """
SELECT c.sha256 FROM captures c JOIN claims k ON k.capture_id = c.id
WHERE c.patient = ?1 AND k.field = 'patient' AND k.origin = 'header' AND k.value = ?1
AND NOT EXISTS (SELECT 1 FROM current_results r WHERE r.capture_id = c.id AND r.conflict IS NOT NULL)
ORDER BY c.id DESC LIMIT 1
"""
_drawing = threading.Lock()  # Matplotlib is not safe in threads


def compose(
    records: Records,
    statement: Statement,
    identifier: str,
    made_at: str,
    contents: Mapping[str, Any],
    earlier: Sequence[tuple[str, Mapping[str, Any]]] = (),
) -> Report:
    """`earlier` are the identifiers and contents of the editions before it that may have arrived."""
    withdrawn = contents["standing"] == "withdrawn"
    gone = {tuple(figure[:4]): figure for _, each in earlier for figure in each["figures"]}
    for figure in contents["figures"]:
        gone.pop(tuple(figure[:4]), None)
    with records.database.reading() as connection:
        visit_identifier = identifier_of(connection, statement.patient, statement.day)
    same_place = earlier and earlier[-1][1]["filing"]["study_uid"] == contents["filing"]["study_uid"]
    report: Report = Report(
        identifier,
        visit_identifier,
        contents["edition"],
        contents["standing"],
        made_at,
        statement.patient,
        statement.day,
        Filing(**contents["filing"]),
        signature=None if withdrawn else statement.signature,
        readings=() if withdrawn else statement.readings,
        retracted=tuple(
            Reading(eye, subject, pipeline, (Figure(name, label, unit, None),))
            for eye, subject, pipeline, name, label, unit in gone.values()
        ),
        replaces=earlier[-1][0] if same_place else None,
        pdf=cache(lambda: _pdf(records, statement, report)),
        header=lambda: _header(records, statement.patient, contents["header"]),
    )
    return report


def _header(records: Records, patient: str, sha256: str | None) -> bytes | None:
    hashes = [sha256] if sha256 else [row["sha256"] for row in records.query(_NAMED_IN_HEADER, [patient])]
    return records.vault.start_of(hashes[0]) if hashes else None


def _pdf(records: Records, statement: Statement, report: Report) -> bytes:
    with _drawing:
        from ocupipe.records.report import report_on
        from ocupipe.records.unicode_pdf import UnicodePdf

        if report.standing == "withdrawn":
            pdf = UnicodePdf()
            pdf.add_page()
            below = pdf.line_of(f"Patient {report.patient}, visit of {report.day}", 14, 16, 182, 16)
            pdf.set_text_color(*_ALERT)
            pdf.line_of(report.caution, 14, below + 6, 182, 12, "B")
        else:
            pdf = report_on(records, report.patient, [statement.visit], statement.visits)
            for page in range(1, pdf.pages_count + 1) if report.caution else ():
                pdf.page, pdf.current_font_is_set_on_page = page, False
                pdf.set_text_color(*_ALERT)
                pdf.line_of(report.caution, 14, 5.5, 182, 7.5, "B")
        return bytes(pdf.output())
