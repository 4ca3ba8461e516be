"""Which stored source each of the config's folders and callers is, wherever the clinic or a share has moved to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from ocupipe.config import Camera, Config, Folder, caller_name
from ocupipe.model.identity import printable
from ocupipe.store.database import AnyRow
from ocupipe.store.derived import derive_all_later, remove_captures
from ocupipe.store.schema import sources

_SHAPE_RESULTS = ("camera", "mm_per_pixel", "left_of_frame")
_PREDECESSOR = """
SELECT c.source_id FROM captures c JOIN sources s ON s.id = c.source_id
WHERE c.sha256 = ? AND c.path = ? AND s.retired_after < ? AND s.path IS NOT NULL AND c.written_bytes > 0
AND NOT EXISTS (SELECT 1 FROM outcomes o WHERE o.capture_id = c.id AND o.status IN ('rejected', 'skipped'))
"""


def camera_aliases(config: Config) -> dict[str, str]:
    """Each other name of a camera, with the one that it goes by. A folder's path may be written as in the config."""
    return {
        spelling: name
        for name, others in config.cameras.items()
        for other in others
        for spelling in (other, printable(os.path.abspath(config.base / other)))
    }


def source_changes(connection: Connection, config: Config) -> list[tuple[AnyRow | None, dict[str, Any]]]:
    """Each row that does not yet say what the config does, or None for one to be added, with its new values."""
    rows, aliases = list(connection.execute(select(sources))), camera_aliases(config)
    wanted: list[tuple[AnyRow | None, dict[str, Any]]] = []
    for folder, row in zip(config.folders, _match(rows, config), strict=True):
        path = printable(str(folder.path))
        values = {"name": config.source_name(folder), "path": path, "own_camera": folder.camera or path}
        moved = {"root_mark": None, "problem": None} if row and row.path != path else {}
        wanted.append((row, {**values, **_settings_of(folder), "retired_after": None, **moved}))
    for title, caller in config.callers.items():
        row = next((row for row in rows if row.name == caller_name(title)), None)
        wanted.append((row, {"name": caller_name(title), "own_camera": caller.camera, **_settings_of(caller)}))
    last, matched = max((row.id for row in rows), default=0), [row for row, _ in wanted]
    for row in (row for row in rows if row not in matched):
        retiring = {"retired_after": last} if row.path and row.retired_after is None else {}
        wanted.append((row, {"own_camera": row.own_camera, **retiring}))
    for _, values in wanted:
        values["camera"] = aliases.get(values["own_camera"], values["own_camera"])
    return [(row, values) for row, values in wanted if not row or any(getattr(row, k) != v for k, v in values.items())]


def _settings_of(camera: Camera) -> dict[str, Any]:
    return {"mm_per_pixel": camera.mm_per_pixel, "left_of_frame": camera.left_of_frame}


def changes_results(row: AnyRow | None, values: Mapping[str, Any]) -> bool:
    return row is not None and any(getattr(row, name) != values[name] for name in _SHAPE_RESULTS if name in values)


def _match(rows: Sequence[AnyRow], config: Config) -> list[AnyRow | None]:
    """By name; else by path; else, for one that has no name yet, by the end of its path."""

    def by_name(folder: Folder, row: AnyRow) -> bool:
        return bool(row.name == config.source_name(folder))

    def by_path(folder: Folder, row: AnyRow) -> bool:
        return bool(row.path == printable(str(folder.path)))

    def by_ending(folder: Folder, row: AnyRow) -> bool:
        return row.name is None and row.path.replace("\\", "/").endswith(f"/{config.source_name(folder)}")

    matches: list[AnyRow | None] = [None] * len(config.folders)
    for same in (by_name, by_path, by_ending):
        for index, folder in enumerate(config.folders):
            found = [row for row in rows if row.path and row not in matches and same(folder, row)]
            if matches[index] is None and len(found) == 1:
                matches[index] = found[0]
    return matches


def write_sources(connection: Connection, changes: Iterable[tuple[AnyRow | None, Mapping[str, Any]]]) -> None:
    for row, values in changes:
        if row:
            connection.execute(update(sources).where(sources.c.id == row.id).values(dict(values)))
        else:
            connection.execute(insert(sources).values(namings=[], **values))


def id_of_source(connection: Connection, name: str) -> int:
    return int(connection.execute(select(sources.c.id).where(sources.c.name == name)).scalar_one())


def find_predecessor(connection: Connection, source: int, path: str, sha256: str | None) -> int | None:
    """A folder that has moved here: it left the config before this one came, and held this picture at this path."""
    found: int | None = connection.exec_driver_sql(_PREDECESSOR, (sha256, path, source)).scalar()
    return found


def take_over(connection: Connection, source: int, predecessor: int) -> None:
    """Give a source the captures and the namings of the one that it used to be. Its own names are then read again."""
    run = connection.exec_driver_sql
    # Those without content could not be recognised in their new place.
    doomed = "SELECT id FROM captures WHERE source_id = ? AND NOT coalesce(written_bytes, 0)"
    remove_captures(connection, run(doomed, (predecessor,)).scalars().all())
    run("UPDATE captures SET signature = NULL WHERE source_id = ?", (predecessor,))
    met_already = """
        SELECT new.id, new.signature, new.inode, max(old.id) FROM captures new
        JOIN captures old ON old.source_id = ? AND old.path = new.path AND old.sha256 = new.sha256
        WHERE new.source_id = ? GROUP BY new.id
    """
    for new, signature, inode, old in run(met_already, (predecessor, source)).all():
        run("UPDATE captures SET signature = ?, inode = ? WHERE id = ?", (signature, inode, old))
        remove_captures(connection, [new])
    own, earlier = (
        connection.execute(select(sources.c.namings).where(sources.c.id == each)).scalar_one()
        for each in (source, predecessor)
    )
    same = earlier[-1:] == own[-1:]
    number = len(earlier) - same
    ours = "capture_id IN (SELECT id FROM captures WHERE source_id = ?)"
    run(f"DELETE FROM claims WHERE naming < ? AND {ours}", (len(own) - 1, source))
    run(f"UPDATE claims SET naming = ? WHERE naming IS NOT NULL AND {ours}", (number, source))
    run("UPDATE captures SET naming = ? WHERE source_id = ?", (number, source))
    run("UPDATE captures SET source_id = ? WHERE source_id = ?", (source, predecessor))
    connection.execute(update(sources).where(sources.c.id == source).values(namings=earlier))
    connection.execute(delete(sources).where(sources.c.id == predecessor))
    derive_all_later(connection)
