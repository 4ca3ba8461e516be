"""Checks the database, the file store and the derived tables, and repairs what can be repaired."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ocupipe.clinic.session import Clinic
from ocupipe.clinic.stored_images import Originals
from ocupipe.engine.outcome import Artifact
from ocupipe.engine.reading import read_chunks
from ocupipe.progress import track
from ocupipe.store import integrity
from ocupipe.store.analyses import find_image
from ocupipe.store.derived import derived_faults
from ocupipe.store.erasure import is_unscrubbed, scrub
from ocupipe.store.file_store import hash_in, name_of
from ocupipe.store.opening import claim_store


@dataclass(frozen=True)
class Fault:
    what: str
    repaired: bool = False


def prepare_store(clinic: Clinic, *, start_anew: bool) -> None:
    """Check that the file store is present. One that was deleted from the default place is made again."""
    folder = clinic.config.store_folder
    was_deleted = clinic.config.store is None and not folder.exists() and not folder.is_symlink()
    claim_store(clinic.database, clinic.config, may_be_new=start_anew or was_deleted)


def verify(clinic: Clinic, *, repair: bool) -> Iterator[Fault]:
    """Yield each fault that is found. The daemon may keep running. Without `repair`, nothing is changed."""
    if damage := list(integrity.database_damage(clinic.database)):  # writing to the file would spread the damage
        yield from (Fault(f"{each}; repair it from a backup with `ocupipe restore`") for each in damage)
        return
    if wrong := derived_faults(clinic.database, repair=repair):
        yield Fault(f"the derived rows of {len(wrong)} capture(s), visit(s) or patient(s) were out of date", repair)
    yield from _check_store(clinic, repair)
    if is_unscrubbed(clinic.database):
        if repair:
            scrub(clinic.database)
        yield Fault("an erasure was not finished", repair)


def _check_store(clinic: Clinic, repair: bool) -> Iterator[Fault]:
    faults: dict[str, dict[str, str]] = defaultdict(dict)
    # In parts, because a query that stays open for hours keeps SQLite from trimming its log.
    for prefix in track([f"{byte:02x}" for byte in range(256)], "Checking the store"):
        with clinic.database.reading() as transaction:
            expected = integrity.files_of_images(transaction, prefix)
        for file in expected:
            if fault := clinic.files.fault_of(file.name):
                faults[file.sha256][file.name] = fault
    originals = Originals(clinic)
    for sha256, by_name in faults.items():
        unrepaired = _repair(clinic, originals, sha256, set(by_name)) if repair else set(by_name)
        with clinic.database.reading() as transaction:
            captures = ", ".join(map(str, integrity.captures_of_image(transaction, sha256)))
        for name, fault in by_name.items():
            what = "the original" if name == name_of(sha256) else "a drawing"
            yield Fault(f"{what} of capture {captures} is {fault} ({clinic.files.root / name})", name not in unrepaired)


def _repair(clinic: Clinic, originals: Originals, sha256: str, names: set[str]) -> set[str]:
    """Make an image's files again. Return those that could not be made."""
    from ocupipe.clinic.redrawing import redraw

    if (original := originals.find(sha256)) is None:
        return names
    drawings = names - {name_of(sha256)}
    redrawn = redraw(clinic, sha256, original) if drawings else {}
    with clinic.writing() as transaction:
        if find_image(transaction, sha256) is None:  # it was erased meanwhile
            return set()
        if name_of(sha256) in names:
            clinic.files.replace(name_of(sha256), read_chunks(*original))
        for name in drawings & redrawn.keys():
            if hashlib.sha256(redrawn[name]).hexdigest() == hash_in(name):
                clinic.files.replace(name, [redrawn[name]])
            else:
                new_name = clinic.files.put(Artifact(redrawn[name], Path(name).suffix))
                integrity.rename_drawing(transaction, sha256, name, new_name)
                clinic.files.delete([name])
    return drawings - redrawn.keys()
