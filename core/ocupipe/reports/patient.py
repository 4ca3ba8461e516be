"""One patient's visits and trends, as the pages and the report both show them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.identity import plain_text
from ocupipe.model.quantities import Quantity
from ocupipe.records.filters import Filters
from ocupipe.records.reading import IN_ORDER, Record, Records

EYE_NAMES = {"OD": "Right eye (OD)", "OS": "Left eye (OS)"}
_MOST_TRENDS = 9


@dataclass
class Visit:
    day: str
    together: bool = True
    """False for a lone shot that arrived on that day, and of which nothing tells when it was taken."""
    pairs: dict[tuple[str, str], dict[str, Record]] = field(default_factory=dict)
    """By subject and pipeline, the result that speaks for each eye."""
    others: list[Record] = field(default_factory=list)
    """That day's further images: second shots, refusals, those of no known eye, and those in dispute."""
    standing: dict[str, Any] | None = None
    """Its row of the view `visits`, if it is one that can be signed."""

    @property
    def results(self) -> list[Record]:
        return [*(record for pair in self.pairs.values() for record in pair.values()), *self.others]

    @property
    def title(self) -> str:
        return self.day if self.together else f"Undated, arrived {self.day}"


@dataclass(frozen=True)
class Series:
    """Readings that may be compared: one eye, camera and fingerprint, with true capture times."""

    eye: str
    camera: str
    fingerprint: str
    points: list[tuple[date, float]]


def visits_of(records: Records, patient: str) -> list[Visit]:
    """Oldest first. Each `device` has the name that it goes by, so that one camera's results may be compared."""
    visits: dict[tuple[str, int | None], Visit] = {}
    aliases = records.terms.cameras
    for record in records.select(records.conditions(Filters(patient=patient)), f"day, time, {IN_ORDER}"):
        if record["status"] != "skipped" and not record["duplicate_of"]:
            record["device"] = aliases.get(record["device"], record["device"])
            day, together = record["time"][:10], record["in_visit"]
            visit = visits.setdefault((day, None if together else record["capture_id"]), Visit(day, together))
            if record["chosen"]:
                visit.pairs.setdefault((record["subject"], record["pipeline"]), {})[record["eye"]] = record
            else:
                visit.others.append(record)
    for row in records.query("SELECT * FROM visits WHERE patient = ?", [plain_text(patient)]):
        visits.setdefault((row["day"], None), Visit(row["day"])).standing = row
    return sorted(visits.values(), key=lambda visit: visit.day)


def trends_of(
    visits: Sequence[Visit], quantity_catalogue: QuantityCatalogue, subject: str | None = None
) -> dict[Quantity, list[Series]]:
    """For each quantity that has a trend. None crosses a conflict."""
    points: dict[str, dict[tuple[str, ...], list[tuple[date, float]]]] = defaultdict(lambda: defaultdict(list))
    for visit in visits:
        for record in (record for pair in visit.pairs.values() for record in pair.values()):
            if record["time_source"] != "capture" or record["conflict"] or subject not in (None, record["subject"]):
                continue
            camera = " ".join(filter(None, dict.fromkeys([record["camera_name"], record["device"]])))
            line = record["eye"], camera, record["fingerprint"], record["camera"], record["pipeline"]
            for quantity in quantity_catalogue.shown(record["measurements"], "lead"):
                if (value := record["measurements"][quantity.name]) is not None:
                    points[quantity.name][line].append((date.fromisoformat(visit.day), value))
    return {
        quantity: [
            Series(line[0], line[1], line[2], readings) for line, readings in sorted(points[quantity.name].items())
        ]
        for quantity in quantity_catalogue.ranked(points)[:_MOST_TRENDS]
    }


def remarks_on(records: Records, patient: str) -> list[tuple[str, str, str]]:
    """What comparing the patient's results shows, in words: the day, `rise` or `obstacle`, and a sentence."""
    remarks: dict[tuple[str, ...], tuple[str, str]] = {}
    quantity_catalogue = records.quantity_catalogue
    sql = "SELECT * FROM comparisons WHERE patient = ? ORDER BY day, abs(value - other_value)"
    for row in records.query(sql, [plain_text(patient)]):
        quantity = quantity_catalogue.quantity(row["quantity"])
        if row["obstacle"]:
            what = "Some visits" if row["test"] == "rise" else f"The two eyes of {row['day']}"
            remedy = f" To mend that, run: {row['remedy']}" if row["remedy"] else ""
            sentence = f"{what} cannot be compared: {row['obstacle']}.{remedy}"
            remarks[row["day"], sentence] = "obstacle", sentence
        elif row["flagged"] and row["test"] == "rise":
            values = row["other_value"], row["value"]
            earlier, later = (
                quantity.text(value, quantity_catalogue.extra_places(quantity, value)) for value in values
            )
            sentence = (
                f"{EYE_NAMES[row['eye']]}: {quantity.label.lower()} went from {earlier} on "
                f"{row['other_day']} to {later} on {row['day']}, which is more than noise."
            )
            remarks[row["day"], row["eye"], row["quantity"], row["pipeline"]] = "rise", sentence
    return [(key[0], kind, sentence) for key, (kind, sentence) in remarks.items()]


def review_in_words(record: Record) -> str:
    if not record["review"]:
        return "Not reviewed"
    words = f"{record['review'].capitalize()} by {record['reviewer']} on {_local_day(record['reviewed_at'])}"
    if record["review"] == "corrected" and record["accepted_by"]:
        words += f", accepted by {record['accepted_by']}"
    return f"{words}: {record['note']}" if record["note"] else words


def decision_in_words(visit: Mapping[str, Any]) -> str:
    """Of a row of the view `visits`."""
    if visit["decision"] is None:
        return "Not signed yet"
    words = f"{visit['decision']}, signed by {visit['signed_by']} on {_local_day(visit['signed_at'])}"
    words += f": {visit['decision_note']}" if visit["decision_note"] else ""
    if visit["reopened"]:
        return f"Reopened: {visit['reopened']}. The decision before that was {words}"
    return f"Decision: {words}"


def _local_day(moment: str) -> date:
    return datetime.fromisoformat(moment).astimezone().date()
