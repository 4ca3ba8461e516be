"""Copies a clinic, with all that it needs to run, into a folder of its own."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.files import lies_in, make_private_folders, relative_path, sha256_of, write_private
from ocupipe.plugin import model_folder
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.progress import track
from ocupipe.store.file_store import FileStore, hash_in
from ocupipe.store.snapshots import optional_originals, required_files, take_snapshot

MANIFEST, STORE = "backup.json", "store"


def back_up(config: Config, target: Path) -> list[str]:
    """Write a backup into a new or empty folder. Return a phrase for each thing that could not be copied.

    The daemon may keep running, and nothing but the backup is written.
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
        take_snapshot(config.database, snapshot := target / "incomplete")
        missing = copy_store(snapshot, FileStore(config.store_folder), FileStore(target / STORE))
        setup_files, lacking = _setup_files(config)
        extras = {}
        for index, file in enumerate(setup_files):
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


def copy_store(snapshot: Path, source: FileStore, target: FileStore) -> list[str]:
    """Copy the files that a database names and that `target` lacks. Return a phrase for each that cannot be copied."""
    (target.root / "pending").mkdir(0o700, parents=True, exist_ok=True)
    target.root.chmod(0o700)
    for sha256 in optional_originals(snapshot):
        with suppress(OSError):  # the daemon deletes a file that proves not to be an image
            if (file := source.original(sha256)) and not target.original(sha256):
                copy_private(file, target.root / file.relative_to(source.root))
    faults = []
    for name in track(required_files(snapshot), "Copying the store"):
        if target.fault_of(name) is None:
            continue
        if not (source.root / name).is_file():
            faults.append(f"{source.root / name} is missing")
        elif copy_private(source.root / name, target.root / name) != hash_in(name):
            faults.append(f"{source.root / name} is damaged")
    return faults


def copy_private(file: Path, target: Path) -> str:
    """Return the hash of the copy."""
    make_private_folders(target.parent)
    write_private(target, b"")
    return sha256_of(shutil.copyfile(file, target))


def _setup_files(config: Config) -> tuple[list[Path], list[str]]:
    """The config file, followed by the files of its plugins and models; and a phrase for each problem with those.

    The files of installed packages are left out.
    """
    assert config.source.file is not None
    folders, lacking = {*config.plugin_dirs, config.base / "models"}, []
    try:
        catalogue = PipelineCatalogue(config)
        for name in {*config.pipelines, *config.pipelines_in_use}:
            folders.update(catalogue.get(name).model_folders)
    except UsageError as error:
        lacking.append(f"the models that the config needs cannot all be determined: {error}")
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
