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
    config: Config, origins: Mapping[str, Origin], backup: FileStore, aside: Path, *, same_store: bool
) -> Recovered:
    """Take in the received images again, move all other unknown files from the store to `aside`, and list the lost.

    `origins` are those that the databases knew before the restore. Without `same_store`, nothing is taken in.
    """
    recovered = Recovered()
    with Clinic(config) as clinic:
        files = clinic.files
        with clinic.database.reading() as transaction:
            unknown = unknown_images(transaction, {*origins, *files.hashes_of_originals()})
            erased = {sha256 for sha256 in unknown if has_hash(transaction, sha256)}
        files.delete(map(name_of, erased))
        unknown -= erased
        received: list[tuple[str, Path]] = []
        originals, unplaced = Originals(clinic), 0
        for sha256 in sorted(unknown):
            files.keep(sha256)  # the daemon's start clears out held files that no task needs
            file, origin = files.original(sha256) or backup.original(sha256), origins.get(sha256)
            copy = aside / name_of(sha256) if file and file.is_relative_to(files.root) else file
            where = f"its copy is {copy}" if copy else "there is no copy of it"
            if origin and origin.folder:
                if not originals.at(origin.folder, origin.path, sha256):
                    recovered.lost.append(f"the image {origin.path}, which is no longer in {origin.folder}; {where}")
            elif file and (instance := Instance.in_file(file, config.limits)):
                if same_store and (title := _caller_of(clinic, instance, origin)):
                    received.append((title, file))
                else:
                    recovered.lost.append(f"a received image whose camera is not known here; {where}")
            elif origin:
                recovered.lost.append(f"the image {origin.path}; {where}")
            else:
                unplaced += 1
        if received:
            _take_in(config, received)
            recovered.notes.append(f"{len(received)} received image(s) were taken in again.")
        if unplaced:
            recovered.notes.append(
                f"{unplaced} other stored image(s) are not in the database. The daemon will take in those that are "
                f"still in a watched folder. Their copies are in {aside}."
            )
        with clinic.database.reading() as transaction:
            spare = unknown_files(transaction, files.kept_names())
    for name in spare:
        make_private_folders((aside / name).parent)
        shutil.move(files.root / name, aside / name)
    return recovered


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
