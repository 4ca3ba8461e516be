"""Finds the months in which a camera's results differ from its own history.

A month's mean is compared with the mean of the twelve months before it, under the same fingerprint. Images are not
independent: one patient's eyes are alike, and so are the images of one day or month. The standard error allows for
that. benchmarks/drift.py measures how often the warning is false.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MONTHS_OF_HISTORY = 12
_LEAST_IN_MONTH, _LEAST_IN_HISTORY = 20, 30
_LEAST_MONTHS_FOR_VARIANCE = 4
_STANDARD_ERRORS = 3
_IMAGES_PER_PATIENT = 2


class Measure(NamedTuple):
    label: str
    least_change: float
    """A smaller change is not worth a warning, however certain it is."""
    direction: int = 0
    """1 if only a rise is a problem, -1 if only a fall is, and otherwise 0."""
    is_share: bool = False


MEASURES = {
    "vcdr": Measure("mean vertical cup/disc ratio", 0.03),
    "pupil_iris_ratio": Measure("mean pupil/iris ratio", 0.03),
    "quality": Measure("mean image quality", 0.05, direction=-1),
    "ungradable": Measure("ungradable share", 0.05, direction=1, is_share=True),
}


class Sample(NamedTuple):
    """Sums over values that come in groups, such as days."""

    size: int
    total: float
    squares: float
    groups: int
    group_squares: float
    """The sum, over the groups, of the square of a group's total divided by its size."""
    size_squares: float
    """The sum of the squares of the groups' sizes."""

    @classmethod
    def of_group(cls, size: int, total: float, squares: float) -> Sample:
        return cls(size, total, squares, 1, total**2 / size, size**2)

    @classmethod
    def joined(cls, samples: Iterable[Sample]) -> Sample:
        return cls._make(map(sum, zip(cls(0, 0, 0, 0, 0, 0), *samples, strict=True)))

    @property
    def mean(self) -> float:
        return self.total / self.size

    @property
    def scatter(self) -> float:
        """The sum of squares about the mean."""
        return max(self.squares - self.total * self.mean, 0)

    @property
    def variance_between_groups(self) -> float:
        """The estimate from a one-way analysis of variance with random effects."""
        if not 1 < self.groups < self.size:
            return 0
        between = (self.group_squares - self.total * self.mean) / (self.groups - 1)
        within = (self.squares - self.group_squares) / (self.size - self.groups)
        typical_size = (self.size - self.size_squares / self.size) / (self.groups - 1)
        return max(between - within, 0) / typical_size


class SampleKey(NamedTuple):
    camera: str
    fingerprint: str
    measure: str
    month: str


@dataclass(frozen=True)
class Drift:
    camera: str
    camera_name: str
    month: str
    measure: str
    value: float
    earlier_value: float
    is_latest: bool
    """Whether no later month has enough images to be tested."""

    @property
    def description(self) -> str:
        measure = MEASURES[self.measure]
        style = ".0%" if measure.is_share else ".2f"
        verb = "rose" if self.value > self.earlier_value else "fell"
        return f"the {measure.label} {verb} from {self.earlier_value:{style}} to {self.value:{style}}"

    @property
    def sentence(self) -> str:
        return f"{self.camera_name}: {self.description} in {self.month}. Check the camera and how it is used."


def has_drifted(month: Sample, earlier_months: Sequence[Sample], measure: Measure) -> bool:
    """The groups of each sample are its days."""
    history = Sample.joined(earlier_months)
    if not _can_be_tested(month, history):
        return False
    change = month.mean - history.mean
    if abs(change) < measure.least_change or change * measure.direction < 0:
        return False
    both = Sample.joined([month, history])
    # A share's variance depends on its mean, which is the same in both samples if nothing has changed.
    variance = (both.scatter if measure.is_share else month.scatter + history.scatter) / (both.size - 2)
    of_images = _IMAGES_PER_PATIENT * variance * (1 / month.size + 1 / history.size)
    of_days = history.variance_between_groups * sum(each.size_squares / each.size**2 for each in (month, history))
    by_month = Sample.joined(Sample.of_group(each.size, each.total, each.squares) for each in earlier_months)
    of_months = by_month.variance_between_groups if by_month.groups >= _LEAST_MONTHS_FOR_VARIANCE else 0
    return abs(change) > _STANDARD_ERRORS * math.sqrt(of_images + of_days + of_months)


def find_drifts(samples: Mapping[SampleKey, Sample], camera_names: Mapping[str, str]) -> list[Drift]:
    """Return at most one drift for each camera, month and measure, even if several pipelines show it."""
    series: dict[tuple[str, str, str], dict[str, Sample]] = defaultdict(dict)
    for key, sample in samples.items():
        series[key.camera, key.fingerprint, key.measure][key.month] = sample
    latest: dict[tuple[str, str], str] = {}
    drifted: dict[tuple[str, str, str], tuple[Sample, Sample]] = {}
    for (camera, _, measure), by_month in series.items():
        for month, sample in by_month.items():
            start = first_month_of_history(month)
            earlier_months = [each for earlier, each in by_month.items() if start <= earlier < month]
            history = Sample.joined(earlier_months)
            if _can_be_tested(sample, history):
                latest[camera, measure] = max(month, latest.get((camera, measure), ""))
            if has_drifted(sample, earlier_months, MEASURES[measure]):
                drifted.setdefault((month, camera, measure), (sample, history))
    return [
        Drift(
            camera=camera,
            camera_name=camera_names.get(camera, camera),
            month=month,
            measure=measure,
            value=sample.mean,
            earlier_value=history.mean,
            is_latest=latest[camera, measure] == month,
        )
        for (month, camera, measure), (sample, history) in sorted(drifted.items())
    ]


def first_month_of_history(month: str) -> str:
    """`month` is like `2026-03`."""
    year, index = divmod(12 * int(month[:4]) + int(month[5:7]) - 1 - MONTHS_OF_HISTORY, 12)
    return f"{year:04}-{index + 1:02}"


def _can_be_tested(month: Sample, history: Sample) -> bool:
    return month.size >= _LEAST_IN_MONTH and history.size >= _LEAST_IN_HISTORY
