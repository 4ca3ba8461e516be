"""Matches the config's folders and callers with the stored sources, wherever the clinic or a share has moved to."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import Connection, insert, update

from ocupipe.config import Config, Folder, caller_name
from ocupipe.model.identity import printable
from ocupipe.store.database import fetch, fetch_value
from ocupipe.store.derived import derive_all_later, remove_captures
from ocupipe.store.schema.images import sources

_PREDECESSOR = """
SELECT c.source_id FROM captures c JOIN sources s ON s.id = c.source_id
WHERE c.sha256 = ? AND c.path = ? AND s.retired_after < ? AND s.path IS NOT NULL AND c.written_bytes > 0
AND NOT EXISTS (SELECT 1 FROM outcomes o WHERE o.capture_id = c.id AND o.status IN ('rejected', 'skipped'))
"""


@dataclass(frozen=True)
class Source:
    """A watched folder, or a DICOM caller if it has no `path`."""

    id: int = 0
    name: str | None = None
    path: str | None = None
    own_camera: str = ""
    camera: str = ""
    mm_per_pixel: float | None = None
    left_of_frame: str | None = None
    retired_after: int | None = None
    root_mark: str | None = None
    last_scan_at: str | None = None
    last_arrival_at: str | None = None
    problem: str | None = None


class SourceChange(NamedTuple):
    stored: Source | None
    """None for a source that is to be added."""
    wanted: Source

    @property
    def affects_results(self) -> bool:
        if self.stored is None:
            return False
        return any(
            getattr(self.stored, name) != getattr(self.wanted, name)
            for name in ("camera", "mm_per_pixel", "left_of_frame")
        )


def stored_sources(connection: Connection) -> list[Source]:
    return [Source(*row) for row in fetch(connection, f"SELECT {', '.join(vars(Source()))} FROM sources")]


def camera_aliases(config: Config) -> dict[str, str]:
    """Return each other name of a camera with its main name. A folder's path may be written as in the config."""
    return {
        spelling: name
        for name, others in config.cameras.items()
        for other in others
        for spelling in (other, printable(os.path.abspath(config.base / other)))
    }


def source_changes(connection: Connection, config: Config) -> list[SourceChange]:
    """Return what must change for the stored sources to be those of the config."""
    every = stored_sources(connection)
    changes = [*_folder_changes(every, config), *_caller_changes(every, config)]
    newest, matched = max((each.id for each in every), default=0), [change.stored for change in changes]
    for stored in (each for each in every if each not in matched):
        retiring = stored.path is not None and stored.retired_after is None
        changes.append(SourceChange(stored, replace(stored, retired_after=newest) if retiring else stored))
    aliases = camera_aliases(config)
    named = [
        SourceChange(stored, replace(wanted, camera=aliases.get(wanted.own_camera, wanted.own_camera)))
        for stored, wanted in changes
    ]
    return [change for change in named if change.stored != change.wanted]


def _folder_changes(every: Sequence[Source], config: Config) -> Iterator[SourceChange]:
    for folder, stored in zip(config.folders, _match(every, config), strict=True):
        path = printable(str(folder.path))
        wanted = replace(
            stored or Source(),
            name=config.source_name(folder),
            path=path,
            own_camera=folder.camera or path,
            mm_per_pixel=folder.mm_per_pixel,
            left_of_frame=folder.left_of_frame,
            retired_after=None,
        )
        if stored and stored.path != path:
            wanted = replace(wanted, root_mark=None, problem=None)
        yield SourceChange(stored, wanted)


def _caller_changes(every: Sequence[Source], config: Config) -> Iterator[SourceChange]:
    for title, caller in config.callers.items():
        stored = next((each for each in every if each.name == caller_name(title)), None)
        wanted = replace(
            stored or Source(),
            name=caller_name(title),
            own_camera=caller.camera or title,
            mm_per_pixel=caller.mm_per_pixel,
            left_of_frame=caller.left_of_frame,
        )
        yield SourceChange(stored, wanted)


def _match(every: Sequence[Source], config: Config) -> list[Source | None]:
    """By name; else by path; else, for a source that has no name yet, by the end of its path."""

    def by_name(folder: Folder, source: Source) -> bool:
        return source.name == config.source_name(folder)

    def by_path(folder: Folder, source: Source) -> bool:
        return source.path == printable(str(folder.path))

    def by_ending(folder: Folder, source: Source) -> bool:
        return source.name is None and (source.path or "").replace("\\", "/").endswith(f"/{config.source_name(folder)}")

    matches: list[Source | None] = [None] * len(config.folders)
    for is_same in (by_name, by_path, by_ending):
        for index, folder in enumerate(config.folders):
            found = [each for each in every if each.path and each not in matches and is_same(folder, each)]
            if matches[index] is None and len(found) == 1:
                matches[index] = found[0]
    return matches


def write_sources(connection: Connection, changes: Iterable[SourceChange]) -> None:
    for stored, wanted in changes:
        values = {name: value for name, value in vars(wanted).items() if name != "id"}
        if stored is None:
            connection.execute(insert(sources).values(namings=[], **values))
            continue
        connection.execute(update(sources).where(sources.c.id == stored.id).values(values))
        if wanted.left_of_frame != stored.left_of_frame:
            # Only the captures that had no setting take the new one. The others must not change their eyes.
            sql = "UPDATE captures SET left_of_frame = ? WHERE source_id = ? AND left_of_frame IS NULL"
            fetch(connection, sql, wanted.left_of_frame, stored.id)


def set_source_state(connection: Connection, source_id: int, state: Mapping[str, str | None]) -> None:
    """Update any of `problem`, `last_scan_at`, `last_arrival_at` and `root_mark`."""
    connection.execute(update(sources).where(sources.c.id == source_id).values(dict(state)))


def namings_of(connection: Connection, source_id: int) -> list[dict[str, object]]:
    """Return each setting that the source's file names were read with, the current one last."""
    return list(json.loads(fetch_value(connection, "SELECT namings FROM sources WHERE id = ?", source_id)))


def set_namings(connection: Connection, source_id: int, namings: Sequence[object]) -> None:
    fetch(connection, "UPDATE sources SET namings = ? WHERE id = ?", json.dumps(namings), source_id)


def find_predecessor(connection: Connection, source_id: int, path: str, sha256: str | None) -> int | None:
    """Return a folder that has moved here: it left the config before this one came, and had this image at `path`."""
    found: int | None = fetch_value(connection, _PREDECESSOR, sha256, path, source_id)
    return found


def take_over(connection: Connection, source_id: int, predecessor: int) -> None:
    """Give a source the captures and namings of the source that it used to be. Its file names are then read again."""
    # Files without content could not be recognised in their new place.
    empty = fetch(
        connection, "SELECT id FROM captures WHERE source_id = ? AND NOT coalesce(written_bytes, 0)", predecessor
    )
    remove_captures(connection, [row.id for row in empty])
    fetch(connection, "UPDATE captures SET signature = NULL WHERE source_id = ?", predecessor)
    seen_again = """
        SELECT new.id, new.signature, new.inode, max(old.id) AS old_id FROM captures new
        JOIN captures old ON old.source_id = ? AND old.path = new.path AND old.sha256 = new.sha256
        WHERE new.source_id = ? GROUP BY new.id
    """
    for row in fetch(connection, seen_again, predecessor, source_id):
        sql = "UPDATE captures SET signature = ?, inode = ? WHERE id = ?"
        fetch(connection, sql, row.signature, row.inode, row.old_id)
        remove_captures(connection, [row.id])
    own, earlier = namings_of(connection, source_id), namings_of(connection, predecessor)
    number = len(earlier) - 1 if earlier[-1:] == own[-1:] else len(earlier)
    ours = "capture_id IN (SELECT id FROM captures WHERE source_id = ?)"
    fetch(connection, f"DELETE FROM claims WHERE naming < ? AND {ours}", len(own) - 1, source_id)
    fetch(connection, f"UPDATE claims SET naming = ? WHERE naming IS NOT NULL AND {ours}", number, source_id)
    fetch(connection, "UPDATE captures SET naming = ? WHERE source_id = ?", number, source_id)
    fetch(connection, "UPDATE captures SET source_id = ? WHERE source_id = ?", source_id, predecessor)
    set_namings(connection, source_id, earlier)
    fetch(connection, "DELETE FROM sources WHERE id = ?", predecessor)
    derive_all_later(connection)
