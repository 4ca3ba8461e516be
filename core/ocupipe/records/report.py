"""A patient's report: a PDF with a page for each visit."""

from __future__ import annotations

import io
from datetime import date
from importlib.metadata import version
from pathlib import Path

from ocupipe.errors import UsageError
from ocupipe.records.exporting import private_output
from ocupipe.records.lettering import LetteredPdf
from ocupipe.records.patient import EYES, Visit, figures_of, trend_of, visits_of
from ocupipe.records.pictures import close_up
from ocupipe.records.reading import Record, Records
from ocupipe.records.trend_plot import plot_trend
from ocupipe.values import DISCLAIMER

_LEFT, _WIDTH, _COLUMN, _TOP, _BOTTOM = 14, 182, 88, 34, 280
_PAIR_HEIGHT, _TREND_HEIGHT = 72, 58
_INK, _FAINT, _ALERT = (20, 24, 30), (100, 106, 116), (180, 60, 10)
_SUBJECTS = {"fundus": "Optic disc", "ir": "Pupil, iris and lids"}


def write_report(records: Records, patient: str, target: Path) -> tuple[int, set[str]]:
    """Returns the number of visits, and the characters for which no font was found."""
    visits = visits_of(records, patient)
    if not visits:
        raise UsageError(f"there is no result for the patient {patient!r}; IDs are text, so leading zeros count")
    report = _Report(patient)
    for index, visit in enumerate(visits):
        report.visit(visit, visits[: index + 1], records.config.flags.vcdr)
    with private_output(target, records.config) as output:
        report.pdf.output(output)
    return len(visits), report.pdf.without_font


class _Report:
    def __init__(self, patient: str) -> None:
        self.pdf, self._patient, self._day, self._y = LetteredPdf(), patient, "", 0.0
        self.pdf.set_title(f"ocupipe report: {patient}")
        self.pdf.set_auto_page_break(False)

    def visit(self, visit: Visit, so_far: list[Visit], threshold: float) -> None:
        self._day = visit.day
        self._page()
        for (subject, pipeline), pair in sorted(visit.pairs.items()):
            self._room(_PAIR_HEIGHT)
            top = self._write(f"{_SUBJECTS[subject]} ({pipeline})", _LEFT, self._y, _WIDTH, 11, "B") + 1
            columns = (_LEFT, _LEFT + _WIDTH - _COLUMN)
            self._y = max(self._eye(EYES[eye], pair.get(eye), x, top) for eye, x in zip(EYES, columns, strict=True)) + 3
        # The trend of the first kind only, so that a visit with both still fits its page.
        for subject in sorted({subject for subject, _ in visit.pairs})[:1]:
            self._trend(so_far, subject, threshold if subject == "fundus" else None)
        for record in (other for other in visit.others if other["status"] != "measured" or not other["eye"]):
            self._room(8)
            said = record["reason"] or "Measured, but its eye is not known."
            self._y = self._write(f"Not used ({record['eye'] or 'eye unknown'}): {said}", _LEFT, self._y, _WIDTH, 8)

    def _page(self) -> None:
        self.pdf.add_page()
        self._write("Patient", _LEFT, 11, 120, 8, colour=_FAINT)
        self._y = max(_TOP, self._write(self._patient, _LEFT, 15, 125, 16) + 6)
        self._write("Visit", 140, 11, 56, 8, align="R", colour=_FAINT)
        self._write(self._day, 140, 15, 56, 16, align="R")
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
        for label, value in figures_of(record)[:8]:
            self._write(value, beside, y + 1, narrow, 7, "B", "R")
            y = self._write(label, beside, y + 1, narrow, 7)
        y = max(y, top + 39) + 1
        if record["flagged"]:
            y = self._write(f"Flagged for review: {record['flags']}", x, y, _COLUMN, 8, "B", colour=_ALERT)
        if record["conflict"]:
            y = self._write(f"Check the identity: {record['conflict']}", x, y, _COLUMN, 8, colour=_ALERT)
        review = "Not reviewed"
        if record["review"]:
            review = f"{record['review'].capitalize()} by {record['reviewer']} on {record['reviewed_at'][:10]}"
        if record["confidence"] is not None:
            review += f". Confidence {record['confidence']:.2f}"
        happened = "Taken" if record["time_source"] == "capture" else "Capture time unknown; arrived"
        when = f"{happened} {record['time'].replace('T', ' ')}"
        for line in (review, f"{when}, {Path(record['camera']).name}", f"Fingerprint {record['fingerprint']}"):
            y = self._write(line, x, y, _COLUMN, 7, colour=_FAINT)
        return y

    def _trend(self, visits: list[Visit], subject: str, threshold: float | None) -> None:
        series = trend_of(visits, subject)
        self._room(_TREND_HEIGHT if series else 12)
        y = self._write("Trend up to this visit", _LEFT, self._y, _WIDTH, 11, "B")
        if series:
            self.pdf.image(io.BytesIO(plot_trend(series, subject, threshold)), _LEFT, y, _WIDTH)
            self._y += _TREND_HEIGHT
        else:
            self._y = self._write("None: the images have no capture time.", _LEFT, y, _WIDTH, 9, colour=_FAINT) + 2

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
