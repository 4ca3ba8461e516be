"""All that plugins declare about their results, as plain data. Whatever shows or flags a number asks here."""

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
        if name.endswith(ESTIMATE) and (length := px_name(name.removesuffix(ESTIMATE))):
            return self.quantity(length).estimated()
        return self.quantity(length).in_millimetres() if (length := px_name(name)) else Quantity.undeclared(name)

    def ranked(self, names: Iterable[str], down_to: Prominence = "detail") -> list[Quantity]:
        """The quantities of at least this prominence, as they were declared; then the undeclared, as they are given."""
        places = {name: place for place, name in enumerate(self.quantities)}
        ordered = sorted(names, key=lambda name: places.get(name, places.get(px_name(name) or name, len(places))))
        least = PROMINENCES.index(down_to)
        return [each for each in map(self.quantity, ordered) if PROMINENCES.index(each.prominence) <= least]

    def shown(self, values: Values, down_to: Prominence) -> list[Quantity]:
        """As `ranked`, with a length in millimetres only if it has them. A result always shows something."""
        names = [name for name in values if not (twin := mm_name(name)) or not {twin, twin + ESTIMATE} & values.keys()]
        return self.ranked(names, down_to) or self.ranked(names)

    def figures(self, values: Values, down_to: Prominence = "listed") -> list[tuple[str, str]]:
        """Labels, and values in words."""
        return [
            (each.label, each.text(values[each.name], self.extra_places(each, values[each.name])))
            for each in self.shown(values, down_to)
        ]

    def extra_places(self, quantity: Quantity, value: float | None) -> int:
        """How many more digits it takes for a figure not to seem at odds with its flag, as 0.695 would as 0.70."""
        rules = self.thresholds(quantity.name)
        for places in range(_MOST_EXTRA_PLACES):
            if value is None or all(
                rule.holds(float(quantity.number(value, places))) == rule.holds(value) for rule in rules
            ):
                return places
        return _MOST_EXTRA_PLACES

    def thresholds(self, name: str) -> list[FlagRule]:
        """The rules in force that test this quantity by itself."""
        testing = [
            rule
            for rule in self.rules
            if name.removesuffix(ESTIMATE) in (rule.quantity, *rule.stand_ins) or name == rule.quantity
        ]
        return [rule for rule in testing if not rule.compares and rule.threshold is not None]

    def scale(
        self, subject: str | None, values: Values, of_folder: float | None, of_header: float | None
    ) -> tuple[float | None, str | None]:
        """A finding's millimetres to a pixel; or None, and why, if no eye fits the scale that is given."""
        if any(name.endswith(ESTIMATE) for name in values):
            of_header = None  # its folder chose a ruler instead
        scale = of_folder or (of_header if subject and self.subject(subject).scale_from_header else None)
        for name, value in values.items() if scale else ():
            quantity = self.quantities.get(name)
            if scale and value and quantity and quantity.plausible_mm:
                least, most = quantity.plausible_mm
                if not least <= value * scale <= most:
                    made = f"{quantity.label.lower()} {value * scale:.3g} mm"
                    return None, f"the scale of {scale:g} mm to a pixel is refused, as it makes the {made}"
        return scale, None
