"""One patient's visits and trends, as the review page and the report both show them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

from ocupipe.records.filters import Filters
from ocupipe.records.reading import Record, Records

EYES = {"OD": "Right eye (OD)", "OS": "Left eye (OS)"}
TRENDS = {"fundus": "vcdr", "ir": "pupil_iris_ratio"}
_LABELS = {
    "vcdr": "Vertical cup/disc",
    "hcdr": "Horizontal cup/disc",
    "area_cdr": "Area cup/disc",
    "narrowest_vertical_rim_ratio": "Rim/disc, above or below",
    "narrowest_rim_ratio": "Narrowest rim/disc",
    "narrowest_rim_hour": "Narrowest at clock hour",
    "pupil_iris_ratio": "Pupil/iris",
    "pupil_diameter": "Pupil diameter",
    "iris_diameter": "Iris diameter",
    "pupil_decentration": "Pupil decentration",
    "iris_visible_share": "Visible share of iris",
    "fissure_height": "Fissure height",
    "mrd1_from_pupil": "MRD1, from pupil centre",
    "mrd2_from_pupil": "MRD2, from pupil centre",
}


@dataclass
class Visit:
    day: str
    pairs: dict[tuple[str, str], dict[str, Record]] = field(default_factory=dict)
    """By subject and pipeline, the result that speaks for each eye."""
    others: list[Record] = field(default_factory=list)
    """That day's further images: second shots, refusals, and those of no known eye."""


@dataclass(frozen=True)
class Series:
    """Readings that may be compared: one eye, camera and fingerprint, with true capture times."""

    eye: str
    camera: str
    fingerprint: str
    points: list[tuple[date, float]]


def visits_of(records: Records, patient: str) -> list[Visit]:
    """Oldest first."""
    chosen = {(row["capture_id"], row["pipeline"]) for row in records.listing("history", patient=patient)}
    visits: dict[str, Visit] = {}
    for record in records.select(records.conditions(Filters(patient=patient)), "day, time, capture_id"):
        speaks = (record["capture_id"], record["pipeline"]) in chosen
        if speaks or (record["status"] != "skipped" and not record["duplicate_of"]):
            visit = visits.setdefault(record["time"][:10], Visit(record["time"][:10]))
            if speaks:
                visit.pairs.setdefault((record["subject"], record["pipeline"]), {})[record["eye"]] = record
            else:
                visit.others.append(record)
    return list(visits.values())


def trend_of(visits: list[Visit], subject: str) -> list[Series]:
    points = defaultdict(list)
    for visit in visits:
        for record in (r for (kind, _), pair in visit.pairs.items() if kind == subject for r in pair.values()):
            value = record["measurements"].get(TRENDS[subject])
            if value is not None and record["time_source"] == "capture":
                points[record["eye"], record["camera"], record["fingerprint"]].append(
                    (date.fromisoformat(visit.day), value)
                )
    return [Series(*key, readings) for key, readings in sorted(points.items())]


def figures_of(record: Record) -> list[tuple[str, str]]:
    """The main measurements in words, in millimetres where the folder has a scale."""
    values, figures = record["measurements"], []
    for stem, label in _LABELS.items():
        for ending, form in (
            ("_mm", "{:.2f} mm"),
            ("_px", "{:.0f} px"),
            ("", "{:.0f}" if "hour" in stem else "{:.2f}"),
        ):
            if stem + ending in values:
                value = values[stem + ending]
                value = (round(value) or 12) if "hour" in stem else value
                figures.append((label, "not seen" if value is None else form.format(value)))
                break
    return figures or [(name, "none" if value is None else f"{value:.3g}") for name, value in values.items()]
