"""How well a measurement and the flags find a diagnosis, by eye and by patient."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ocupipe.engine.flagging import flags_across_images
from ocupipe.engine.lines import Line, categories_of, numbers_of
from ocupipe.errors import UsageError, unknown
from ocupipe.model.catalogue import QuantityCatalogue, Values
from ocupipe.model.image import Array
from ocupipe.training import statistics
from ocupipe.training.labelled import positive_label
from ocupipe.training.statistics import Estimate

ANY_FLAG = "any flag"
FLAG_OR_UNGRADABLE = "any flag, or ungradable"


class Criterion(NamedTuple):
    """The measurement whose thresholds are scored, and the side of a threshold that counts as positive."""

    measurement: str
    direction: Literal["above", "below"]
    configured: float | None
    """The threshold of its flag, if it has one."""

    @property
    def sign(self) -> int:
        return 1 if self.direction == "above" else -1


class Accuracy(NamedTuple):
    sensitivity: Estimate
    specificity: Estimate
    true_positives: int
    false_positives: int

    def as_json(self) -> dict[str, Any]:
        counts = {"true_positives": self.true_positives, "false_positives": self.false_positives}
        return self.sensitivity.named("sensitivity") | self.specificity.named("specificity") | counts


def accuracy(predicted: Array, positive: Array, people: Array) -> Accuracy:
    return Accuracy(
        statistics.proportion(predicted[positive], people[positive]),
        statistics.proportion(~predicted[~positive], people[~positive]),
        int(predicted[positive].sum()),
        int(predicted[~positive].sum()),
    )


@dataclass(frozen=True)
class Cases:
    """Eyes or patients. Each array has one value for each case."""

    criterion: Criterion | None
    people: Array
    positive: Array
    """Whether it has the diagnosis."""
    measured: Array
    """Whether any of its images was measured."""
    incomplete: Array
    """Whether one of its eyes has no measured image."""
    scores: Array
    """Its worst value of the criterion, negated if low values are positive; or NaN if it has none."""
    flags: Sequence[set[str]]

    @property
    def scored(self) -> Array:
        return np.asarray(~np.isnan(self.scores))

    def counts(self) -> dict[str, int]:
        return {
            "positives": int(self.positive.sum()),
            "negatives": int((~self.positive).sum()),
            "ungradable_positives": int((self.positive & ~self.measured).sum()),
            "ungradable_negatives": int((~self.positive & ~self.measured).sum()),
        }

    def auc(self) -> Estimate:
        statistic = statistics.auc_statistic(self.scores[self.scored], self.positive[self.scored])
        return statistics.bootstrap(statistic, self.people[self.scored])

    def thresholds(self, most: int) -> dict[float, Accuracy]:
        """At up to about `most` round thresholds, and at the configured one. Cases without a value are left out."""
        from matplotlib.ticker import MaxNLocator

        if self.criterion is None or not self.scored.any():
            return {}
        scores, sign = self.scores[self.scored], self.criterion.sign
        ticks = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values((sign * scores).min(), (sign * scores).max())
        thresholds = {round(float(tick), 12) + 0.0 for tick in ticks}
        if self.criterion.configured is not None:
            thresholds.add(self.criterion.configured)
        positive, people = self.positive[self.scored], self.people[self.scored]
        # Rounded as a flag's rule rounds it.
        return {
            threshold: accuracy(np.round(scores - sign * threshold, 9) >= 0, positive, people)
            for threshold in sorted(thresholds)
        }

    def flag_accuracy(self) -> dict[str, Accuracy]:
        """Each flag over the measured cases; and over all cases, whether the clinic would look at it again."""
        flagged = np.array([bool(flags) for flags in self.flags])
        raised = {ANY_FLAG: flagged}
        for label in sorted(set().union(*self.flags)):
            raised[label] = np.array([label in flags for flags in self.flags])
        positive, people = self.positive[self.measured], self.people[self.measured]
        table = {label: accuracy(predicted[self.measured], positive, people) for label, predicted in raised.items()}
        return table | {FLAG_OR_UNGRADABLE: accuracy(flagged | self.incomplete, self.positive, self.people)}

    def as_json(self) -> dict[str, Any]:
        return {
            **self.counts(),
            **self.auc().named("auc"),
            "thresholds": [{"threshold": value, **row.as_json()} for value, row in self.thresholds(100).items()],
            "flags": [{"flag": label, **row.as_json()} for label, row in self.flag_accuracy().items()],
        }


class Screening(NamedTuple):
    diagnosis: str
    criterion: Criterion | None
    by_eye: Cases
    by_patient: Cases

    def as_json(self) -> dict[str, Any]:
        return {
            "diagnosis": self.diagnosis,
            "measurement": self.criterion.measurement if self.criterion else None,
            "direction": self.criterion.direction if self.criterion else None,
            **self.by_eye.as_json(),
            "by_patient": self.by_patient.as_json(),
        }


def screen(
    lines: Sequence[Line],
    positive: Sequence[bool],
    diagnosis: str,
    measurement: str | None,
    quantity_catalogue: QuantityCatalogue,
) -> Screening:
    """`positive` is the diagnosis of each line. An eye or a patient is judged by its worst image."""
    criterion = choose_criterion(lines, diagnosis, measurement, quantity_catalogue)
    flags = flags_across_images(lines, quantity_catalogue)
    scores = np.full(len(lines), np.nan)
    if criterion:
        scores = criterion.sign * np.array([line["measurements"].get(criterion.measurement) for line in lines], float)

    def eye_of(line: Line) -> Hashable:
        return line["patient"], line["eye"] or line["file"]

    measured_eyes = {eye_of(line) for line in lines if line["status"] == "measured"}

    def cases(key: Callable[[Line], Hashable]) -> Cases:
        indices = defaultdict(list)
        for index, line in enumerate(lines):
            indices[key(line)].append(index)
        groups = list(indices.values())
        eye_measured = [[eye_of(lines[index]) in measured_eyes for index in group] for group in groups]
        return Cases(
            criterion,
            people=statistics.number_people([lines[group[0]]["patient"] for group in groups]),
            positive=np.array([any(positive[index] for index in group) for group in groups]),
            measured=np.array([any(each) for each in eye_measured]),
            incomplete=np.array([not all(each) for each in eye_measured]),
            scores=np.array([np.fmax.reduce(scores[group]) for group in groups]),
            flags=[{label for index in group for label in flags[index]} for group in groups],
        )

    return Screening(diagnosis, criterion, cases(eye_of), cases(lambda line: line["patient"]))


def choose_criterion(
    lines: Sequence[Line], diagnosis: str, measurement: str | None, quantity_catalogue: QuantityCatalogue
) -> Criterion | None:
    """Use `measurement` if it is given. Otherwise choose the one that the pipeline's flags or its classifier imply."""
    given = {name: None for line in lines for name, value in numbers_of(line).items() if value is not None}
    if measurement and given and measurement not in given:
        raise UsageError(f"this pipeline gives an {unknown('measurement', measurement, given)}")
    rules = [rule for rule in quantity_catalogue.rules if rule.test in ("above", "below") and rule.quantity in given]
    named_by_flag = next((rule.quantity for rule in rules if rule.key == diagnosis), None)
    name = measurement or named_by_flag or _main_measurement(lines, given, diagnosis, quantity_catalogue)
    if name is None:
        return None
    for rule in rules:
        if rule.quantity == name:
            return Criterion(name, "above" if rule.test == "above" else "below", rule.threshold)
    return Criterion(name, "above" if quantity_catalogue.quantity(name).worse == "higher" else "below", None)


def _main_measurement(
    lines: Sequence[Line], given: Values, diagnosis: str, quantity_catalogue: QuantityCatalogue
) -> str | None:
    """For a classifier, the probability of the label that means disease, if there is just one such label."""
    categories = sorted({name for line in lines for name in categories_of(line)})
    if not categories:
        return next((quantity.name for quantity in quantity_catalogue.shown(given, "lead")), None)
    prefix = f"{categories[0]}_probability_"
    labels = [name.removeprefix(prefix) for name in given if name.startswith(prefix)]
    if diagnosis in labels:
        return prefix + diagnosis
    return prefix + positive_label(labels, diagnosis) if len(labels) == 2 else None
