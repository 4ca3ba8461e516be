"""Checks the database, the store and what is derived, and repairs what can be repaired."""

from __future__ import annotations

import hashlib
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import exists, select, update

from ocupipe.engine.outcome import Artifact
from ocupipe.files import sha256_of
from ocupipe.progress import track
from ocupipe.records.forgetting import is_unscrubbed, scrub
from ocupipe.records.reading import Records
from ocupipe.records.stored_images import CameraFiles
from ocupipe.store.database import Database
from ocupipe.store.derived import captures_after, refresh, remove_strays
from ocupipe.store.schema import images
from ocupipe.store.vault import STORED_FILES, Vault, hash_in, name_of


@dataclass(frozen=True)
class Fault:
    what: str
    repaired: bool = False


def verify(records: Records, *, repair: bool) -> Iterator[Fault]:
    """The daemon may go on running. Without `repair`, nothing is changed."""
    damage = list(_check_database(records))
    yield from damage
    if not damage:  # writing to a damaged file would spread the damage
        if wrong := derived_faults(records.database, repair=repair):
            yield Fault(
                f"what is derived for {len(wrong)} capture(s) or patient(s) did not follow from the record", repair
            )
        yield from _check_store(records, repair)
        if is_unscrubbed(records.database):
            if repair:
                scrub(records.database)
            yield Fault("an erasure was not finished", repair)


def _check_database(records: Records) -> Iterator[Fault]:
    cure = "put back a backup with `ocupipe restore`"
    with closing(records.database.connect()) as connection:
        try:
            for (line,) in connection.execute("PRAGMA integrity_check(10)"):
                if line != "ok":
                    yield Fault(f"the database is damaged ({' '.join(line.split())}); {cure}")
            for table, parent in {(row[0], row[2]) for row in connection.execute("PRAGMA foreign_key_check")}:
                if table not in ("current_results", "listed_results"):  # derived, and so repaired here
                    yield Fault(f"rows of {table} refer to rows of {parent} that are gone; {cure}")
        except sqlite3.DatabaseError as error:
            yield Fault(f"the database is damaged ({error}); {cure}")


def derived_faults(database: Database, *, repair: bool) -> set[object]:
    """The captures and patients for which a rebuild gives something else than is stored."""
    wrong: set[object] = set()
    last = 0
    while True:
        with database.writing() as connection:
            if last == 0:
                wrong |= remove_strays(connection)
            ids = captures_after(connection, last)
            wrong |= refresh(connection, ids)
            more = ids and captures_after(connection, last := ids[-1])
            if not repair:
                connection.rollback()
        if not more:
            return wrong
        time.sleep(0.005)  # so that a waiting writer gets its turn


def _check_store(records: Records, repair: bool) -> Iterator[Fault]:
    bad: dict[str, dict[str, str]] = defaultdict(dict)
    page = f"SELECT name, sha256 FROM ({STORED_FILES}) WHERE sha256 >= ?1 AND sha256 < ?1 || 'g'"
    # In parts: a query left open for hours would keep SQLite from trimming its log.
    for start in track([f"{byte:02x}" for byte in range(256)], "Checking the store"):
        with records.database.reading() as connection:
            rows = connection.exec_driver_sql(page, (start,)).all()
        for name, sha256 in rows:
            if state := _state(records.vault, name):
                bad[sha256][name] = state
    cameras = CameraFiles(records)
    for sha256, states in bad.items():
        left = _repair(records, cameras, sha256, set(states)) if repair else set(states)
        owners = ", ".join(
            str(row["id"]) for row in records.query("SELECT id FROM captures WHERE sha256 = ?", [sha256])
        )
        for name, state in states.items():
            what = "the original" if name == name_of(sha256) else "a drawing"
            yield Fault(f"{what} of capture {owners} is {state} ({records.vault.root / name})", name not in left)


def _state(vault: Vault, name: str) -> str | None:
    try:
        return None if sha256_of(vault.root / name) == hash_in(name) else "damaged"
    except FileNotFoundError:
        return "missing"
    except OSError as error:
        return f"unreadable: {error.strerror}"


def _repair(records: Records, cameras: CameraFiles, sha256: str, names: set[str]) -> set[str]:
    """Returns those of an image's files that could not be made again."""
    from ocupipe.records.redrawing import redraw

    own = name_of(sha256)
    data = cameras.read(sha256) if _state(records.vault, own) else records.vault.read(own)
    if data is None:
        return names
    made = {own: data} | (redraw(records, sha256, data) if names - {own} else {})
    with records.database.writing() as connection:
        if not connection.scalar(select(exists().where(images.c.sha256 == sha256))):
            return set()  # it was forgotten meanwhile
        for name in names & made.keys():
            content = made[name]
            if hashlib.sha256(content).hexdigest() == hash_in(name):
                records.vault.replace(name, content)
                continue
            new = records.vault.put(Artifact(content, Path(name).suffix))
            connection.exec_driver_sql(
                "UPDATE analyses SET artifacts = replace(artifacts, ?, ?) WHERE sha256 = ?", (name, new, sha256)
            )
            connection.execute(
                update(images).where(images.c.sha256 == sha256, images.c.preview == name).values(preview=new)
            )
            (records.vault.root / name).unlink(missing_ok=True)
    return names - made.keys()
