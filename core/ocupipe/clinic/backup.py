"""Copies a clinic, with all that it needs to run, into a folder of its own."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.files import lies_in, make_private_folders, relative_path, sha256_of, write_private
from ocupipe.plugin import model_folder
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.progress import track
from ocupipe.store.vault import STORED_FILES, Vault, hash_in

MANIFEST, STORE = "backup.json", "store"
_PAGES_PER_STEP = 4096
_WAITING = (
    "SELECT DISTINCT sha256 FROM captures WHERE id IN (SELECT capture_id FROM "
    "outcomes WHERE status IN ('pending', 'failed', 'rejected'))"
)


def back_up(config: Config, target: Path) -> list[str]:
    """Returns what could not be copied, in words.

    The daemon may go on running, and nothing is written but the backup.
    """
    if not config.database.exists():
        raise UsageError(f"there is no database at {config.database} yet; `ocupipe watch` makes it")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} is not empty; name a new folder for each backup")
    places = (config.store_folder, *config.plugin_dirs, *(folder.path for folder in config.folders))
    if any(lies_in(target, place) for place in places):
        raise UsageError(f"{target} is inside the store, a watched folder or a plugin folder; put the backup elsewhere")
    new = not target.exists()
    target.mkdir(0o700, parents=True, exist_ok=True)
    try:
        # The rows first: every file that they name is already in the store.
        _copy_database(config.database, snapshot := target / "incomplete")
        missing = copy_store(snapshot, Vault(config.store_folder), target / STORE)
        needs, lacking = _needs(config)
        extras = {}
        for index, file in enumerate(needs):
            place = relative_path(file, config.base)
            beside = file.is_relative_to(config.base) and place.partition("/")[0] not in (STORE, MANIFEST, "elsewhere")
            name = place if beside else f"elsewhere/{index}/{file.name}"
            extras[name] = place if file.is_relative_to(config.base) else str(file)
            copy_private(file, target / name)
        manifest = {
            "database": config.database.name,
            "config": next(iter(extras)),
            "files": extras,
            "missing": missing + lacking,
        }
        write_private(target / MANIFEST, json.dumps(manifest, indent=1).encode(), durable=True)
        # Last of all, so that a backup which has its database is finished.
        snapshot.rename(target / config.database.name)
    except BaseException:
        shutil.rmtree(target, ignore_errors=True)
        if not new:
            target.mkdir(0o700, exist_ok=True)
        raise
    return missing + lacking


def _copy_database(file: Path, target: Path) -> None:
    write_private(target, b"")
    with closing(_open_to_read(file)) as source, closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA locking_mode = EXCLUSIVE")  # a share has no shared memory for a log's index
        source.backup(copy, pages=_PAGES_PER_STEP, progress=lambda *_: None)  # between steps, a signal can end it


def _open_to_read(file: Path) -> sqlite3.Connection:
    """A connection within one snapshot. It migrates nothing."""
    for locking in ("NORMAL", "EXCLUSIVE"):  # the second needs no room on a full disk, but no other program may be in
        connection = sqlite3.connect(file, 5, isolation_level=None)
        try:
            connection.executescript(f"PRAGMA locking_mode = {locking}; BEGIN; SELECT count(*) FROM sqlite_master")
            return connection
        except sqlite3.Error as error:
            connection.close()
            cause = error
    raise UsageError(f"the database {file} cannot be read: {cause}")


def open_snapshot(file: Path) -> closing[sqlite3.Connection]:
    """A backup's database, beside which nothing is written."""
    return closing(sqlite3.connect(f"{file.absolute().as_uri()}?immutable=1", uri=True))


def copy_store(snapshot: Path, vault: Vault, target: Path) -> list[str]:
    """Copy the files that a database names. Returns those that are missing or damaged, in words."""
    (target / "pending").mkdir(0o700, parents=True, exist_ok=True)
    target.chmod(0o700)
    faults = []
    with open_snapshot(snapshot) as connection:
        for (sha256,) in connection.execute(_WAITING):  # one that has proved to be no picture is gone by now
            with suppress(OSError):
                if sha256 and (file := vault.original(sha256)):
                    copy_private(file, target / file.relative_to(vault.root))
        for (name,) in track(connection.execute(f"SELECT DISTINCT name FROM ({STORED_FILES})"), "Copying the store"):
            if not (vault.root / name).is_file():
                faults.append(f"{vault.root / name} is missing")
            elif copy_private(vault.root / name, target / name) != hash_in(name):
                faults.append(f"{vault.root / name} is damaged")
    return faults


def copy_private(file: Path, target: Path) -> str:
    """Returns the hash of the copy."""
    make_private_folders(target.parent)
    write_private(target, b"")
    return sha256_of(shutil.copyfile(file, target))


def _needs(config: Config) -> tuple[list[Path], list[str]]:
    """The config, then its plugins' and models' files; and what of them is lacking.

    Installed packages bring their own.
    """
    assert config.source.file is not None
    folders, lacking = {*config.plugin_dirs, config.base / "models"}, []
    try:
        catalogue = PipelineCatalogue(config)
        for name in {*config.pipelines, *config.pipelines_in_use}:
            folders.update(catalogue.get(name).model_folders)
    except UsageError as error:
        lacking.append(f"the models that the config needs cannot all be told: {error}")
    specs = (find_spec(entry.module.partition(".")[0]) for entry in entry_points(group="ocupipe"))
    installed = [Path(place) for spec in specs if spec for place in spec.submodule_search_locations or ()]
    ours = sorted(folder for folder in folders if not any(map(folder.is_relative_to, installed)))
    files = [folder / name for folder in ours for name in model_folder.files_in(folder) if "__pycache__/" not in name]
    kept_apart = (config.store_folder, *(folder.path for folder in config.folders))
    files = [
        file
        for file in files
        if not any(map(file.is_relative_to, kept_apart)) and not file.name.startswith(config.database.name)
    ]
    return list(dict.fromkeys([Path(os.path.abspath(config.source.file)), *files])), lacking
