"""Quantities, which declare what is measured, and measurements, which are their values for one eye."""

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
    """One number that was measured in one eye.

    Parameters
    ----------
    name : str
        Lower-case letters, digits and underscores. The name of a length ends in ``_px``.
    value : float or None
        A finite number, with lengths in the image's pixels; or None if the image does not show it.
    """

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
    """Declares how a measurement or a category is named, shown and compared.

    Parameters
    ----------
    name : str
        The measurement's name. A length ends in ``_px``; where there is a scale, it is also given as ``_mm``.
    label : str
        The name that pages and reports show.
    unit : str, optional
        Such as "px" or "s". Empty for a ratio.
    precision : int or None, optional
        The number of decimal places, or None for three significant digits.
    noise : float, optional
        How much two measurements of an unchanged eye may differ, in `unit`.
    worse : {"higher", "lower"}, optional
        The direction that suggests disease.
    prominence : {"lead", "headline", "listed", "detail"}, optional
        Where it is shown. `detail` is only exported; `listed` is also on the pages and in the report; `headline` is
        also in the terminal and on the overlay; and `lead` also has a trend.
    period : float, optional
        The period of a cyclic value, such as 12 for a clock hour.
    plausible_mm : (float, float), optional
        For a length: the least and the greatest plausible size. A scale that gives any other size is refused.
    words : tuple of str, optional
        For a number that stands for a choice: the text to show for 0, 1 and so on.
    categories : tuple of str, optional
        For a category, which is a label and not a number: all the labels that it may have.
    """

    name: str
    label: str
    unit: str = ""
    precision: int | None = 2
    noise: float | None = None
    worse: Literal["higher", "lower"] = "higher"
    prominence: Prominence = "lead"
    period: float | None = None
    plausible_mm: tuple[float, float] | None = None
    words: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_name(self.name)
        if self.prominence not in PROMINENCES:
            raise ValueError(f"the prominence of {self.name} must be one of {', '.join(PROMINENCES)}")

    @classmethod
    def undeclared(cls, name: str) -> Quantity:
        unit = "px" if name.endswith("_px") else ""
        return cls(name, name.removesuffix("_px").replace("_", " ").capitalize(), unit, None)

    def in_millimetres(self) -> Quantity:
        """Return the quantity that this one becomes when there is a scale."""
        unit = self.unit.replace("px", "mm") if "px" in self.unit else "mm"
        return replace(self, name=mm_name(self.name) or self.name, unit=unit, precision=2, noise=None)

    def estimated(self) -> Quantity:
        """Return this length in millimetres as estimated from a structure of the eye. Its name and label say so."""
        in_mm = self.in_millimetres()
        return replace(in_mm, name=in_mm.name + ESTIMATE, label=f"{self.label} (estimate)", plausible_mm=None)

    def number(self, value: float, extra_places: int = 0) -> str:
        """Return a value as text without its unit, with `extra_places` more decimal places than usual."""
        if self.precision is None:
            return f"{value:.{max(3, len(str(round(abs(value))))) + extra_places}g}"
        if self.period:
            value = round(value, self.precision) or self.period
        return f"{value:z.{self.precision + extra_places}f}"

    def word(self, value: float | None) -> str | None:
        """Return the entry of `words` that the value stands for, if there is one."""
        return self.words[int(value)] if value is not None and value in range(len(self.words)) else None

    def text(self, value: float | None, extra_places: int = 0) -> str:
        """Return the value as a reader sees it, with its unit."""
        if value is None:
            return "not measured"
        return self.word(value) or f"{self.number(value, extra_places)} {self.unit}".rstrip()


def mm_name(name: str) -> str | None:
    """Return the name in millimetres of a length in pixels, or None for any other name."""
    return name[:-2] + "mm" if name.endswith("_px") else None


def px_name(name: str) -> str | None:
    return name[:-2] + "px" if name.endswith("_mm") else None


def with_millimetres(measurements: Mapping[str, float | None], mm_per_pixel: float | None) -> dict[str, float | None]:
    """Return the measurements with each `_px` length repeated as `_mm`, if there is a scale."""
    scaled = dict(measurements)
    if mm_per_pixel is not None:
        for name, value in measurements.items():
            if name_in_mm := mm_name(name):
                scaled[name_in_mm] = None if value is None else value * mm_per_pixel
    return scaled
