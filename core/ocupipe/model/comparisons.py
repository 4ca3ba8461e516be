"""Raises the flags on one patient's results: selects an image for each eye, and compares eyes and visits."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, groupby, product
from typing import NamedTuple

from ocupipe.model.catalogue import QuantityCatalogue, Values
from ocupipe.model.flags import FlagRule
from ocupipe.model.quantities import Quantity
from ocupipe.model.results import IDENTITY_IN_CONFLICT, Flag, ResultKey, Selection

ANOTHER_FINGERPRINT = "another fingerprint"
_NOISE_AS_SHARE_OF_THRESHOLD = 0.2


class Measured(NamedTuple):
    """The values of one analysis."""

    values: Values
    fingerprint: str | None = None
    analysis_id: int | None = None


@dataclass(frozen=True, eq=False)
class EyeImage:
    """A result as the flag rules see it."""

    key: ResultKey
    shown: Measured
    modality: str | None = None
    eye: str | None = None
    day: str = ""
    categories: Mapping[str, str] = field(default_factory=dict)
    machine: Sequence[Measured] = ()
    """The image's analyses under every fingerprint, the newest first."""
    reprocessed: Measured | None = None
    """The pipeline's current analysis, if a grader's review keeps one of an earlier fingerprint on show."""
    drawn_by_hand: Collection[str] = ()
    """The quantities that follow from a grader's outlines. They are comparable with those of any fingerprint."""
    selectable: bool = True
    """False for a copy, a refused image and an image with no patient. Their flags need nothing but the image."""
    in_visit: bool = True
    dated: bool = True
    moment: str | None = None
    """The capture time, if it is known to the second."""
    camera: str = ""
    device: str | None = None
    in_conflict: bool = False
    merit: tuple[float, ...] = ()
    """Among images that agree, the one with the greatest merit is selected."""
    selection: Selection | None = None


@dataclass(frozen=True)
class Comparison:
    """Two eyes or two visits. For `asymmetry` the first is the right eye, and for `rise` it is the later visit."""

    test: str
    quantity: str
    pipeline: str
    camera: str
    eye: str | None
    """None if the two eyes are compared."""
    day: str
    value: float
    other_day: str
    other_value: float
    obstacle: str | None
    """Why the difference must not be read as a finding."""
    flagged: bool

    @property
    def is_of_unplaced_image(self) -> bool:
        """A visit has one selected image for each eye, so a second on the same day is in no visit."""
        return self.test == "rise" and self.day == self.other_day

    @property
    def remedy(self) -> str | None:
        return f"ocupipe reprocess --pipeline {self.pipeline}" if self.obstacle == ANOTHER_FINGERPRINT else None


@dataclass
class Assessment:
    selected: set[ResultKey] = field(default_factory=set)
    disagreements: dict[ResultKey, str] = field(default_factory=dict)
    flags: dict[ResultKey, dict[str, Flag]] = field(default_factory=lambda: defaultdict(dict))
    """For each result, its flags by the keys of their rules."""
    comparisons: list[Comparison] = field(default_factory=list)

    def flags_of(self, key: ResultKey, catalogue: QuantityCatalogue) -> tuple[Flag, ...]:
        """Return a result's flags in the order of their rules."""
        return tuple(self.flags[key][rule.key] for rule in catalogue.rules if rule.key in self.flags[key])

    def raise_flag(self, key: ResultKey, flag: Flag) -> None:
        """If a rule is raised by several comparisons, the one that is furthest past the threshold is kept."""
        earlier = self.flags[key].get(flag.rule)
        if earlier is None or flag.excess > earlier.excess:
            self.flags[key][flag.rule] = flag


def assess(images: Sequence[EyeImage], catalogue: QuantityCatalogue) -> Assessment:
    """Select an image for each eye in each visit, and apply every flag rule. All images are of one patient."""
    assessment = Assessment()
    _flag_single_images(assessment, images, catalogue)
    selectable = [image for image in images if image.selectable and image.eye]
    for rule in (rule for rule in catalogue.rules if rule.test == "unequal"):
        for image, other in _taken_at_one_moment(selectable):
            _compare(assessment, rule, catalogue, image, other)
    rivals: dict[Hashable, list[EyeImage]] = defaultdict(list)
    for image in selectable:
        visit = image.day if image.in_visit else image.key
        rivals[image.key.pipeline, image.modality, image.eye, visit].append(image)
    selected = _select_all(assessment, list(rivals.values()), catalogue)
    assessment.selected.update(image.key for image in selected)
    for rule, image, other in _pairs_to_compare(selected, catalogue):
        if comparison := _compare(assessment, rule, catalogue, image, other):
            assessment.comparisons.append(comparison)
    return assessment


def obstacle_between(image: EyeImage, other: EyeImage, *, over_time: bool, in_pixels: bool = False) -> str | None:
    """Return why two results cannot be compared under any fingerprint, or None if they can."""
    if image.in_conflict or other.in_conflict:
        return IDENTITY_IN_CONFLICT
    if over_time and not (image.dated and other.dated):
        return "no capture time"
    same_camera = image.camera == other.camera and len({image.device, other.device} - {None}) < 2
    if (over_time or in_pixels) and not same_camera:
        return "another camera"
    return None


def _flag_single_images(assessment: Assessment, images: Sequence[EyeImage], catalogue: QuantityCatalogue) -> None:
    """Raise the flags that need no other image. Two eyes in one image are compared even if their sides are unknown."""
    two_eyed: dict[Hashable, list[EyeImage]] = defaultdict(list)
    for image in images:
        for rule in catalogue.rules:
            tested = _with_values_for(rule, image)
            if rule.is_raised_by(tested.shown.values, tested.categories):
                reading = rule.read(tested.shown.values)
                value = reading.values[0] if reading else None
                flag = _flag(rule, catalogue, tested, reading.quantity if reading else rule.quantity, value, value)
                assessment.raise_flag(image.key, flag)
        if image.key.position:
            two_eyed[image.key.capture_id, image.key.pipeline, image.modality].append(image)
    for eyes, rule in product(two_eyed.values(), catalogue.rules):
        if rule.test in ("asymmetry", "unequal"):
            for image, other in combinations(eyes, 2):
                _flag_difference(assessment, rule, catalogue, image, other)


def _with_values_for(rule: FlagRule, image: EyeImage) -> EyeImage:
    """A review says nothing about a quantity that the pipeline did not measure at the time, so it hides no flag."""
    if image.reprocessed and rule.needs.isdisjoint({*image.shown.values, *image.drawn_by_hand}):
        return replace(image, shown=image.reprocessed)
    return image


def _flag(
    rule: FlagRule,
    catalogue: QuantityCatalogue,
    image: EyeImage,
    quantity: str,
    value: float | None,
    tested: float | None,
) -> Flag:
    """`tested` is what was compared with the threshold: the value, or a difference."""
    threshold = rule.threshold or 0
    noise = catalogue.quantity(rule.quantity).noise or _NOISE_AS_SHARE_OF_THRESHOLD * abs(threshold) or 1
    excess = 0 if tested is None else abs(tested - threshold) / noise
    return Flag(rule.key, rule.label, image.eye, quantity, value, image.shown.analysis_id, rule.urgent, excess)


def _select_all(
    assessment: Assessment, groups: Sequence[Sequence[EyeImage]], catalogue: QuantityCatalogue
) -> list[EyeImage]:
    """Select one image of each group. One that a comparison would flag is preferred, so that no other hides it."""
    provisional = {_select(assessment, group, catalogue): group for group in groups}
    if all(len(group) == 1 for group in groups):
        return list(provisional)
    trial = Assessment()
    would_be_flagged = set()
    for rule, image, other in _pairs_to_compare(list(provisional), catalogue):
        for one, another in [(image, other)] if rule.test == "rise" else [(image, other), (other, image)]:
            for rival in provisional[one] if len(provisional[one]) > 1 else ():
                trial.flags.clear()
                _compare(trial, rule, catalogue, rival, another)
                if trial.flags[rival.key]:
                    would_be_flagged.add(rival)
    return [_select(assessment, group, catalogue, would_be_flagged) for group in groups]


def _select(
    assessment: Assessment,
    images: Sequence[EyeImage],
    catalogue: QuantityCatalogue,
    would_be_flagged: Collection[EyeImage] = (),
) -> EyeImage:
    """A grader's choice comes first, then a flagged image, then the most worrying if they differ, then the best."""
    if len(images) == 1:
        return images[0]
    differing = _differing_quantities(images, catalogue)
    present = {image.shown.analysis_id for image in images}

    def priority(image: EyeImage) -> tuple[object, ...]:
        chosen = image.selection.number if image.selection and present <= set(image.selection.among) else 0
        flagged, worries = bool(assessment.flags[image.key]), [_worry(image, quantity) for quantity in differing]
        return chosen, flagged, worries, image in would_be_flagged, not image.in_conflict, image.merit

    if differing:
        words = f"the {len(images)} images of this eye differ by more than noise: {', '.join(differing.values())}"
        assessment.disagreements.update(dict.fromkeys((image.key for image in images), words))
    return max(images, key=priority)


def _pairs_to_compare(
    selected: Sequence[EyeImage], catalogue: QuantityCatalogue
) -> Iterator[tuple[FlagRule, EyeImage, EyeImage]]:
    in_order = sorted(selected, key=lambda image: (image.day, not image.in_visit))
    for rule in (rule for rule in catalogue.rules if rule.test in ("asymmetry", "rise")):
        testable = [image for image in in_order if rule.read(image.shown.values)]
        pairs = _right_and_left(testable) if rule.test == "asymmetry" else _later_and_earlier(testable)
        yield from ((rule, image, other) for image, other in pairs)


def _differing_quantities(images: Sequence[EyeImage], catalogue: QuantityCatalogue) -> dict[Quantity, str]:
    """Each quantity whose values differ by more than its noise, with their range in words."""
    differing = {}
    for quantity in catalogue.quantities.values():
        values = [value for image in images if (value := image.shown.values.get(quantity.name)) is not None]
        if quantity.noise is not None and values and round(max(values) - min(values), 9) > quantity.noise:
            least = quantity.text(min(values), catalogue.extra_places(quantity, min(values)))
            most = quantity.text(max(values), catalogue.extra_places(quantity, max(values)))
            differing[quantity] = f"{quantity.label.lower()} from {least} to {most}"
    return differing


def _worry(image: EyeImage, quantity: Quantity) -> float:
    value = image.shown.values.get(quantity.name)
    if value is None:
        return -math.inf
    return value if quantity.worse == "higher" else -value


def _right_and_left(images: Sequence[EyeImage]) -> Iterator[tuple[EyeImage, EyeImage]]:
    """Pair the eyes of each visit: under each pipeline that measured both or, if there is none, under any."""
    visits: dict[Hashable, list[EyeImage]] = defaultdict(list)
    for image in (each for each in images if each.in_visit):
        visits[image.modality, image.day].append(image)
    for of_visit in visits.values():
        pairs = [(right, left) for right, left in product(of_visit, repeat=2) if (right.eye, left.eye) == ("OD", "OS")]
        same_pipeline = [(right, left) for right, left in pairs if right.key.pipeline == left.key.pipeline]
        yield from same_pipeline or pairs


def _taken_at_one_moment(images: Sequence[EyeImage]) -> Iterator[tuple[EyeImage, EyeImage]]:
    """The two eyes of one exposure, which a camera has saved as two files."""
    moments = defaultdict(list)
    for image in images:
        if image.moment and not image.key.position:
            moments[image.moment, image.key.pipeline, image.modality, image.camera].append(image)
    for together in moments.values():
        # If more than two images have one time, it is the time of the session and not of an exposure.
        if len(together) == 2 and together[0].eye != together[1].eye:
            yield together[0], together[1]


def _later_and_earlier(images: Sequence[EyeImage]) -> Iterator[tuple[EyeImage, EyeImage]]:
    """Pair each image with the same eye on every earlier day: under its own pipeline if possible, else under any."""
    earlier_days: dict[Hashable, list[list[EyeImage]]] = defaultdict(list)
    for _, of_day in groupby(images, lambda image: image.day):
        today: dict[Hashable, list[EyeImage]] = defaultdict(list)
        for image in of_day:
            eye = image.modality, image.eye
            for earlier in earlier_days[eye]:
                same_pipeline = [other for other in earlier if other.key.pipeline == image.key.pipeline]
                yield from ((image, other) for other in same_pipeline[:1] or earlier)
            # Images that are in no visit cannot be put in order, so the one before stands for all of them.
            if not image.in_visit and today[eye] and today[eye][-1].key.pipeline == image.key.pipeline:
                yield image, today[eye][-1]
            today[eye].append(image)
        for eye_key, of_eye in today.items():
            earlier_days[eye_key].append(of_eye)


def _under_one_fingerprint(rule: FlagRule, image: EyeImage, other: EyeImage) -> tuple[EyeImage, EyeImage] | None:
    """The two images with values that may be compared: those shown if possible, else their newest common analyses."""
    drawn_by_hand = rule.needs & {*image.drawn_by_hand, *other.drawn_by_hand}
    if drawn_by_hand or image.shown.fingerprint == other.shown.fingerprint:
        return image, other
    for one, another in product(image.machine, other.machine):
        if one.fingerprint == another.fingerprint and rule.read(one.values, another.values):
            return replace(image, shown=one), replace(other, shown=another)
    return None


def _compare(
    assessment: Assessment, rule: FlagRule, catalogue: QuantityCatalogue, image: EyeImage, other: EyeImage
) -> Comparison | None:
    obstacle = obstacle_between(image, other, over_time=rule.test == "rise", in_pixels=rule.quantity.endswith("_px"))
    if comparable := _under_one_fingerprint(rule, image, other):
        image, other = comparable
    else:
        obstacle = obstacle or ANOTHER_FINGERPRINT
    reading = rule.read(image.shown.values, other.shown.values)
    if reading is None:
        return None
    return Comparison(
        test=rule.test,
        quantity=reading.quantity,
        pipeline=image.key.pipeline,
        camera=image.camera,
        eye=image.eye if rule.test == "rise" else None,
        day=image.day,
        value=reading.values[0],
        other_day=other.day,
        other_value=reading.values[1],
        obstacle=obstacle,
        flagged=obstacle is None and _flag_difference(assessment, rule, catalogue, image, other),
    )


def _flag_difference(
    assessment: Assessment, rule: FlagRule, catalogue: QuantityCatalogue, image: EyeImage, other: EyeImage
) -> bool:
    """Flag the worse of two results, or both if the rule says so. Return whether the rule was raised."""
    reading = rule.read(image.shown.values, other.shown.values)
    if reading is None:
        return False
    values = {image: reading.values[0], other: reading.values[1]}
    raised = False
    for one, another in [(image, other)] if rule.test == "rise" else [(image, other), (other, image)]:
        difference = tested_difference(rule, catalogue, values[one], values[another])
        if rule.holds(difference):
            flag = replace(
                _flag(rule, catalogue, one, reading.quantity, values[one], difference),
                other=another.key,
                other_day=another.day,
                other_eye=another.eye,
                other_value=values[another],
                other_analysis_id=another.shown.analysis_id,
            )
            assessment.raise_flag(one.key, flag)
            raised = True
    return raised


def tested_difference(rule: FlagRule, catalogue: QuantityCatalogue, value: float, other_value: float) -> float:
    """Return by how much `value` is worse than `other_value`; for `unequal`, by how much the two differ."""
    if rule.test == "unequal":
        return abs(value - other_value)
    return value - other_value if catalogue.quantity(rule.quantity).worse == "higher" else other_value - value
