"""What is measured, declared once, and a measurement of it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

Prominence = Literal["lead", "headline", "listed", "detail"]
PROMINENCES: tuple[Prominence, ...] = get_args(Prominence)
ESTIMATE = "_estimate"


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"measurement name {name!r} must be lower-case letters, digits and underscores")


@dataclass(frozen=True)
class Measurement:
    """A named number, or None for one that this image does not show. A length's name ends in `_px`."""

    name: str
    value: float | None

    def __post_init__(self) -> None:
        _check_name(self.name)
        if self.value is not None:
            # SQLite would store a NumPy scalar as a blob, and NaN as NULL.
            object.__setattr__(self, "value", float(self.value))
            if not math.isfinite(self.value):
                raise ValueError(f"measurement {self.name} is {self.value}; give None for an unknown value")


@dataclass(frozen=True)
class Quantity:
    """How a measurement is named, shown and compared. A length is declared in `px`; its twin in `mm` follows."""

    name: str
    label: str
    unit: str = ""
    precision: int | None = 2
    """Decimal places, or None for three significant digits."""
    noise: float | None = None
    """How far two readings of an unchanged eye may differ."""
    worse: Literal["higher", "lower"] = "higher"
    prominence: Prominence = "lead"
    """`detail` is exported; `listed` is on the pages and the report too; `headline` in the terminal and on the overlay
    too; and `lead` has a trend as well."""
    period: float | None = None
    """For a value that goes round, as the 12 of a clock hour."""
    plausible_mm: tuple[float, float] | None = None
    """For a length: a scale that puts it outside these bounds is refused."""
    words: tuple[str, ...] = ()
    """For a value that is a choice: what to show for 0, 1 and so on."""
    categories: tuple[str, ...] = ()
    """For an observation that is a category and not a number: all the labels that it may have."""

    def __post_init__(self) -> None:
        _check_name(self.name)
        if self.prominence not in PROMINENCES:
            raise ValueError(f"the prominence of {self.name} must be one of {', '.join(PROMINENCES)}")

    @classmethod
    def undeclared(cls, name: str) -> Quantity:
        unit = "px" if name.endswith("_px") else ""
        return cls(name, name.removesuffix("_px").replace("_", " ").capitalize(), unit, None)

    def in_millimetres(self) -> Quantity:
        unit = self.unit.replace("px", "mm") if "px" in self.unit else "mm"
        return replace(self, name=mm_name(self.name) or self.name, unit=unit, precision=2, noise=None)

    def estimated(self) -> Quantity:
        """A length's twin in millimetres by a ruler in the eye itself. Its name and label say so wherever it goes."""
        twin = self.in_millimetres()
        return replace(twin, name=twin.name + ESTIMATE, label=f"{self.label} (estimate)", plausible_mm=None)

    def number(self, value: float, extra_places: int = 0) -> str:
        if self.precision is None:
            return f"{value:.{max(3, len(str(round(abs(value))))) + extra_places}g}"
        if self.period:
            value = round(value, self.precision) or self.period
        return f"{value:z.{self.precision + extra_places}f}"

    def text(self, value: float | None, extra_places: int = 0) -> str:
        if value in range(len(self.words)):
            return self.words[int(value or 0)]
        return "not seen" if value is None else f"{self.number(value, extra_places)} {self.unit}".rstrip()


def mm_name(name: str) -> str | None:
    """The twin of a length in pixels."""
    return name[:-2] + "mm" if name.endswith("_px") else None


def px_name(name: str) -> str | None:
    return name[:-2] + "px" if name.endswith("_mm") else None


def with_millimetres(measurements: Mapping[str, float | None], mm_per_pixel: float | None) -> dict[str, float | None]:
    """Adds a twin ending in `_mm` to each length ending in `_px`, if there is a scale."""
    if mm_per_pixel is None:
        return dict(measurements)
    twins = {twin: value and value * mm_per_pixel for name, value in measurements.items() if (twin := mm_name(name))}
    return {**measurements, **twins}
