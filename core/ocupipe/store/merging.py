"""Combines two scratch copies of one clinic's database, both at the current revision.

Facts are only ever added, unless a patient is erased. So once the newer copy's erasures are repeated in the older one,
any fact that only the older copy has is one that the newer copy has lost.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator

from sqlalchemy import ForeignKey

from ocupipe.store import erasure
from ocupipe.store.database import Database, fetch, keys
from ocupipe.store.erased_files import add_hashes, next_erasure_hash, place_hash
from ocupipe.store.lineage import joined
from ocupipe.store.salvage import DatabaseCopy, connect, raise_sequences
from ocupipe.store.schema import REVISION, metadata

DISPOSABLE_TABLES = frozenset(
    {"current_results", "comparisons", "current_visits", "current_follow_ups", "listed_results", "logins", "daemon"}
    | {"stale_days", "stored_counts", "stored_pairs", "stored_samples", "unseen_patients"}
)
"""Losing these loses no work."""
_MERGED_SEPARATELY = {"clinic", "claims", "audit_entries", "forgotten"}
_PROOF_OF_LOSS = {"captures", "analyses", "reviews", "signatures", "follow_up_closures", "deliveries", "accounts"}
# Each copy's migration or rebuild numbers these rows in its own way, so they are matched by these columns.
_NATURAL_KEYS = {
    "patient_index": ("patient",),
    "visit_index": ("patient_id", "day"),
    "placements": ("capture_id", "patient_id", "captured_on"),
    "follow_up_index": ("patient_id", "kind", "day", "eye", "examination"),
    "follow_up_closures": ("follow_up_id", "closed_by", "closed_at", "causes"),
    "outbox": ("visit_id", "output_id"),
}
_LOST_CAPTURES = "SELECT id FROM other.captures EXCEPT SELECT id FROM main.captures"
_IMPORTED = """
SELECT o.id FROM other.patient_index o JOIN main.patient_index m USING (patient) WHERE m.imported_at IS NOT NULL
"""
# These rows are missing from the newer copy because the program deleted them on purpose.
_DISCARD = (
    f"""DELETE FROM other.captures AS c WHERE id IN ({_LOST_CAPTURES})
    AND source_id IN (SELECT id FROM other.sources WHERE path IS NOT NULL) AND (
        EXISTS (SELECT 1 FROM other.outcomes WHERE capture_id = c.id AND status IN ('rejected', 'skipped'))
        OR EXISTS (SELECT 1 FROM main.captures m WHERE m.sha256 = c.sha256 AND m.path = c.path AND m.id < c.id)
        OR c.written_sha256 <> c.sha256 AND c.id NOT IN (SELECT capture_id FROM other.reviews) AND EXISTS (
            SELECT 1 FROM main.captures m WHERE m.source_id = c.source_id AND m.path = c.path
            AND m.id > c.id AND m.written_bytes > c.written_bytes
        )
    )""",
    "DELETE FROM other.images AS i WHERE NOT EXISTS (SELECT 1 FROM other.captures WHERE sha256 = i.sha256)",
    "DELETE FROM other.outcomes WHERE status = 'pending' AND capture_id IN (SELECT capture_id FROM main.outcomes)",
    "DELETE FROM other.deliveries WHERE NOT may_have_arrived",
    f"DELETE FROM other.flags WHERE capture_id NOT IN ({_LOST_CAPTURES})",
    f"DELETE FROM other.patient_fields WHERE patient_id IN ({_IMPORTED})",
    f"DELETE FROM other.registered_claims WHERE patient_id IN ({_IMPORTED})",
    f"DELETE FROM other.patient_words WHERE patient_id IN ({_IMPORTED})",
    """UPDATE other.captures AS c SET signature = NULL WHERE EXISTS (
        SELECT 1 FROM main.captures m WHERE m.source_id = c.source_id AND m.path = c.path AND m.signature IS NOT NULL
    )""",
)
_DISCARD_SOURCES = """
DELETE FROM other.sources WHERE id NOT IN (SELECT id FROM main.sources) AND id NOT IN (
    SELECT source_id FROM main.captures UNION SELECT source_id FROM other.captures WHERE id IN lost_captures
)
"""
_LOST_IMPORTS = """
UPDATE main.patient_index AS m
SET issuer = o.issuer, name = o.name, birth_date = o.birth_date, imported_at = o.imported_at
FROM other.patient_index o WHERE o.patient = m.patient AND m.imported_at IS NULL AND o.imported_at IS NOT NULL
"""
# The program rewrites the claims of a file in a folder, so those count as lost only if the capture has none left.
_LOST_CLAIMS = """
INSERT INTO main.claims (capture_id, field, value, origin, position, path, naming, act)
SELECT capture_id, field, value, origin, position, k.path, k.naming, act
FROM other.claims k JOIN main.captures c ON c.id = k.capture_id JOIN main.sources s ON s.id = c.source_id
WHERE NOT EXISTS (
    SELECT 1 FROM main.claims m WHERE m.capture_id = k.capture_id
    AND (m.field, m.value, m.origin, m.position, m.path, m.act)
        IS (k.field, k.value, k.origin, k.position, k.path, k.act)
) AND (? OR k.origin = 'review' OR s.path IS NULL OR (
    NOT EXISTS (SELECT 1 FROM main.claims m WHERE m.capture_id = k.capture_id AND m.origin <> 'review')
    AND (c.id IN lost_captures OR s.namings IS (SELECT namings FROM other.sources WHERE id = s.id))
))
ORDER BY k.id
"""
_LOST_AUDIT_ENTRIES = """
INSERT INTO main.audit_entries (id, time, who, account_id, address, action, what, patient, visit_day, capture_id)
SELECT CASE WHEN id NOT IN (SELECT id FROM main.audit_entries) THEN id END AS free_id,
    time, who, CASE WHEN ?1 THEN account_id END, address, action, what, patient, visit_day,
    CASE WHEN ?1 THEN capture_id END
FROM other.audit_entries WHERE (time, who, what, coalesce(patient, '')) NOT IN (
    SELECT time, who, what, coalesce(patient, '') FROM main.audit_entries
) ORDER BY free_id IS NULL, id
"""
_ERASED_CAPTURES = """
SELECT id FROM other.captures c WHERE (sha256 IN new_hashes OR place_hash(path, sha256) IN new_hashes)
AND NOT EXISTS (SELECT 1 FROM main.captures m WHERE m.id = c.id AND m.sha256 IS c.sha256)
"""
# Earlier releases left no hash for the patient. One was erased if they are gone, and so is each of their captures.
_VANISHED_PATIENTS = """
WITH erased AS (SELECT value AS id FROM json_each(?))
SELECT patient FROM other.patient_index p
WHERE imported_at IS NULL AND patient NOT IN (SELECT patient FROM main.patient_index) AND NOT EXISTS (
    SELECT 1 FROM other.captures c WHERE c.patient = p.patient AND c.id NOT IN erased
    AND NOT (?2 AND EXISTS (SELECT 1 FROM main.captures m WHERE m.id = c.id AND m.patient IS NOT c.patient))
) AND (?2 OR EXISTS (SELECT 1 FROM other.captures c WHERE c.patient = p.patient AND c.id IN erased))
"""
_EVERY_PATIENT = """
SELECT patient FROM patient_index UNION SELECT value FROM claims WHERE field = 'patient' AND value IS NOT NULL
UNION SELECT patient FROM audit_entries WHERE patient IS NOT NULL
"""


def share_salt(present: DatabaseCopy, backup: DatabaseCopy) -> None:
    """Give both copies of a clinic the same salt. Migrating one that had none has made up a new one."""
    has_salt, lacks_salt = (present, backup) if present.salt or not backup.salt else (backup, present)
    if lacks_salt.salt is None:
        with joined(lacks_salt, has_salt) as connection:
            connection.execute("UPDATE main.clinic SET salt = (SELECT salt FROM other.clinic)")
            if lacks_salt.revision == "0001":
                connection.execute("DELETE FROM main.claims WHERE field IN ('person_name', 'birth_date')")


def repeat_erasures(newer: DatabaseCopy, older: DatabaseCopy, *, same_history: bool) -> None:
    """Erase from `older` every patient and capture that was erased from `newer` since."""
    with joined(newer, older) as connection:
        connection.create_function("place_hash", 2, place_hash)
        connection.execute(
            "CREATE TEMP TABLE new_hashes AS SELECT * FROM main.forgotten EXCEPT SELECT * FROM other.forgotten"
        )
        hashes = {each for (each,) in connection.execute("SELECT * FROM new_hashes")}
        capture_ids = {each for (each,) in connection.execute(_ERASED_CAPTURES)} if hashes else set()
        is_complete = same_history and not newer.damaged_tables
        patients = {each for (each,) in connection.execute(_VANISHED_PATIENTS, (keys(capture_ids), is_complete))}
    with Database(older.file) as database, database.writing() as transaction:
        for row in fetch(transaction, _EVERY_PATIENT) if hashes else ():
            if next_erasure_hash(transaction, row.patient) in hashes:
                patients.add(row.patient)
        for patient in patients:
            capture_ids |= erasure.captures_to_erase(transaction, patient)
        if patients or capture_ids:
            erasure.delete_patients(transaction, patients, capture_ids)
        add_hashes(transaction, hashes)


def add_lost_rows(newer: DatabaseCopy, older: DatabaseCopy) -> int:
    """Add to `newer` the facts that only `older` has. Return how many there were. This changes `older` too."""
    with joined(newer, older) as connection:
        run = connection.execute
        for sql in _DISCARD:
            run(sql)
        if older.revision != REVISION:  # the migration inferred these, and the newer copy's knew more
            run("DELETE FROM other.follow_up_index")
        _delete_orphans(connection, "other")
        same_numbers = older.revision == newer.revision == REVISION and _numbers_agree(connection)
        for table in _NATURAL_KEYS:
            if not same_numbers:  # a row that has lost its parent must not be attached to another one
                _delete_children_of_lost(connection, "main", table)
            _renumber(connection, table, keep_free_ids=same_numbers)
        run(f"CREATE TEMP TABLE lost_captures AS {_LOST_CAPTURES}")
        run(_DISCARD_SOURCES)
        _distrust_damaged(connection, newer)
        added = run(_LOST_IMPORTS).rowcount
        for each in metadata.sorted_tables:
            if each.name not in DISPOSABLE_TABLES | _MERGED_SEPARATELY:
                columns = ", ".join(f'"{column.name}"' for column in each.columns)
                # A measured value never changes, so one that differs was damaged or edited.
                verb = "REPLACE" if each.name == "measurements" else "IGNORE"
                count = run(
                    f"INSERT OR {verb} INTO main.{each.name} ({columns}) SELECT {columns} FROM other.{each.name}"
                ).rowcount
                added += count if each.name in _PROOF_OF_LOSS else 0
        added += run(_LOST_CLAIMS, ("claims" in newer.damaged_tables,)).rowcount
        run(_LOST_AUDIT_ENTRIES, (True,))
        if run("SELECT 1 FROM main.clinic m, other.clinic o WHERE m.rescans <= o.rescans").fetchone():  # no `readmit`
            run("INSERT OR IGNORE INTO main.forgotten SELECT * FROM other.forgotten")
        raise_sequences(connection, run("SELECT name, seq FROM other.sqlite_sequence").fetchall())
        if added or newer.damaged_tables - DISPOSABLE_TABLES:  # a delivery that was waiting may be lost too
            run("UPDATE main.outbox SET changes = changes + 1")
    return added


def _distrust_damaged(connection: sqlite3.Connection, newer: DatabaseCopy) -> None:
    """An analysis that has lost a value, or a capture that has lost its claims, must be made again."""
    incomplete = """? OR NOT EXISTS (SELECT 1 FROM main.measurements WHERE analysis_id = a.id)
        AND subject IN (SELECT subject FROM other.analyses WHERE id IN (SELECT analysis_id FROM other.measurements))"""
    connection.execute(
        f"""DELETE FROM main.analyses AS a
        WHERE status = 'measured' AND id NOT IN (SELECT id FROM other.analyses) AND ({incomplete})""",
        ("measurements" in newer.damaged_tables,),
    )
    connection.execute(
        """DELETE FROM main.captures AS c WHERE coalesce(patient, eye, captured_at) IS NOT NULL
        AND id NOT IN (SELECT id FROM other.captures)
        AND NOT EXISTS (SELECT 1 FROM main.claims WHERE capture_id = c.id)"""
    )


def _numbers_agree(connection: sqlite3.Connection) -> bool:
    for table, columns in _NATURAL_KEYS.items():
        differs = " OR ".join(f"a.{column} <> b.{column}" for column in columns)
        if connection.execute(
            f"SELECT 1 FROM main.{table} a JOIN other.{table} b USING (id) WHERE {differs}"
        ).fetchone():
            return False
    return True


def _renumber(connection: sqlite3.Connection, table: str, *, keep_free_ids: bool) -> None:
    """Give the older copy's rows the IDs that they have in the newer copy, or IDs that it has not used."""
    run = connection.execute
    last_used = "SELECT coalesce(max(seq), 0) FROM main.sqlite_sequence WHERE name = ?"
    (unused_after,) = run(f"SELECT max(({last_used}), coalesce(max(id), 0)) FROM other.{table}", (table,)).fetchone()
    same_key = " AND ".join(f"m.{column} = o.{column}" for column in _NATURAL_KEYS[table])
    run("CREATE TEMP TABLE new_ids (old INTEGER PRIMARY KEY, new INTEGER)")
    run(
        f"""INSERT INTO new_ids SELECT o.id, coalesce(
            (SELECT m.id FROM main.{table} m WHERE {same_key}),
            CASE WHEN ?1 AND o.id NOT IN (SELECT id FROM main.{table}) THEN o.id ELSE o.id + ?2 END
        ) FROM other.{table} o""",
        (keep_free_ids, unused_after),
    )
    for child, column in [(table, "id"), *((key.parent.table.name, key.parent.name) for key in _references_to(table))]:
        # By way of negative numbers, so that no two rows have one ID at any moment.
        run(f"UPDATE OR REPLACE other.{child} SET {column} = -(SELECT new FROM new_ids WHERE old = {column})")
        run(f"UPDATE other.{child} SET {column} = -{column}")
    run("DROP TABLE new_ids")


def _references_to(table: str) -> Iterator[ForeignKey]:
    return (key for child in metadata.sorted_tables for key in child.foreign_keys if key.column.table.name == table)


def _delete_children_of_lost(connection: sqlite3.Connection, schema: str, table: str) -> None:
    for key in _references_to(table):
        child, column = f"{schema}.{key.parent.table.name}", key.parent.name
        action = f"UPDATE {child} SET {column} = NULL" if key.ondelete == "SET NULL" else f"DELETE FROM {child}"
        parents = f"SELECT {key.column.name} FROM {schema}.{table}"
        connection.execute(f"{action} WHERE {column} IS NOT NULL AND {column} NOT IN ({parents})")


def _delete_orphans(connection: sqlite3.Connection, schema: str) -> None:
    for table in metadata.sorted_tables:
        _delete_children_of_lost(connection, schema, table.name)


def add_staff_history(main: DatabaseCopy, other: DatabaseCopy, *, with_accounts: bool) -> None:
    """For copies whose IDs have diverged: add the other's audit trail and, if asked, let only its accounts log in."""
    with joined(main, other) as connection:
        connection.execute(_LOST_AUDIT_ENTRIES, (False,))
        if with_accounts and connection.execute("SELECT 1 FROM other.accounts").fetchone():
            columns = "name, folded_name, role, password_hash, made_at"
            connection.execute("UPDATE main.accounts SET password_hash = NULL")
            connection.execute(
                f"""INSERT INTO main.accounts ({columns})
                SELECT {columns} FROM other.accounts WHERE folded_name IS NOT NULL
                ON CONFLICT (folded_name) DO UPDATE
                SET role = excluded.role, password_hash = excluded.password_hash, made_at = excluded.made_at"""
            )
            connection.execute("UPDATE main.accounts SET folded_name = NULL WHERE password_hash IS NULL")


def make_consistent(copy: DatabaseCopy) -> None:
    """Delete the rows whose parents are lost, log everybody out, and queue captures that have no outcome."""
    with connect(copy.file) as connection:
        connection.execute("BEGIN")
        _delete_orphans(connection, "main")
        connection.execute("DELETE FROM logins")
        # The daemon replaces a task for an unknown pipeline. It reads a file that is still in its folder again anyway.
        connection.execute(
            """INSERT INTO outcomes (capture_id, pipeline, status, tries, priority)
            SELECT c.id, '', 'pending', 0, 0 FROM captures c JOIN sources s ON s.id = c.source_id
            WHERE c.sha256 IS NOT NULL AND (c.signature IS NULL OR s.path IS NULL)
            AND NOT EXISTS (SELECT 1 FROM outcomes WHERE capture_id = c.id)"""
        )
        connection.execute("COMMIT")
