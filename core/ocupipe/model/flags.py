"""The rules by which a result is flagged for review."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from ocupipe.model.quantities import ESTIMATE, px_name

Test = Literal["above", "below", "asymmetry", "unequal", "rise", "category"]


class Reading(NamedTuple):
    quantity: str
    values: list[float]


@dataclass(frozen=True)
class FlagRule:
    """A rule that flags a result for review.

    Parameters
    ----------
    key : str
        The key under `flags` in the config that sets the threshold.
    label : str
        The flag's name, as pages and reports show it.
    quantity : str
        The name of the measurement or category that is tested.
    test : {"above", "below", "asymmetry", "unequal", "rise", "category"}
        `above` and `below` include the threshold. `asymmetry` flags the eye that is worse than the other eye of the
        visit by the threshold or more. `unequal` flags both eyes if they differ by more than the threshold in one
        image, or at one moment. `rise` flags an eye that is worse than at an earlier visit by more than the
        threshold. `category` flags an eye whose label is one of `categories`.
    threshold : float or None
        In the quantity's unit. None turns the rule off, except for the test `category`, which has no threshold.
    bounds : (float, float), optional
        The least and the greatest threshold that the config may set.
    stand_ins : tuple of str, optional
        Quantities of the same unit, which are tested in turn if `quantity` has no value.
    ruler : (str, float), optional
        The name of a length in pixels, and its usual size in millimetres. It gives a scale to an image without one.
    categories : tuple of str, optional
        For the test `category`: the labels that raise the flag.
    urgent : bool, optional
        Whether a visit with this flag goes to the top of the queue.
    """

    key: str
    label: str
    quantity: str
    test: Test
    threshold: float | None
    bounds: tuple[float, float] | None = None
    stand_ins: tuple[str, ...] = ()
    ruler: tuple[str, float] | None = None
    categories: tuple[str, ...] = ()
    urgent: bool = False

    def __post_init__(self) -> None:
        if self.test not in get_args(Test):
            raise ValueError(f"the test of the flag {self.key} must be one of {', '.join(get_args(Test))}")

    @property
    def compares(self) -> bool:
        """Whether the rule compares two results."""
        return self.test in ("asymmetry", "unequal", "rise")

    @property
    def needs(self) -> set[str]:
        """The names of the measurements that the rule may read."""
        names = {self.quantity, *self.stand_ins}
        if self.ruler:
            names.add(self.ruler[0])
        return {variant for name in names for variant in (name, name + ESTIMATE, px_name(name) or name)}

    def read(self, *eyes: Mapping[str, float | None]) -> Reading | None:
        """Return each eye's value of the first quantity that all the eyes have, or None if there is none."""
        for name in (self.quantity, *self.stand_ins):
            for variant in (name, name + ESTIMATE):
                values = [value for eye in eyes if (value := eye.get(variant)) is not None]
                if len(values) == len(eyes):
                    return Reading(variant, values)
            if self.ruler and (length := px_name(name)):
                pairs = [(eye.get(length), eye.get(self.ruler[0])) for eye in eyes]
                scaled = [self.ruler[1] * value / ruler for value, ruler in pairs if value is not None and ruler]
                if len(scaled) == len(eyes):
                    return Reading(name + ESTIMATE, scaled)
        return None

    def is_raised_by(self, values: Mapping[str, float | None], categories: Mapping[str, str]) -> bool:
        """Whether one eye's observations raise the flag by themselves. A rule that compares two results never is."""
        if self.test == "category":
            return categories.get(self.quantity) in self.categories
        reading = None if self.compares else self.read(values)
        return reading is not None and self.holds(reading.values[0])

    def holds(self, value: float | None) -> bool:
        """Whether a value raises the flag. For a rule that compares two results, it is how much worse the eye is."""
        if value is None or self.threshold is None:
            return False
        excess = round(value - self.threshold, 9)  # so that 0.7 less 0.5 reaches 0.2
        if self.test == "below":
            return excess <= 0
        if self.test in ("rise", "unequal"):
            return excess > 0
        return excess >= 0
