"""What the record should say about each image, worked out naively from all that was done. It uses none of ocupipe."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

EYES = ("OD", "OS")
FIELDS = ("patient", "date", "eye")
VERDICTS = ("accepted", "corrected", "rejected")
_BODY = r"(?P<patient>P\d)(?:_(?P<date>\d{8}))?(?:_(?P<eye>O[DS]))?_n\d+\.png$"
NAMINGS = {"strict": rf"(?:^|/){_BODY}", "loose": rf"(?:^|/)(?:odd-)?{_BODY}", "new": rf"(?:^|/)new-{_BODY}"}
RISE, ASYMMETRY, WIDE_PUPIL = 0.14, 0.2, 0.7
"""`RISE` is also the noise of the cup-to-disc ratio."""


class Pipeline(NamedTuple):
    quantity: str
    modality: str
    is_main: bool
    offset: float


PIPELINES = {
    "disc": Pipeline("vcdr", "fundus", True, 0),
    "second": Pipeline("vcdr", "fundus", True, 0.1),
    "trial": Pipeline("vcdr", "fundus", True, -0.1),
    "blush": Pipeline("redness", "fundus", False, 0),
    "vessels": Pipeline("calibre", "vessels", False, 0),
    "pupil": Pipeline("pupil_iris_ratio", "ir", True, 0),
}
SHADOW = "trial"
MODALITY_OF_SOURCE = {"fundus": "fundus", "dicom": "fundus", "goggles": "ir"}


class Version(NamedTuple):
    """Stands for a fingerprint."""

    pipeline: str
    number: int = 0


@dataclass(frozen=True)
class Reading:
    """One analysis of one eye. `origin` tells it from all others."""

    value: float | None
    version: Version
    origin: tuple
    refusal: str | None = None
    corrector: str | None = None


@dataclass(frozen=True)
class Image:
    serial: int
    values: tuple
    """One for each eye in it."""
    flaw: str | None = None
    header: tuple = ()

    @property
    def positions(self):
        return ("",) if len(self.values) == 1 else ("left", "right")

    def reading(self, version, position):
        """What the simulated pipelines find. A flaw affects only the first eye."""
        pipeline, origin = PIPELINES[version.pipeline], (self.serial, position)
        refusals = {
            "black": "quality",
            "angiogram": "modality",
            "blurred": None if version.pipeline == "blush" else "quality",
            "faint": "quality" if version.number or version.pipeline in ("second", "vessels") else None,
            "swollen": "unmeasurable" if pipeline.is_main else None,
        }
        if position != "right" and refusals.get(self.flaw):
            return Reading(None, version, origin, refusals[self.flaw])
        value = self.values[self.positions.index(position)] + pipeline.offset + 0.03 * version.number
        return Reading(round(value, 4), version, origin)


@dataclass(frozen=True)
class Review:
    number: int
    action: str
    by: str
    pipeline: str | None = None
    position: str = ""
    reading: Reading | None = None
    identity: tuple = ()
    among: frozenset = frozenset()
    undoes: int | None = None


class Batch(NamedTuple):
    """When and where a file was saved."""

    days_old: int
    folder: str


@dataclass(eq=False, repr=False)
class Capture:
    image: Image
    source: str
    path: str
    arrived_on: str
    batch: Batch | None
    """None for a file of an archive."""
    left_of_frame: str
    present: bool = True
    versions: dict = field(default_factory=dict)
    all_versions: set = field(default_factory=set)
    """Every version that has analysed it, including those that were replaced."""
    names: dict = field(default_factory=dict)
    """What was read from each of its names, under each naming."""
    reviews: list = field(default_factory=list)
    placements: dict = field(default_factory=dict)
    """For an undated capture: whether it joined the visit of each patient under whom it was filed."""

    def __repr__(self):
        return f"<{self.source}/{self.path}>"

    @property
    def modality(self):
        return MODALITY_OF_SOURCE[self.source]

    def corrected(self, name):
        """Return what a grader has set for `patient`, `date`, `eye`, `left` or `right`, or None."""
        values = [dict(each.identity).get(name) for each in in_force(self.reviews)]
        return next((value for value in reversed(values) if value is not None), None)

    def claimed(self, name):
        if (corrected := self.corrected(name)) is not None:
            return {corrected} - {""}
        sources = [dict(self.image.header), *(list(read.values())[-1] for read in self.names.values() if read)]
        return {source.get(name) for source in sources} - {None}

    def value(self, name):
        values = self.claimed(name)
        return next(iter(values)) if len(values) == 1 else None

    def eye_at(self, position):
        if not position:
            return self.value("eye")
        by_config = self.left_of_frame if position == "left" else other_eye(self.left_of_frame)
        return self.corrected(position) or by_config


@dataclass(eq=False)
class Result:
    """What is expected for one eye of one capture under one pipeline. `row` is what the record says."""

    capture: Capture
    pipeline: str
    position: str
    patient: str | None
    eye: str | None = field(repr=False)
    day: str = field(repr=False)
    dated: bool = field(repr=False)
    in_conflict: bool = field(repr=False)
    is_copy: bool = field(repr=False)
    reading: Reading | None
    """None if it is rejected."""
    review: str | None = field(repr=False)
    reviewer: str | None = field(repr=False)
    row: object = field(default=None, repr=False)

    @property
    def key(self):
        return self.capture, self.pipeline, self.position

    @property
    def counts(self):
        return not self.is_copy and self.pipeline != SHADOW

    @property
    def value(self):
        return self.reading and self.reading.value

    @property
    def is_main(self):
        return PIPELINES[self.pipeline].is_main

    @property
    def visit(self):
        placed = self.dated or self.capture.placements.get(self.patient)
        return (self.patient, self.day) if self.patient and self.counts and placed else None


def other_eye(eye):
    return "OS" if eye == "OD" else "OD"


def in_force(reviews):
    undone = {review.undoes for review in reviews}
    return [review for review in reviews if review.action != "undone" and review.number not in undone]


class Model:
    def __init__(self):
        self.captures, self.namings, self.review_count = [], ["strict"], 0
        self.threshold, self.disc_version = 0.7, 0
        self.analysed = {}
        """For each image, every version that has analysed it."""
        self.erased = set()

    def version(self, pipeline):
        return Version(pipeline, self.disc_version if pipeline == "disc" else 0)

    def analyse(self, capture, pipeline):
        capture.versions[pipeline] = self.version(pipeline)
        capture.all_versions.add(self.version(pipeline))
        self.analysed.setdefault(capture.image, set()).add(self.version(pipeline))

    def versions_of(self, result):
        """Return the versions that have analysed a result's image under this patient."""
        same_image = [each for each in self.captures if each.image is result.capture.image]
        versions = {one for each in same_image if each.value("patient") == result.patient for one in each.all_versions}
        return versions | ({result.reading.version} if result.reading else set())

    def read_name(self, capture, path):
        readings = capture.names.setdefault(path, {})
        if match := re.search(NAMINGS[self.namings[-1]], path):
            date = match["date"]
            readings[self.namings[-1]] = match.groupdict() | {"date": date and f"{date[:4]}-{date[4:6]}-{date[6:]}"}

    def set_naming(self, naming):
        """Going back to an earlier naming discards what the namings since then have read."""
        kept = self.namings[: self.namings.index(naming)] if naming in self.namings else self.namings
        self.namings = [*kept, naming]
        for capture in (each for each in self.captures if each.source != "dicom"):
            paths = {capture.path, *(path for path, readings in capture.names.items() if readings)}
            capture.names = {path: {n: read for n, read in capture.names[path].items() if n in kept} for path in paths}
            for path in paths:
                self.read_name(capture, path)

    def filed_alike(self, capture):
        same = [each for each in self.captures if each.image is capture.image]
        return [each for each in same if each is capture or _have_one_filing(each, capture)]

    def copies(self, capture):
        """Return the captures that share this one's reviews and date."""
        return self.filed_alike(capture) if capture.value("patient") else [capture]

    def history(self, capture, pipeline, position):
        """Return the reviews that are in force for a result, the oldest first."""
        found = {
            review.number: review
            for copy in self.copies(capture)
            for review in copy.reviews
            if review.pipeline in (pipeline, None) and review.position in (position, "")
        }
        return in_force([found[number] for number in sorted(found)])

    def last(self, key, *actions):
        return next((each for each in reversed(self.history(*key)) if each.action in actions), None)

    def results(self):
        return [result for capture in self.captures for result in self._results_of(capture)]

    def _results_of(self, capture):
        patient, own_date, copies = capture.value("patient"), capture.value("date"), self.copies(capture)
        dates = {each.value("date") for each in copies} - {None}
        days = dates | {each.arrived_on for each in copies if not each.value("date") and each.placements.get(patient)}
        date = own_date or (min(dates) if dates and len(days) == 1 else None)
        on_two_days = bool(dates) and len(days) > 1 and capture.corrected("date") is None
        in_conflict = on_two_days or self._claims_disagree(capture)
        alike = self.filed_alike(capture)
        for pipeline, version in capture.versions.items():
            for position in capture.image.positions:
                eye, other_side = capture.eye_at(position), {"left": "right", "right": "left"}.get(position)
                key = capture, pipeline, position
                reading, review, reviewer = self._shown(key, capture.image.reading(version, position))
                yield Result(
                    *key,
                    patient=patient,
                    eye=eye,
                    day=date or capture.arrived_on,
                    dated=bool(date),
                    in_conflict=in_conflict or bool(position and capture.corrected(other_side) == eye),
                    is_copy=any(pipeline in each.versions for each in alike[: alike.index(capture)]),
                    reading=reading,
                    review=review,
                    reviewer=reviewer,
                )

    def _claims_disagree(self, capture):
        if any(len(capture.claimed(name)) > 1 for name in FIELDS):
            return True
        patient, eye = capture.value("patient"), capture.value("eye")
        for other in (each for each in self.captures if patient and each.image is capture.image):
            if other.value("patient") not in (None, patient) and capture.corrected("patient") is None:
                return True
            as_other_eye = eye and (other.value("patient"), other.value("eye")) == (patient, other_eye(eye))
            if as_other_eye and capture.corrected("eye") is None:
                return True
        return False

    def _shown(self, key, machine):
        verdict = None if key[1] == SHADOW else self.last(key, *VERDICTS)
        if verdict and verdict.action == "rejected":
            return None, "rejected", verdict.by
        if verdict is None or (verdict.reading.refusal and not machine.refusal):
            return machine, None, None
        corrector = verdict.reading.corrector
        return verdict.reading, "corrected" if corrector else "accepted", corrector or verdict.by

    def review(self, capture, action, by, also=(), **facts):
        self.review_count += 1
        for each in {*self.copies(capture), *also}:
            each.reviews.append(Review(self.review_count, action, by, **facts))

    def accept(self, result, by):
        """After a rejection, a grader accepts the last correction, or else the pipeline's result."""
        capture, correction = result.capture, self.last(result.key, "corrected")
        reading = result.reading or (correction and correction.reading) or self.machine(result)
        copies = self.copies(capture)
        made = {one for each in copies for one in each.reviews if one.action == "corrected" and one.reading == reading}
        for each in copies:
            each.reviews += made - set(each.reviews)
        self.review(capture, "accepted", by, pipeline=result.pipeline, position=result.position, reading=reading)

    def correct(self, result, by, value):
        reading = Reading(value, (result.reading or self.machine(result)).version, (self.review_count,), corrector=by)
        self.review(
            result.capture, "corrected", by, pipeline=result.pipeline, position=result.position, reading=reading
        )

    def undo(self, result, by):
        last = self.history(*result.key)[-1]
        separated = [each for each in self.captures if last.action == "mended" and any_numbered(each, last.number)]
        facts = {"pipeline": last.pipeline, "position": last.position, "undoes": last.number}
        self.review(result.capture, "undone", by, also=separated, **facts)

    def machine(self, result):
        return result.capture.image.reading(result.capture.versions[result.pipeline], result.position)

    def erased_with(self, patient):
        """An image without a patient is erased too if a source names this patient, or if it is a copy."""
        own = [each for each in self.captures if each.value("patient") == patient]
        unfiled = [each for each in self.captures if each.value("patient") is None]
        return own + [
            each for each in unfiled if patient in _ever_named(each) or any(each.image is one.image for one in own)
        ]

    def erase(self, patient):
        doomed = self.erased_with(patient)
        self.erased |= {each.image for each in doomed}
        self.captures = [each for each in self.captures if each not in doomed]
        for capture in self.captures:
            capture.placements.pop(patient, None)
            capture.reviews = [
                replace(review, identity=tuple(each for each in review.identity if each != ("patient", patient)))
                for review in capture.reviews
            ]


def any_numbered(capture, number):
    return any(review.number == number for review in capture.reviews)


def _have_one_filing(one, other):
    return all(one.value(name) == other.value(name) for name in ("patient", "eye"))


def _ever_named(capture):
    read = [reading for readings in capture.names.values() for reading in readings.values()]
    return {source.get("patient") for source in (dict(capture.image.header), *read)}
