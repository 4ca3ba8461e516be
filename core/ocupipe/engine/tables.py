"""Results as tables: pandas DataFrames, and CSV, xlsx and Parquet files. pandas and PyArrow are optional."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from ocupipe.engine.lines import Line
from ocupipe.engine.wide_table import WideTable
from ocupipe.errors import UsageError
from ocupipe.files import open_private
from ocupipe.model.catalogue import QuantityCatalogue

if TYPE_CHECKING:
    import pandas

TABLE_FORMATS = ("csv", "xlsx", "parquet")
_ROWS_PER_SHEET = 1_048_575
_ROWS_PER_PARQUET_GROUP = 10_000


class MissingColumn(UsageError):
    """A CSV file lacks a column that it must have."""


class HasRecords(Protocol):
    def records(self) -> Iterable[Mapping[str, Any]]: ...


def to_dataframe(results: Iterable[Mapping[str, Any] | HasRecords]) -> pandas.DataFrame:
    """Put results into a pandas DataFrame.

    Parameters
    ----------
    results : iterable of Result or of mappings
        Results of `measure`, or rows from `ocupipe.records.Records`.

    Returns
    -------
    pandas.DataFrame
        A row for each eye and pipeline, and a column for each measurement. A missing value is NaN.
    """
    rows = []
    for result in results:
        records = [result] if isinstance(result, Mapping) else result.records()
        rows += [_flat(record) for record in records]
    frame: pandas.DataFrame = import_pandas().DataFrame(rows)
    return frame


def import_pandas() -> ModuleType:
    try:
        import pandas
    except ImportError:
        raise UsageError("a DataFrame needs pandas: pip install pandas") from None
    return pandas


def _flat(record: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(record.get("measurements"), Mapping):
        return dict(record)
    row = {name: value for name, value in record.items() if name not in ("measurements", "shapes", "artifacts")}
    return row | {
        column_name(name, row): math.nan if value is None else value for name, value in record["measurements"].items()
    }


def column_name(measurement: str, taken: Container[str]) -> str:
    return f"measured_{measurement}" if measurement in taken else measurement


class Rows(Iterator[dict[str, Any]]):
    """Rows that are read one at a time."""

    def __init__(self, rows: Iterable[dict[str, Any]]) -> None:
        self._rows = iter(rows)

    def __next__(self) -> dict[str, Any]:
        return next(self._rows)

    def to_dataframe(self) -> pandas.DataFrame:
        """Return the remaining rows as a DataFrame."""
        return to_dataframe(self)


def table_format(file: Path, form: str | None = None) -> str:
    """Return `form`, or else the format of the file's suffix. Raise UsageError if it cannot be written."""
    form = form or file.suffix.lower().lstrip(".")
    if form not in TABLE_FORMATS:
        raise UsageError(f"the name of the table {file} must end in .csv, .xlsx or .parquet")
    if form == "parquet" and not find_spec("pyarrow"):
        raise UsageError("Parquet needs PyArrow: install ocupipe with the extra [parquet]; see docs/installing.md")
    return form


def write_table(
    lines: Iterable[Line],
    file: Path,
    quantity_catalogue: QuantityCatalogue,
    form: str | None = None,
    shared: Mapping[str, type] | None = None,
) -> int:
    """Write a row for each image and eye, and return the number of rows. One image's lines must be adjacent.

    `shared` is as for `WideTable`.
    """
    form = table_format(file, form)
    with WideTable(lines, quantity_catalogue, shared) as table:
        if form == "parquet":
            _write_parquet(table, file)
        else:
            write_rows(list(table.columns), table, file, form)
        return len(table)


def write_rows(header: Sequence[str], rows: Iterable[Sequence[object]], file: Path, form: str) -> int:
    """Write a private CSV or xlsx file in which no text can run as a formula. Return the number of rows."""
    with open(file, "wb", opener=open_private) as stream:
        if form == "csv":
            return _write_csv(header, rows, stream)
        return _write_xlsx(header, rows, stream, scratch=file.parent)


def _as_plain_text(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula. A leading apostrophe keeps it text."""
    if isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))):
        return f"'{cell}"
    return cell


def _write_csv(header: Sequence[str], rows: Iterable[Sequence[object]], stream: BinaryIO) -> int:
    count = 0
    with io.TextIOWrapper(stream, encoding="utf-8-sig", newline="") as text:
        # Text is quoted, so that a semicolon in a name starts no new cell where semicolons are the separator.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(header)
        for row in rows:
            writer.writerow(map(_as_plain_text, row))
            count += 1
    return count


def _write_xlsx(header: Sequence[str], rows: Iterable[Sequence[object]], stream: BinaryIO, scratch: Path) -> int:
    from xlsxwriter import Workbook

    count = 0
    with Workbook(stream, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as book:
        text = book.add_format({"num_format": "@"})  # stays text even when the cell is edited

        def new_sheet() -> Any:
            sheet = book.add_worksheet(f"results {len(book.worksheets()) + 1}")
            sheet.freeze_panes(1, 2)
            sheet.set_column(0, len(header), 18)
            sheet.write_row(0, 0, header, book.add_format({"bold": True}))
            return sheet

        sheet = new_sheet()
        for row in rows:
            if count and count % _ROWS_PER_SHEET == 0:
                sheet = new_sheet()
            for column, cell in enumerate(row):
                if isinstance(cell, str):
                    sheet.write_string(count % _ROWS_PER_SHEET + 1, column, cell, text)
                elif cell is not None:
                    sheet.write(count % _ROWS_PER_SHEET + 1, column, cell)
            count += 1
    return count


def _write_parquet(table: WideTable, file: Path) -> None:
    import pyarrow  # type: ignore[import-untyped, unused-ignore]
    from pyarrow import parquet

    types = {str: pyarrow.string(), float: pyarrow.float64(), int: pyarrow.int64(), bool: pyarrow.bool_()}
    schema = pyarrow.schema({name: types[kind] for name, kind in table.columns.items()})
    rows = iter(table)
    with open(file, "wb", opener=open_private) as stream, parquet.ParquetWriter(stream, schema) as writer:
        while group := list(islice(rows, _ROWS_PER_PARQUET_GROUP)):
            writer.write_table(pyarrow.table(list(map(list, zip(*group, strict=True))), schema=schema))


def read_csv(file: Path, required: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line number, and its cells by the lower-case name of their column."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8; save it as 'CSV UTF-8'") from None
    # Spreadsheets in much of Europe separate with semicolons.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    columns = [name.lower() for name in rows[0][1]] if rows else []
    for name in required:
        if name not in columns:
            raise MissingColumn(f"{file} needs the column {name!r} in its first line")
    empty_row = dict.fromkeys(columns, "")
    return [(line, empty_row | dict(zip(columns, cells, strict=False))) for line, cells in rows[1:]]
