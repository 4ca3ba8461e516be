"""The lists that graders work from, a page at a time. Each is read in the order of an index, so size costs nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ocupipe.errors import UsageError
from ocupipe.records.filters import Condition, Filters
from ocupipe.records.reading import IN_ORDER, Record, Records, joined
from ocupipe.store.derived.lists import IDENTITIES, RETAKES, UNPLACED
from ocupipe.store.signatures import IN_A_VISIT

Place = Sequence[str | int]
"""Where a row stands in its list. It stays good when rows come and go."""
MOST_COUNTED, _MOST_COUNTED_IF_FILTERED = 10_000, 1_000
_RESULT = ("time", "capture_id", "pipeline", "position")


@dataclass(frozen=True)
class _List:
    table: str
    holds: str
    order: tuple[str, ...]
    descending: bool = True


_LISTS = {
    "queue": _List("current_visits", "state <> 'signed'", ("rank", "time", "patient"), descending=False),
    **{
        name: _List("listed_results", f"list = '{name}'", ("urgency", *_RESULT))
        for name in (RETAKES, IDENTITIES, UNPLACED)
    },
    "finished": _List("current_visits", "state = 'signed'", ("signature_id",)),
    "results": _List("current_results", "duplicate_of IS NULL", _RESULT),
}
NAMES = tuple(_LISTS)


@dataclass(frozen=True)
class Entry:
    place: Place
    row: dict[str, Any]
    """Of the view `visits`, or with the `reason` for which a result is listed."""
    results: list[Record]


@dataclass(frozen=True)
class Page:
    entries: list[Entry]
    before: int
    total: int
    most_counted: int
    """Counting stops here, so `before` or `total` may stand for more."""
    has_more: bool


class Worklist:
    def __init__(self, records: Records, name: str, filters: Filters | None = None, decision: str = "") -> None:
        self._records, self._list, filters = records, _LISTS[name], filters or Filters()
        self.of_visits = self._list.table == "current_visits"
        self._conditions: list[Condition] = [(self._list.holds, []), *self._narrowed(filters)]
        if decision and self.of_visits:
            self._conditions.append(("decision = ?", [decision]))
        self._most = MOST_COUNTED if len(self._conditions) == 1 else _MOST_COUNTED_IF_FILTERED
        if name == "results" and not filters.status:
            self._conditions.append(("status <> 'skipped'", []))

    def _narrowed(self, filters: Filters) -> list[Condition]:
        """A visit passes if one of its results does. What an index can answer is asked of the list's own table."""
        conditions, own = self._records.conditions, Filters(patient=filters.patient)
        same = "results.capture_id = t.capture_id AND results.pipeline = t.pipeline"
        if self.of_visits:
            own, same = replace(own, since=filters.since, until=filters.until), "results.day = t.day"
            same += " AND results.patient = t.patient"
        else:
            same += " AND coalesce(results.position, '') = t.position"
        narrowed = conditions(own, with_disputed=not self.of_visits)
        if not self.of_visits:
            for sql, days in conditions(Filters(since=filters.since, until=filters.until)):
                narrowed.append(("time >= ?" if ">=" in sql else "time < ? || 'U'", days))  # a time has a T there
        if rest := conditions(replace(filters, patient=None, since=None, until=None)):
            where, values = joined(rest)
            narrowed.append((f"EXISTS (SELECT 1 FROM result_rows results WHERE {same} AND {where})", list(values)))
        return narrowed

    def count(self, *also: Condition) -> int:
        where, values = joined([*self._conditions, *also])
        counted = f"SELECT count(*) AS n FROM (SELECT 1 FROM {self._list.table} t WHERE {where} LIMIT {self._most})"
        return sum(row["n"] for row in self._records.query(counted, values))

    def page(self, size: int, after: Place | None = None, before: Place | None = None) -> Page:
        """The first, or the one after or before a place."""
        earlier = self._rows(size + 1, before, backwards=True) if before else []
        if before:
            after = self._place(earlier[-1]) if len(earlier) > size else None
        rows = self._rows(size + 1, after)
        passed = self.count(self._beyond(after, backwards=True, inclusive=True)) if after else 0
        return Page(self._entries(rows[:size]), passed, self.count(), self._most, len(rows) > size)

    def following(self, count: int, after: Place | None) -> list[Entry]:
        return self._entries(self._rows(count, after))

    def _rows(self, count: int, start: Place | None, *, backwards: bool = False) -> list[dict[str, Any]]:
        where, values = joined([*self._conditions, *([self._beyond(start, backwards=backwards)] if start else [])])
        order = ", ".join(f"{name} DESC" if self._list.descending != backwards else name for name in self._list.order)
        sql = f"SELECT * FROM {self._list.table} t WHERE {where} ORDER BY {order} LIMIT {count:d}"
        return list(self._records.query(sql, values))

    def _beyond(self, place: Place, *, backwards: bool, inclusive: bool = False) -> Condition:
        if len(place) != len(self._list.order):
            raise UsageError("that is no place in this list")
        sign = ("<" if self._list.descending != backwards else ">") + "=" * inclusive
        return f"({', '.join(self._list.order)}) {sign} ({', '.join('?' * len(place))})", list(place)

    def _place(self, row: dict[str, Any]) -> Place:
        return [row[name] for name in self._list.order]

    def _entries(self, rows: Sequence[dict[str, Any]]) -> list[Entry]:
        if not self.of_visits:
            found = self._records.select([_among("capture_id", rows)], IN_ORDER)
            results = {(each["capture_id"], each["pipeline"], each["position"] or ""): each for each in found}
            shown = ((row, results.get((row["capture_id"], row["pipeline"], row["position"]))) for row in rows)
            return [Entry(self._place(row), row, [result]) for row, result in shown if result]
        wanted = [_among("patient", rows), _among("day", rows)]
        where, values = joined(wanted)
        visits = {
            (row["patient"], row["day"]): Entry((), row, [])
            for row in self._records.query(f"SELECT * FROM visits WHERE {where}", values)
        }
        for result in self._records.select([*wanted, (IN_A_VISIT, [])], "+time"):
            if visit := visits.get((result["patient"], result["time"][:10])):
                visit.results.append(result)
        listed = ((row, visits.get((row["patient"], row["day"]))) for row in rows)
        return [replace(visit, place=self._place(row)) for row, visit in listed if visit]


def _among(column: str, rows: Sequence[dict[str, Any]]) -> Condition:
    values = list({row[column] for row in rows})
    return f"{column} IN ({', '.join('?' * len(values))})", values
