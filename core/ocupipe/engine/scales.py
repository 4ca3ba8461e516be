"""The scales that a user gives for a cohort: one for all its images, or one for each."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ocupipe.engine.batch import Listing
from ocupipe.engine.tables import read_csv
from ocupipe.errors import UsageError

Scales: TypeAlias = float | str | os.PathLike[str] | Mapping[Any, float] | None
"""Millimetres per pixel: one number, a mapping from files to numbers, or the path of a CSV file of them."""


def scales_by_file(scales: Scales, files: Listing) -> dict[Path, float]:
    """Return the scale of each listed file that has one."""
    if scales is None:
        return {}
    if isinstance(scales, str | os.PathLike):
        return _match(_read_scales(Path(scales)), files, Path(scales).parent)
    if hasattr(scales, "items"):  # a pandas Series is no Mapping
        return _match({str(name): valid_scale(scale, str(name)) for name, scale in scales.items()}, files, Path())
    return dict.fromkeys((entry.file for entry in files), valid_scale(scales, "mm_per_pixel"))


def valid_scale(given: Any, where: str) -> float:
    try:
        scale = float(given)
    except (TypeError, ValueError):
        raise UsageError(f"{where}: the scale must be a number such as 0.006, not {given!r}") from None
    if not 0 < scale <= 1:
        raise UsageError(f"{where}: the scale must be above 0 and at most 1 millimetre per pixel, not {scale:g}")
    return scale


def _read_scales(table: Path) -> dict[str, float]:
    scales: dict[str, float] = {}
    for line, row in read_csv(table, required=("file", "mm_per_pixel")):
        if not row["mm_per_pixel"]:
            continue
        scale = valid_scale(row["mm_per_pixel"], f"{table}, line {line}")
        if scales.setdefault(row["file"], scale) != scale:
            raise UsageError(f"{table}, line {line}: {row['file']} already has another scale")
    return scales


def _match(scales: Mapping[str, float], files: Listing, start: Path) -> dict[Path, float]:
    """A name is a path from `start` or from the current folder, or else the end of exactly one file's path."""
    by_path: dict[str, list[Path]] = defaultdict(list)
    by_name: dict[str, list[Path]] = defaultdict(list)
    for entry in files:
        by_path[os.path.abspath(entry.file)].append(entry.file)
        by_name[entry.file.name].append(entry.file)
    matched: dict[Path, float] = {}
    for name, scale in scales.items():
        path = Path(name.replace("\\", "/"))
        found = by_path.get(os.path.abspath(start / path)) or by_path.get(os.path.abspath(path))
        if not found:
            found = [file for file in by_name[path.name] if file.absolute().parts[-len(path.parts) :] == path.parts]
        if len(set(map(os.path.abspath, found))) > 1:
            raise UsageError(f"the scale for {name} fits both {found[0]} and {found[-1]}; give more of its path")
        for file in found:
            if matched.setdefault(file, scale) != scale:
                raise UsageError(f"{file} is given two different scales")
    if not matched:
        raise UsageError("none of the files that have a scale is among the images; check their names")
    return matched
