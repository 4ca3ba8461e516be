"""Finds the table in a CSV or xlsx file that another program saved, and gives its cells as text."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ocupipe.errors import UsageError

MOST_ROWS = 200_000
_MOST_MEGABYTES = 100
_MOST_COLUMNS = 300
_ROWS_ABOVE_HEADER = 30
_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LONGEST_EXACT_NUMBER = 10**15


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    header: Row
    rows: list[Row]
    """Without the empty ones."""
    encoding: str | None
    """None for xlsx."""


HeaderScore = Callable[[Sequence[str]], int]
"""How much a row is like the header. It is 0 if the row cannot be the header."""


def read_table(file: Path, score: HeaderScore, encoding: str | None = None) -> Table | None:
    """Return the table with the most likely header, under any separator or on any sheet. None if there is no header."""
    try:
        if file.stat().st_size > _MOST_MEGABYTES * 1e6:
            raise UsageError(f"{file} is larger than {_MOST_MEGABYTES} MB; split it")
        data = file.read_bytes()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise UsageError(f"{file} is an old .xls file or has a password; save it as xlsx or CSV, without a password")
    return (
        _read_workbook(file, data, score) if data.startswith(b"PK\x03\x04") else _read_csv(file, data, score, encoding)
    )


def _read_csv(file: Path, data: bytes, score: HeaderScore, encoding: str | None) -> Table | None:
    from charset_normalizer import from_bytes

    try:
        if encoding:
            text = data.decode(encoding)
        elif best := from_bytes(data, cp_isolation=_USUAL_ENCODINGS, preemptive_behaviour=False).best():
            text, encoding = str(best), best.encoding
        else:
            raise UsageError(f"the encoding of {file} is unknown; save it as 'CSV UTF-8', or name it with --encoding")
    except (LookupError, UnicodeError):
        raise UsageError(f"{file} cannot be read in the encoding {encoding!r}") from None
    separator = max(",;\t|", key=lambda each: _header_of(_csv_rows(file, text, each), score)[0])
    return _table(file, list(islice(_csv_rows(file, text, separator), MOST_ROWS + 1)), score, encoding)


def _csv_rows(file: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(cleaned := [_clean(cell) for cell in cells]):
                yield Row(line, cleaned)
            line = reader.line_num + 1
    except csv.Error:
        raise UsageError(f"{file}, line {line}: a quotation mark is not closed, or is in the wrong place") from None


def _read_workbook(file: Path, data: bytes, score: HeaderScore) -> Table | None:
    from openpyxl import load_workbook

    try:
        with (
            warnings.catch_warnings(action="ignore"),  # they are about styles, and some quote a cell
            closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book,
        ):
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            scores = {sheet.title: _header_of(_sheet_rows(sheet), score)[0] for sheet in visible}
            titles = [title for title, points in scores.items() if points and points == max(scores.values())]
            rows = list(islice(_sheet_rows(book[titles[0]]), MOST_ROWS + 1)) if titles else []
    except Exception:  # a damaged file can raise almost anything
        raise UsageError(f"{file} is not a valid xlsx file; save it again as xlsx or CSV") from None
    if len(titles) > 1:
        raise UsageError(f"{file} has such a table on several sheets ({', '.join(titles)}); save each as its own file")
    return _table(file, rows, score, None)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state a wrong size
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if any(texts := [_cell_text(cell.value, cell.number_format) for cell in cells[:_MOST_COLUMNS]]):
            yield Row(line, texts)


def _cell_text(value: object, number_format: str | None) -> str:
    """Return what the spreadsheet shows, with dates in ISO 8601."""
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        if not float(value).is_integer() or abs(value) >= _LONGEST_EXACT_NUMBER:
            return f"{value:.14G}"
        return _whole_number(int(value), number_format or "")
    return "" if value is None else _clean(str(value))


def _whole_number(number: int, number_format: str) -> str:
    """A format such as 0000 or 000-0000 is how a spreadsheet keeps an ID's leading zeros."""
    pattern = re.sub(r'[\\"]', "", number_format)
    digits = str(number).zfill(pattern.count("0"))
    if number < 0 or not re.fullmatch(r"0[-0 /]*0", pattern):
        return str(number)
    return pattern.replace("0", "{}").format(*digits) if len(digits) == pattern.count("0") else digits


def _clean(cell: str) -> str:
    """Return one line. Exports write `="0819"` to keep a spreadsheet from taking an ID for a number."""
    text = " ".join(unicodedata.normalize("NFC", cell).split())
    if not text.isprintable():
        text = re.sub(r"[\x00-\x1f\x7f-\x9f\ufeff\u200b\u200e\u200f]", "", text).strip()
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def _header_of(rows: Iterable[Row], score: HeaderScore) -> tuple[int, int]:
    """Return the best score among the first rows, and the index of its row."""
    scores = [0]
    with suppress(UsageError):  # a wrong separator misplaces the quotation marks
        for row in islice(rows, _ROWS_ABOVE_HEADER):
            scores.append(score(row.cells))
    return max(scores), scores.index(max(scores)) - 1


def _table(file: Path, rows: Sequence[Row], score: HeaderScore, encoding: str | None) -> Table | None:
    if len(rows) > MOST_ROWS:
        raise UsageError(f"{file} has more than {MOST_ROWS:,} rows; split it")
    points, index = _header_of(rows, score)
    if not points:
        return None
    header = rows[index]
    return Table(header, [row for row in rows[index + 1 :] if row.cells != header.cells], encoding)
