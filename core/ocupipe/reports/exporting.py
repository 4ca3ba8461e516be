"""Writes results as a table or as JSON, one at a time, and reviewed images as a labelled folder."""

from __future__ import annotations

import csv
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ocupipe.engine.tables import column_name, write_rows, write_table
from ocupipe.errors import UsageError
from ocupipe.files import write_private
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.quantities import Quantity
from ocupipe.model.results import Result
from ocupipe.model.setup import Setup
from ocupipe.reports.images import pixels_of, stored_finding
from ocupipe.reports.lines import SCALAR_KEYS
from ocupipe.store.file_store import FileStore

Lines = Iterable[Mapping[str, Any]]
_FIRST_COLUMNS = ("patient", "eye", "time", "time_source", "status", "reason", "flagged", "flags")
_OF_THE_IMAGE: dict[str, type] = {
    **dict.fromkeys(("time", "time_source", "arrived_at", "camera", "camera_name", "device", "operator"), str),
    **dict.fromkeys(("issuer", "accession_number", "study_uid"), str),
    "duplicate_of": int,
    "in_visit": bool,
    "visit_id": int,
    **dict.fromkeys(("visit_state", "decision", "decision_note", "findings", "signed_by", "signed_at"), str),
}
"""In a wide table, these have one column, and not one for each pipeline."""
_PATIENTS_PER_TEST_PATIENT = 5


@dataclass(frozen=True)
class Exported:
    count: int
    """The number of results that were written."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """What the format cannot hold, as a phrase, and how many of those there were."""


def write_long_table(lines: Lines, quantities: Sequence[Quantity], file: Path, form: str) -> int:
    """Write a row for each result. A number that stands for a word is followed by a column with that word."""
    last_columns = [key for key in SCALAR_KEYS if key not in _FIRST_COLUMNS]
    header = list(_FIRST_COLUMNS)
    for quantity in quantities:
        header.append(column_name(quantity.name, SCALAR_KEYS))
        if quantity.words:
            header.append(f"{header[-1]}_label")

    def row_of(line: Mapping[str, Any]) -> list[object]:
        row = [line[key] for key in _FIRST_COLUMNS]
        for quantity in quantities:
            value = line["measurements"].get(quantity.name)
            row += [value, quantity.word(value)] if quantity.words else [value]
        return row + [line[key] for key in last_columns]

    return write_rows(header + last_columns, map(row_of, lines), file, form)


def write_wide_table(lines: Lines, catalogue: QuantityCatalogue, file: Path, form: str) -> int:
    """Write a row for each image and eye, as `ocupipe run --table` does. Return the number of results in them."""
    count = 0

    def counted() -> Lines:
        nonlocal count
        for line in lines:
            count += line["status"] != "skipped"
            yield line

    write_table(counted(), file, catalogue, form, shared=_OF_THE_IMAGE)
    return count


def write_json(lines: Lines, file: Path) -> int:
    count = 0
    with file.open("w", encoding="utf-8") as stream:
        stream.write("[")
        for count, line in enumerate(lines, 1):
            stream.write(("\n" if count == 1 else ",\n") + json.dumps(line, ensure_ascii=False))
        stream.write("\n]\n")
    return count


def can_be_labelled(result: Result) -> bool:
    """An image of two eyes cannot, because the other eye would be missing from its mask."""
    return result.counts and result.position is None and bool(result.analysis and "mask" in result.analysis.artifacts)


def write_labelled(
    results: Iterable[Result], files: FileStore, setup_under: Callable[[str | None], Setup], folder: Path
) -> int:
    """Write images without their headers, and with numbers in place of the patients' IDs."""
    for part in (folder, folder / "images", folder / "masks"):
        part.mkdir(0o700)
    people: dict[object, int] = {}
    modalities, done = set(), set()
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["image", "mask", "split", "subject", "eye"])
        for result in (each for each in results if each.capture.sha256 not in done):
            modalities.add(result.modality or "")
            if len(modalities) > 1:
                choices = ", ".join(sorted(modalities))
                raise UsageError(f"a labelled folder holds one modality; add --subject with one of {choices}")
            done.add(result.capture.sha256)
            person = people.setdefault(result.patient or result.capture.id, len(people) + 1)
            names = f"images/{len(done):06}.png", f"masks/{len(done):06}.png"
            for name, content in zip(names, _upright_pngs(result, files, setup_under(result.fingerprint)), strict=True):
                write_private(folder / name, content)
            table.writerow([*names, "train" if person % _PATIENTS_PER_TEST_PATIENT else "test", person, result.eye])
    (folder / "labels.csv").chmod(0o600)
    if not done:
        raise UsageError("no accepted or corrected result passes the filters; review some with `ocupipe serve`")
    return len(done)


def _upright_pngs(result: Result, files: FileStore, setup: Setup) -> tuple[bytes, bytes]:
    """The image and its mask as the pipeline saw them, however the camera is mounted."""
    import cv2

    from ocupipe.drawing.canvas import png
    from ocupipe.geometry.placing import Orientation

    mask = stored_finding(result.analysis, files).mask if result.analysis else None
    if mask is None:
        raise UsageError(f"the store has lost a mask of capture {result.capture.id}; run `ocupipe verify`")
    upright = Orientation.of(setup).inverse
    pixels = cv2.cvtColor(pixels_of(result, files), cv2.COLOR_RGB2BGR)
    return png(upright.pixels(pixels)), png(upright.pixels(mask))
