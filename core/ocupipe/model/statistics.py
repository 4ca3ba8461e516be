"""How a screening programme is doing: its totals by month, camera, photographer and grader."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from ocupipe.model.drift import Drift

Dimension = Literal["month", "camera", "photographer", "grader"]
"""Under `month`, the whole clinic is one group."""
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)


class Figure(NamedTuple):
    label: str
    format: str
    meaning: str


FIGURES = {
    "images": Figure("Images", ",d", "Each image counts once, whatever its copies and pipelines."),
    "ungradable_share": Figure("Ungradable", ".1%", "The share of the images that were refused or rejected."),
    "visits": Figure("Visits", ",d", "The visits that have an image."),
    "signed_visits": Figure("Signed visits", ",d", "The visits whose last required reading has been made."),
    "referral_share": Figure("Referred", ".1%", "The share of the signed visits whose decision is a referral."),
    "hours_to_signature": Figure(
        "Mean hours to signature", ",.1f", "From the arrival of a visit's first image to its first signature."
    ),
    "second_readings": Figure("Second readings", ",d", "The number of pairs of a first and a second reading."),
    "kappa": Figure(
        "Agreement (kappa)", "z.2f", "Cohen's kappa for those pairs: 1 is full agreement, and 0 is that of chance."
    ),
    "corrected_share": Figure(
        "Corrected", ".1%", "Of the measured images that were reviewed or signed, the share that a grader corrected."
    ),
    "vcdr_correction": Figure(
        "Mean correction of the ratio", ".2f", "How far a correction moved the vertical cup/disc ratio, up or down."
    ),
    "mean_vcdr": Figure("Mean cup/disc ratio", ".2f", "The software's vertical ratio, before any correction."),
    "mean_quality": Figure("Mean quality", ".2f", "The quality of the fundus photographs, from 0 to 1."),
}
"""The attributes of `Totals` that are shown. The SQL views have the same columns."""


class Counts(NamedTuple):
    """Counts and sums, which can be added up over any days."""

    images: int = 0
    ungradable: int = 0
    checked: int = 0
    """The images that a pipeline measured, and that a grader has reviewed or signed."""
    corrected: int = 0
    vcdr_corrections: int = 0
    vcdr_correction_sum: float = 0
    vcdr_count: int = 0
    vcdr_sum: float = 0
    quality_count: int = 0
    quality_sum: float = 0
    visits: int = 0
    signed_visits: int = 0
    referrals: int = 0
    hours_sum: float = 0


@dataclass(frozen=True)
class Totals:
    """The figures of one group in one month, or in the whole period if `month` is None."""

    month: str | None = None
    key: str | None = None
    """The camera, photographer or grader as the database has it. None for the whole clinic, or if it is unknown."""
    name: str | None = None
    """The same as it is shown."""
    counts: Counts = field(default_factory=Counts)
    pairs: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """How often each pair of decisions was made in the two readings of a visit."""

    @property
    def images(self) -> int:
        return self.counts.images

    @property
    def visits(self) -> int:
        return self.counts.visits

    @property
    def signed_visits(self) -> int:
        return self.counts.signed_visits

    @property
    def second_readings(self) -> int:
        return sum(self.pairs.values())

    @property
    def ungradable_share(self) -> float | None:
        return _ratio(self.counts.ungradable, self.counts.images)

    @property
    def referral_share(self) -> float | None:
        return _ratio(self.counts.referrals, self.counts.signed_visits)

    @property
    def hours_to_signature(self) -> float | None:
        return _ratio(self.counts.hours_sum, self.counts.signed_visits)

    @property
    def corrected_share(self) -> float | None:
        return _ratio(self.counts.corrected, self.counts.checked)

    @property
    def vcdr_correction(self) -> float | None:
        return _ratio(self.counts.vcdr_correction_sum, self.counts.vcdr_corrections)

    @property
    def mean_vcdr(self) -> float | None:
        return _ratio(self.counts.vcdr_sum, self.counts.vcdr_count)

    @property
    def mean_quality(self) -> float | None:
        return _ratio(self.counts.quality_sum, self.counts.quality_count)

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa. It is undefined if all readings have the same decision."""
        first, second = Counter[str](), Counter[str]()
        for (one, other), count in self.pairs.items():
            first[one] += count
            second[other] += count
        total = self.second_readings
        agreed = sum(count for (one, other), count in self.pairs.items() if one == other)
        by_chance = sum(first[decision] * second[decision] for decision in first)
        return _ratio(total * agreed - by_chance, total * total - by_chance)

    def value(self, figure: str) -> float | None:
        """Return one of `FIGURES`."""
        value: float | None = getattr(self, figure)
        return value

    def text(self, figure: str) -> str:
        value = self.value(figure)
        return "-" if value is None else format(value, FIGURES[figure].format)


@dataclass(frozen=True)
class Statistics:
    monthly: Mapping[Dimension, Sequence[Totals]]
    """In the order of month and name."""
    drifts: Sequence[Drift]
    """Those of every month."""

    @property
    def overall(self) -> dict[Dimension, list[Totals]]:
        return {dimension: pooled(totals) for dimension, totals in self.monthly.items()}

    @property
    def total(self) -> Totals:
        return next(iter(pooled(self.monthly["month"])), Totals())

    @property
    def warnings(self) -> list[Drift]:
        """The drifts of the last two months that no later month has superseded."""
        recent = [totals.month for totals in self.monthly["month"][-2:]]
        return [drift for drift in self.drifts if drift.is_latest and drift.month in recent]


def pooled(monthly: Iterable[Totals]) -> list[Totals]:
    """Return each group's totals over all months."""
    by_key: dict[str | None, list[Totals]] = {}
    for totals in sorted(monthly, key=lambda each: each.name or ""):
        by_key.setdefault(totals.key, []).append(totals)
    found = []
    for key, months in by_key.items():
        columns = zip(*(each.counts for each in months), strict=True)
        pairs = sum((Counter(each.pairs) for each in months), Counter[tuple[str, str]]())
        found.append(Totals(None, key, months[0].name, Counts._make(map(sum, columns)), pairs))
    return found


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
