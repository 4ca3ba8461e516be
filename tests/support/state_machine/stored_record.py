"""Reads what a user would see of the whole record, from its views."""

from collections import defaultdict, namedtuple
from functools import cache

from support.state_machine.plain_grading import Owed

_RESULTS = """
SELECT capture_id, path, sha256, pipeline, coalesce(position, '') AS position, present, patient, eye, day, time_source,
    conflict, duplicate_of, status, fingerprint, vcdr, redness, calibre, pupil_iris_ratio, review, reviewer, chosen,
    disagreement, flags, urgency, visit_id, shadow, camera, NULL AS flag_rows
FROM results WHERE status <> 'skipped'
"""
_FOLLOW_UPS = """
SELECT f.id, patient, f.kind, f.day, f.eye, examination, state, note, reason, resolution
FROM all_followups f JOIN follow_up_index USING (id)
"""
_LISTS = "SELECT capture_id, list FROM listed_results UNION ALL SELECT capture_id, 'retakes' FROM retakes"
_MODALITY_OF_EXAMINATION = {"": None, "ir": "ir", "Goggles": "ir"}


@cache
def _row_type(description):
    return namedtuple("Row", [name for name, *_ in description])


def rows_of(connection, sql):
    cursor = connection.execute(sql)
    return list(map(_row_type(cursor.description)._make, cursor))


class StoredRecord:
    """`visit_ids` outlasts this object, and holds the ID that each visit had when it was first seen."""

    def __init__(self, clinic, visit_ids):
        connection, self.visit_ids = clinic.reader, visit_ids
        flags = defaultdict(list)
        for row in rows_of(connection, "SELECT * FROM flags"):
            flags[row.capture_id, row.pipeline, row.position].append(row)
        self.results = {
            (row.path, row.sha256, row.pipeline, row.position): row._replace(
                flag_rows=flags[row.capture_id, row.pipeline, row.position]
            )
            for row in rows_of(connection, _RESULTS)
        }
        self.visits = {(row.patient, row.day): row for row in rows_of(connection, "SELECT * FROM visits")}
        self.grading_counts = dict(connection.execute("SELECT patient, count(*) FROM gradings GROUP BY patient"))
        self.follow_ups, self.lists = defaultdict(list), defaultdict(set)
        for row in rows_of(connection, _FOLLOW_UPS):
            modality = _MODALITY_OF_EXAMINATION.get(row.examination, "fundus")
            self.follow_ups[Owed(row.patient, row.kind, row.day, row.eye, modality)].append(row)
        for capture_id, name in connection.execute(_LISTS):
            self.lists[capture_id].add(name)
        self.outbox, self.unsettled, self.config_is_refused = clinic.outbox()
