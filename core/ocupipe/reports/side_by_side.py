"""Two of a patient's visits side by side, as before and after surgery."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ocupipe.errors import UsageError
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.visits import Shot, obstacle_to
from ocupipe.records.patient import EYE_NAMES, Visit
from ocupipe.records.reading import Record


@dataclass(frozen=True)
class EyeChange:
    """Each of `rows` is a label, the figures before and after, and the change, which an `obstacle` leaves empty."""

    title: str
    before: Record
    after: Record
    rows: list[tuple[str, str, str, str]]
    obstacle: str | None


@dataclass(frozen=True)
class SideBySide:
    before: str
    after: str
    eyes: list[EyeChange]


def days_to_compare(visits: Sequence[Visit], quantity_catalogue: QuantityCatalogue) -> list[str]:
    return [visit.day for visit in visits if _results(visit, quantity_catalogue)]


def side_by_side(
    visits: Sequence[Visit], quantity_catalogue: QuantityCatalogue, before: str | None = None, after: str | None = None
) -> SideBySide | None:
    """By default the last visit, beside the last before it that has one of its eyes. None if there is no such pair."""
    by_day = {visit.day: results for visit in visits if (results := _results(visit, quantity_catalogue))}
    if strange := [day for day in (before, after) if day and day not in by_day]:
        raise UsageError(f"there is no visit of {strange[0]} to compare; the patient has {', '.join(by_day) or 'none'}")
    if not by_day:
        return None
    after = after or max(by_day)
    before = before or max((day for day in by_day if day < after and by_day[day].keys() & by_day[after]), default=None)
    if before is None:
        return None
    before, after = sorted((before, after))
    shared = sorted(by_day[before].keys() & by_day[after]) if before != after else []
    return SideBySide(
        before, after, [_change(by_day[before][key], by_day[after][key], quantity_catalogue) for key in shared]
    )


def _results(visit: Visit, quantity_catalogue: QuantityCatalogue) -> dict[tuple[str, str, str], Record]:
    return {
        (subject, pipeline, eye): record
        for (subject, pipeline), pair in visit.pairs.items()
        for eye, record in pair.items()
        if visit.together and quantity_catalogue.subject(subject).side_by_side
    }


def _change(before: Record, after: Record, quantity_catalogue: QuantityCatalogue) -> EyeChange:
    obstacle, rows = obstacle_between(before, after), []
    both = {name: value for name, value in after["measurements"].items() if name in before["measurements"]}
    for quantity in quantity_catalogue.shown(both, "listed"):
        old, new = (record["measurements"][quantity.name] for record in (before, after))
        texts = [quantity.text(value, quantity_catalogue.extra_places(quantity, value)) for value in (old, new)]
        change = ""
        if not (obstacle or quantity.words or old is None or new is None):
            change = "+" * (float(quantity.number(new - old)) > 0) + quantity.text(new - old)
        if old is not None or new is not None:
            rows.append((quantity.label, texts[0], texts[1], change))
    title = (
        f"{EYE_NAMES[after['eye']]}: {quantity_catalogue.subject(after['subject']).label.lower()} ({after['pipeline']})"
    )
    return EyeChange(title, before, after, rows, obstacle)


def obstacle_between(before: Record, after: Record) -> str | None:
    """Why the difference between two results from `visits_of` is not to be read as a change."""
    return obstacle_to(_as_shot(before), _as_shot(after), over_time=True)


def _as_shot(record: Record) -> Shot:
    alike = {name: record[name] for name in ("pipeline", "subject", "eye", "camera", "device", "fingerprint")}
    dated, in_conflict = record["time_source"] == "capture", bool(record["conflict"])
    return Shot(record, values={}, day=record["time"][:10], dated=dated, in_conflict=in_conflict, **alike)
