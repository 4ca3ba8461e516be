"""Puts a backup in the place of a clinic. What was there is set aside; erasures and accounts stay as they are now."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ocupipe.config import Config, load_config
from ocupipe.errors import UsageError
from ocupipe.files import lies_in, make_private_folders, sha256_of
from ocupipe.records.backup import MANIFEST, STORE, copy_private, copy_store, open_snapshot
from ocupipe.records.forgetting import erase_captures, is_unscrubbed, scrub
from ocupipe.store.daemon_lock import sole_daemon
from ocupipe.store.database import check_place
from ocupipe.store.derived import finish_deriving
from ocupipe.store.forgotten import Erasures
from ocupipe.store.opening import Declarations, adopt, claim_store, open_database
from ocupipe.store.outbox import hold_after_restore
from ocupipe.store.present_accounts import Account, carry_over_accounts, read_accounts
from ocupipe.store.schema import REVISION
from ocupipe.store.vault import Vault

ASIDE = "before-restore-"


@dataclass(frozen=True)
class Restored:
    config: Config
    aside: Path | None
    """Where the clinic that was there now lies."""
    faults: list[str]


def restore(backup: Path, config_file: Path) -> Restored:
    """`config_file` is where the clinic's config is to be, whether or not there is one now."""
    base = Path(os.path.abspath(config_file)).parent
    snapshot, extras = _contents(backup, base, config_file)
    config = load_config(next((file for file, place in extras.items() if place == config_file), config_file), base=base)
    _check_places(backup, config, config_file, extras)
    with (
        sole_daemon(config.database),
        tempfile.TemporaryDirectory(prefix=f"{ASIDE}unfinished-", dir=config.database.parent) as scratch,
    ):
        staged = Path(scratch, config.database.name)
        copy_private(snapshot, staged)
        erased, accounts = _close_down(config.database)
        aside = config.database.parent / f"{ASIDE}{datetime.now():%Y%m%d-%H%M%S-%f}"
        # The database leaves first and comes back last, so that a restore which is cut short cannot pass for a clinic.
        for end in ("", "-wal", "-shm"):
            _set_aside(Path(f"{config.database}{end}"), aside / f"{config.database.name}{end}")
        for entry in list(config.store_folder.glob("*")):
            _set_aside(entry, aside / STORE / entry.name)
        for file, place in extras.items():
            if not (place.is_file() and sha256_of(place) == sha256_of(file)):
                _set_aside(place, aside / (config_file.name if place == config_file else file.relative_to(backup)))
                copy_private(file, place)
        faults = copy_store(staged, Vault(backup / STORE), config.store_folder)
        staged.rename(config.database)
        config = load_config(config_file)
        _take_over(config, erased, accounts)
    return Restored(config, aside if aside.exists() else None, faults)


def _contents(backup: Path, base: Path, config_file: Path) -> tuple[Path, dict[Path, Path]]:
    """The backup's database, and where each of its other files goes."""
    try:
        manifest = json.loads((backup / MANIFEST).read_bytes())
        snapshot = backup / manifest["database"]
        extras = {backup / name: base / place for name, place in manifest["files"].items()}
        extras[backup / manifest["config"]] = config_file
    except FileNotFoundError:  # it holds only a database and a store, so the config must be in place
        snapshot, extras = backup / load_config(config_file, required=True).database.name, {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{backup / MANIFEST} is damaged") from None
    if lacking := [file for file in (snapshot, *extras) if not file.is_file()]:
        raise UsageError(f"{backup} is not a finished backup: it lacks {lacking[0].name}")
    try:
        with open_snapshot(snapshot) as connection:
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            (revision,) = connection.execute("SELECT * FROM alembic_version").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise UsageError(f"the backup's database is damaged ({verdict}); nothing was changed")
    if revision > REVISION:
        raise UsageError("the backup was written by a later ocupipe; upgrade this one")
    return snapshot, extras


def _check_places(backup: Path, config: Config, config_file: Path, extras: Mapping[Path, Path]) -> None:
    check_place(config.database)
    if lies_in(config.database, backup) or lies_in(backup, config.store_folder):
        raise UsageError("a backup is restored from outside itself and the store; say where to with --config FILE")
    with suppress(UsageError):
        if config_file.exists() and load_config(config_file).database == config.database:
            return
    # A trial in another folder must not reach, through the config's absolute paths, into the clinic that is in use.
    in_use = {config.database: config.database.exists(), config.store_folder: not Vault(config.store_folder).away}
    taken = [place for place, used in in_use.items() if used]
    taken += [place for file, place in extras.items() if place.is_file() and sha256_of(place) != sha256_of(file)]
    if outside := [place for place in taken if not lies_in(place, config.base)]:
        raise UsageError(
            f"the backup's config names {outside[0]}, which another clinic may be using; restore "
            "over that clinic's config, or move it away"
        )


def _close_down(file: Path) -> tuple[Erasures, list[Account] | None]:
    """Make sure that no program has the database open. Returns its erasures and accounts, if it can be read."""
    if not file.exists():
        return Erasures(), None
    with closing(sqlite3.connect(file, 2, isolation_level=None)) as connection:
        try:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            return Erasures.read(connection), read_accounts(connection)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise UsageError(
                    f"another program has {file} open; stop `ocupipe serve` and any other, and repeat"
                ) from None
    return Erasures(), None


def _set_aside(path: Path, target: Path) -> None:
    if path.exists():
        make_private_folders(target.parent)
        shutil.move(path, target)


def _take_over(config: Config, erased: Erasures, accounts: list[Account] | None) -> None:
    with open_database(config) as database:
        vault, declared = claim_store(database, config, may_be_new=True), Declarations(config)
        with database.writing() as connection:
            adopt(connection, declared)
            hold_after_restore(connection)
            carry_over_accounts(connection, accounts)
            if doomed := erased.carry_over(connection):
                erase_captures(connection, vault, doomed)
        finish_deriving(database)
        if is_unscrubbed(database):
            scrub(database)
