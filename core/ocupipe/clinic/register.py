"""Importing the patient register, and finding patients in it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ocupipe.clinic.register_file import DateOrder, read_register
from ocupipe.clinic.session import Clinic
from ocupipe.errors import UsageError
from ocupipe.model.audit import Concerning
from ocupipe.model.identity import plain_text
from ocupipe.model.people import Actor, Patient
from ocupipe.model.register import RegisterEntry, column_key, query_words
from ocupipe.store import Transaction, register
from ocupipe.store.audit import add_entries
from ocupipe.store.derived import refresh_patients
from ocupipe.store.patients import load_patients

_MOST_FIELDS = 200
_MOST_QUERY_WORDS = 8


@dataclass(frozen=True)
class ImportSummary:
    added: int
    updated: int
    unchanged: int
    encoding: str | None
    """How the text of a CSV file was decoded."""
    lost_zeros: Mapping[str, str]
    """Each imported ID that may have lost its leading zeros, with the ID that the images have."""


def import_patients(
    clinic: Clinic, file: Path, actor: Actor, *, dates: DateOrder | None = None, encoding: str | None = None
) -> ImportSummary:
    """Add or update the patients of a CSV or xlsx file: all of them or, if any row is bad, none."""
    entries, encoding = read_register(file, dates, encoding)
    with clinic.reading() as transaction:  # hashing the names takes long, so it is done without the write lock
        claims = {
            _details_of(each): register.claims_to_store(transaction, each) for each in _changed(transaction, entries)
        }
    ids = [entry.patient for entry in entries]
    with clinic.writing() as transaction:
        known = register.imported_ids(transaction, ids)
        changed = _changed(transaction, entries)
        by_id = {
            each.id: claims.get(_details_of(each)) or register.claims_to_store(transaction, each) for each in changed
        }
        register.store_patients(transaction, changed, by_id)
        refresh_patients(transaction, register.patients_with_headers(transaction, by_id))
        add_entries(transaction, actor, "changed", "imported a patient's details", map(Concerning, by_id))
        lost_zeros = register.ids_that_may_have_lost_zeros(transaction, ids)
    added = len(ids) - len(known)
    return ImportSummary(added, len(changed) - added, len(ids) - len(changed), encoding, lost_zeros)


def _details_of(patient: Patient) -> tuple[str | None, ...]:
    return patient.name, patient.birth_date, patient.issuer


def _changed(transaction: Transaction, entries: Sequence[RegisterEntry]) -> list[Patient]:
    """Return the patients whom these entries add or change, as they would then be."""
    ids = [entry.patient for entry in entries]
    stored, imported = load_patients(transaction, ids), register.imported_ids(transaction, ids)
    given = {name for entry in entries for values in entry.fields.values() for name in values}
    spellings = {column_key(name): name for name in (*given, *register.field_names(transaction))}
    if len(spellings) > _MOST_FIELDS:
        raise UsageError(f"the register can hold at most {_MOST_FIELDS} further columns; remove some from the file")
    updated = (entry.applied_to(stored.get(entry.patient) or Patient(0, entry.patient), spellings) for entry in entries)
    return [patient for patient in updated if patient.id not in imported or patient != stored[patient.id]]


def search_patients(clinic: Clinic, text: str, limit: int = 50) -> list[Patient]:
    """Return the patients whose ID begins with `text`, and then those whose registered details have all its words."""
    if not (text := plain_text(text)):
        return []
    with clinic.reading() as transaction:
        ids = register.matching_ids(transaction, text, query_words(text)[:_MOST_QUERY_WORDS], limit)
        return _in_order(transaction, ids)


def patients_without_visit(clinic: Clinic, after: str = "", limit: int = 100) -> list[Patient]:
    """Return the registered patients who have no visit, in the order of their IDs."""
    with clinic.reading() as transaction:
        return _in_order(transaction, register.ids_without_visit(transaction, after, limit))


def patients_by_id(clinic: Clinic, ids: Iterable[str]) -> dict[str, Patient]:
    with clinic.reading() as transaction:
        return load_patients(transaction, ids)


def _in_order(transaction: Transaction, ids: Sequence[str]) -> list[Patient]:
    patients = load_patients(transaction, ids)
    return [patients[each] for each in ids]
