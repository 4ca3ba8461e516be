"""A result: what the record says about one eye in one image under one pipeline."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ocupipe.errors import RefusalCause
from ocupipe.model.findings import Position, Status
from ocupipe.model.identity import Eye
from ocupipe.model.quantities import with_millimetres
from ocupipe.model.reviews import Verdict

IDENTITY_IN_CONFLICT = "identity in conflict"


class ResultKey(NamedTuple):
    capture_id: int
    pipeline: str
    position: str = ""
    """`left` or `right` in an image of two eyes, and otherwise empty."""


class StoredImage(NamedTuple):
    """An image's size in pixels, and the names of its files in the file store."""

    width: int
    height: int
    original: str | None
    preview: str | None


@dataclass(frozen=True)
class Capture:
    """An image as it arrived from one source."""

    id: int
    source_id: int
    file: str
    sha256: str | None
    """None for a file that was not read."""
    image: StoredImage | None
    """None if the file is not a valid image."""
    camera: str
    camera_name: str
    """The camera's name as pages and reports show it."""
    arrived_at: str
    batch: str | None = None
    """The day on which the file was saved, then its folders, joined by `/`. None if it was saved long ago."""
    captured_at: str | None = None
    instant: str | None = None
    patient_source: str | None = None
    issuer: str | None = None
    device: str | None = None
    operator: str | None = None
    accession_number: str | None = None
    study_uid: str | None = None

    @property
    def pixel_count(self) -> int | None:
        return self.image.width * self.image.height if self.image else None


@dataclass(frozen=True)
class Observer:
    """Who produced an observation: the pipeline with this fingerprint, or a person who corrected its result."""

    fingerprint: str | None
    person: str | None = None


@dataclass(frozen=True)
class NumericObservation:
    name: str
    value: float | None
    """None if the image does not show it. The quantity catalogue gives the unit."""
    observer: Observer


@dataclass(frozen=True)
class CategoryObservation:
    name: str
    category: str
    observer: Observer


Observation = NumericObservation | CategoryObservation


@dataclass(frozen=True)
class Analysis:
    """What a pipeline found for one eye, or a grader's correction of that. It is never changed."""

    id: int
    status: Status
    fingerprint: str
    """For a correction, the fingerprint of the analysis that was corrected."""
    modality: str | None = None
    position: Position | Literal[""] = ""
    corrected: Literal["outlines", "categories"] | None = None
    values: Mapping[str, float | None] = field(default_factory=dict)
    categories: Mapping[str, str] = field(default_factory=dict)
    reason: str | None = None
    refusal_cause: RefusalCause | None = None
    confidence: float | None = None
    quality: float | None = None
    apparent_eye: Eye | None = None
    artifacts: Mapping[str, str] = field(default_factory=dict)
    """The name in the file store of the overlay, the mask and each other file that was drawn."""
    shapes_json: str = "{}"

    @cached_property
    def shapes(self) -> Mapping[str, Any]:
        """Parsed only when asked for, because outlines are long and most readers do not need them."""
        shapes: Mapping[str, Any] = json.loads(self.shapes_json)
        return shapes


@dataclass(frozen=True)
class Flag:
    """A request that a grader looks at a result, with the rule that raised it and the evidence."""

    rule: str
    """The rule's key in the config."""
    label: str
    eye: str | None
    quantity: str
    value: float | None
    """None if the flag is for a category."""
    analysis_id: int | None = None
    urgent: bool = False
    excess: float = 0
    """How far the evidence is past the threshold, in units of the quantity's noise."""
    other: ResultKey | None = None
    """The other eye or the earlier visit, if the rule compares two results."""
    other_day: str | None = None
    other_eye: str | None = None
    other_value: float | None = None
    other_analysis_id: int | None = None
    obstacle: str | None = None
    """Why the rule can no longer be checked. The flag is then kept as it was last raised."""

    @property
    def suspended(self) -> bool:
        """Whether it compared two results that may be of different people. The visit mentions it, the result not."""
        return self.obstacle == IDENTITY_IN_CONFLICT


class Selection(NamedTuple):
    """A grader's choice of one image for an eye. It lapses when an image arrives that was not `among` those shown."""

    number: int
    among: tuple[int, ...]


@dataclass(frozen=True)
class Result:
    """The current state of one eye in one capture under one pipeline, after review."""

    key: ResultKey
    capture: Capture
    status: Status
    reason: str | None
    fingerprint: str | None
    modality: str | None
    """For a result that was not measured, the modality that the image was expected to have, if that is known."""
    analysis: Analysis | None
    """The analysis that is shown. None if the file was not analysed, or if a grader rejected the result."""
    machine_status: Status
    machine: Analysis | None
    """What the pipeline found, whatever the review."""
    patient: str | None
    eye: str | None
    time: str
    dated: bool
    """Whether `time` is the capture time. If not, it is the local time of arrival."""
    revision: str
    """Changes whenever the result, its identity or its review changes."""
    mm_per_pixel: float | None = None
    duplicate_of: int | None = None
    shadow: bool = False
    verdict: Verdict | None = None
    selection: Selection | None = None
    review_notes: str | None = None
    own_conflict: str | None = None
    """The part of `conflict` that does not depend on the patient's other images."""
    # The remaining fields depend on the patient's other results.
    conflict: str | None = None
    visit_id: int | None = None
    selected: bool = False
    """Whether this is the image whose values count for its eye in its visit."""
    disagreement: str | None = None
    flags: tuple[Flag, ...] = ()

    @property
    def pipeline(self) -> str:
        return self.key.pipeline

    @property
    def position(self) -> str | None:
        return self.key.position or None

    @property
    def day(self) -> str:
        return self.time[:10]

    @property
    def measured(self) -> bool:
        return self.status == "measured"

    @property
    def counts(self) -> bool:
        """Whether it is a clinical result in its own right: not a copy, a shadow result or a skipped file."""
        return self.duplicate_of is None and not self.shadow and self.status != "skipped"

    @property
    def analysis_id(self) -> int | None:
        return self.analysis.id if self.analysis else None

    @property
    def review(self) -> str | None:
        return self.verdict.review if self.verdict else None

    @property
    def refusal_cause(self) -> RefusalCause | None:
        return self.analysis.refusal_cause if self.analysis else None

    @property
    def values(self) -> dict[str, float | None]:
        """The numbers, with each length in millimetres too if there is a scale."""
        return with_millimetres(self.analysis.values, self.mm_per_pixel) if self.analysis else {}

    @property
    def categories(self) -> Mapping[str, str]:
        return self.analysis.categories if self.analysis else {}

    @property
    def observer(self) -> Observer:
        corrected = self.verdict is not None and self.verdict.review == "corrected"
        return Observer(self.fingerprint, self.verdict.reviewer if self.verdict and corrected else None)

    @property
    def observations(self) -> list[Observation]:
        numbers = [NumericObservation(name, value, self.observer) for name, value in self.values.items()]
        return [*numbers, *(CategoryObservation(name, label, self.observer) for name, label in self.categories.items())]

    @property
    def flag_labels(self) -> list[str]:
        return list(dict.fromkeys(flag.label for flag in self.flags if not flag.suspended))

    @property
    def flagged(self) -> bool:
        return bool(self.flag_labels)

    @property
    def urgency(self) -> int:
        """2 if the result is flagged and not reviewed, 1 if it is flagged and reviewed, and otherwise 0."""
        if not self.flagged:
            return 0
        return 1 if self.verdict else 2
