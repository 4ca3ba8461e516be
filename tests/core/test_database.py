import os
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ocupipe import Photo, UsageError
from ocupipe.config import Config
from ocupipe.store import database as module
from ocupipe.store.database import Database
from ocupipe.store.opening import open_database
from ocupipe.store.schema import REVISION, metadata
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.images import retina, rgb


def opened(file):
    return open_database(Config(database=file), create=True)


def test_the_migrations_build_the_schema_that_the_code_uses(tmp_path):
    with (
        opened(tmp_path / ("odd ?#% name.db" if os.name == "posix" else "odd #% name.db")) as database,
        database.reading() as connection,
    ):
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, metadata)) == (REVISION, [])
        assert connection.exec_driver_sql("PRAGMA foreign_keys").scalar() == 1
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_every_built_in_measurement_is_a_column_of_the_view(tmp_path, shipped):
    with opened(tmp_path / "a.db") as database, database.reading() as connection:
        columns = set(connection.exec_driver_sql("SELECT * FROM results").keys())
    for pixels in (retina(), rgb(synthetic_eye())):
        names = {measurement.name for measurement in shipped.ready("auto").method.measure(Photo(pixels)).measurements}
        assert names | {name.replace("_px", "_mm") for name in names} <= columns


@pytest.mark.parametrize(
    ("script", "phrase"),
    [
        ("CREATE TABLE bills (amount)", "some other program's"),
        ("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('9999')", "a later ocupipe"),
    ],
)
def test_a_database_that_is_not_ours_to_change_is_refused(tmp_path, script, phrase):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript(script)
    with pytest.raises(UsageError, match=phrase):
        opened(tmp_path / "a.db")


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (tmp_path / "a.db").write_text("notes " * 100)
    with pytest.raises(UsageError, match="not a database"):
        opened(tmp_path / "a.db")
    assert (tmp_path / "a.db").read_text() == "notes " * 100


def test_a_database_on_a_network_share_is_refused(tmp_path, monkeypatch):
    share = SimpleNamespace(mountpoint=str(tmp_path / "nas"), fstype="cifs", opts="rw")
    mounts = [*module.psutil.disk_partitions(all=True), share]
    monkeypatch.setattr(module.psutil, "disk_partitions", lambda all: mounts)
    with pytest.raises(UsageError, match="network share"):
        Database(tmp_path / "nas/a.db", create=True)
    Database(tmp_path / "nasal/a.db", create=True).close()
    assert not (tmp_path / "nas").exists()
