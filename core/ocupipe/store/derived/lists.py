"""Derives the lists of results that need a person, and that signing a visit would not cover."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Connection

from ocupipe.model.identity import REVIEW
from ocupipe.model.results import Result
from ocupipe.model.retakes import asks_for_retake
from ocupipe.model.visits import VisitStatus
from ocupipe.store.rows import replace_rows
from ocupipe.store.schema.visits import listed_results

IDENTITIES = "identities"
UNPLACED = "unplaced"


def derive_lists(
    connection: Connection, capture_ids: Collection[int], results: Sequence[Result], visits: Sequence[VisitStatus]
) -> set[int]:
    """`results` are all of these captures', and `visits` all of their patients'. Return the captures that changed."""
    clinical = [result for result in results if result.counts]
    listed = {IDENTITIES: _uncertain_identities(clinical, visits), UNPLACED: _unplaced(clinical)}
    rows = [
        {**result.key._asdict(), "list": name, "urgency": result.urgency, "time": result.time, "reason": reason}
        for name, entries in listed.items()
        for result, reason in entries
    ]
    return replace_rows(connection, listed_results, "capture_id", capture_ids, rows)


def _uncertain_identities(results: Sequence[Result], visits: Sequence[VisitStatus]) -> Iterator[tuple[Result, str]]:
    """One entry for each eye in an image, whatever its pipelines."""
    days_with_visits = {(visit.patient, visit.day) for visit in visits}
    entries = {}
    for result in sorted(results, key=lambda each: (each.urgency, each.pipeline)):
        if result.patient is None and result.capture.patient_source == REVIEW:
            continue  # a grader has said that it belongs to nobody
        missing = [name for name, value in (("no patient", result.patient), ("no eye", result.eye)) if not value]
        reason = result.conflict or " and ".join(missing)
        if not reason and result.visit_id is None and (result.patient, result.day) in days_with_visits:
            reason = "no date, and it was not saved together with the other images of that day's visit"
        if reason:
            entries[result.capture.id, result.position] = result, reason
    yield from entries.values()


def _unplaced(results: Sequence[Result]) -> Iterator[tuple[Result, str]]:
    """No signature can cover these results. Accepting one does not remove it, as its patient still needs a decision."""
    for result in (each for each in results if each.visit_id is None):
        has_no_retake = result.status == "ungradable" and not asks_for_retake(result)
        needs_no_decision = result.patient is None or (result.refusal_cause == "modality" and not result.flagged)
        if (result.flagged or has_no_retake) and not (result.verdict and needs_no_decision):
            yield result, f"it is in no visit, because it has no {'date' if result.patient else 'patient'}"
