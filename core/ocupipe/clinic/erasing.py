"""Erases a patient from the database and the file store. Only hashes remain, which keep their files out."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ocupipe.clinic.session import Clinic
from ocupipe.delivery.planning import correction_is_blocked, update_outbox
from ocupipe.errors import UsageError
from ocupipe.files import sha256_of
from ocupipe.model.deliveries import ReportVersion
from ocupipe.model.identity import plain_text, printable
from ocupipe.model.people import Actor
from ocupipe.store import Transaction, erased_files, erasure
from ocupipe.store.audit import add_entries
from ocupipe.store.deliveries import versions_of
from ocupipe.store.file_store import FileStore, hash_in, name_of
from ocupipe.store.integrity import unknown_files, unknown_images
from ocupipe.store.job_queue import ask_for_rescan
from ocupipe.store.opening import claim_store
from ocupipe.store.outbox import entries_of_patient
from ocupipe.store.outputs import stored_outputs

_UNMISTAKABLE_LENGTH = 6


@dataclass(frozen=True)
class Mention:
    """A capture that is not filed under the patient, although its path contains their ID as a word."""

    capture_id: int
    file: str
    filed_under: str | None
    likely: bool
    """False if a short ID may be a camera's counter, as in IMG_0819.jpg."""


@dataclass(frozen=True)
class Traces:
    """What the clinic holds of a patient."""

    captures: int
    on_record: bool
    """Whether there is anything to erase. A patient may be only in the register."""
    mentions: list[Mention]
    reports_at_receivers: int
    """How many reports were delivered and not withdrawn. Erasing does not remove them."""


def find_traces(clinic: Clinic, patient: str) -> Traces:
    patient = _given_id(patient)
    with clinic.reading() as transaction:
        own = erasure.captures_to_erase(transaction, patient)
        on_record = bool(own) or erasure.is_on_record(transaction, patient)
        candidates = erasure.paths_containing(transaction, patient)
        histories = [versions for _, versions in _report_histories(transaction, patient)]
    word = re.escape(patient) + r"(?![^\W_])"
    anywhere, leading = (re.compile(start + word, re.IGNORECASE) for start in (r"(?<![^\W_])", "(?:^|/)"))
    mentions = []
    for each in candidates:
        path = plain_text(each.path)
        if each.capture_id not in own and anywhere.search(path):
            likely = len(patient) >= _UNMISTAKABLE_LENGTH or bool(leading.search(path))
            mentions.append(Mention(each.capture_id, str(Path(each.folder or "", each.path)), each.patient, likely))
    return Traces(len(own), on_record, mentions, sum(map(_receiver_holds_report, histories)))


def forget(clinic: Clinic, patient: str, also: Iterable[int] = (), actor: Actor | None = None) -> int:
    """Erase a patient, and `also` these captures. Return how many captures were erased.

    Raises UsageError while a receiver is still owed a correction. If it fails part way, a repeat finishes the job.
    """
    patient = _given_id(patient)
    claim_store(clinic.database, clinic.config)
    with clinic.writing() as transaction:
        outstanding = _outstanding_corrections(transaction, patient)
        capture_ids = {*erasure.captures_to_erase(transaction, patient), *also}
        if not outstanding and (capture_ids or erasure.is_on_record(transaction, patient)):
            erasure.ban_files(transaction, capture_ids, patient)
            erased_files.add_hashes(transaction, [erased_files.next_erasure_hash(transaction, patient)])
            # The files go before the commit. If this is interrupted, the rows are still there to be found again.
            clinic.files.delete(erasure.delete_patients(transaction, [patient], capture_ids))
            _delete_leftovers(transaction, clinic.files)
            add_entries(transaction, actor or Actor.at_terminal(), "changed", "erased a patient")
    if outstanding:
        raise UsageError(
            f"nothing was erased, because a receiver would keep a wrong report: {'; '.join(outstanding)}. "
            "See `ocupipe outbox`, and repeat this command when these have been sent or dismissed"
        )
    erasure.scrub(clinic.database)
    return len(capture_ids)


def is_unfinished(clinic: Clinic) -> bool:
    """Return whether an earlier erasure has left traces in the database's files."""
    return erasure.is_unscrubbed(clinic.database)


def readmit_file(clinic: Clinic, file: Path) -> bool:
    """Lift the ban on an erased file, so that the daemon takes it in again. Return whether it was banned."""
    folder, below = clinic.config.folder_of(file)
    if folder is None:
        raise UsageError(f"{file} is not in a watched folder")
    claims = clinic.registry.identity.from_name(below, folder)
    patients, sha256 = [claim.value or "" for claim in claims if claim.field == "patient"], sha256_of(file)
    with clinic.writing() as transaction:
        was_banned = erased_files.lift_ban(transaction, printable(below), sha256, patients)
        if was_banned:
            ask_for_rescan(transaction)
    return was_banned


def _delete_leftovers(transaction: Transaction, files: FileStore) -> None:
    """Delete the drawings and held files that no row names, because any of them may show the erased patient.

    An interrupted analysis leaves such files, and so does a file that was read before it was complete. A kept original
    that no row names stays, because a restore may need it.
    """
    files.delete(name for name in unknown_files(transaction, files.kept_names()) if name != name_of(hash_in(name)))
    for sha256 in unknown_images(transaction, files.hashes_of_originals()):
        files.release(sha256)


def _given_id(patient: str) -> str:
    """An empty ID is what a grader gives to an image that belongs to nobody."""
    if not (patient := plain_text(patient)):
        raise UsageError("the patient's ID is empty")
    return patient


def _report_histories(transaction: Transaction, patient: str) -> list[tuple[str, list[ReportVersion]]]:
    """The versions of each of the patient's reports, with the name of their output."""
    return [
        (output.name, versions_of(transaction, entry.id))
        for output in stored_outputs(transaction)
        for entry in entries_of_patient(transaction, output.id, patient)
    ]


def _receiver_holds_report(versions: list[ReportVersion]) -> bool:
    out = [each.delivery for each in versions if each.delivery.may_have_arrived]
    return bool(out) and (out[-1].kind, out[-1].state) != ("withdrawal", "sent")


def _outstanding_corrections(transaction: Transaction, patient: str) -> list[str]:
    """Queue what is due for the patient's visits. Return a phrase for each delivery that erasing must not cancel."""
    outstanding = []
    for output in stored_outputs(transaction):
        for entry in entries_of_patient(transaction, output.id, patient):
            if entry.changes:
                update_outbox(transaction, output, entry)
            if correction_is_blocked(transaction, output, entry):
                outstanding.append(
                    f"the correction of {entry.day} for {output.name} is held until an uncertain identity is fixed"
                )
    for output_name, versions in _report_histories(transaction, patient):
        earlier_may_have_arrived = False
        for delivery in (version.delivery for version in versions):
            if delivery.misfiled == "open":
                outstanding.append(f"delivery {delivery.id} to {output_name} may be under the wrong patient")
            if earlier_may_have_arrived and delivery.state in ("waiting", "failed"):
                what = "withdrawal" if delivery.kind == "withdrawal" else "correction"
                outstanding.append(f"delivery {delivery.id}, a {what}, has not reached {output_name}")
            earlier_may_have_arrived |= delivery.may_have_arrived
    return outstanding
