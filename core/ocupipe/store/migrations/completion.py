"""The part of an upgrade that needs the config and today's code. It runs in the transaction of the migrations."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from sqlalchemy import Connection

from ocupipe.config import Config
from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.identity import EYES
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.people import Actor
from ocupipe.model.retakes import RetakeTarget, gaps_of, retake_targets
from ocupipe.model.visits import Visit
from ocupipe.plugin.registry import Registry
from ocupipe.progress import track
from ocupipe.store.claims import set_content_claims
from ocupipe.store.database import fetch
from ocupipe.store.derived import derive_all_later, derive_some, derive_without_captures, refresh_patients
from ocupipe.store.file_store import FileStore
from ocupipe.store.follow_ups import add_closure
from ocupipe.store.patients import load_record
from ocupipe.store.settings import stored_settings


def complete_upgrade(connection: Connection, config: Config, registry: Registry, former_revision: str | None) -> None:
    if former_revision == "0001":
        _read_headers_again(connection, FileStore(config.store_folder), registry)
    # Deriving marks every visit as changed, but an upgrade must send nothing.
    fetch(connection, "CREATE TEMPORARY TABLE outbox_before AS SELECT * FROM outbox")
    derive_all_later(connection)
    for _ in track(iter(lambda: derive_some(connection), False), "Upgrading the database"):
        pass
    derive_without_captures(connection)
    if (former_revision or "") < "0005":
        _classify_signatures(connection, config)
    fetch(connection, "DELETE FROM outbox")
    fetch(connection, "INSERT INTO outbox SELECT * FROM outbox_before")


def _read_headers_again(connection: Connection, files: FileStore, registry: Registry) -> None:
    """The first release read less from headers, and nothing from an image whose analysis failed."""
    sql = """
        SELECT id, sha256 FROM captures WHERE id IN (SELECT capture_id FROM claims WHERE origin = 'header')
        OR id IN (SELECT capture_id FROM outcomes WHERE status IN ('failed', 'pending'))
    """
    for capture in fetch(connection, sql):
        with suppress(OSError):
            header = files.start_of(capture.sha256) if capture.sha256 else None
            if header and (claims := registry.identity.from_content(header)):
                set_content_claims(connection, capture.id, claims)


def _classify_signatures(connection: Connection, config: Config) -> None:
    """Give the signatures from before revision 0005 their follow-ups."""
    grading, settings = config.grading, stored_settings(connection)
    patients = set()
    for row in fetch(connection, "SELECT * FROM unclassified_signatures"):
        refers = not row.asks_retake and grading.refers(row.decision)
        record = load_record(connection, row.patient) if row.asks_retake else None
        targets = _retakes_asked(record, row.day, row.id, settings)
        if refers or targets:
            sql = "UPDATE signatures SET refers = ?, urgent = ?, retakes = ? WHERE id = ?"
            retakes = json.dumps([asdict(target) for target in targets])
            fetch(connection, sql, refers, row.decision == grading.urgent, retakes, row.id)
            patients.add(row.patient)
    for patient in sorted(patients):
        refresh_patients(connection, [patient])
        _close_replaced_referrals(connection, patient)


def _retakes_asked(
    record: PatientRecord | None, day: str, grading_id: int, settings: ClinicSettings
) -> Sequence[RetakeTarget]:
    """An old retake named no eye. It is taken to be for the unusable eyes that its grader saw, or else for both."""
    visit = record.visit_on(day) if record else None
    if visit is None or not visit.results:
        return []
    signed = {each.key for grading in visit.gradings if grading.id == grading_id for each in grading.results}
    results = [each for each in visit.results if each.key in signed] or visit.results
    unusable = {gap.target.eye for gap in gaps_of(results, settings) if gap.result}
    return retake_targets(results, [eye for eye in EYES if eye in unusable] or EYES, None, settings)


def _close_replaced_referrals(connection: Connection, patient: str) -> None:
    """Signing again used to end a referral. Such a referral is kept, as one that its second signer closed."""
    record = load_record(connection, patient)
    assert record is not None
    for follow_up in (each for each in record.follow_ups if each.key.kind == "referral"):
        visit = record.visit_on(follow_up.key.day) or Visit(0, patient, follow_up.key.day)
        if (last := visit.decision.grading) and not last.refers:
            reason = f"The visit was signed again as {last.decision}."
            add_closure(connection, follow_up.id, follow_up.status.causes, Actor(last.grader, last.account_id), reason)
            refresh_patients(connection, [patient])
