"""The paired differences between two pipelines. Each is B minus A, with its interval resampled by person."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ocupipe.engine.lines import categories_of, numbers_of
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.image import Array
from ocupipe.training import statistics
from ocupipe.training.comparison import Pair, Reference
from ocupipe.training.labelled import DEFAULT_DIAGNOSIS
from ocupipe.training.screening import choose_criterion
from ocupipe.training.statistics import Estimate


@dataclass(frozen=True)
class Difference:
    name: str
    kind: Literal["measurement", "category", "outcome", "score"]
    people: Array
    """The person of each eye that both pipelines have a value for."""
    means: Sequence[float | None]
    """Of A and of B."""
    estimate: Estimate
    agreement: Estimate | None = None
    """The intraclass correlation of a measurement, or Cohen's kappa of a category."""
    reference: Reference | None = None
    values: Array | None = None
    """A measurement's (eyes, 2) values."""

    @property
    def limits(self) -> tuple[float, float] | None:
        """Bland and Altman's (1986) limits of agreement."""
        if self.values is None or len(self.values) < 2:
            return None
        differences = np.diff(self.values)
        spread = 1.96 * differences.std(ddof=1)
        return float(differences.mean() - spread), float(differences.mean() + spread)

    @property
    def largest(self) -> float | None:
        return None if self.values is None else float(np.abs(np.diff(self.values)).max())

    def as_json(self) -> dict[str, Any]:
        line = {
            "name": self.name,
            "kind": self.kind,
            "difference": self.estimate.value,
            "low": self.estimate.low,
            "high": self.estimate.high,
            "a": self.means[0],
            "b": self.means[1],
            "eyes": len(self.people),
            "people": len(np.unique(self.people)),
        }
        if self.agreement:
            line |= self.agreement.named("icc" if self.kind == "measurement" else "kappa")
        if self.kind == "measurement":
            line["lower_limit"], line["upper_limit"] = self.limits or (None, None)
        if self.reference:
            line |= {"reference": self.reference.name, "split": self.reference.split}
        return line


def _paired_values(
    pairs: Sequence[Pair], values: Sequence[Sequence[Mapping[str, Any]]]
) -> dict[str, tuple[Array, Array]]:
    """By name: the (n, 2) values and the (n,) people of the pairs in which both sides have it."""
    found = defaultdict(list)
    people = defaultdict(list)
    for pair, (first, second) in zip(pairs, values, strict=True):
        for name, value in first.items():
            if value is not None and second.get(name) is not None:
                found[name].append((value, second[name]))
                people[name].append(pair.person)
    return {name: (np.array(found[name]), statistics.number_people(people[name])) for name in found}


def _mean_difference(name: str, kind: Any, values: Array, people: Array, **more: Any) -> Difference:
    values = values.astype(float)
    estimate = statistics.mean(values[:, 1] - values[:, 0], people)
    return Difference(name, kind, people, values.mean(axis=0).tolist(), estimate, values=values, **more)


def measurement_differences(pairs: Sequence[Pair], quantity_catalogue: QuantityCatalogue) -> list[Difference]:
    numbers = _paired_values(pairs, [[numbers_of(line) for line in pair.lines] for pair in pairs])
    differences = []
    for quantity in quantity_catalogue.ranked(numbers):
        if not quantity.period:  # the difference of a cyclic value means little
            values, people = numbers[quantity.name]
            correlation = statistics.intraclass_correlation(values, people)
            differences.append(_mean_difference(quantity.name, "measurement", values, people, agreement=correlation))
    return differences


def category_differences(pairs: Sequence[Pair]) -> list[Difference]:
    """The difference of a category is the share of eyes whose label changes."""
    differences = []
    labels = _paired_values(pairs, [[categories_of(line) for line in pair.lines] for pair in pairs])
    for name, (values, people) in labels.items():
        distinct = np.unique(values)
        first, second = np.searchsorted(distinct, values).T
        kappa = statistics.kappa(first, second, people, len(distinct))
        changed = statistics.proportion(first != second, people)
        differences.append(Difference(name, "category", people, (None, None), changed, kappa))
    return differences


def outcome_differences(pairs: Sequence[Pair], flags: Sequence[Sequence[Sequence[str]]]) -> list[Difference]:
    """The shares of eyes that are measured and flagged. `flags` holds each pair's two lists of flags."""
    people = statistics.number_people([pair.person for pair in pairs])
    measured = np.array([[line["status"] == "measured" for line in pair.lines] for pair in pairs])
    flagged = np.array([[bool(side) for side in both] for both in flags])
    return [
        _mean_difference("measured_share", "outcome", measured, people),
        _mean_difference("flagged_share", "outcome", flagged, people),
    ]


def score_differences(
    pairs: Sequence[Pair], reference: Reference, quantity_catalogue: QuantityCatalogue
) -> list[Difference]:
    """Each score's mean over the eyes that both pipelines have it for, and the AUC if there are diagnoses."""
    scores = _paired_values(pairs, [pair.scores for pair in pairs])
    differences = [
        _mean_difference(name, "score", values, people, reference=reference)
        for name, (values, people) in scores.items()
    ]
    auc = _auc_difference([pair for pair in pairs if pair.positive is not None], reference, quantity_catalogue)
    return [*differences, auc] if auc else differences


def _auc_difference(
    pairs: Sequence[Pair], reference: Reference, quantity_catalogue: QuantityCatalogue
) -> Difference | None:
    """Each pipeline is scored by its own main measurement, so a classifier can be compared with a segmentation."""
    scores, names = [], set()
    for side in (0, 1):
        lines = [pair.lines[side] for pair in pairs]
        criterion = choose_criterion(lines, DEFAULT_DIAGNOSIS, None, quantity_catalogue)
        if criterion is None:
            return None
        names.add(criterion.measurement)
        values = [line["measurements"].get(criterion.measurement) for line in lines]
        scores.append(criterion.sign * np.array(values, float))
    known = ~np.isnan(scores).any(axis=0)
    positive = np.array([pair.positive for pair in pairs], bool)[known]
    people = statistics.number_people([pair.person for pair in pairs])[known]
    if positive.all() or not positive.any():
        return None
    first, second = (statistics.auc_statistic(side[known], positive) for side in scores)
    estimate = statistics.bootstrap(lambda weights: second(weights) - first(weights), people)
    means = [auc(np.ones(len(people))) for auc in (first, second)]
    name = f"{names.pop()}_auc" if len(names) == 1 else "auc"
    return Difference(name, "score", people, means, estimate, reference=reference)
