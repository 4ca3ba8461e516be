"""Reads the daily statistics, and stores those of stale days. 0005_statistics.sql defines what is counted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from datetime import date

from sqlalchemy import Connection

from ocupipe.model.drift import Sample, SampleKey
from ocupipe.model.statistics import DIMENSIONS, Counts, Dimension, Totals
from ocupipe.store.database import Database, fetch, fetch_for, fetch_value

_KINDS = ("counts", "pairs", "samples")
_VIEWS = ("stale_results", "stale_images", "stale_visits", "fresh_counts", "fresh_pairs", "fresh_samples")
_COUNTS = f"""
SELECT dimension, substr(day, 1, 7) AS month, name, {", ".join(f"sum({name})" for name in Counts._fields)}
FROM daily_counts WHERE day BETWEEN ? AND ? GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
"""
_PAIRS = """
SELECT dimension, substr(day, 1, 7) AS month, name, decision, other_decision, sum(pairs) AS pairs
FROM daily_pairs WHERE day BETWEEN ? AND ? GROUP BY 1, 2, 3, 4, 5
"""
_SAMPLES = """
SELECT camera, fingerprint, measure, substr(day, 1, 7),
    sum(size), sum(total), sum(squares), count(*), sum(total * total / size), total(size * size)
FROM daily_samples WHERE day BETWEEN ? AND ? GROUP BY 1, 2, 3, 4
"""


def monthly_totals(
    connection: Connection, since: str, until: str, camera_names: Mapping[str, str]
) -> dict[Dimension, list[Totals]]:
    pairs: dict[tuple[str, str, str], dict[tuple[str, str], int]] = defaultdict(dict)
    for row in fetch(connection, _PAIRS, since, until):
        pairs[row.dimension, row.month, row.name][row.decision, row.other_decision] = row.pairs
    found: dict[Dimension, list[Totals]] = {dimension: [] for dimension in DIMENSIONS}
    for dimension, month, key, *counts in fetch(connection, _COUNTS, since, until):
        name = camera_names.get(key, key) if dimension == "camera" else key
        found[dimension].append(Totals(month, key or None, name or None, Counts(*counts), pairs[dimension, month, key]))
    return found


def monthly_samples(connection: Connection, since: str, until: str) -> dict[SampleKey, Sample]:
    return {
        SampleKey(camera, fingerprint, measure, month): Sample(*sums)
        for camera, fingerprint, measure, month, *sums in fetch(connection, _SAMPLES, since, until)
    }


def discard_stored_statistics(connection: Connection) -> None:
    """Make every day stale, after a change that no trigger sees, such as a camera's new name or a restore."""
    for kind in _KINDS:
        fetch(connection, f"DELETE FROM stored_{kind}")
    fetch(connection, "UPDATE stale_days SET changes = changes + 1")
    fetch(connection, "INSERT OR IGNORE INTO stale_days (day) SELECT DISTINCT substr(time, 1, 10) FROM current_results")


def delete_stale_statistics(connection: Connection) -> None:
    """No view reads what is stored for a stale day, but it may still hold the values of an erased patient."""
    for kind in _KINDS:
        fetch(connection, f"DELETE FROM stored_{kind} WHERE day IN (SELECT day FROM stale_days)")


def _views_of_one_day(connection: Connection) -> str:
    """Return a WITH clause that repeats the views over `stale_days`, with its parameter as the only stale day.

    SQLite does not pass `WHERE day = ?` down into these views, so each query would count every stale day.
    """
    definitions = dict(fetch_for(connection, "SELECT name, sql FROM sqlite_master WHERE name IN KEYS", _VIEWS))
    views = (f"{name} AS ({definitions[name].removeprefix(f'CREATE VIEW {name} AS')})" for name in _VIEWS)
    return f"WITH stale_days (day) AS (VALUES (?)), {', '.join(views)}"


def store_one_stale_day(database: Database) -> bool:
    """Store the statistics of the latest stale day before today. Return whether a day was stored.

    The day is counted without the write lock. If it changes meanwhile, it stays stale.
    """
    with database.reading() as connection:
        sql = "SELECT day, changes FROM stale_days WHERE day < ? ORDER BY day DESC LIMIT 1"
        stale = fetch(connection, sql, date.today().isoformat())
        if not stale:
            return False
        day, changes = stale[0]
        of_one_day = _views_of_one_day(connection)
        rows = {kind: fetch(connection, f"{of_one_day} SELECT * FROM fresh_{kind}", day) for kind in _KINDS}
    with database.writing() as connection:
        if not fetch_value(
            connection, "DELETE FROM stale_days WHERE day = ? AND changes = ? RETURNING 1", day, changes
        ):
            return False
        for kind, fresh in rows.items():
            fetch(connection, f"DELETE FROM stored_{kind} WHERE day = ?", day)
            for row in fresh:
                fetch(connection, f"INSERT INTO stored_{kind} VALUES ({', '.join('?' * len(row))})", *row)
    return True
