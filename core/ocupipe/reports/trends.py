"""A patient's measurements over time, as the pages and the PDF both show them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from ocupipe.model.assessment import eye_image
from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.quantities import Quantity
from ocupipe.model.results import Result

_MOST_TRENDS = 9


@dataclass(frozen=True)
class Series:
    """Values that may be compared: those of one eye, camera and fingerprint."""

    eye: str
    camera: str
    fingerprint: str
    points: list[tuple[date, float]]


def trends_of(record: PatientRecord, modality: str | None = None) -> dict[Quantity, list[Series]]:
    """Return the series of each main quantity that was measured in two visits or more. None crosses a conflict."""
    catalogue = record.settings.catalogue
    results_by_name: dict[str, list[Result]] = defaultdict(list)
    for result in _selected(record):
        if result.dated and not result.conflict and modality in (None, result.modality):
            values = result.values
            for quantity in catalogue.shown(values, "lead"):
                if values[quantity.name] is not None:
                    results_by_name[quantity.name].append(result)
    repeated = [name for name, results in results_by_name.items() if len({each.day for each in results}) > 1]
    return {
        quantity: _series(quantity.name, results_by_name[quantity.name], record.settings)
        for quantity in catalogue.ranked(repeated)[:_MOST_TRENDS]
    }


def why_no_trend(record: PatientRecord) -> str:
    """Return a sentence for a patient who has no trend."""
    results = [*_selected(record), *(each for each in record.unplaced if each.selected)]
    if len({each.day for each in results}) < 2:
        return "A trend needs measurements from two visits or more."
    if any(each.conflict or not each.dated for each in results):
        return "A trend needs two visits whose images have a capture time and no identity conflict."
    return "There is no trend, because no main quantity was measured in two visits."


def _selected(record: PatientRecord) -> list[Result]:
    return [result for visit in record.visits for result in visit.results if result.selected and result.eye]


def _series(name: str, results: Sequence[Result], settings: ClinicSettings) -> list[Series]:
    """An outline that a grader drew is comparable with any fingerprint, so it joins the series of the newest one."""
    images = [eye_image(result, settings) for result in results]
    setups = [(image.eye, image.camera, image.device, image.key.pipeline) for image in images]
    newest = {
        setup: image.shown.fingerprint
        for setup, image in zip(setups, images, strict=True)
        if name not in image.drawn_by_hand
    }
    series: dict[object, Series] = {}
    for result, image, setup in zip(results, images, setups, strict=True):
        fingerprint = newest.get(setup) if name in image.drawn_by_hand else result.fingerprint
        camera = " ".join(filter(None, dict.fromkeys([result.capture.camera_name, image.device])))
        line = series.setdefault((setup, fingerprint), Series(result.eye or "", camera, fingerprint or "", []))
        line.points.append((date.fromisoformat(result.day), result.values[name] or 0.0))
    return sorted(series.values(), key=lambda line: (line.eye, line.camera, line.fingerprint))
