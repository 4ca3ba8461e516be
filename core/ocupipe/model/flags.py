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
    """`label` names the flag, and `key` sets its threshold under `flags` in the config. None turns it off.

    `above` and `below` hold at the threshold too. `asymmetry` holds for the eye that is worse than the other by the
    threshold or more, and `rise` for one that is worse than at an earlier visit by more than the threshold.
    `unequal` holds for both eyes if they differ by more than the threshold in one picture, or at one moment.
    """

    key: str
    label: str
    quantity: str
    test: Test
    threshold: float | None
    bounds: tuple[float, float] | None = None
    """The least and the most that the config may set."""
    stand_ins: tuple[str, ...] = ()
    """Quantities of the same unit, to test in turn where `quantity` has no value."""
    ruler: tuple[str, float] | None = None
    """A length in pixels with its usual size in millimetres. Where there is no scale, it gives the test one."""
    categories: tuple[str, ...] = ()
    """For the test `category`: the labels that raise the flag. That test has no threshold."""
    urgent: bool = False
    """Whether a visit with this flag goes to the top of the queue."""

    def __post_init__(self) -> None:
        if self.test not in get_args(Test):
            raise ValueError(f"the test of the flag {self.key} must be one of {', '.join(get_args(Test))}")

    @property
    def compares(self) -> bool:
        return self.test in ("asymmetry", "unequal", "rise")

    @property
    def needs(self) -> set[str]:
        """The measurements that it may read."""
        names = {self.quantity, *self.stand_ins, *(self.ruler[:1] if self.ruler else ())}
        return {each for name in names for each in (name, name + ESTIMATE, px_name(name) or name)}

    def read(self, *eyes: Mapping[str, float | None]) -> Reading | None:
        """Each eye's value, by the first means that serves for them all."""
        for name in (self.quantity, *self.stand_ins):
            for twin in (name, name + ESTIMATE):
                if len(given := [value for eye in eyes if (value := eye.get(twin)) is not None]) == len(eyes):
                    return Reading(twin, given)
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
        """For a rule that compares, `value` is by how much the eye is worse."""
        if value is None or self.threshold is None:
            return False
        excess = round(value - self.threshold, 9)  # so that 0.7 less 0.5 reaches 0.2
        return excess <= 0 if self.test == "below" else excess > 0 if self.test in ("rise", "unequal") else excess >= 0
