"""Derives each visit's state and its place in the queue. A visit is one patient's pictures of one day."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.identity import EYES, in_words
from ocupipe.store.database import AnyRow, rows_for
from ocupipe.store.derived.lists import derive_lists
from ocupipe.store.derived.ranking import RANKS, excesses
from ocupipe.store.outbox import note_changes
from ocupipe.store.signatures import IN_A_VISIT, changes_since, flags_in, signatures_of, standing_signature
from ocupipe.store.visit_schema import OPEN, REOPENED, SIGNED, current_visits

_RESULTS = f"SELECT *, {IN_A_VISIT} AS member FROM current_results"
_WRITE = f"INSERT OR REPLACE INTO current_visits VALUES ({', '.join('?' * len(current_visits.columns))})"


class VisitRow(NamedTuple):
    """A row of `current_visits`."""

    patient: str
    day: str
    state: str
    rank: int
    time: str
    flags: str | None
    remarks: str | None
    reopened: str | None
    pictures: int
    signature_id: int | None
    decision: str | None
    capture_id: int | None
    pipeline: str | None
    position: str | None
    revision: str


class VisitChange(NamedTuple):
    """`before` is None for a new visit, and `after` for one that is no more."""

    patient: str
    day: str
    before: VisitRow | None
    after: VisitRow | None


def derive_visits(
    connection: Connection,
    patients: Collection[str],
    capture_ids: Collection[int],
    quantity_catalogue: QuantityCatalogue,
) -> set[object]:
    """For these patients, and for those of these captures that have none. Returns the captures and patients changed."""
    rows = rows_for(connection, f"{_RESULTS} WHERE patient IN KEYS ORDER BY capture_id, pipeline, position", patients)
    members = defaultdict(list)
    for row in (row for row in rows if row.member):
        members[row.patient, row.day].append(row)
    signatures, signed = signatures_of(connection, patients), defaultdict(list)
    standing = {key: found for key, acts in signatures.items() if (found := standing_signature(acts))}
    in_force = [each.id for each in standing.values()]
    for row in rows_for(connection, "SELECT * FROM signed_results WHERE signature_id IN KEYS", in_force):
        signed[row.signature_id].append(row)
    excess = excesses(connection, [row for row in rows if row.member and row.flags], quantity_catalogue)
    wanted = {
        key: _visit(key, members[key], signatures.get(key, ()), signed, excess, quantity_catalogue)
        for key in {*members, *standing}
    }
    held = rows_for(connection, "SELECT * FROM current_visits WHERE patient IN KEYS", patients)
    stored = {(row.patient, row.day): VisitRow(*row) for row in held}
    changes = [
        VisitChange(*key, stored.get(key), wanted.get(key))
        for key in sorted({*stored, *wanted})
        if stored.get(key) != wanted.get(key)
    ]
    _write(connection, changes)
    rows += rows_for(connection, f"{_RESULTS} WHERE capture_id IN KEYS AND +patient IS NULL", capture_ids)
    recalled = {patient for (patient, _), signature in standing.items() if signature.asks_retake}
    return {change.patient for change in changes} | derive_lists(connection, rows, capture_ids, recalled)


def _write(connection: Connection, changes: Sequence[VisitChange]) -> None:
    """Every change to a visit passes here, in the transaction that caused it: signing, reopening and undoing too."""
    if gone := [(change.patient, change.day) for change in changes if change.after is None]:
        connection.exec_driver_sql("DELETE FROM current_visits WHERE patient = ? AND day = ?", gone)
    if new := [tuple(change.after) for change in changes if change.after]:
        connection.exec_driver_sql(_WRITE, new)
    note_changes(connection, [(change.patient, change.day) for change in changes])


def _visit(
    key: tuple[str, str],
    members: Sequence[AnyRow],
    signatures: Sequence[AnyRow],
    signed: Mapping[int, Sequence[AnyRow]],
    excess: Mapping[AnyRow, int],
    quantity_catalogue: QuantityCatalogue,
) -> VisitRow:
    signature = standing_signature(signatures)
    reopened = changes_since(signature, signed[signature.id], members) if signature else None
    flags: dict[str, dict[str, None]] = defaultdict(dict)
    for row in (row for row in members if row.flags):
        flags[row.eye or "eye unknown"] |= dict.fromkeys(flags_in(row))
    remarks = dict(_remarks(members, quantity_catalogue))
    ranks = [RANKS["plain"], *remarks.values(), *[RANKS["doubtful"]] * bool(reopened)]
    ranks += [RANKS["reviewed" if row.review_act else "flagged"] - excess[row] for row in members if row.flags]
    lead = max(members, key=lambda row: (excess.get(row, -1), row.chosen, bool(row.machine_analysis_id)), default=None)
    seen = [(row.capture_id, row.pipeline, row.revision, row.chosen, row.flags, row.conflict) for row in members]
    shown = seen, [row.mm_per_pixel for row in members], [each.id for each in signatures]
    return VisitRow(
        *key,
        state=REOPENED if reopened else SIGNED if signature else OPEN,
        rank=min(ranks),
        time=min((row.time for row in members), default=key[1]),
        flags=in_words(f"{eye}: {', '.join(flags[eye])}" for eye in sorted(flags)),
        remarks=in_words(remarks),
        reopened=reopened,
        pictures=len({row.capture_id for row in members}),
        signature_id=signature.id if signature else None,
        decision=signature.decision if signature else None,
        capture_id=lead.capture_id if lead else None,
        pipeline=lead.pipeline if lead else None,
        position=lead.position if lead else None,
        revision=hashlib.sha256(repr(shown).encode()).hexdigest()[:12],
    )


def _remarks(members: Sequence[AnyRow], quantity_catalogue: QuantityCatalogue) -> Iterator[tuple[str, int]]:
    """What a grader should know beside the flags, each with the rank that it earns."""
    if any(row.conflict for row in members):
        yield "the identity is in doubt", RANKS["doubtful"]
    if any(row.eye is None for row in members):
        yield "a picture's eye is not known", RANKS["doubtful"]
    for eye in EYES if any(row.eye for row in members) else ():
        own = [row for row in members if row.eye == eye]
        if any(row.disagreement for row in own):
            yield f"the shots of {eye} disagree", RANKS["doubtful"]
        # A supplement does not make up for a refusal of the main measurement.
        main = [
            row for row in own if row.status != "measured" or not quantity_catalogue.subject(row.subject).supplementary
        ]
        if not any(row.chosen for row in main or own):
            yield f"{eye} is not measured" if own else f"no picture of {eye}", RANKS["incomplete"]
