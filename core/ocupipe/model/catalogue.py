"""Everything that plugins declare about their results, as plain data. Code that shows or flags a value uses it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from ocupipe.model.flags import FlagRule
from ocupipe.model.quantities import ESTIMATE, PROMINENCES, Prominence, Quantity, mm_name, px_name

Values: TypeAlias = Mapping[str, float | None]
_MOST_EXTRA_PLACES = 6


@dataclass(frozen=True)
class ModalityInfo:
    label: str
    scale_from_header: bool = False
    supplementary: bool = False
    side_by_side: bool = False
    fixed_size: bool = False


@dataclass(frozen=True)
class QuantityCatalogue:
    subjects: Mapping[str, ModalityInfo] = field(default_factory=dict)
    quantities: Mapping[str, Quantity] = field(default_factory=dict)
    rules: tuple[FlagRule, ...] = ()

    @property
    def tested(self) -> set[str]:
        """The measurements that some flag may read."""
        return {name for rule in self.rules for name in rule.needs}

    def subject(self, name: str) -> ModalityInfo:
        return self.subjects.get(name) or ModalityInfo(name)

    def quantity(self, name: str) -> Quantity:
        if name in self.quantities:
            return self.quantities[name]
        if length := px_name(name.removesuffix(ESTIMATE)):
            in_pixels = self.quantity(length)
            return in_pixels.estimated() if name.endswith(ESTIMATE) else in_pixels.in_millimetres()
        return Quantity.undeclared(name)

    def ranked(self, names: Iterable[str], down_to: Prominence = "detail") -> list[Quantity]:
        """Return the quantities of at least this prominence, in declared order. Undeclared ones come last."""
        places = {name: place for place, name in enumerate(self.quantities)}
        ordered = sorted(names, key=lambda name: places.get(name, places.get(px_name(name) or name, len(places))))
        least = PROMINENCES.index(down_to)
        return [each for each in map(self.quantity, ordered) if PROMINENCES.index(each.prominence) <= least]

    def shown(self, values: Values, down_to: Prominence) -> list[Quantity]:
        """As `ranked`, but without a length in pixels that is also there in millimetres.

        If no quantity is prominent enough, all are returned, so that a result always shows something.
        """
        in_millimetres = {name.removesuffix(ESTIMATE) for name in values}
        names = [name for name in values if mm_name(name) not in in_millimetres]
        return self.ranked(names, down_to) or self.ranked(names)

    def figures(self, values: Values, down_to: Prominence = "listed") -> list[tuple[str, str]]:
        """Return the label and the value as text of each quantity that is shown."""
        return [
            (each.label, each.text(values[each.name], self.extra_places(each, values[each.name])))
            for each in self.shown(values, down_to)
        ]

    def extra_places(self, quantity: Quantity, value: float | None) -> int:
        """Return how many more digits a value needs to agree with its flag: an unflagged 0.695 must not read 0.70."""
        rules = self.thresholds(quantity.name)
        for places in range(_MOST_EXTRA_PLACES):
            if value is None or all(
                rule.holds(float(quantity.number(value, places))) == rule.holds(value) for rule in rules
            ):
                return places
        return _MOST_EXTRA_PLACES

    def thresholds(self, name: str) -> list[FlagRule]:
        """Return the active rules that compare this quantity with a threshold."""
        testing = [
            rule
            for rule in self.rules
            if name.removesuffix(ESTIMATE) in (rule.quantity, *rule.stand_ins) or name == rule.quantity
        ]
        return [rule for rule in testing if not rule.compares and rule.threshold is not None]

    def scale(
        self, subject: str | None, values: Values, of_folder: float | None, of_header: float | None
    ) -> tuple[float | None, str | None]:
        """Return a finding's scale in millimetres per pixel, and a message if the given scale was refused."""
        scale = of_folder
        has_ruler = any(name.endswith(ESTIMATE) for name in values)
        if not scale and not has_ruler and subject and self.subject(subject).scale_from_header:
            scale = of_header
        if not scale:
            return None, None
        for name, value in values.items():
            quantity = self.quantities.get(name)
            if value and quantity and quantity.plausible_mm:
                least, most = quantity.plausible_mm
                if not least <= value * scale <= most:
                    size = f"{quantity.label.lower()} {value * scale:.3g} mm"
                    return None, f"the scale of {scale:g} mm to a pixel is refused, as it makes the {size}"
        return scale, None
