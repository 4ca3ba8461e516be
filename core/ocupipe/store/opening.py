"""Opens a config's database at the current schema, and makes it follow the settings of its own config."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from ocupipe.config import Config, load_config
from ocupipe.errors import UsageError
from ocupipe.files import relative_path
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.plugin.registry import Registry
from ocupipe.plugin.thresholds import configured_quantities
from ocupipe.store.database import Database, fetch_value
from ocupipe.store.derived import derive_all_later, finish_deriving
from ocupipe.store.file_store import FileStore
from ocupipe.store.migrations.completion import complete_upgrade
from ocupipe.store.outputs import added_outputs, write_outputs
from ocupipe.store.settings import (
    config_file,
    config_problem,
    note_refused_config,
    set_config_file,
    store_settings,
    stored_settings,
)
from ocupipe.store.sources import camera_aliases, source_changes, write_sources


class Declarations:
    """What a config and its plugins declare. A plugin that is missing or broken does not stop a reader."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.registry = Registry([folder for folder in config.plugin_dirs if folder.is_dir()])
        self.registry.problems += [f"there is no folder {each}" for each in config.plugin_dirs if not each.is_dir()]
        self.catalogue = configured_quantities(config, self.registry)

    def settings(self, stored: ClinicSettings) -> ClinicSettings:
        """Stored results outlast their plugin, and a plugin that fails to load today must not remove their flags."""
        ours, known = self.catalogue, stored.catalogue
        rules = ours.rules
        if self.registry.problems:
            rules += tuple(rule for rule in known.rules if rule.key not in {each.key for each in ours.rules})
        former = {name: quantity for name, quantity in known.quantities.items() if name not in ours.quantities}
        outline_quantities = {
            name: tuple(quantity.name for measurer in modality.own_measurers for quantity in measurer.quantities)
            for name, modality in self.registry.subjects.items()
        }
        return ClinicSettings(
            QuantityCatalogue({**known.subjects, **ours.subjects}, {**ours.quantities, **former}, rules),
            camera_aliases(self.config),
            {**stored.outline_quantities, **outline_quantities},
        )

    def unknown_output(self) -> str | None:
        """Return the problem, if the config names an output that no plugin provides."""
        installed = {plugin.name for plugin in self.registry if plugin.kind == "output"}
        missing = [entry.use for entry in self.config.outputs if entry.use not in installed]
        return f"there is no output called {missing[0]!r}" if missing and not self.registry.problems else None


class PendingChanges:
    """What would have to change for the database to follow a config."""

    def __init__(self, connection: Connection, declared: Declarations) -> None:
        self._stored = stored_settings(connection)
        self._settings = declared.settings(self._stored)
        self._sources = source_changes(connection, declared.config)
        self._outputs = added_outputs(connection, declared.config, declared.registry)
        self._problem = None if config_problem(connection) else declared.unknown_output()

    @property
    def affect_results(self) -> bool:
        return self._settings != self._stored or any(change.affects_results for change in self._sources)

    @property
    def exist(self) -> bool:
        return self._settings != self._stored or bool(self._sources or self._outputs or self._problem)

    def write(self, connection: Connection) -> None:
        if self._settings != self._stored:
            store_settings(connection, self._settings)
        write_sources(connection, self._sources)
        write_outputs(connection, self._outputs)
        if self._problem:
            note_refused_config(connection, self._problem)
        if self.affect_results:
            derive_all_later(connection)


def open_database(config: Config, *, create: bool = False) -> Database:
    database = Database(config.database, create=create)
    try:
        database.migrate(partial(_after_migration, config))
    except BaseException:
        database.close()
        raise
    return database


def _after_migration(opener: Config, connection: Connection, former_revision: str | None) -> None:
    declared = Declarations(_own_config(connection, opener))
    adopt(connection, declared)
    store_settings(connection, stored_settings(connection))  # a migration drops the view `results`
    complete_upgrade(connection, declared.config, declared.registry, former_revision)


def _own_config(connection: Connection, opener: Config) -> Config:
    """Whichever config opens a database first after an upgrade, the results follow the clinic's own."""
    if not belongs_to(connection, opener):
        with suppress(UsageError):
            if (own := load_config(_own_file(connection, opener))).database == opener.database:
                return own
    return opener


def belongs_to(connection: Connection, config: Config) -> bool:
    """Whether this is the config that the daemon last ran with, or that one no longer exists."""
    own = _own_file(connection, config)
    return not own.is_file() or (config.source.file is not None and own.samefile(config.source.file))


def _own_file(connection: Connection, config: Config) -> Path:
    return config.database.parent / config_file(connection)


def adopt(connection: Connection, declared: Declarations) -> None:
    """Make this the database's own config, as the daemon does."""
    config = declared.config
    if config.source.file:
        set_config_file(connection, relative_path(Path(os.path.abspath(config.source.file)), config.database.parent))
    PendingChanges(connection, declared).write(connection)


def follow(database: Database, declared: Declarations) -> None:
    """Bring every result into line with the config, in steps that let other writers in. It resumes if interrupted."""
    with database.reading() as connection:
        needed = PendingChanges(connection, declared).exist
    if needed:
        with database.writing() as connection:
            PendingChanges(connection, declared).write(connection)
    finish_deriving(database)


def claim_store(database: Database, config: Config, *, may_be_new: bool = False) -> FileStore:
    """Return the config's file store, once it is known to be present and to belong to this database."""
    with database.reading() as connection:
        has_images = fetch_value(connection, "SELECT 1 FROM images LIMIT 1")
    files = FileStore(config.store_folder)
    files.claim(config.database, may_be_new=may_be_new or not has_images)
    return files
