"""A patient's report: a PDF with a page for each visit."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path

from ocupipe.errors import UsageError
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.findings import DISCLAIMER
from ocupipe.model.identity import plain_text
from ocupipe.records.auditing import enter
from ocupipe.records.exporting import private_output
from ocupipe.records.patient import (
    EYE_NAMES,
    Visit,
    decision_in_words,
    remarks_on,
    review_in_words,
    trends_of,
    visits_of,
)
from ocupipe.records.reading import Record, Records
from ocupipe.records.side_by_side import SideBySide, side_by_side
from ocupipe.records.stored_images import close_up
from ocupipe.records.trend_plot import ROW_HEIGHT_OVER_WIDTH, plot_trends, rows_of
from ocupipe.records.unicode_pdf import UnicodePdf
from ocupipe.store.audit import Actor

_LEFT, _WIDTH, _COLUMN, _TOP, _BOTTOM = 14, 182, 88, 34, 280
_PAIR_HEIGHT, _FIGURE_HEIGHT = 30, 4.4
_PICTURE, _PLOT_HEIGHT = 38, 50
_CHARACTER_WIDTH = 1.75
_MOST_FIGURES = 40
_INK, _FAINT, _ALERT = (20, 24, 30), (100, 106, 116), (180, 60, 10)


def write_report(records: Records, patient: str, target: Path) -> tuple[int, set[str]]:
    """Returns the number of visits, and the characters for which no font was found."""
    visits = visits_of(records, patient)
    if not visits:
        raise UsageError(f"there is no result for the patient {patient!r}; IDs are text, so leading zeros count")
    pdf = report_on(records, patient, visits, visits, side_by_side(visits, records.quantity_catalogue))
    with private_output(target, records.config) as output:
        enter(records, Actor.at_terminal(), "exported", "the report", [(plain_text(patient), None)])
        pdf.output(output)
    return len(visits), pdf.without_font


def report_on(
    records: Records, patient: str, wanted: Sequence[Visit], visits: Sequence[Visit], compared: SideBySide | None = None
) -> UnicodePdf:
    """A page for each of the `wanted` among the patient's `visits`, and one for two that are `compared`."""
    report, remarks = _Report(patient, records.quantity_catalogue), remarks_on(records, patient)
    for visit in wanted:
        own = [sentence for day, _, sentence in remarks if day == visit.day]
        report.visit(visit, [each for each in visits if each.day <= visit.day], own)
    if compared and compared.eyes:
        report.side_by_side(compared)
    return report.pdf


def _has_further_notes(record: Record) -> bool:
    """Beyond that of its verdict, which stands beside its figures: on a mend, a choice or an earlier verdict."""
    return record["review_notes"] not in (None, f"{record['review']} by {record['reviewer']}: {record['note']}")


class _Report:
    def __init__(self, patient: str, quantity_catalogue: QuantityCatalogue) -> None:
        self._glossary = quantity_catalogue
        self.pdf, self._patient, self._day, self._y = UnicodePdf(), patient, "", 0.0
        self.pdf.set_title(f"ocupipe report: {patient}")
        self.pdf.set_auto_page_break(False)

    def visit(self, visit: Visit, so_far: Sequence[Visit], remarks: Sequence[str]) -> None:
        self._day = visit.title
        self._page()
        if visit.standing:
            colour = _ALERT if visit.standing["reopened"] else _INK
            self._y = self._write(decision_in_words(visit.standing), _LEFT, self._y - 2, _WIDTH, 11, colour=colour) + 3
        for (subject, pipeline), pair in sorted(visit.pairs.items()):
            self._room(_PAIR_HEIGHT + _FIGURE_HEIGHT * max(9, *(self._figure_lines(each) for each in pair.values())))
            heading = f"{self._glossary.subject(subject).label} ({pipeline})"
            top = self._write(heading, _LEFT, self._y, _WIDTH, 11, "B") + 1
            columns = zip(EYE_NAMES.items(), (_LEFT, _LEFT + _WIDTH - _COLUMN), strict=True)
            self._y = max(self._eye(name, pair.get(eye), x, top) for (eye, name), x in columns) + 3
            self._plots(pair[eye] for eye in sorted(pair))
        for record in visit.others:
            self._line(self._other(record), _ALERT if record["flagged"] or record["conflict"] else _INK)
        for record in (each for each in visit.results if each["patient"] and _has_further_notes(each)):
            self._line(f"Notes ({record['eye'] or 'eye unknown'}): {record['review_notes']}", _INK)
        for remark in remarks:
            self._line(remark, _ALERT)
        if visit.pairs:
            self._trend(so_far)

    def side_by_side(self, compared: SideBySide) -> None:
        self._day = f"{compared.before} and {compared.after}"
        self._page()
        self._y = self._write("Two visits side by side", _LEFT, self._y - 2, _WIDTH, 13, "B") + 2
        for eye in compared.eyes:
            self._room(20 + max(_PICTURE + 12, _FIGURE_HEIGHT * len(eye.rows)))
            top = y = self._write(eye.title, _LEFT, self._y, _WIDTH, 11, "B") + 1
            for x, record in ((_LEFT, eye.before), (_LEFT + _PICTURE + 2, eye.after)):
                if picture := close_up(record):
                    self.pdf.image(picture, x + 1, top, _PICTURE)
                below = self._write(record["time"][:10], x, top + _PICTURE + 1, _PICTURE, 8, "B")
                self._write(record["flags"] or "", x, below, _PICTURE, 7, colour=_ALERT)
            for place, (label, *texts) in enumerate([("", "Before", "After", "Change"), *eye.rows]):
                for column, text in enumerate(texts):
                    self._write(text, 145 + 17 * column, y, 18, 7, "B" if column == 2 or not place else "", "R")
                y = self._write(label or " ", _LEFT + 2 * _PICTURE + 5, y, 52, 7) + 1
            self._y = max(y, top + _PICTURE + 12) + 2
            if eye.obstacle:
                self._line(f"No change is given: {eye.obstacle}.", _ALERT)

    def _plots(self, records: Iterable[Record]) -> None:
        for record in (each for each in records if Path(each["artifacts"].get("plot", "")).is_file()):
            self._room(_PLOT_HEIGHT + 6)
            y = self._write(EYE_NAMES[record["eye"]], _LEFT, self._y, _WIDTH, 9, "B")
            self.pdf.image(io.BytesIO(Path(record["artifacts"]["plot"]).read_bytes()), _LEFT, y, h=_PLOT_HEIGHT)
            self._y = y + _PLOT_HEIGHT + 2

    def _figures(self, record: Record) -> list[tuple[str, str]]:
        return self._glossary.figures(record["measurements"])[:_MOST_FIGURES]

    def _figure_lines(self, record: Record) -> int:
        """A long label wraps, to keep clear of its value."""
        return sum(1 + (len(label + value) > 32) for label, value in self._figures(record))

    def _other(self, record: Record) -> str:
        """A picture that may be another patient's gets no figure."""
        eye = record["eye"] or "eye unknown"
        if record["patient"] is None:
            return f"Not used ({eye}): it is in dispute whose picture this is. See capture {record['capture_id']}."
        if record["status"] != "measured":
            return f"Not used ({eye}): {record['reason']}"
        figures = ", ".join(
            f"{label.lower()} {value}" for label, value in self._glossary.figures(record["measurements"], "lead")
        )
        flags = f" Flagged for review: {record['flags']}." if record["flagged"] else ""
        return f"Another shot ({eye}, {record['pipeline']}): {figures}.{flags} {review_in_words(record)}."

    def _line(self, text: str, colour: tuple[int, int, int]) -> None:
        self._room(12)
        self._y = self._write(text, _LEFT, self._y, _WIDTH, 8, colour=colour) + 1

    def _page(self) -> None:
        self.pdf.add_page()
        self._write("Patient", _LEFT, 11, 120, 8, colour=_FAINT)
        self._y = max(_TOP, self._write(self._patient, _LEFT, 15, 125, 16) + 6)
        self._write("Visit", 140, 11, 56, 8, align="R", colour=_FAINT)
        self._write(self._day, 140, 15, 56, 16 if len(self._day) <= 10 else 10, align="R")
        self.pdf.set_draw_color(200)
        self.pdf.line(_LEFT + 1, self._y - 4, _LEFT + _WIDTH - 1, self._y - 4)
        made = f"ocupipe {version('ocupipe')}, {date.today()}, page {self.pdf.page}"
        self._write(f"{DISCLAIMER} A flag asks for review; it is no diagnosis.", _LEFT, 286, 130, 7, colour=_FAINT)
        self._write(made, 136, 286, 60, 7, align="R", colour=_FAINT)

    def _room(self, height: float) -> None:
        if self._y + height > _BOTTOM + 4:
            self._page()

    def _eye(self, title: str, record: Record | None, x: float, y: float) -> float:
        y = self._write(title, x, y, _COLUMN, 9, "B")
        if record is None:
            return self._write("No measured image in this visit.", x, y, _COLUMN, 9, colour=_FAINT)
        top, beside, narrow = y + 1, x + 41, _COLUMN - 41
        if picture := close_up(record):
            self.pdf.image(picture, x + 1, top, 39)
        for label, value in self._figures(record):
            self._write(value, beside, y + 1, narrow, 7, "B", "R")
            y = self._write(label, beside, y + 1, narrow - _CHARACTER_WIDTH * len(value), 7)
        y = max(y, top + 39) + 1
        if record["flagged"]:
            y = self._write(f"Flagged for review: {record['flags']}", x, y, _COLUMN, 8, "B", colour=_ALERT)
        if record["disagreement"]:
            y = self._write(f"Check the shots: {record['disagreement']}", x, y, _COLUMN, 8, colour=_ALERT)
        if record["conflict"]:
            y = self._write(f"Check the identity: {record['conflict']}", x, y, _COLUMN, 8, colour=_ALERT)
        review = review_in_words(record)
        if record["confidence"] is not None:
            review += f". Confidence {record['confidence']:.2f}"
        happened = "Taken" if record["time_source"] == "capture" else "Capture time unknown; arrived"
        when = f"{happened} {record['time'].replace('T', ' ')}"
        for line in (review, f"{when}, {record['camera_name']}", f"Fingerprint {record['fingerprint']}"):
            y = self._write(line, x, y, _COLUMN, 7, colour=_FAINT)
        return y

    def _trend(self, visits: Sequence[Visit]) -> None:
        trends = trends_of(visits, self._glossary)
        height = 7 + _WIDTH * ROW_HEIGHT_OVER_WIDTH * rows_of(trends)
        self._room(max(height, 12))
        y = self._write("Trend up to this visit", _LEFT, self._y, _WIDTH, 11, "B")
        if trends:
            self.pdf.image(io.BytesIO(plot_trends(trends, self._glossary)), _LEFT, y, _WIDTH)
            self._y += height
        else:
            none = "None: that needs images with a capture time, and no conflict."
            self._y = self._write(none, _LEFT, y, _WIDTH, 9, colour=_FAINT) + 2

    def _write(
        self,
        text: str,
        x: float,
        y: float,
        width: float,
        size: float,
        style: str = "",
        align: str = "L",
        colour: tuple[int, int, int] = _INK,
    ) -> float:
        self.pdf.set_text_color(*colour)
        return self.pdf.line_of(text, x, y, width, size, style, align)
