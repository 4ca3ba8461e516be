"""Commands that look after the database: back it up, bring it up to date, and erase from it."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ocupipe.config import lies_in, load_config
from ocupipe.console import ConfigOption, PatientOption, SchedulerOption, WorkersOption, open_catalogue, say
from ocupipe.errors import UsageError


def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")], config: ConfigOption = None
) -> None:
    """Copy the database and the store. The daemon may go on running."""
    from ocupipe.store.database import Database
    from ocupipe.store.vault import Vault

    settings = load_config(config, required=True)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} is not empty; name a new folder for each backup")
    if any(lies_in(target, folder) for folder in (settings.store_folder, *(f.path for f in settings.folders))):
        raise UsageError(f"{target} is inside the store or a watched folder; put the backup elsewhere")
    with Database(settings.database) as database, tempfile.TemporaryDirectory(dir=settings.database.parent) as scratch:
        # The rows first: every file that they name is already in the store. And locally: the target may be a share.
        snapshot = Path(scratch, settings.database.name)
        database.copy_to(snapshot)
        target.mkdir(0o700, parents=True, exist_ok=True)
        Vault(settings.store_folder).copy_to(target / "store")
        # Under its real name last of all, so that a backup which has its database is whole.
        Path(shutil.copy(snapshot, target / "incomplete")).rename(target / snapshot.name)
    say(f"Backed up to {target}")


def reprocess(
    pipeline: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all that the folders name.")] = None,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Only this patient's images.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    config: ConfigOption = None,
) -> None:
    """Analyse stored images again under a changed pipeline. Earlier analyses and reviews are kept."""
    from ocupipe.pool import open_pool
    from ocupipe.records import Records, reprocessing

    with Records.open(config) as records:
        catalogue, trouble = open_catalogue(records.config), False
        names = (
            [pipeline] if pipeline else sorted({name for folder in records.config.folders for name in folder.pipeline})
        )
        for chosen in [catalogue.ready(name) for name in names]:
            with open_pool(records.config, [chosen], workers, scheduler) as pool:
                counts = reprocessing.reprocess(records, chosen, pool, patient=patient)
            say(f"{chosen.name}: {', '.join(f'{count} {status}' for status, count in counts.items()) or 'up to date'}")
            trouble |= bool(counts.keys() - {"measured", "ungradable"})
    raise typer.Exit(int(trouble))


def forget(
    patient: PatientOption,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigOption = None,
) -> None:
    """Erase a patient's rows and stored pictures for good."""
    from ocupipe.records import Records, forgetting

    with Records.open(config) as records:
        with records.database.reading() as connection:
            count = len(forgetting.captures_of(connection, patient))
        if not count:
            raise UsageError(f"there is no capture of the patient {patient!r}; IDs are text, so leading zeros count")
        if not yes:
            typer.confirm(
                f"Erase {count} capture(s) of the patient {patient!r}, with their reviews, for good?", abort=True
            )
        say(f"Erased {forgetting.forget(records, patient)} capture(s).")
    say("The camera's own files, and any backups, exports and reports, are not touched.")
