"""After a restore, deals with the images that the restored database does not know."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from ocupipe.clinic.ingest import Ingest
from ocupipe.clinic.session import Clinic
from ocupipe.clinic.stored_images import Originals
from ocupipe.config import Config, caller_name
from ocupipe.files import make_private_folders
from ocupipe.store.callers import Instance, callers_using_device
from ocupipe.store.erased_files import has_hash
from ocupipe.store.file_store import FileStore, name_of
from ocupipe.store.integrity import unknown_files, unknown_images
from ocupipe.store.lineage import Origin


@dataclass
class Recovered:
    lost: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def recover_images(
    config: Config, origins: Mapping[str, Origin], backup: Path, aside: Path, *, take_in: bool
) -> Recovered:
    """Take in the received images again, move other unknown files from the store to `aside`, and list what is lost.

    `origins` are those that the databases knew before the restore. `backup` is the backup's store.
    """
    with Clinic(config) as clinic:
        recovered, received = Recovered(), []
        originals, without_origin = Originals(clinic), 0
        set_aside = () if FileStore(aside).missing else FileStore(aside).hashes_of_originals()
        for sha256 in _unknown_images(clinic, {*origins, *set_aside}):
            clinic.files.keep(sha256)  # a held file that no task needs would be deleted
            stores = [FileStore(root) for root in (clinic.files.root, aside, backup)]
            file = next(filter(None, (each.original(sha256) for each in stores if not each.missing)), None)
            copy = aside / name_of(sha256) if file and file.is_relative_to(clinic.files.root) else file
            where = f"its copy is {copy}" if copy else "there is no copy of it"
            if (origin := origins.get(sha256)) and origin.folder:
                if not originals.at(origin.folder, origin.path, sha256):
                    recovered.lost.append(f"the image {origin.path}, which is no longer in {origin.folder}; {where}")
            elif file and (instance := Instance.in_file(file, config.limits)):
                if take_in and (title := _caller_of(clinic, instance, origin)):
                    received.append((title, file))
                else:
                    recovered.lost.append(f"a received image whose camera or clinic is not certain; {where}")
            elif origin:
                recovered.lost.append(f"the image {origin.path}; {where}")
            else:
                without_origin += 1
        if received:
            _take_in(config, received)
            recovered.notes.append(f"{len(received)} received image(s) were taken in again.")
        if without_origin:
            recovered.notes.append(
                f"{without_origin} other stored image(s) are not in the database. The daemon will take in those that "
                f"are still in a watched folder. Their copies are in {aside}."
            )
        _move_unknown_files(clinic, aside)
    return recovered


def _unknown_images(clinic: Clinic, known_before: set[str]) -> list[str]:
    """The hashes of the images that have no capture. Those that were erased are deleted instead."""
    with clinic.database.reading() as transaction:
        unknown = unknown_images(transaction, {*known_before, *clinic.files.hashes_of_originals()})
        erased = {sha256 for sha256 in unknown if has_hash(transaction, sha256)}
    clinic.files.delete(map(name_of, erased))
    return sorted(unknown - erased)


def _move_unknown_files(clinic: Clinic, aside: Path) -> None:
    with clinic.database.reading() as transaction:
        names = unknown_files(transaction, clinic.files.kept_names())
    for name in names:
        make_private_folders((aside / name).parent)
        shutil.move(clinic.files.root / name, aside / name)


def _caller_of(clinic: Clinic, instance: Instance, origin: Origin | None) -> str | None:
    """The AE title of the camera that sent an image, if the config still lists it and there is no doubt."""
    titles = {caller_name(title): title for title in clinic.config.callers}
    if origin and origin.source:
        return titles.get(origin.source)
    if len(titles) > 1:
        claims = clinic.registry.identity.from_content(instance.content)
        device = next((claim.value for claim in claims if claim.field == "device"), None)
        with clinic.database.reading() as transaction:
            titles = {name: titles[name] for name in callers_using_device(transaction, device) if name in titles}
    return next(iter(titles.values())) if len(titles) == 1 else None


def _take_in(config: Config, received: list[tuple[str, Path]]) -> None:
    with closing(Ingest(config, {}, config_is_current=False)) as ingest:
        for title, file in received:
            if instance := Instance.in_file(file, config.limits):
                ingest.receive(ingest.callers[title], instance)
