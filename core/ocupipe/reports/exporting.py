"""Writes results out as a table, a row at a time, or reviewed images as a labelled folder."""

from __future__ import annotations

import csv
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ocupipe.config import Config
from ocupipe.engine.tables import column_name
from ocupipe.errors import UsageError, unknown
from ocupipe.files import lies_in, write_private
from ocupipe.model.quantities import mm_name
from ocupipe.progress import track
from ocupipe.records.auditing import entered_as_exported
from ocupipe.records.filters import Filters
from ocupipe.records.reading import FIELDS, IN_ORDER, Record, Records

Writer = Callable[[Records, Iterable[Record], Path], int]
_FIRST_COLUMNS = ("patient", "eye", "time", "time_source", "status", "reason", "flagged", "flags")
_ROWS_PER_SHEET = 1_048_575
_EVERY_NTH_PERSON_TESTS = 5


@contextmanager
def private_output(target: Path, config: Config) -> Iterator[Path]:
    """A scratch path that becomes `target`, readable by its owner alone, only if the writing succeeds."""
    ours = [config.store_folder, config.source.file, *(Path(f"{config.database}{end}") for end in ("", "-wal", "-shm"))]
    if any(lies_in(target, place) for place in (*filter(None, ours), *(folder.path for folder in config.folders))):
        raise UsageError(
            f"{target} is the database, the config, or inside the store or a watched folder; write elsewhere"
        )
    if target.is_dir() and any(target.iterdir()):
        raise UsageError(f"{target} is a folder with files in it; name a new one")
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".ocupipe-", dir=target.parent) as scratch:
        yield (written := Path(scratch, "output"))
        written.chmod(0o700 if written.is_dir() else 0o600)
        if written.is_dir() and target.is_dir():
            target.rmdir()
        os.replace(written, target)


def export(
    records: Records,
    target: Path,
    form: str,
    filters: Filters | None = None,
    others: Mapping[str, Writer] | None = None,
) -> int:
    """Write the results that pass `filters` as csv, json, xlsx, labelled or one of the `others`. Returns how many."""
    writers: dict[str, Writer] = {
        "csv": _write_csv,
        "json": _write_json,
        "xlsx": _write_xlsx,
        "labelled": _write_labelled,
        **(others or {}),
    }
    if form not in writers:
        raise UsageError(unknown("format", form, writers))
    conditions = records.conditions(filters or Filters())
    if form == "labelled":
        conditions.append(("review IN ('accepted', 'corrected') AND status = 'measured' AND duplicate_of IS NULL", []))
        conditions.append(("position IS NULL", []))  # the other eye in such a picture would be unmarked
    with private_output(target, records.config) as output:
        found = entered_as_exported(records, records.select(conditions, IN_ORDER), f"results as {form}")
        return writers[form](records, track(found, "Exporting"), output)


def _table(records: Records, found: Iterable[Record]) -> Iterator[list[object]]:
    """The header, then the rows."""
    names = [quantity.name for quantity in records.quantity_catalogue.ranked(records.names("measurement"))]
    if records.has_scale:
        names += [twin for twin in map(mm_name, names) if twin and twin not in names]
    rest = ["file", *(field for field in FIELDS if field not in _FIRST_COLUMNS)]
    yield [*_FIRST_COLUMNS, *(column_name(name, ("file", *FIELDS)) for name in names), *rest]
    for record in found:
        yield [*map(record.get, _FIRST_COLUMNS), *map(record["measurements"].get, names), *map(record.get, rest)]


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula. A leading apostrophe keeps it text."""
    risky = isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if risky else cell


def _write_csv(records: Records, found: Iterable[Record], file: Path) -> int:
    count = -1
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        # Quoted, so that a semicolon in a name starts no cell where semicolons separate.
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        for row in _table(records, found):
            writer.writerow(map(_inert, row))
            count += 1
    return count


def _write_json(records: Records, found: Iterable[Record], file: Path) -> int:
    count = 0
    with file.open("w", encoding="utf-8") as stream:
        stream.write("[")
        for count, record in enumerate(found, 1):
            stream.write(("\n" if count == 1 else ",\n") + json.dumps(record, ensure_ascii=False))
        stream.write("\n]\n")
    return count


def _write_xlsx(records: Records, found: Iterable[Record], file: Path) -> int:
    from xlsxwriter import Workbook

    rows, count = _table(records, found), 0
    header = next(rows)
    with Workbook(file, {"constant_memory": True, "tmpdir": file.parent, "use_zip64": True}) as book:
        text = book.add_format({"num_format": "@"})  # stays text even when the cell is edited

        def new_sheet() -> Any:
            sheet = book.add_worksheet(f"results {len(book.worksheets()) + 1}")
            sheet.freeze_panes(1, 2)
            sheet.set_column(0, len(header), 18)
            sheet.write_row(0, 0, header, book.add_format({"bold": True}))
            return sheet

        sheet = new_sheet()
        for count, row in enumerate(rows, 1):
            line = (count - 1) % _ROWS_PER_SHEET + 1
            if line == 1 and count > 1:
                sheet = new_sheet()
            for column, cell in enumerate(row):
                if isinstance(cell, str):
                    sheet.write_string(line, column, cell, text)
                elif cell is not None:
                    sheet.write(line, column, cell)
    return count


def _write_labelled(records: Records, found: Iterable[Record], folder: Path) -> int:
    """Pictures without their headers, and numbers in place of patients' IDs."""
    for part in (folder, folder / "images", folder / "masks"):
        part.mkdir(0o700)
    people: dict[object, int] = {}
    subjects, done = set(), set()
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["image", "mask", "split", "subject", "eye"])
        for record in found:
            if record["sha256"] in done or "mask" not in record["artifacts"]:
                continue
            subjects.add(record["subject"])
            if len(subjects) > 1:
                raise UsageError(
                    "a labelled folder holds one kind of image; add --subject with "
                    f"one of {', '.join(sorted(subjects))}"
                )
            done.add(record["sha256"])
            person = people.setdefault(record["patient"] or record["capture_id"], len(people) + 1)
            image, mask = f"images/{len(done):06}.png", f"masks/{len(done):06}.png"
            for name, content in zip((image, mask), _upright_pngs(records, record), strict=True):
                write_private(folder / name, content)
            split = "train" if person % _EVERY_NTH_PERSON_TESTS else "test"
            table.writerow([image, mask, split, person, record["eye"]])
    (folder / "labels.csv").chmod(0o600)
    if not done:
        raise UsageError("no accepted or corrected result passes the filters; review some with `ocupipe serve`")
    return len(done)


def _upright_pngs(records: Records, record: Record) -> tuple[bytes, bytes]:
    """The picture and its mask as the pipeline saw them, however the camera is mounted."""
    import cv2

    from ocupipe.drawing.canvas import png
    from ocupipe.geometry.placing import Orientation
    from ocupipe.records.corrections import setup_under, stored_finding
    from ocupipe.records.stored_images import stored_pixels

    if (mask := stored_finding(record).mask) is None:
        raise UsageError(f"the store has lost a mask of capture {record['capture_id']}; run `ocupipe verify`")
    upright = Orientation.of(setup_under(records, record["fingerprint"])).inverse
    pixels = cv2.cvtColor(stored_pixels(records, record["sha256"]), cv2.COLOR_RGB2BGR)
    return png(upright.pixels(pixels)), png(upright.pixels(mask))
