"""Signs a visit with a decision. A signature fixes the results that it covers, and can be undone."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, insert

from ocupipe.errors import Stale, UsageError, unknown
from ocupipe.model.identity import plain_text
from ocupipe.records.reading import Records
from ocupipe.records.reviewing import named, one_line
from ocupipe.store.audit import Actor, add_entries
from ocupipe.store.database import AnyRow, now
from ocupipe.store.derived import refresh, refresh_visits
from ocupipe.store.outbox import tell_of
from ocupipe.store.outbox_schema import URGENT
from ocupipe.store.signatures import fix_results
from ocupipe.store.visit_schema import signatures


def visit_on(records: Records, patient: str, day: str) -> dict[str, Any] | None:
    """The row of the view `visits`."""
    rows = list(records.query("SELECT * FROM visits WHERE patient = ? AND day = ?", [plain_text(patient), day]))
    return rows[0] if rows else None


class Signer:
    """With the `revision` of the visit as it was shown, each method raises Stale if that is no longer current."""

    def __init__(self, records: Records, who: str | Actor) -> None:
        self._records, self._actor = records, named(who)

    def sign(self, patient: str, day: str, decision: str, note: str = "", revision: str | None = None) -> None:
        """It takes the place of an earlier signature, which stays in the record."""
        if self._records.shows_other_settings:
            raise UsageError(
                "this config shows other flags or scales than the daemon's; sign under the daemon's config"
            )
        grading = self._records.config.grading
        known = {each.casefold(): each for each in grading.decisions}
        if (decided := known.get(decision.strip().casefold())) is None:
            raise UsageError(unknown("decision", decision, grading.decisions))
        with self._acting_on(patient, day, revision, "signed a visit") as (connection, visit):
            if not visit.pictures:
                raise UsageError("this visit has no picture left to sign for; undo its signature instead")
            made = self._add(connection, visit, note, decision=decided, asks_retake=decided == grading.retake)
            fix_results(connection, made, visit.patient, visit.day)
            if decided == grading.urgent != visit.decision:
                tell_of(connection, URGENT)

    def undo(self, patient: str, day: str, note: str = "", revision: str | None = None) -> None:
        """Take back the last signature that stands. Each call steps further back."""
        with self._acting_on(patient, day, revision, "undid a signature") as (connection, visit):
            if visit.signature_id is None:
                raise UsageError("this visit has no signature to undo")
            self._add(connection, visit, note, undoes=visit.signature_id, asks_retake=False)

    @contextmanager
    def _acting_on(
        self, patient: str, day: str, revision: str | None, what: str
    ) -> Iterator[tuple[Connection, AnyRow]]:
        patient = plain_text(patient)
        with self._records.database.writing() as connection:
            run = connection.exec_driver_sql
            # They may be waiting to follow a change of settings.
            refresh(connection, run("SELECT id FROM captures WHERE patient = ?", (patient,)).scalars().all())
            visit = run("SELECT * FROM current_visits WHERE patient = ? AND day = ?", (patient, day)).first()
            if visit is None:
                raise UsageError(f"the patient {patient!r} has no visit on {day!r}; `ocupipe list queue` gives each")
            if revision is not None and revision != visit.revision:
                raise Stale("this visit has changed since it was shown; look at it again")
            yield connection, visit
            add_entries(connection, self._actor, "changed", what, [(patient, None)])
            refresh_visits(connection, [patient])

    def _add(self, connection: Connection, visit: AnyRow, note: str, **columns: object) -> int:
        by = {"signed_by": self._actor.name, "account_id": self._actor.account_id, "signed_at": now()}
        row = {"patient": visit.patient, "day": visit.day, "note": one_line(note, "the note"), "results": 0}
        return int(connection.execute(insert(signatures).returning(signatures.c.id), row | by | columns).scalar_one())
