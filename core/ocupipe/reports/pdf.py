"""Lays out a report as a PDF: for each visit the summary, then the images and figures, and then the trend."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from importlib.metadata import version
from typing import NamedTuple

from PIL import Image

from ocupipe.config import Config
from ocupipe.model.findings import DISCLAIMER
from ocupipe.model.identity import EYE_NAMES
from ocupipe.model.messages import SCOPE, Report
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.results import Result
from ocupipe.model.visits import Visit
from ocupipe.reports.figures import INTERVAL_NOTE, FigureText, figures_of, has_interval
from ocupipe.reports.images import close_up, drawing, small_jpeg, whole_image
from ocupipe.reports.side_by_side import SideBySide
from ocupipe.reports.trends import trends_of
from ocupipe.reports.unicode_pdf import UnicodePdf
from ocupipe.reports.visit_pages import Examination, VisitPage, examinations_of, page_of_report, pages_of_patient
from ocupipe.reports.wording import local_day, review_in_words
from ocupipe.store.file_store import FileStore


class _Style(NamedTuple):
    size: float
    bold: bool = False
    colour: tuple[int, int, int] = (20, 24, 30)
    align: str = "L"


_FAINT, _ALERT = (92, 98, 108), (170, 45, 10)
_BODY, _SMALL, _HEADING = _Style(9), _Style(7), _Style(11, bold=True)
_NOTE, _WARNING = _Style(7, colour=_FAINT), _Style(8, bold=True, colour=_ALERT)
# Lengths are in millimetres on A4 paper.
_LEFT, _WIDTH, _BOTTOM, _COLUMN, _LABEL = 14, 182, 282, 88, 32
_WHOLE_HEIGHT, _CLOSE_UP, _THUMBNAIL, _PLOT_HEIGHT, _LINE = 70, 38, 57, 50, 4.4
_MOST_FIGURES = 40
# Receivers limit the size of an attachment, so the images of one visit share a number of bytes.
_BYTES_FOR_ONE_VISIT, _BYTES_FOR_LATEST_VISIT = 400_000, 300_000
_BYTES_FOR_EARLIER_VISITS, _LEAST_BYTES_FOR_A_VISIT = 150_000, 50_000


def patient_pdf(record: PatientRecord, compared: SideBySide | None, files: FileStore, config: Config) -> UnicodePdf:
    """Return the report on all of a patient's visits."""
    document = _Document(record, files, config.clinic_name, date.today())
    latest, *earlier = pages_of_patient(record)
    document.visit(latest, _BYTES_FOR_LATEST_VISIT if earlier else _BYTES_FOR_ONE_VISIT)
    document.trend(record)
    for page in earlier:
        document.visit(page, max(_BYTES_FOR_EARLIER_VISITS // len(earlier), _LEAST_BYTES_FOR_A_VISIT))
    if compared and compared.eyes:
        document.side_by_side(compared)
    return document.pdf


def delivered_pdf(report: Report, record: PatientRecord, visit: Visit, files: FileStore, config: Config) -> bytes:
    """Return one version of the report on one visit. `visit` has only the results that this version holds."""
    document = _Document(record, files, config.clinic_name, local_day(report.made_at))
    page = page_of_report(report, record, visit)
    document.visit(page, _BYTES_FOR_ONE_VISIT)
    if page.results:
        document.trend(replace(record, visits=(*(each for each in record.visits if each.day < visit.day), visit)))
    return bytes(document.pdf.output())


class _Document:
    def __init__(self, record: PatientRecord, files: FileStore, clinic_name: str | None, made_on: date) -> None:
        self._patient, self._settings, self._catalogue = record.patient, record.settings, record.settings.catalogue
        self._files, self._clinic_name, self._made_on = files, clinic_name, made_on
        self._title, self._y = "", 0.0
        self._bytes_per_image = _LEAST_BYTES_FOR_A_VISIT
        self._shown_captures: set[int] = set()
        self.pdf = UnicodePdf()
        self.pdf.set_title(f"Eye report: {record.patient.id}")
        self.pdf.set_auto_page_break(False)

    def visit(self, page: VisitPage, image_bytes: int) -> None:
        self._title = page.title
        self._new_page()
        self._summary(page)
        if not page.results:
            return
        examinations = examinations_of(page.results, self._settings)
        examined = [result for examination in examinations for result in examination.eyes.values()]
        plots = [(result, plot) for result in examined if (plot := drawing(result, "plot", self._files))]
        captures = {result.capture.id for result in page.results}
        self._bytes_per_image = image_bytes // (len(captures) + len(examined) + len(plots))
        for examination in examinations:
            self._examination(examination, is_signed=page.is_signed)
        for result, plot in plots:
            self._trace(result, plot)
        for result in (each for each in page.results if each not in examined):
            self._further_image(result, is_signed=page.is_signed)
        self._notes(page.results)

    def trend(self, record: PatientRecord) -> None:
        if not (trends := trends_of(record)):
            return
        from ocupipe.reports.plots import plot_trends  # slow to import

        plot = Image.open(io.BytesIO(plot_trends(trends, self._catalogue))).convert("RGB").quantize(32)
        height = _WIDTH * plot.height / plot.width
        self._make_room(height + 7)
        self._paragraph("Trend", _HEADING)
        self.pdf.image(plot, _LEFT, self._y, _WIDTH)
        self._y += height

    def side_by_side(self, compared: SideBySide) -> None:
        self._title = f"{compared.before} and {compared.after}"
        self._bytes_per_image = _LEAST_BYTES_FOR_A_VISIT // (2 * len(compared.eyes))
        self._new_page()
        self._paragraph("Two visits side by side", _Style(13, bold=True))
        for eye in compared.eyes:
            self._make_room(20 + max(_CLOSE_UP + 12, _LINE * (len(eye.rows) + 1)))
            self._paragraph(eye.title, _HEADING)
            top = y = self._y
            for x, result in ((_LEFT, eye.before), (_LEFT + _CLOSE_UP + 2, eye.after)):
                self._image(close_up(result, self._files), x, top, _CLOSE_UP, _CLOSE_UP)
                below = self._write(result.day, x, top + _CLOSE_UP + 1, _CLOSE_UP, _Style(8, bold=True))
                self._write(", ".join(result.flag_labels), x, below, _CLOSE_UP, _Style(7, colour=_ALERT))
            for label, *cells in [(" ", "Before", "After", "Change"), *eye.rows]:
                ends = [self._write(label, _LEFT + 2 * _CLOSE_UP + 4, y, 44, _SMALL)]
                for column, text in enumerate(cells):
                    ends.append(self._write(text, 138 + 19 * column, y, 20, _Style(7, bold=column == 2, align="R")))
                y = max(ends) + 1
            self._y = max(y, top + _CLOSE_UP + 12) + 2
            if eye.obstacle:
                self._paragraph(f"No change is given: {eye.obstacle}.", _WARNING)

    def _new_page(self) -> None:
        """Every page names the patient, because printed pages get separated."""
        self.pdf.add_page()
        patient = self._patient
        heading = f"{self._clinic_name}: eye report" if self._clinic_name else "Eye report"
        top = self._write(heading, _LEFT, 10, _WIDTH, _Style(10, bold=True, colour=_FAINT)) + 1
        details = [f"Patient ID {patient.id}"] if patient.name else []
        if patient.birth_date:
            details.append(f"Born {patient.birth_date}")
        y = self._write(patient.name or f"Patient ID {patient.id}", _LEFT, top, 125, _Style(14, bold=True))
        if details:
            y = self._write("    ".join(details), _LEFT, y, 125, _Style(10))
        self._write(self._title, 140, top + 1, 56, _Style(10, True, align="R"))
        self._y = y + 2
        self._rule()
        self._write(f"{DISCLAIMER} A flag asks for review, and is not a diagnosis.", _LEFT, 286, 135, _NOTE)
        made = f"ocupipe {version('ocupipe')}, {self._made_on}, page {self.pdf.page}"
        self._write(made, 141, 286, 55, _NOTE._replace(align="R"))

    def _summary(self, page: VisitPage) -> None:
        if page.caution:
            self._paragraph(page.caution, _Style(10, bold=True, colour=_ALERT))
        self._paragraph(page.headline, _Style(14, True, _ALERT) if page.needs_attention else _Style(14, True))
        for statement in page.statements:
            style = _Style(9, bold=True) if statement.needs_attention else _BODY
            for place, line in enumerate(statement.lines):
                self._make_room(self._height_of(line, _WIDTH - _LABEL, style))
                if place == 0:
                    self._write(statement.label, _LEFT, self._y, _LABEL, _Style(9, colour=_FAINT))
                self._y = self._write(line, _LEFT + _LABEL, self._y, _WIDTH - _LABEL, style) + 0.4
        if page.results:
            self._y += 1
            self._paragraph(SCOPE, _BODY)
            self._rule()

    def _examination(self, examination: Examination, *, is_signed: bool) -> None:
        results = examination.eyes.values()
        new_captures = {result.capture.id for result in results} - self._shown_captures
        if self._settings.is_supplementary(examination.modality) and all(each.measured for each in results):
            new_captures.clear()  # its overlay shows the whole image
        self._shown_captures |= new_captures
        rows = max(len(self._figures(result)) for result in results)
        remarks = max(self._height_of_all(_remarks(result, is_signed=is_signed), _COLUMN) for result in results)
        self._make_room(20 + (_WHOLE_HEIGHT if new_captures else 0) + max(_CLOSE_UP, _LINE * rows) + remarks)
        self._paragraph(examination.title, _HEADING)
        ends = []
        for (eye, name), x in zip(EYE_NAMES.items(), (_LEFT, _LEFT + _WIDTH - _COLUMN), strict=True):
            y = self._write(name, x, self._y, _COLUMN, _Style(9, bold=True)) + 0.5
            if (result := examination.eyes.get(eye)) is None:
                ends.append(self._write("This report has no measurement of this eye.", x, y, _COLUMN, _BODY))
                continue
            if result.capture.id in new_captures:
                y = self._whole_image(result, x, y, _COLUMN, _WHOLE_HEIGHT) + 1
            y = self._measurements(result, x, y)
            ends.append(self._write_all(_remarks(result, is_signed=is_signed), x, y, _COLUMN))
        self._y = max(ends) + 3

    def _whole_image(self, result: Result, x: float, y: float, width: float, height: float) -> float:
        if result.review == "rejected":  # it may show somebody else
            return y
        if (image := whole_image(result, self._files)) is None:
            return self._write("The image cannot be shown.", x, y, width, _NOTE)
        return self._image(image, x, y, width, height)

    def _figures(self, result: Result) -> list[FigureText]:
        return figures_of(result, self._catalogue)[:_MOST_FIGURES] if result.measured else []

    def _measurements(self, result: Result, x: float, y: float) -> float:
        """The first figure has a line of its own. The others stand beside the close-up."""
        if not (figures := self._figures(result)):
            return y
        first, *others = figures
        y = bottom = self._figure(first, x, y, _COLUMN, _Style(9, bold=True)) + 1
        indent = 0
        if result.analysis and (result.analysis.shapes or "mask" in result.analysis.artifacts):
            bottom = self._image(close_up(result, self._files), x, y, _CLOSE_UP, _CLOSE_UP)
            indent = _CLOSE_UP
        for figure in others:
            y = self._figure(figure, x + indent, y, _COLUMN - indent, _SMALL) + 1
        return max(y, bottom) + 1

    def _figure(self, figure: FigureText, x: float, y: float, width: float, style: _Style) -> float:
        self.pdf.set_font("text", "B", style.size)
        of_value = min(self.pdf.get_string_width(figure.text) + 2.5, width / 2)
        label_end = self._write(figure.label, x, y, width - of_value, style)
        value_style = style._replace(bold=True, align="R")
        return max(label_end, self._write(figure.text, x + width - of_value, y, of_value, value_style))

    def _trace(self, result: Result, plot: Image.Image) -> None:
        self._make_room(_PLOT_HEIGHT + 6)
        self._paragraph(EYE_NAMES[result.eye or ""], _Style(9, bold=True))
        self._y = self._image(plot, _LEFT, self._y, _WIDTH, _PLOT_HEIGHT) + 2

    def _further_image(self, result: Result, *, is_signed: bool) -> None:
        """A second image of an eye, an image of an unknown eye, or another pipeline's refusal."""
        is_new = result.capture.id not in self._shown_captures
        if not is_new and result.refusal_cause == "modality":
            return
        self._shown_captures.add(result.capture.id)
        title = f"Another result ({result.eye or 'eye unknown'}, {result.pipeline})"
        if result.measured:
            figures = figures_of(result, self._catalogue, "lead")
            title += ": " + ", ".join(f"{figure.label.lower()} {figure.text}" for figure in figures)
        lines = [(f"{title}.", _Style(8)), *_remarks(result, is_signed=is_signed)]
        self._make_room(max(_CLOSE_UP if is_new else 0, self._height_of_all(lines, _WIDTH - _THUMBNAIL)))
        bottom = self._whole_image(result, _LEFT, self._y, _THUMBNAIL - 3, _CLOSE_UP) if is_new else self._y
        indent = _THUMBNAIL if bottom > self._y else 0
        self._y = max(bottom, self._write_all(lines, _LEFT + indent, self._y, _WIDTH - indent)) + 2

    def _notes(self, results: Sequence[Result]) -> None:
        for result in filter(_has_further_notes, results):
            self._paragraph(f"Notes ({result.eye or 'eye unknown'}): {result.review_notes}", _Style(8))
        measured = [result for result in results if result.measured]
        pipelines = dict.fromkeys(f"{result.pipeline} (fingerprint {result.fingerprint})" for result in measured)
        if pipelines:
            shows_interval = any(has_interval(name, each.values) for each in measured for name in each.values)
            self._paragraph(
                f"{INTERVAL_NOTE if shows_interval else ''} Measured by {', '.join(pipelines)}.".strip(), _NOTE
            )

    def _image(self, image: Image.Image | None, x: float, y: float, width: float, height: float) -> float:
        """Fit an image into a box, and return the height at which it ends."""
        if image is None:
            return y
        scale = min((width - 2) / image.width, height / image.height)
        jpeg = small_jpeg(image, self._bytes_per_image)
        self.pdf.image(io.BytesIO(jpeg), x + 1, y, image.width * scale, image.height * scale)
        return y + image.height * scale

    def _rule(self) -> None:
        self.pdf.set_draw_color(200)
        self.pdf.line(_LEFT + 1, self._y, _LEFT + _WIDTH - 1, self._y)
        self._y += 2

    def _make_room(self, height: float) -> None:
        if self._y + height > _BOTTOM:
            self._new_page()

    def _paragraph(self, text: str, style: _Style) -> None:
        self._make_room(self._height_of(text, _WIDTH, style))
        self._y = self._write(text, _LEFT, self._y, _WIDTH, style) + 1

    def _height_of(self, text: str, width: float, style: _Style) -> float:
        return self.pdf.height_of(text, width, style.size, "B" if style.bold else "")

    def _height_of_all(self, lines: Sequence[tuple[str, _Style]], width: float) -> float:
        return sum(self._height_of(text, width, style) for text, style in lines)

    def _write_all(self, lines: Sequence[tuple[str, _Style]], x: float, y: float, width: float) -> float:
        for text, style in lines:
            y = self._write(text, x, y, width, style)
        return y

    def _write(self, text: str, x: float, y: float, width: float, style: _Style) -> float:
        self.pdf.set_text_color(*style.colour)
        return self.pdf.line_of(text, x, y, width, style.size, "B" if style.bold else "", style.align)


def _remarks(result: Result, *, is_signed: bool) -> list[tuple[str, _Style]]:
    """The lines under a result's figures."""
    warnings = {
        "Not measured": None if result.measured else result.reason,
        "Flagged for review": ", ".join(result.flag_labels),
        "Check the images": result.disagreement,
        "Check the identity": result.conflict,
    }
    lines = [(f"{label}: {text}", _WARNING) for label, text in warnings.items() if text]
    if result.verdict or not is_signed:  # a signature covers the results that have no review of their own
        lines.append((review_in_words(result), _NOTE))
    when = "Taken" if result.dated else "Capture time unknown; arrived"
    return [*lines, (f"{when} {result.time[:16].replace('T', ' ')}, {result.capture.camera_name}", _NOTE)]


def _has_further_notes(result: Result) -> bool:
    """Whether it has notes besides that of its verdict, which stands under its figures."""
    verdict = result.verdict
    return result.review_notes not in (None, verdict and f"{verdict.review} by {verdict.reviewer}: {verdict.note}")
