"""Reads a file of patients, and checks every row. A message names the line and the column, but never a patient."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Literal, get_args

from ocupipe.clinic.spreadsheets import Row, Table, read_table
from ocupipe.clinic.typed_text import LONGEST_TEXT
from ocupipe.errors import UsageError
from ocupipe.model.identity import plain_text
from ocupipe.model.register import UNDATED, RegisterEntry, column_key

DateOrder = Literal["day-first", "month-first"]
DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

_HEADINGS = {
    "patient": ("patient", "patientid", "patientno", "patientnumber", "mrn", "id"),
    "name": ("name", "patientname", "fullname"),
    "family_name": ("familyname", "surname", "lastname"),
    "given_name": ("givenname", "givennames", "firstname", "firstnames", "forename", "forenames"),
    "birth_date": ("birthdate", "dateofbirth", "dob", "patientbirthdate"),
    "issuer": ("issuer", "issuerofpatientid"),
    "date": ("date", "day", "visitdate"),
}
"""The columns that have a meaning, each with the headings that stand for it, the preferred one first."""
_NO_VALUE = re.compile(r"-+|n/a|nan|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_NOT_AN_ID = re.compile(r"(grand |sub)?totals?:?|sum:?|count:?|[\W_]+", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+|,\d\d?|,\d{4,})?")
_GROUPED_NUMBER = re.compile(r"[-+]?\d{1,3}([,. ])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_FULL_WIDTH = {code + 0xFEE0: code for code in b"0123456789+-,./"}
_TIME_OF_DAY = re.compile(r"[T ]\d\d?:\d\d.*")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})")
_WITH_MONTH_NAME = re.compile(r"(?:(\d\d?)[-. ]*([a-z]{3,})|([a-z]{3,})\.? (\d\d?))[-., ]*(\d{4})")
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november",
    "december",
)  # fmt: skip
_PLACEHOLDER_DATE = "1900-01-01"
_MOST_PROBLEMS_SHOWN = 10


class _BadRow(Exception):
    pass


def read_register(file: Path, dates: DateOrder | None, encoding: str | None) -> tuple[list[RegisterEntry], str | None]:
    """Return an entry for each patient, and the file's encoding. Raises UsageError, which lists the bad rows."""
    table = read_table(file, _header_score, encoding)
    if table is None:
        raise UsageError(f"{file} has no column called 'patient', which must hold the IDs")
    try:
        reader = _RowReader(table, dates)
    except _BadRow as problem:
        raise UsageError(f"{file}, line {table.header.line}: {problem}") from None
    problems = []
    for row in table.rows:
        try:
            reader.add(row)
        except _BadRow as problem:
            problems.append(f"line {row.line}: {problem}")
    if problems:
        more = [f"and {len(problems) - _MOST_PROBLEMS_SHOWN} more"] if len(problems) > _MOST_PROBLEMS_SHOWN else []
        listed = "\n  ".join([*problems[:_MOST_PROBLEMS_SHOWN], *more])
        raise UsageError(f"nothing was imported, because {file} has {len(problems)} bad row(s):\n  {listed}")
    if not reader.entries:
        raise UsageError(f"{file} has no row below its header")
    return list(reader.entries.values()), table.encoding


def _known_columns(headings: Sequence[str]) -> dict[str, int]:
    keys = [column_key(heading).replace("_", "") for heading in headings]
    found = {name: [keys.index(each) for each in spellings if each in keys] for name, spellings in _HEADINGS.items()}
    columns = {name: places[0] for name, places in found.items() if places}
    if "name" in columns and "family_name" not in columns and "given_name" in columns:
        columns["family_name"] = columns.pop("name")  # as in "Name" beside "First name"
    if "name" in columns:
        columns = {name: place for name, place in columns.items() if name not in ("family_name", "given_name")}
    return columns


def _header_score(cells: Sequence[str]) -> int:
    """A title above the table may have the word 'patient' too, but it has fewer known headings."""
    columns = _known_columns(cells)
    return len(columns) if "patient" in columns else 0


class _RowReader:
    def __init__(self, table: Table, dates: DateOrder | None) -> None:
        self.entries: dict[str, RegisterEntry] = {}
        self._headings = table.header.cells
        self._is_csv = table.encoding is not None
        self._columns = _known_columns(self._headings)
        self._further = {
            heading: place
            for place, heading in enumerate(self._headings)
            if column_key(heading) and place not in self._columns.values()
        }
        self._check_headings()
        places = [self._columns[name] for name in ("birth_date", "date") if name in self._columns]
        self._order = dates or _evident_order([_cell(row, place) for row in table.rows for place in places])
        self._first_lines: dict[tuple[str, str, str], int] = {}

    def _check_headings(self) -> None:
        keys = [key for key in map(column_key, self._headings) if key]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise _BadRow(f"two columns are called {repeated[0]!r}; rename one")
        for heading in self._further:
            if column_key(heading) in ("day", "birth_date", "issuer"):
                raise _BadRow(f"another column has the same meaning as {heading!r}; rename or remove one")

    def add(self, row: Row) -> None:
        self._check_shape(row)
        known = {name: _cell(row, place) for name, place in self._columns.items()}
        patient = _patient_id(known["patient"])
        entry = self.entries.setdefault(patient, RegisterEntry(patient))
        for name, value in self._details(known).items():
            self._set(entry.details, name, value, (patient, "details", name), row.line)
        day = _iso_date(known.get("date", ""), "date", self._order) or UNDATED
        for heading, place in self._further.items():
            value = _field_value(_cell(row, place))
            self._set(entry.fields.setdefault(day, {}), heading, value, (patient, day, heading), row.line)

    def _check_shape(self, row: Row) -> None:
        for place, cell in enumerate(row.cells):
            if cell and (place >= len(self._headings) or not self._headings[place]):
                hint = "; a value that contains the separator needs quotation marks" if self._is_csv else ""
                raise _BadRow(f"column {place + 1} has a value, but no heading{hint}")
            if len(cell) > LONGEST_TEXT:
                raise _BadRow(f"column {place + 1} has more than {LONGEST_TEXT} characters")
        if self._is_csv and len(row.cells) == 1 < len(self._headings):
            raise _BadRow(f"it has one cell, but the header has {len(self._headings)}")

    def _details(self, known: Mapping[str, str]) -> dict[str, str]:
        details = {name: known[name] for name in ("name", "issuer") if name in known}
        if parts := [known[name] for name in ("family_name", "given_name") if name in known]:
            details["name"] = ", ".join(filter(None, parts))
        if "^" in details.get("name", ""):  # as DICOM and HL7 write it
            family, _, given = details["name"].partition("^")
            details["name"] = f"{family}, {' '.join(given.replace('^', ' ').split())}".strip(", ")
        if "birth_date" in known:
            born = _iso_date(known["birth_date"], "birth date", self._order)
            if born > date.today().isoformat():
                raise _BadRow("the birth date is in the future")
            details["birth_date"] = born
        return details

    def _set(self, values: dict[str, str], name: str, value: str, key: tuple[str, str, str], line: int) -> None:
        """A patient may have several rows, if they do not contradict each other."""
        if not values.get(name):
            values[name], self._first_lines[key] = value, line
        elif value and value != values[name]:
            raise _BadRow(f"line {self._first_lines[key]} has the same patient with another value of {name!r}")


def _cell(row: Row, place: int) -> str:
    return row.cells[place] if place < len(row.cells) else ""


def _patient_id(cell: str) -> str:
    patient = plain_text(cell.removeprefix("'"))  # the mark by which a spreadsheet keeps digits as text
    if not patient:
        raise _BadRow("the patient's ID is empty")
    if _NOT_AN_ID.fullmatch(patient) or _NO_VALUE.fullmatch(patient):
        raise _BadRow(f"{patient!r} is not a patient's ID; remove this row")
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+|\d+\.0", patient, re.IGNORECASE):
        raise _BadRow(f"a spreadsheet has turned the ID into the number {patient}; export the IDs again as text")
    return patient


def _field_value(cell: str) -> str:
    """A number is written as SQL reads it, with a decimal point. 1,234 is ambiguous, and stays text."""
    if _NO_VALUE.fullmatch(cell):
        return ""
    number = cell.translate(_FULL_WIDTH)
    if grouped := _GROUPED_NUMBER.fullmatch(number):
        return number.replace(grouped[1], "").replace(",", ".")
    return number.replace(",", ".") if _PLAIN_NUMBER.fullmatch(number) else cell


def _without_time(cell: str) -> str:
    return _TIME_OF_DAY.sub("", cell.translate(_FULL_WIDTH)).lower()


def _evident_order(cells: Sequence[str]) -> DateOrder | None:
    """A number over 12 shows where the day stands, unless another date in the file has it in the other place."""
    orders: set[DateOrder] = set()
    for match in filter(None, (_YEAR_LAST.fullmatch(_without_time(cell)) for cell in cells)):
        first, second = int(match[1]), int(match[3])
        if match[2] != "." and min(first, second) <= 12 < max(first, second):
            orders.add("day-first" if first > 12 else "month-first")
    return orders.pop() if len(orders) == 1 else None


def _iso_date(cell: str, what: str, order: DateOrder | None) -> str:
    """Return an empty text if the cell has no date."""
    if not cell or _NO_VALUE.fullmatch(cell):
        return ""
    if re.fullmatch(r"\d{3,5}(\.\d+)?", cell):
        raise _BadRow(f"the {what} is a plain number; give its column a date format in the spreadsheet")
    try:
        day = date(*_date_parts(_without_time(cell), what, order)).isoformat()
    except ValueError:
        day = ""
    if day < _PLACEHOLDER_DATE:
        raise _BadRow(f"the {what} is not a valid date with a four-digit year; write it like 1961-04-23")
    return "" if day == _PLACEHOLDER_DATE else day


def _date_parts(text: str, what: str, order: DateOrder | None) -> tuple[int, int, int]:
    """Return the year, the month and the day, or raise ValueError."""
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = map(int, filter(None, match.groups()))
        return year, month, day
    if match := _WITH_MONTH_NAME.fullmatch(text):
        (month,) = (number for number, name in enumerate(_MONTHS, 1) if name.startswith(match[2] or match[3]))
        return int(match[5]), month, int(match[1] or match[4])
    if not (match := _YEAR_LAST.fullmatch(text)):
        raise ValueError
    first, second, year = int(match[1]), int(match[3]), int(match[4])
    if order == "month-first":
        return year, first, second
    if order is None and match[2] != "." and first != second:  # the countries that write dots put the day first
        raise _BadRow(
            f"the file does not show whether the {what} {text} starts with the day or the month; "
            "add --dates day-first or --dates month-first"
        )
    return year, second, first
