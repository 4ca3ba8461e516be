"""Stores the details that a clinic imports about its patients, and finds patients by them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import Connection

from ocupipe.model.identity import PERSON_FIELDS
from ocupipe.model.people import Patient
from ocupipe.model.register import UNDATED, agreeing_claims, column_key, search_words
from ocupipe.store.claims import stored_value
from ocupipe.store.database import execute_many, fetch, fetch_for, fetch_value, keys, now

_UPSERT = """
INSERT INTO patient_index (patient, name, birth_date, issuer, imported_at) VALUES (?1, ?2, ?3, ?4, ?5)
ON CONFLICT (patient) DO UPDATE SET name = ?2, birth_date = ?3, issuer = ?4, imported_at = coalesce(imported_at, ?5)
"""
# A value is a number only if nothing is lost by that. A postcode keeps its leading zero, and a phone number its plus.
_TYPED_VALUE = """CASE
    WHEN value GLOB '[-+0-9]*' AND json_valid(ltrim(value, '+')) AND (instr(value, '.') OR length(value) < 10)
    THEN value + 0 ELSE value END"""
_AFTER_EVERY_LETTER = "\U0010ffff"


def imported_ids(connection: Connection, ids: Iterable[str]) -> set[str]:
    sql = "SELECT patient FROM patient_index WHERE patient IN KEYS AND imported_at IS NOT NULL"
    return {row.patient for row in fetch_for(connection, sql, ids)}


def field_names(connection: Connection) -> list[str]:
    return [row.name for row in fetch(connection, "SELECT DISTINCT name FROM patient_fields ORDER BY name")]


def claims_to_store(connection: Connection, patient: Patient) -> list[tuple[str, str | None]]:
    """Return the field and the stored value of each claim that agrees with the register."""
    return [(claim.field, stored_value(connection, claim)) for claim in agreeing_claims(patient)]


def store_patients(
    connection: Connection, patients: Sequence[Patient], claims: Mapping[str, Sequence[tuple[str, str | None]]]
) -> None:
    """Replace all that the register holds about these patients. `claims` has `claims_to_store` for each ID."""
    if not patients:
        return
    moment = now()
    execute_many(connection, _UPSERT, [(each.id, each.name, each.birth_date, each.issuer, moment) for each in patients])
    row_ids = dict(fetch_for(connection, "SELECT patient, id FROM patient_index WHERE patient IN KEYS", claims))
    rows: dict[str, list[tuple[object, ...]]] = {"patient_fields": [], "registered_claims": [], "patient_words": []}
    for patient in patients:
        row_id = row_ids[patient.id]
        for day, values in {UNDATED: patient.fields, **patient.fields_by_day}.items():
            rows["patient_fields"] += [(row_id, day, name, value) for name, value in values.items()]
        rows["registered_claims"] += [(row_id, field, value) for field, value in claims[patient.id]]
        rows["patient_words"] += [(word, row_id) for word in search_words(patient)]
    for table, new in rows.items():
        fetch_for(connection, f"DELETE FROM {table} WHERE patient_id IN KEYS", [row_ids[each.id] for each in patients])
        if new:
            execute_many(connection, f"INSERT INTO {table} VALUES ({', '.join('?' * len(new[0]))})", sorted(new))
    make_register_views(connection)


def make_register_views(connection: Connection) -> None:
    """Give the views a column for each further field. In `patients`, a field that has dates shows its latest value."""
    latest, of_day = "", ""
    for name in field_names(connection):
        literal = name.replace("'", "''")
        value = f"SELECT {_TYPED_VALUE} FROM patient_fields v WHERE v.patient_id = p.id AND v.name = '{literal}'"
        latest += f', ({value} ORDER BY v.day DESC LIMIT 1) AS "{column_key(name)}"'
        of_day += f', ({value} AND v.day = f.day) AS "{column_key(name)}"'
    views = {
        "patients": f"""
            SELECT patient, name, birth_date, issuer{latest} FROM patient_index p WHERE imported_at IS NOT NULL
        """,
        "patient_days": f"""
            SELECT patient, day{of_day} FROM patient_index p JOIN patient_fields f ON f.patient_id = p.id
            WHERE day <> '' GROUP BY patient, day
        """,
    }
    for name, sql in views.items():
        fetch(connection, f"DROP VIEW IF EXISTS {name}")
        fetch(connection, f"CREATE VIEW {name} AS {sql}")


def patients_with_headers(connection: Connection, ids: Iterable[str]) -> list[str]:
    """Return those of these patients who have an image that claims a name, a birth date or an issuer."""
    sql = """
        SELECT DISTINCT c.patient FROM captures c CROSS JOIN claims k ON k.capture_id = c.id
        WHERE c.patient IN KEYS AND +k.field IN KEYS
    """
    return [row.patient for row in fetch_for(connection, sql, ids, keys(PERSON_FIELDS))]


def ids_that_may_have_lost_zeros(connection: Connection, ids: Collection[str]) -> dict[str, str]:
    """Return, for each of these IDs that has no image, an unregistered ID that differs only by leading zeros."""
    sql = "SELECT patient FROM patient_index WHERE patient >= '0' AND patient < '1' AND imported_at IS NULL"
    longer = {row.patient.lstrip("0"): row.patient for row in fetch(connection, sql)}
    has_images = "SELECT 1 FROM captures WHERE patient = ?"
    return {each: longer[each] for each in ids if each in longer and not fetch_value(connection, has_images, each)}


def matching_ids(connection: Connection, text: str, words: Sequence[str], limit: int) -> list[str]:
    """Return the patients whose ID begins with `text`, and then those in whom each of `words` begins a word."""
    by_id = "SELECT patient FROM patient_index WHERE patient >= ? AND patient < ? ORDER BY patient LIMIT ?"
    rows = fetch(connection, by_id, text, text + _AFTER_EVERY_LETTER, limit)
    if words:
        # The longest word is likely to be the rarest, so the search starts from it.
        longest, *others = sorted(words, key=len, reverse=True)
        also = " AND EXISTS (SELECT 1 FROM patient_words o WHERE o.patient_id = p.id AND +o.word >= ? AND +o.word < ?)"
        sql = f"""
            SELECT DISTINCT patient FROM patient_words w CROSS JOIN patient_index p ON p.id = w.patient_id
            WHERE w.word >= ? AND w.word < ? {also * len(others)} LIMIT ?
        """
        bounds = [bound for word in (longest, *others) for bound in (word, word + _AFTER_EVERY_LETTER)]
        rows += fetch(connection, sql, *bounds, limit)
    return list(dict.fromkeys(row.patient for row in rows))[:limit]


def ids_without_visit(connection: Connection, after: str, limit: int) -> list[str]:
    sql = "SELECT patient FROM patients_without_visit WHERE patient > ? ORDER BY patient LIMIT ?"
    return [row.patient for row in fetch(connection, sql, after, limit)]
