"""Commands that read the database."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ocupipe.config import lies_in, load_config
from ocupipe.console import ConfigOption, JsonOption, say, say_result
from ocupipe.errors import UsageError


def results(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List each capture's current outcome under each of its pipelines."""
    from ocupipe.store.results import read_results

    for record in read_results(load_config(config, required=True)):
        say_result(record, as_json=as_json)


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
