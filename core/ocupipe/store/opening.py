"""Opens a config's database: at the present schema, and following the settings of the config that it belongs to."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, update

from ocupipe.config import Config, load_config
from ocupipe.errors import UsageError
from ocupipe.files import relative_path
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.plugin.registry import Registry
from ocupipe.plugin.thresholds import configured_quantities
from ocupipe.progress import track
from ocupipe.store.claims import set_content_claims
from ocupipe.store.database import Database
from ocupipe.store.derived import derive_all_later, derive_some, finish_deriving
from ocupipe.store.outputs import outputs_joining, write_outputs
from ocupipe.store.schema import clinic
from ocupipe.store.sources import camera_aliases, changes_results, source_changes, write_sources
from ocupipe.store.terms import Terms, store_terms, stored_terms
from ocupipe.store.vault import Vault


def open_database(config: Config, *, create: bool = False) -> Database:
    database = Database(config.database, create=create)
    try:
        database.migrate(partial(_derive_after_migration, config))
    except BaseException:
        database.close()
        raise
    return database


def _derive_after_migration(config: Config, connection: Connection) -> None:
    config = _own_config(connection, config)
    declared, vault = Declarations(config), Vault(config.store_folder)
    adopt(connection, declared)
    # An earlier release read less from headers, and nothing from one whose analysis failed.
    with_headers = """
        SELECT id, sha256 FROM captures WHERE id IN (SELECT capture_id FROM claims WHERE origin = 'header')
        OR id IN (SELECT capture_id FROM outcomes WHERE status IN ('failed', 'pending'))
    """
    for capture_id, sha256 in connection.exec_driver_sql(with_headers).all():
        with suppress(OSError):
            start = sha256 and vault.start_of(sha256)
            if start and (claims := declared.registry.identity.from_content(start)):
                set_content_claims(connection, capture_id, claims)
    derive_all_later(connection)
    for _ in track(iter(lambda: derive_some(connection), None), "Upgrading the database"):
        pass


def _own_config(connection: Connection, opener: Config) -> Config:
    """Whichever config opens a database first after an upgrade, the results follow the clinic's own."""
    if not belongs_to(connection, opener):
        with suppress(UsageError):
            if (own := load_config(_own_file(connection, opener))).database == opener.database:
                return own
    return opener


class Declarations:
    """What a config's plugins declare. One that is missing or broken harms no reader."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.registry = Registry([folder for folder in config.plugin_dirs if folder.is_dir()])
        self.registry.problems += [f"there is no folder {each}" for each in config.plugin_dirs if not each.is_dir()]
        self.quantity_catalogue = configured_quantities(config, self.registry)


class Following:
    """What would have to change for the database to follow a config."""

    def __init__(self, connection: Connection, declared: Declarations) -> None:
        self._stored, ours = stored_terms(connection), declared.quantity_catalogue
        known = self._stored.quantity_catalogue
        # Stored results outlast their plugin, and one that fails to load today must not unflag them.
        keys = {rule.key for rule in ours.rules}
        rules = ours.rules + tuple(rule for rule in known.rules if declared.registry.problems and rule.key not in keys)
        quantities = {
            **ours.quantities,
            **{n: each for n, each in known.quantities.items() if n not in ours.quantities},
        }
        quantity_catalogue = QuantityCatalogue({**known.subjects, **ours.subjects}, quantities, rules)
        self._terms = Terms(quantity_catalogue, camera_aliases(declared.config))
        self._sources = source_changes(connection, declared.config)
        self._outputs = outputs_joining(connection, declared.config, declared.registry)

    @property
    def changes_results(self) -> bool:
        return self._terms != self._stored or any(changes_results(*change) for change in self._sources)

    @property
    def changes_anything(self) -> bool:
        return self._terms != self._stored or bool(self._sources or self._outputs)

    def write(self, connection: Connection) -> None:
        if self._terms != self._stored:
            store_terms(connection, self._terms)
        write_sources(connection, self._sources)
        write_outputs(connection, self._outputs)
        if self.changes_results:
            derive_all_later(connection)


def belongs_to(connection: Connection, config: Config) -> bool:
    """Whether this is the config that the daemon last ran with, or that one is gone."""
    own = _own_file(connection, config)
    return not own.is_file() or (config.source.file is not None and own.samefile(config.source.file))


def _own_file(connection: Connection, config: Config) -> Path:
    return config.database.parent / str(connection.exec_driver_sql("SELECT config_file FROM clinic").scalar_one())


def adopt(connection: Connection, declared: Declarations) -> None:
    """Make this the database's own config, as the daemon does."""
    config = declared.config
    if config.source.file:
        own = relative_path(Path(os.path.abspath(config.source.file)), config.database.parent)
        connection.execute(update(clinic).values(config_file=own))
    Following(connection, declared).write(connection)


def follow(database: Database, declared: Declarations) -> None:
    """Bring every result into line with the config, in steps that let other writers in. It resumes if cut short."""
    with database.reading() as connection:
        needed = Following(connection, declared).changes_anything
    if needed:
        with database.writing() as connection:
            Following(connection, declared).write(connection)
    finish_deriving(database)


def claim_store(database: Database, config: Config, *, may_be_new: bool = False) -> Vault:
    """The config's store, once it is known to be there and to be this database's."""
    with database.reading() as connection:
        empty = connection.exec_driver_sql("SELECT 1 FROM images LIMIT 1").first() is None
    vault = Vault(config.store_folder)
    vault.claim(config.database, may_be_new=may_be_new or empty)
    return vault
