"""What a visit says just now, and whether it may go out."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.identity import HEADER, SIDECAR
from ocupipe.model.messages import Figure, Filing, Reading, Signature
from ocupipe.records.patient import Visit, visits_of
from ocupipe.records.reading import Record, Records
from ocupipe.store.claims import standing_claims
from ocupipe.store.visit_schema import SIGNED

_STATE = """
SELECT v.state, s.signed_by, s.signed_at, s.decision, s.note
FROM current_visits v LEFT JOIN signatures s ON s.id = v.signature_id WHERE v.patient = ? AND v.day = ?
"""
_CHOICES = "SELECT capture_id, pipeline, position FROM current_results WHERE patient = ? AND choice IS NOT NULL"


class Picture(NamedTuple):
    """A measured finding, as much of it as tells later whether what was sent still holds."""

    capture_id: int
    sha256: str
    pipeline: str
    position: str | None
    eye: str | None
    figures_digest: str

    @property
    def said(self) -> tuple[object, ...]:
        """Without the capture's number, which a restored clinic may give differently."""
        return self[1:]


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


class Statement:
    """`visit` holds only what is surely this patient's; `doubtful` the measured results that are not."""

    def __init__(self, records: Records, patient: str, day: str) -> None:
        self.patient, self.day, self.visits = patient, day, visits_of(records, patient)
        whole = next((each for each in self.visits if each.together and each.day == day), Visit(day))
        speakers = [record for pair in whole.pairs.values() for record in pair.values()]
        own = [record for record in whole.others if record["patient"] == patient]
        self.doubtful = [each for each in (*speakers, *own) if _is_measured(each) and _is_in_doubt(each)]
        self.visit = replace(whole, others=[each for each in own if not each["conflict"]])
        self.sure = sorted(
            (each for each in (*speakers, *own) if not _is_in_doubt(each)), key=lambda each: each["capture_id"]
        )
        self.pictures = [_picture(each) for each in self.sure if _is_measured(each)]
        self.readings = tuple(_reading(each, records.quantity_catalogue) for each in speakers if not _is_in_doubt(each))
        with records.database.reading() as connection:
            state, *last_signature = connection.exec_driver_sql(_STATE, (patient, day)).first() or (None, None)
            choices = {(c, p, at or None) for c, p, at in connection.exec_driver_sql(_CHOICES, (patient,))}
            self.filings = _filings(connection, patient, self.sure)
        self.signature = Signature(*last_signature) if state == SIGNED else None
        self._was_signed = last_signature[0] is not None
        preferred = [
            (each["sha256"], each["pipeline"], each["eye"])
            for each in speakers
            if (each["capture_id"], each["pipeline"], each["position"]) in choices
        ]
        # Flags are left out, with the shot that they choose and the reopening that they cause: thresholds send nothing.
        self.digest = digest_of([sorted(map(repr, (each.said for each in self.pictures))), preferred, last_signature])

    def obstacle(self, when: str, *, amends: bool) -> str | None:
        """Why it may not go. `amends`: whether an earlier edition stands."""
        if any(each["conflict"] for each in self.doubtful):
            return "a picture's identity is in dispute"
        if self.doubtful:
            return "a picture's eye is not known"
        if not (self.visit.pairs or self.visit.others):
            return "it has no picture"
        if self.signature is None and when == "signed":
            return "it has changed since it was signed" if self._was_signed else "it is not signed"
        return None if self.pictures or self.signature or amends else "nothing in it was measured"

    def disowns(self, sent: Sequence[Picture]) -> list[Picture]:
        """Those that are no longer surely of this patient, day and eye."""
        present = {(each["sha256"], each["position"], each["eye"]) for each in self.sure}
        return [each for each in sent if (each.sha256, each.position, each.eye) not in present]

    def filing(self, earlier: dict[str, Any] | None) -> tuple[Filing, str | None]:
        """With the image whose header tells of it. An amendment stays in the earlier edition's study if it can."""
        kept = (each for each in self.filings if earlier and each[0].study_uid == earlier["study_uid"])
        return next(kept, next(iter(self.filings), (Filing(), None)))


def _is_measured(record: Record) -> bool:
    return bool(record["status"] == "measured")


def _is_in_doubt(record: Record) -> bool:
    return bool(record["conflict"] or not record["eye"])


def _picture(record: Record) -> Picture:
    figures = digest_of([record["measurements"], record["fingerprint"]])
    place = record["capture_id"], record["sha256"], record["pipeline"], record["position"], record["eye"]
    return Picture(*place, figures)


def _reading(record: Record, quantity_catalogue: QuantityCatalogue) -> Reading:
    figures = []
    for quantity in quantity_catalogue.shown(record["measurements"], "listed"):
        value = record["measurements"][quantity.name]
        rounded = (
            None if value is None else float(quantity.number(value, quantity_catalogue.extra_places(quantity, value)))
        )
        figures.append(Figure(quantity.name, quantity.label, quantity.unit, rounded))
    return Reading(
        record["eye"],
        record["subject"],
        record["pipeline"],
        tuple(figures),
        record["fingerprint"],
        corrected_by=record["reviewer"] if record["review"] == "corrected" else None,
        taken_at=record["time"] if record["time_source"] == "capture" else None,
        flags=record["flags"],
        disagreement=record["disagreement"],
    )


def _filings(connection: Connection, patient: str, members: Sequence[Record]) -> list[tuple[Filing, str | None]]:
    """The fullest first. The header of a picture that was mended to this patient tells of somebody else's study."""
    claims, found = standing_claims(connection, {each["capture_id"] for each in members}), []
    for record in members:
        by_origin: dict[str, dict[str, str | None]] = defaultdict(dict)
        for claim in claims[record["capture_id"]]:
            by_origin[claim.origin][claim.field] = claim.value
        trusted = [origin for origin in (SIDECAR, HEADER) if by_origin[origin].get("patient") == patient]
        told = {field: value for origin in trusted for field, value in by_origin[origin].items()}
        filing = Filing(told.get("issuer"), told.get("study_uid"), told.get("accession_number"))
        found.append((filing, record["sha256"] if HEADER in trusted else None))
    return sorted(found, key=lambda each: (not each[0].accession_number, astuple(each[0]).count(None), not each[1]))
