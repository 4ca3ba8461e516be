"""Joins the result lines of several pipelines into one row for each image and eye."""

from __future__ import annotations

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, groupby
from typing import Any, Self

from ocupipe.engine.lines import Line
from ocupipe.model.catalogue import QuantityCatalogue

_SHARED_COLUMNS: dict[str, type] = {
    "file": str,
    "patient": str,
    "eye": str,
    "position": str,
    "captured_at": str,
    "conflict": str,
    "status": str,
    "reason": str,
    "quality": float,
    "flagged": bool,
    "flags": str,
}
"""These describe the whole row. All other columns hold one pipeline's values."""
_IMAGE_KEYS = ("sha256", "capture_id")
_ALSO_BY_PIPELINE = ("status", "reason")
_OMITTED_KEYS = ("measurements", "shapes", "artifacts")
_WORD_SUFFIX = "_label"


class WideTable:
    """The rows of a cohort, as lists in the order of `columns`. Use it in a `with` block.

    Where two pipelines give the same name for one eye, each has its own column, named `PIPELINE.NAME`. The columns
    are known only after the last line, so the rows wait in a temporary file and not in memory.

    A shadow result beside a pipeline in use always has columns of its own, and changes no other column.

    `shared` gives the types of further keys that describe the whole row. Each has one column, with the first value
    that the row's lines have.
    """

    def __init__(
        self, lines: Iterable[Line], quantity_catalogue: QuantityCatalogue, shared: Mapping[str, type] | None = None
    ) -> None:
        self._catalogue = quantity_catalogue
        self._spool = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self._count = 0
        self._more_shared = {name: kind for name, kind in (shared or {}).items() if name not in _SHARED_COLUMNS}
        self._image_columns: dict[str, type] = {}
        self._types: dict[str, set[type]] = defaultdict(set)
        self._pipelines_giving: dict[str, dict[str, None]] = defaultdict(dict)
        self._measurements: dict[str, None] = {}
        self._run_together: set[tuple[str, str]] = set()
        self._shadows: set[str] = set()
        try:
            for row in _lines_by_row(lines):
                self._add(row)
        except BaseException:
            self._spool.close()
            raise
        self._column_of: dict[tuple[str, str], str] = {}
        self.columns = self._choose_columns()
        """The type of each column, by name."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[list[Any]]:
        self._spool.seek(0)
        for text in self._spool:
            cells, by_pipeline = json.loads(text)
            for pipeline, values in by_pipeline.items():
                for name, value in values.items():
                    if column := self._column_of.get((pipeline, name)):
                        cells[column] = value
            yield [None if cells.get(name) is None else kind(cells[name]) for name, kind in self.columns.items()]

    def _add(self, lines: Sequence[Line]) -> None:
        in_use = [line for line in lines if not line.get("shadow")] or lines
        self._shadows.update(line["pipeline"] for line in lines if line not in in_use)
        shared = _shared_cells(in_use)
        for key in self._more_shared:
            shared[key] = next((line[key] for line in in_use if line.get(key) is not None), None)
        for key in _IMAGE_KEYS:
            if lines[0].get(key) is not None:
                shared[key] = lines[0][key]
                self._image_columns[key] = type(shared[key])
        by_pipeline = {line["pipeline"]: self._cells_of_pipeline(line) for line in lines}
        self._run_together.update(combinations((line["pipeline"] for line in in_use), 2))
        for pipeline, cells in by_pipeline.items():
            for name, value in cells.items():
                self._pipelines_giving[name][pipeline] = None
                if value is not None:
                    self._types[name].add(type(value))
        self._spool.write(json.dumps([shared, by_pipeline]) + "\n")
        self._count += 1

    def _cells_of_pipeline(self, line: Line) -> dict[str, Any]:
        cells = {name: line[name] for name in _ALSO_BY_PIPELINE}
        left_out = {*_SHARED_COLUMNS, *self._more_shared, *_IMAGE_KEYS, *_OMITTED_KEYS}
        cells |= {name: value for name, value in line.items() if name not in left_out}
        for name, value in line["measurements"].items():
            column = f"measured_{name}" if name in line else name
            cells[column] = value if value is None or isinstance(value, str) else float(value)
            self._measurements[column] = None
            if (quantity := self._catalogue.quantities.get(name)) and quantity.words:
                cells[column + _WORD_SUFFIX] = quantity.word(value)
        return cells

    def _choose_columns(self) -> dict[str, type]:
        names = []
        for quantity in self._catalogue.ranked(self._measurements):
            names.append(quantity.name)
            if quantity.words:
                names.append(quantity.name + _WORD_SUFFIX)
        names += [name for name in self._pipelines_giving if name not in names]
        columns = _SHARED_COLUMNS | self._more_shared
        for name in names:
            pipelines = self._pipelines_giving[name]
            is_ambiguous = any(one in pipelines and other in pipelines for one, other in self._run_together)
            for pipeline in pipelines:
                has_own_column = is_ambiguous or pipeline in self._shadows
                if name in _SHARED_COLUMNS and not has_own_column:
                    continue
                if name == "pipeline" and has_own_column:  # the other columns' names say which pipelines ran
                    continue
                column = f"{pipeline}.{name}" if has_own_column else name
                self._column_of[pipeline, name] = column
                columns[column] = self._type_of(name)
        return columns | self._image_columns

    def _type_of(self, name: str) -> type:
        types = self._types[name]
        if not types:
            return float if name in self._measurements or name == "confidence" else str
        if types in ({bool}, {int}):
            return next(iter(types))
        return float if types <= {int, float} else str


def _lines_by_row(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Yield the lines of each image and eye. A file that is no image has no row."""
    images = (line for line in lines if line["status"] != "skipped")
    for _, group in groupby(images, lambda line: [line.get(key) for key in ("file", *_IMAGE_KEYS)]):
        by_position: dict[str | None, dict[str, Line]] = defaultdict(dict)
        for line in group:
            by_position[line["position"]][line["pipeline"]] = line
        whole_image = by_position.pop(None, {})
        if by_position:
            # A refusal of the whole image applies to both eyes. A measurement of it belongs to neither.
            refusals = {name: line for name, line in whole_image.items() if line["status"] != "measured"}
            whole_image = {name: line for name, line in whole_image.items() if name not in refusals}
            for position in sorted(by_position, key=str):
                yield [*by_position[position].values(), *refusals.values()]
        if whole_image:
            yield list(whole_image.values())


def _shared_cells(lines: Sequence[Line]) -> dict[str, Any]:
    """The row is `measured` if any pipeline measured it. Its reason names each pipeline that did not."""
    cells = {name: lines[0].get(name) for name in ("file", "patient", "eye", "position", "captured_at")}
    statuses = [line["status"] for line in lines]
    cells["status"] = "measured" if "measured" in statuses else statuses[0]
    if len({line["reason"] for line in lines}) == 1:
        cells["reason"] = lines[0]["reason"]
    else:
        cells["reason"] = " ".join(f"{line['pipeline']}: {line['reason']}" for line in lines if line["reason"])
    cells["quality"] = min((line["quality"] for line in lines if line.get("quality") is not None), default=None)
    cells["flagged"] = any(line["flagged"] for line in lines)
    for name in ("conflict", "flags"):
        cells[name] = "; ".join(dict.fromkeys(line[name] for line in lines if line[name])) or None
    return cells
