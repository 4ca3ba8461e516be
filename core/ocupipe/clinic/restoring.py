"""Restores a clinic from a backup, and keeps what came after the backup wherever the present clinic can be read.

The new database is prepared from scratch copies of both, and then takes the present one's place in a single step.
Whatever work either copy holds and the result does not is listed, however it came to be left out.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from ocupipe.clinic.backup import MANIFEST, STORE, copy_private, copy_store
from ocupipe.clinic.recovering import recover_images
from ocupipe.config import Config, load_config
from ocupipe.errors import UsageError
from ocupipe.files import lies_in, make_private_folders, sha256_of
from ocupipe.model.people import Actor
from ocupipe.plugin.output import check_connections
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.store import lineage, merging
from ocupipe.store.audit import add_entries
from ocupipe.store.daemon_lock import sole_daemon
from ocupipe.store.database import Database, check_place
from ocupipe.store.derived import derive_all_later, derive_without_captures, finish_deriving
from ocupipe.store.erasure import is_unscrubbed, scrub
from ocupipe.store.file_store import FileStore
from ocupipe.store.opening import Declarations, adopt, open_database
from ocupipe.store.outbox import hold_after_restore
from ocupipe.store.register import make_register_views
from ocupipe.store.salvage import DatabaseCopy, check_not_in_use, copy_snapshot, salvage
from ocupipe.store.settings import store_settings, stored_settings
from ocupipe.store.snapshots import check_snapshot, image_files

_ASIDE = "before-restore-"
_DATABASE_SUFFIXES = ("", "-wal", "-shm")
_UNKNOWN = (
    "any grading, correction, follow-up, delivery, erasure or change to an account that came after the backup. "
    "Erase patients and remove accounts again where that is needed"
)


@dataclass
class Restored:
    config: Config
    aside: Path | None = None
    """The folder that holds what was replaced."""
    faults: list[str] = field(default_factory=list)
    """The files that neither the backup nor the present store has."""
    lost: list[str] = field(default_factory=list)
    """What could not be kept."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Combined:
    database: DatabaseCopy
    is_up_to_date: bool
    """Whether it certainly holds everything that happened in the clinic, including everything that was sent."""
    origins: Mapping[str, lineage.Origin]
    """The origin of each image that either copy knew."""


def folders_set_aside(config: Config) -> list[Path]:
    return sorted(config.database.parent.glob(f"{_ASIDE}*"))


def restore(backup: Path, config_file: Path) -> Restored:
    """`config_file` is where the clinic's config is to be, whether or not there is one now."""
    base = Path(os.path.abspath(config_file)).parent
    snapshot, setup_files = _contents(backup, base, config_file)
    config = load_config(
        next((file for file in setup_files if setup_files[file] == config_file), config_file), base=base
    )
    _check_places(backup, config, config_file, setup_files)
    folder = config.database.parent
    with (
        sole_daemon(config.database),
        tempfile.TemporaryDirectory(prefix=f"{_ASIDE}unfinished-", dir=folder) as scratch,
    ):
        files = FileStore(config.store_folder)
        had_files = not files.is_empty
        files.claim(config.database, may_be_new=True)
        aside, restored = folder / f"{_ASIDE}{datetime.now():%Y%m%d-%H%M%S-%f}", Restored(config)
        backed_up = copy_snapshot(snapshot, Path(scratch, "backup.db"))
        present = _copy_present(config.database, aside, Path(scratch, "present.db"), backed_up.revision)
        same_clinic = present is not None and lineage.is_same_clinic(present, backed_up)
        same_store = same_clinic or _store_fits(files, snapshot, if_no_files=present is None)
        had_clinic = had_files or (present is None and config.database.exists())
        restored.notes += _put_back_setup(backup, setup_files, config, config_file, aside, keep_changes=same_clinic)
        config = restored.config = load_config(config_file)

        _migrate(backed_up, config, backup / STORE)
        present = present and _migrate_if_possible(present, config)
        if present and same_clinic:
            combined = _combine(present, backed_up, restored)
        else:
            combined = _replace(present, backed_up, restored, had_clinic=had_clinic)
        _finish_database(combined, config)
        if had_files and not same_store:
            _move_store(files, aside / STORE)
            files.claim(config.database, may_be_new=True)
        restored.faults = copy_store(combined.database.file, FileStore(backup / STORE), files)
        for suffix in _DATABASE_SUFFIXES[1:]:
            Path(f"{config.database}{suffix}").unlink(missing_ok=True)
        combined.database.file.replace(config.database)
        recovered = recover_images(config, combined.origins, backup / STORE, aside / STORE, take_in=same_store)
    restored.lost += recovered.lost
    restored.notes += recovered.notes
    restored.aside = aside if aside.exists() else None
    return restored


def _contents(backup: Path, base: Path, config_file: Path) -> tuple[Path, dict[Path, Path]]:
    """The backup's database, and the place of its config and of each file of its plugins and models."""
    try:
        manifest = json.loads((backup / MANIFEST).read_bytes())
        snapshot = backup / manifest["database"]
        setup_files = {backup / name: base / place for name, place in manifest["files"].items()}
        setup_files[backup / manifest["config"]] = config_file
    except FileNotFoundError:  # the first release backed up only the database and the store
        snapshot, setup_files = backup / load_config(config_file, required=True).database.name, {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{backup / MANIFEST} is damaged") from None
    if lacking := [file for file in (snapshot, *setup_files) if not file.is_file()]:
        raise UsageError(f"{backup} is not a finished backup: it lacks {lacking[0].name}")
    check_snapshot(snapshot)
    return snapshot, setup_files


def _check_places(backup: Path, config: Config, config_file: Path, setup_files: Mapping[Path, Path]) -> None:
    check_place(config.database)
    if lies_in(config.database, backup) or lies_in(backup, config.store_folder):
        raise UsageError("a backup is restored from outside itself and the store; say where to with --config FILE")
    with suppress(UsageError):
        if config_file.exists() and load_config(config_file).database == config.database:
            return
    # A trial in another folder must not reach into the clinic that is in use, through the config's absolute paths.
    in_use = {
        config.database: config.database.exists(),
        config.store_folder: not FileStore(config.store_folder).missing,
    }
    taken = [place for place, used in in_use.items() if used] + list(_changed(setup_files).values())
    if outside := [place for place in taken if not lies_in(place, config.base)]:
        raise UsageError(
            f"the backup's config names {outside[0]}, which another clinic may be using; restore "
            "over that clinic's config, or move it away"
        )


def _changed(setup_files: Mapping[Path, Path]) -> dict[Path, Path]:
    return {
        file: place for file, place in setup_files.items() if place.is_file() and sha256_of(place) != sha256_of(file)
    }


def _copy_present(database: Path, aside: Path, target: Path, likely_revision: str) -> DatabaseCopy | None:
    """Put an exact copy of the present database aside, and salvage it. Return None if it is missing or unreadable."""
    if not database.exists():
        return None
    check_not_in_use(database)
    for suffix in _DATABASE_SUFFIXES:
        if (file := Path(f"{database}{suffix}")).exists():
            copy_private(file, aside / file.name)
    return salvage(database, target, likely_revision)


def _store_fits(files: FileStore, snapshot: Path, *, if_no_files: bool) -> bool:
    """Whether the present store is of the backup's clinic, where the present database does not say so."""
    shared = [(files.root / name).exists() for name in image_files(snapshot)]
    return any(shared) if shared else if_no_files


def _move_store(files: FileStore, target: Path) -> None:
    """The folder itself stays, because it may be a mount point."""
    make_private_folders(target)
    for entry in list(files.root.iterdir()):
        shutil.move(entry, target / entry.name)


def _put_back_setup(
    backup: Path,
    setup_files: Mapping[Path, Path],
    config: Config,
    config_file: Path,
    aside: Path,
    *,
    keep_changes: bool,
) -> Iterator[str]:
    """Put back the missing files of the config, its plugins and its models, and yield a note on each changed one."""
    changed = _changed(setup_files)
    for file, place in setup_files.items():
        if not place.is_file():
            copy_private(file, place)
    keep = keep_changes and bool(changed) and _can_run(config_file, config)
    for file, place in changed.items():
        if keep:
            yield f"{place} has changed since the backup, and was kept. The earlier one is {file}."
        else:
            target = aside / (config_file.name if place == config_file else file.relative_to(backup))
            make_private_folders(target.parent)
            shutil.move(place, target)
            copy_private(file, place)
            yield f"{place} was replaced by the backup's."


def _can_run(config_file: Path, backed_up: Config) -> bool:
    """Whether the present config is valid, and uses the same database and store as the backup's."""
    try:
        config = load_config(config_file)
        catalogue = PipelineCatalogue(config)
        check_connections(config, catalogue)
        for name in {name for camera in config.sources.values() for name in camera.pipeline}:
            catalogue.ready(name)
    except UsageError:
        return False
    return (config.database, config.store_folder) == (backed_up.database, backed_up.store_folder)


def _migrate(copy: DatabaseCopy, config: Config, store: Path) -> None:
    open_database(config.model_copy(update={"database": copy.file, "store": store})).close()


def _migrate_if_possible(present: DatabaseCopy, config: Config) -> DatabaseCopy | None:
    try:
        _migrate(present, config, config.store_folder)
    except Exception:  # rows that were salvaged in part can upset a migration in any way
        return None
    return present


def _combine(present: DatabaseCopy, backed_up: DatabaseCopy, restored: Restored) -> _Combined:
    """For two states of one clinic."""
    merging.share_salt(present, backed_up)
    diverged = lineage.have_diverged(present, backed_up)
    is_behind = not diverged and lineage.is_newer(backed_up, present)
    newer, older = (backed_up, present) if is_behind else (present, backed_up)
    deleted = {} if diverged or newer.damaged_tables else lineage.deleted_since(newer, older)
    merging.repeat_erasures(newer, older, same_history=not diverged)
    origins = lineage.origins_in(older) | lineage.origins_in(newer)
    newer_work, added = lineage.work_in(newer), 0
    if diverged:
        older_work = lineage.work_in(older)
        kept, other = (
            (present, backed_up)
            if len(newer_work) > len(older_work) or newer_work.keys() >= older_work.keys()
            else (backed_up, present)
        )
        merging.add_staff_history(kept, other, with_accounts=other is present)
        which = "the present one" if kept is present else "the backup's"
        restored.notes.append(f"The two databases have different histories, so {which} was kept: it holds more work.")
    else:
        kept, added = newer, merging.add_lost_rows(newer, older)
        older_work = lineage.work_in(older)
        restored.notes.append(_merge_note(added, is_behind=is_behind))
    merging.make_consistent(kept)
    remaining = lineage.work_in(kept)
    lost = [description for key, description in (older_work | newer_work).items() if key not in remaining]
    lost += [
        f"{count} row(s) of the table {table}, which were added after the backup and then deleted"
        for table, count in deleted.items()
    ]
    if not is_behind and (damaged := sorted(present.damaged_tables - merging.DISPOSABLE_TABLES)):
        lost.append(f"rows of the damaged table(s) {', '.join(damaged)}. Those may have held {_UNKNOWN}")
    restored.lost += lost
    return _Combined(kept, kept is present and not added and not lost, origins)


def _merge_note(added: int, *, is_behind: bool) -> str:
    if is_behind:
        return "The backup is newer than the database that was here."
    put_back = f"{added} lost row(s) were put back." if added else "It had lost nothing that the backup holds."
    return f"The present database was kept, with the work that came after the backup. {put_back}"


def _replace(
    present: DatabaseCopy | None, backed_up: DatabaseCopy, restored: Restored, *, had_clinic: bool
) -> _Combined:
    """For a present database that is missing, unreadable, new, or of another clinic."""
    origins = {}
    if present:
        merging.repeat_erasures(present, backed_up, same_history=False)
        origins = lineage.origins_in(present)
        restored.lost += lineage.work_in(present).values()
    merging.make_consistent(backed_up)
    if had_clinic:
        state = "is not the one that was backed up" if present else "is missing or cannot be read"
        restored.lost.append(f"the database that was here {state}, so nothing is known of {_UNKNOWN}")
    else:
        restored.notes.append(f"No earlier clinic was here, so nothing is known of {_UNKNOWN}.")
    return _Combined(backed_up, False, origins)


def _finish_database(combined: _Combined, config: Config) -> None:
    with Database(combined.database.file) as database:
        with database.writing() as transaction:
            adopt(transaction, Declarations(config))
            store_settings(transaction, stored_settings(transaction))  # this makes the view `results`
            make_register_views(transaction)
            derive_all_later(transaction)
        finish_deriving(database)
        with database.writing() as transaction:
            derive_without_captures(transaction)
            if not combined.is_up_to_date:
                hold_after_restore(transaction)
            add_entries(transaction, Actor.at_terminal(), "changed", lineage.RESTORED_A_BACKUP)
        if is_unscrubbed(database):
            scrub(database)
